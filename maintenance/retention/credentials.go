package retention

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/loop"
)

const (
	erasureInterval = 2 * time.Second
	// erasureBackoff is the pause after a pass that met runs which cannot be read, as under a key that is missing.
	erasureBackoff = 5 * time.Minute
)

// keepErasingCredentials takes the credentials out of ended runs that still have them, until ctx ends.
func (r *Retention) keepErasingCredentials(ctx context.Context) {
	var notBefore time.Time
	loop.Every(ctx, erasureInterval, nil, "erase ended runs' credentials", func(ctx context.Context) (failure error) {
		for after, more := uuid.Nil, time.Now().After(notBefore); more; more = after != uuid.Nil {
			err := db.WithTimeout(loop.BatchTimeout, func(ctx context.Context) (err error) {
				after, err = r.eraseCredentials(ctx, after)
				return err
			})(ctx)
			if db.Transient(err) || ctx.Err() != nil {
				return err
			} else if err != nil {
				failure, notBefore = err, time.Now().Add(erasureBackoff)
			}
		}
		return failure
	})
}

// runsPerErasure bounds one call of eraseCredentials.
const runsPerErasure = 500

// eraseCredentials is for the runs that did not end with an attempt, or that an earlier release ended.
// It does a batch of those with an id above after, and returns where to go on: uuid.Nil after the last.
// A run that cannot be read is passed over, and its error returned.
func (r *Retention) eraseCredentials(ctx context.Context, after uuid.UUID) (next uuid.UUID, err error) {
	const query = `
		SELECT run_id FROM cairn.runs WHERE NOT credentials_erased AND status NOT IN ('pending', 'running') AND run_id > $1
		ORDER BY run_id LIMIT $2`
	ids, err := db.All(ctx, r.db, pgx.RowTo[uuid.UUID], query, after, runsPerErasure)
	if err != nil {
		return after, err
	}
	for _, id := range ids {
		// One at a time, because an input can be large.
		if failure := r.db.Tx(ctx, func(tx db.Querier) error { return eraseCredentialsOf(ctx, tx, id) }); db.Transient(failure) || ctx.Err() != nil {
			return after, failure
		} else if failure != nil {
			err = failure
		}
		after = id
	}
	if len(ids) < runsPerErasure {
		return uuid.Nil, err
	}
	return after, err
}

func eraseCredentialsOf(ctx context.Context, tx db.Querier, id uuid.UUID) error {
	const query = `SELECT kwargs::text AS secret_kwargs FROM cairn.runs WHERE run_id = $1 AND NOT credentials_erased FOR NO KEY UPDATE SKIP LOCKED`
	stored, err := db.One(ctx, tx, pgx.RowTo[[]byte], query, id)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	// This edits the JSON directly. Decoding into Kwargs would drop what a newer release or an archive put there.
	kwargs := jsonx.Members(stored)
	var actor auth.Actor
	var erased db.Secret
	if json.Unmarshal(kwargs[execution.ActorKwarg], &actor) == nil && execution.HasCredentials(actor) {
		kwargs[execution.ActorKwarg] = jsonx.Encode(execution.EraseCredentials(actor))
		erased = db.Secret(kwargs.JSON())
	}
	ctx = keyring.WithContext(ctx, actor.Encryption)
	_, err = tx.Exec(ctx, `UPDATE cairn.runs SET kwargs = coalesce($2::json, kwargs), credentials_erased = true WHERE run_id = $1`, id, erased)
	return err
}
