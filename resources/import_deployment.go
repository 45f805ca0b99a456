package resources

import (
	"context"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/listing"
)

// ImportStatus says whether a thread was imported from another deployment, and whether it has been used since.
type ImportStatus struct {
	// Key is 0 if there is no such thread.
	Key int64
	// Mark is nil for a thread that was made here.
	Mark []byte
	// Untouched says that the thread has not changed since it was imported.
	Untouched bool
}

// ImportStatus looks a thread up.
func (t *Threads) ImportStatus(ctx context.Context, id uuid.UUID) (ImportStatus, error) {
	return importStatusOf(ctx, t.db, id)
}

func importStatusOf(ctx context.Context, q db.Querier, id uuid.UUID) (ImportStatus, error) {
	const query = `
		SELECT storage_key, mark, coalesce(i.updated_at = t.updated_at AND epoch = $2, false) AND NOT EXISTS (SELECT FROM cairn.runs WHERE thread_id = $1)
		FROM cairn.threads t LEFT JOIN cairn.imported_threads i USING (thread_id) WHERE thread_id = $1`
	found, err := db.One(ctx, q, pgx.RowToStructByPos[ImportStatus], query, id, checkpoints.DraftEpoch)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return found, err
}

// Adopt makes a thread from another deployment, whole or not at all. fill stores its checkpoints under a key, and may still change the thread.
// An earlier import of the thread is replaced if it is untouched. mark is a hash of what the source had, by which the next import sees changes.
func (t *Threads) Adopt(ctx context.Context, thread *ArchivedThread, mark []byte, fill func(ctx context.Context, key int64) (ImportedData, error)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, copyTimeout, fault.New(fault.Unsuitable, "it took longer than %s to store", copyTimeout))
	defer cancel()
	var data ImportedData
	err := t.assemble(ctx, thread.ID, func(key int64) (err error) {
		if data, err = fill(ctx, key); err != nil {
			return err
		}
		state, err := data.Rendered()
		if err != nil {
			return err
		}
		if thread.Status != execution.ThreadError || len(state.Interrupts) > 0 {
			thread.Status = execution.RestingStatus(state)
		}
		if err := thread.check(); err != nil {
			return fault.New(fault.Invalid, "%w", err)
		}
		return nil
	}, func(tx db.Querier, key int64) error {
		crons, err := deleteEarlierImport(ctx, tx, thread.ID)
		if err != nil {
			return err
		}
		if _, err = insertImported(ctx, tx, *thread, key, data, 0); errors.Is(err, pgx.ErrNoRows) {
			return errInUse
		} else if err != nil {
			return err
		}
		const query = `
			WITH returned AS (UPDATE cairn.crons SET thread_id = $1 WHERE cron_id = ANY($4))
			INSERT INTO cairn.imported_threads (thread_id, mark, updated_at) VALUES ($1, $2, $3)`
		_, err = tx.Exec(ctx, query, thread.ID, mark, thread.UpdatedAt, crons)
		return err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

var errInUse = fault.New(fault.Conflict, "it was made or changed in Cairn meanwhile, and is left as it is")

// deleteEarlierImport deletes the thread if it is still as it was imported. It returns the thread's crons, which it has detached.
func deleteEarlierImport(ctx context.Context, tx db.Querier, id uuid.UUID) ([]uuid.UUID, error) {
	// This lock also keeps a cron from being attached to the thread meanwhile.
	if locked, err := tx.Exec(ctx, `SELECT FROM cairn.threads WHERE thread_id = $1 FOR UPDATE`, id); err != nil || locked.RowsAffected() == 0 {
		return nil, err
	}
	if earlier, err := importStatusOf(ctx, tx, id); err != nil {
		return nil, err
	} else if !earlier.Untouched {
		return nil, errInUse
	}
	crons, err := db.All(ctx, tx, pgx.RowTo[uuid.UUID], `UPDATE cairn.crons SET thread_id = NULL WHERE thread_id = $1 RETURNING cron_id`, id)
	if err == nil {
		_, err = queue.DeleteThreads(ctx, tx, listing.VisibleTo(nil).And("thread_id = ?", id), false)
	}
	return crons, err
}
