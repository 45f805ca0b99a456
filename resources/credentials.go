package resources

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// A run keeps its forwarded headers and its user's extra fields only while an attempt may still need them.

// runsPerErasure bounds one call of EraseCredentials.
const runsPerErasure = 500

func hasCredentials(actor auth.Actor) bool {
	return len(actor.Headers) > 0 || len(actor.User) > len(actor.Public().User)
}

// erased is what replaces the stored kwargs when the run ends, or nil if they have no credentials.
func (k Kwargs) erased() db.Secret {
	if !hasCredentials(k.Actor) {
		return nil
	}
	k.Actor = k.Actor.Public()
	return db.Secret(jsonx.Encode(k))
}

// hidesContext reports whether a run's context, which is where a client puts tokens, is kept from a reader.
// Only the user who sent it and admins see it, also on a thread that is shared or has changed hands.
func hidesContext(sender, reader auth.Actor) bool {
	return sender.User != nil && reader.User != nil && !reader.IsAdmin() && reader.Identity() != sender.Identity()
}

// ShownTo returns the kwargs without what hidesContext keeps from the reader.
func (k Kwargs) ShownTo(reader auth.Actor) Kwargs {
	if !hidesContext(k.Actor, reader) {
		return k
	}
	configurable := k.Configurable()
	for _, key := range k.ContextKeys {
		delete(configurable, key)
	}
	k.Config, k.Context, k.ContextKeys = jsonx.Merge(k.Config, jsonx.Object{"configurable": configurable.JSON()}), nil, nil
	return k
}

// EraseCredentials is for the runs that did not end with an attempt, or that an earlier release ended.
// It does a batch of those with an id above after, and returns where to go on: uuid.Nil after the last.
// A run that cannot be read is passed over, and its error returned.
func (r *Runs) EraseCredentials(ctx context.Context, after uuid.UUID) (next uuid.UUID, err error) {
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
	// Not through Kwargs, which would drop what a newer release or an archive put there.
	kwargs := jsonx.Members(stored)
	var actor auth.Actor
	var erased db.Secret
	if json.Unmarshal(kwargs[actorKwarg], &actor) == nil && hasCredentials(actor) {
		kwargs[actorKwarg] = jsonx.Encode(actor.Public())
		erased = db.Secret(kwargs.JSON())
	}
	_, err = tx.Exec(ctx, `UPDATE cairn.runs SET kwargs = coalesce($2::json, kwargs), credentials_erased = true WHERE run_id = $1`, id, erased)
	return err
}
