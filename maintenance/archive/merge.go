package archive

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Part is an Assistant, a Cron or an Item.
type Part interface {
	part
	// replace stores the part, unless what is in its place was changed no earlier.
	replace(ctx context.Context, tx db.Querier) (bool, error)
	// verify compares the part with what is stored.
	verify(ctx context.Context, tx db.Querier) error
}

// Merge stores another deployment's parts, all or none, and counts those that were new or newer.
func (a *Archives) Merge(ctx context.Context, parts []Part) (stored int, err error) {
	err = a.DB.Tx(ctx, func(tx db.Querier) error {
		stored = 0
		for _, p := range parts {
			fresh, err := p.replace(ctx, tx)
			if err == nil && fresh {
				stored++
				err = p.verify(ctx, tx)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return stored, err
}

func (a Assistant) replace(ctx context.Context, tx db.Querier) (bool, error) {
	const older = `SELECT assistant_id FROM cairn.assistants WHERE assistant_id = $1 AND updated_at < $2`
	// The assistant's crons are detached meanwhile, or they would be deleted with it.
	if _, err := tx.Exec(ctx, `UPDATE cairn.crons SET custom_assistant_id = NULL WHERE custom_assistant_id IN (`+older+`)`, a.ID, a.UpdatedAt); err != nil {
		return false, err
	}
	if _, err := tx.Exec(ctx, `DELETE FROM cairn.assistants WHERE assistant_id IN (`+older+`)`, a.ID, a.UpdatedAt); err != nil {
		return false, err
	}
	stored, err := a.insert(ctx, tx)
	if stored && err == nil && !a.IsDefault {
		_, err = tx.Exec(ctx, `UPDATE cairn.crons SET custom_assistant_id = $1 WHERE assistant_id = $1`, a.ID)
	}
	return stored, err
}

func (c Cron) replace(ctx context.Context, tx db.Querier) (bool, error) {
	return replaceOlder(ctx, tx, c, `cairn.crons WHERE updated_at < $1 AND cron_id = $2`, c.UpdatedAt, c.ID)
}

func (i Item) replace(ctx context.Context, tx db.Querier) (bool, error) {
	return replaceOlder(ctx, tx, i, `cairn.store_items WHERE updated_at < $1 AND namespace = $2 AND key = $3`, i.UpdatedAt, i.Namespace, i.Key)
}

func replaceOlder(ctx context.Context, tx db.Querier, p part, older string, updated time.Time, key ...any) (bool, error) {
	if _, err := tx.Exec(ctx, `DELETE FROM `+older, append([]any{updated}, key...)...); err != nil {
		return false, err
	}
	return p.insert(ctx, tx)
}

func (a Assistant) verify(ctx context.Context, tx db.Querier) (err error) {
	const from = ` FROM cairn.assistant_versions WHERE assistant_id = $1 AND version = $2`
	for _, v := range a.Versions {
		err = errors.Join(err,
			readsBack(ctx, tx, v.Config.JSON(), `SELECT config::text AS secret_config`+from, a.ID, v.Version),
			readsBack(ctx, tx, v.Context.JSON(), `SELECT context::text AS secret_context`+from, a.ID, v.Version))
	}
	return err
}

func (c Cron) verify(ctx context.Context, tx db.Querier) error {
	return readsBack(ctx, tx, c.Payload.JSON(), `SELECT payload::text AS secret_payload FROM cairn.crons WHERE cron_id = $1`, c.ID)
}

func (i Item) verify(ctx context.Context, tx db.Querier) error {
	return readsBack(ctx, tx, i.Value, `SELECT value::text AS document_value FROM cairn.store_items WHERE namespace = $1 AND key = $2`, i.Namespace, i.Key)
}

func readsBack(ctx context.Context, tx db.Querier, want json.RawMessage, query string, key ...any) error {
	have, err := db.One(ctx, tx, pgx.RowTo[[]byte], query, key...)
	// An encryption handler may have written a value another way, as 1.0 for 1.00.
	if err == nil && string(have) != string(want) && (!jsonx.Contains(have, want) || !jsonx.Contains(want, have)) {
		return fmt.Errorf("%s did not read back as it was written", jsonx.Encode(key))
	}
	return err
}
