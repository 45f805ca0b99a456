package resources

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// Assembling returns the ids of the copies and imports that have records and no row yet.
// Their marks are due later than those of deleted threads, and of copies that were given up.
func (t *Threads) Assembling(ctx context.Context) ([]uuid.UUID, error) {
	return db.All(ctx, t.db, pgx.RowTo[uuid.UUID], `SELECT thread_id FROM cairn.deletions WHERE due_at > now() + $1::interval`, copyCleanup-copyPatience)
}

// assemble makes a thread whole or not at all: fill stores its records under a new key, and insert then makes its row.
// The key is first marked for deletion, and the commit that makes the thread lifts the mark. ctx must end within copyPatience.
func (t *Threads) assemble(ctx context.Context, id uuid.UUID, fill func(key int64) error, insert func(tx db.Querier, key int64) error) error {
	const mark = `
		INSERT INTO cairn.deletions (storage_key, thread_id, due_at) VALUES (cairn.new_storage_key(), $1, now() + $2::interval)
		RETURNING storage_key, due_at`
	type marked struct {
		Key int64
		Due time.Time
	}
	target, err := db.One(ctx, t.db, pgx.RowToStructByPos[marked], mark, id, copyCleanup)
	if err != nil {
		return err
	}
	committing := false
	if err = fill(target.Key); err == nil {
		err = t.db.Tx(ctx, func(tx db.Querier) error {
			// Whoever takes up a deletion moves its time.
			tag, err := tx.Exec(ctx, `DELETE FROM cairn.deletions WHERE storage_key = $1 AND due_at = $2`, target.Key, target.Due)
			if err != nil {
				return err
			}
			if tag.RowsAffected() == 0 {
				return fault.New(fault.Unavailable, "storing thread %s took too long", id)
			}
			err = insert(tx, target.Key)
			committing = err == nil
			return err
		})
	}
	// A commit that failed may yet have happened. Either way it left the mark right.
	if err != nil && !committing {
		t.abandonCopy(ctx, id, target.Key)
	}
	return err
}
