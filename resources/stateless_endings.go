package resources

import (
	"context"
	"encoding/json"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// StatelessEnding is what stays of a stateless run for a client that looks for it after its end.
type StatelessEnding struct {
	Run Run
	// Thread has only its ID, Key and Epoch.
	Thread Thread
	Result json.RawMessage
}

// keepEnding must come before the run's thread is deleted.
func keepEnding(ctx context.Context, tx db.Querier, run Run, result json.RawMessage) error {
	const query = `
		INSERT INTO cairn.stateless_endings (run_id, storage_key, epoch, metadata_index, run, result)
		SELECT $2, storage_key, epoch, metadata_index, $3, $4 FROM cairn.threads WHERE thread_id = $1`
	_, err := tx.Exec(ctx, query, run.ThreadID, run.ID, db.Secret(jsonx.Encode(run)), db.Secret(result))
	return err
}

// StatelessEnding finds one for a caller who could see the run's thread. With uuid.Nil that may be any thread.
func (r *Runs) StatelessEnding(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (StatelessEnding, error) {
	c := listing.VisibleTo(caller.Threads()).And("run_id = ?", id)
	query := `SELECT storage_key, epoch, run::text AS secret_run, result::text AS secret_result FROM cairn.stateless_endings` + c.Where()
	ending, err := db.One(ctx, r.db, func(row pgx.CollectableRow) (e StatelessEnding, err error) {
		err = row.Scan(&e.Thread.Key, &e.Thread.Epoch, &e.Run, (*[]byte)(&e.Result))
		e.Thread.ID = e.Run.ThreadID
		return e, err
	}, query, c.Args...)
	if err == nil && threadID != uuid.Nil && ending.Run.ThreadID != threadID {
		err = pgx.ErrNoRows
	}
	if err != nil {
		return StatelessEnding{}, orNotFound(err, "run", id)
	}
	return ending, nil
}
