package placement

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
)

const comparedAtOnce = 1000

// newerInMongo returns the claims in MongoDB that PostgreSQL has not heard of. Any means that PostgreSQL
// has come from a backup, and that the deployment of which it is a copy may be using MongoDB still.
// Unless MongoDB is current, it may also have threads that were deleted since.
func (m Move) newerInMongo(ctx context.Context, current bool) (newer []checkpoints.Claim, err error) {
	const query = `
		SELECT storage_key AS thread, seen.epoch
		FROM unnest($1::bigint[], $2::bigint[]) seen (storage_key, epoch) LEFT JOIN cairn.threads t USING (storage_key)
		WHERE coalesce(seen.epoch > t.epoch,
			($3 OR storage_key > (SELECT last_value - (NOT is_called)::int FROM cairn.storage_keys))
			AND NOT EXISTS (SELECT FROM cairn.deletions d WHERE d.storage_key = seen.storage_key))`
	for after := int64(0); ; {
		claims, err := m.Documents.Claims(ctx, after, comparedAtOnce)
		if err != nil || len(claims) == 0 {
			return newer, err
		}
		keys, epochs := columnsOf(claims)
		found, err := db.All(ctx, m.Database, pgx.RowToStructByNameLax[checkpoints.Claim], query, keys, epochs, current)
		if err != nil {
			return nil, err
		}
		newer, after = append(newer, found...), keys[len(keys)-1]
	}
}

func columnsOf(claims []checkpoints.Claim) (keys, epochs []int64) {
	for _, claim := range claims {
		keys, epochs = append(keys, claim.Thread), append(epochs, claim.Epoch)
	}
	return keys, epochs
}

func (m Move) sharing(newer []checkpoints.Claim) string {
	return fmt.Sprintf("MongoDB database %q has work on %d threads that this PostgreSQL has not heard of, so another copy of the deployment may be using it.",
		m.Documents.Database(), len(newer))
}

// requireNothingNewer guards a move to MongoDB, which begins by emptying it.
func (m Move) requireNothingNewer(ctx context.Context, found marker) error {
	if owner, err := m.Documents.Owner(ctx); owner != found.Deployment {
		return err
	}
	newer, err := m.newerInMongo(ctx, false)
	if len(newer) > 0 {
		return fmt.Errorf("%s Name another database in the URI's path", m.sharing(newer))
	}
	return err
}

// partWays ends a move to PostgreSQL by making it a deployment of its own, which no later move takes for MongoDB's owner.
// The threads' next claims will be above the newer checkpoints, which may have been copied.
func (m Move) partWays(ctx context.Context, newer []checkpoints.Claim) error {
	const query = `
		WITH caught_up AS (
			UPDATE cairn.threads t SET epoch = newer.epoch FROM unnest($1::bigint[], $2::bigint[]) newer (storage_key, epoch)
			WHERE t.storage_key = newer.storage_key AND t.epoch < newer.epoch
		)
		UPDATE cairn.deployment SET deployment_id = gen_random_uuid(),
			checkpoint_backend = 'postgres', checkpoints_moving_to = '', checkpoints_moved_through = 0`
	keys, epochs := columnsOf(newer)
	_, err := m.Database.Exec(ctx, query, keys, epochs)
	return err
}
