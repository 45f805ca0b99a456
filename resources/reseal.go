package resources

import (
	"context"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
)

// After returns the next threads in the order of their storage keys, which is that of their making.
func (t *Threads) After(ctx context.Context, key int64, limit int) ([]Thread, error) {
	return db.All(ctx, t.db, scanThread, `SELECT `+threadColumns+` FROM cairn.threads WHERE storage_key > $1 ORDER BY storage_key LIMIT $2`, key, limit)
}

// ReplaceStateRef gives a claimed thread another reference to the same state.
func (q *Queue) ReplaceStateRef(ctx context.Context, claim Claim, state checkpoints.StateRef) error {
	return q.withClaim(ctx, claim, false, func(ctx context.Context, tx db.Querier) error {
		_, err := tx.Exec(ctx, `UPDATE cairn.threads SET state = $2 WHERE thread_id = $1`, claim.ThreadID, []byte(state))
		return err
	}, assumeLanded)
}
