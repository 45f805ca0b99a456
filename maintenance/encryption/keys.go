// Package encryption tracks which keys a deployment's data is encrypted with, and re-encrypts the
// data with another key.
package encryption

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/keyring"
)

// Register fails if keys cannot read all the stored data. Otherwise it records that
// the current key is in use.
func Register(ctx context.Context, database *db.DB, keys *keyring.Keyring, lease time.Duration) error {
	if keys.HasHandlers() && !keys.Has(keyring.DecryptBlob) && !keys.Has(keyring.DecryptJSON) {
		// Going on would store data unencrypted.
		return errors.New("encryption.path: its handlers have not been loaded")
	}
	if database.ReadOnly() {
		return requireAll(ctx, database, keys)
	}
	return database.Tx(ctx, func(tx db.Querier) error {
		// Of two replicas that start together with different keys, the second must see the first's.
		if _, err := tx.Exec(ctx, `LOCK cairn.encryption_keys IN SHARE ROW EXCLUSIVE MODE`); err != nil {
			return err
		}
		if err := requireAll(ctx, tx, keys); errors.Is(err, keyring.ErrMissingKey) {
			return fmt.Errorf("%w. Nothing was changed; keep an old key in CAIRN_AES_READ_KEYS, and old handlers in encryption.path, until `cairn reencrypt` retires them", err)
		} else if err != nil {
			return err
		}
		return markInUse(ctx, tx, keys.WritingIDs(), lease)
	})
}

func requireAll(ctx context.Context, q db.Querier, keys *keyring.Keyring) error {
	missing, err := db.All(ctx, q, pgx.RowTo[string], `SELECT key_id FROM cairn.encryption_keys WHERE key_id <> ALL($1) ORDER BY 1`, keys.IDs())
	if len(missing) > 0 {
		return keys.Missing(missing...)
	}
	return err
}

// Ready fails once another replica has begun to use a key that this one lacks. This replica then
// claims no runs.
func Ready(ctx context.Context, database *db.DB) error {
	return requireAll(ctx, database, database.Keys())
}

func markInUse(ctx context.Context, q db.Querier, ids []string, lease time.Duration) error {
	const query = `
		INSERT INTO cairn.encryption_keys (key_id, in_use_until) SELECT unnest($1::text[]), now() + $2::interval
		ON CONFLICT (key_id) DO UPDATE SET in_use_until = excluded.in_use_until`
	_, err := q.Exec(ctx, query, ids, lease)
	return err
}

// KeepInUse stops the current key from being retired, until ctx ends.
func KeepInUse(ctx context.Context, database *db.DB, lease time.Duration) {
	ctx = db.OnPool(ctx, db.Control)
	renew := db.WithTimeout(lease, func(ctx context.Context) error { return markInUse(ctx, database, database.Keys().WritingIDs(), lease) })
	for len(database.Keys().WritingIDs()) > 0 && sleep(ctx, lease/3) == nil {
		if err := renew(ctx); err != nil {
			slog.Debug("could not note that the encryption key is in use", "error", err)
		}
	}
}

func sleep(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err()
}

// OldKey is a key, other than the current one, that data may be encrypted with.
type OldKey struct {
	ID    string
	Until time.Time
	// Left is how long it still counts as in use.
	Left time.Duration
}

// UnusedKeys waits until no old key is marked as in use, and returns the old keys. It fails if a
// replica renews a mark meanwhile.
func UnusedKeys(ctx context.Context, database *db.DB) ([]OldKey, error) {
	const query = `SELECT key_id, in_use_until, in_use_until - now() FROM cairn.encryption_keys WHERE key_id <> $1 ORDER BY 1`
	var first []OldKey
	for {
		keys, err := db.All(ctx, database, pgx.RowToStructByPos[OldKey], query, database.Keys().CurrentID())
		if err != nil || !slices.ContainsFunc(keys, func(key OldKey) bool { return key.Left > 0 }) {
			return keys, err
		}
		if first == nil {
			first = keys
		}
		for _, key := range keys {
			if !slices.ContainsFunc(first, func(was OldKey) bool { return was.ID == key.ID && was.Until.Equal(key.Until) }) {
				return nil, stillInUse(key.ID)
			}
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

func stillInUse(id string) error {
	if id == keyring.HandlersID {
		return errors.New("a replica still encrypts with the handlers of encryption.path: remove the encrypt handlers on every replica first")
	}
	return fmt.Errorf("a replica still encrypts with key %s: give every replica this LANGGRAPH_AES_KEY first", id)
}

// retire forgets a key, unless it has been used since it was listed.
func retire(ctx context.Context, database *db.DB, key OldKey) error {
	tag, err := database.Exec(ctx, `DELETE FROM cairn.encryption_keys WHERE key_id = $1 AND in_use_until = $2`, key.ID, key.Until)
	if err == nil && tag.RowsAffected() == 0 {
		return stillInUse(key.ID)
	}
	return err
}

// Abandon lets replicas start without a key that is lost. What it encrypted stays stored, and unreadable.
func Abandon(ctx context.Context, database *db.DB, id string) error {
	if slices.Contains(database.Keys().IDs(), id) {
		return fmt.Errorf("key %s is not lost: it is in LANGGRAPH_AES_KEY, CAIRN_AES_READ_KEYS or langgraph.json", id)
	}
	tag, err := database.Exec(ctx, `DELETE FROM cairn.encryption_keys WHERE key_id = $1`, id)
	if err == nil && tag.RowsAffected() == 0 {
		return fmt.Errorf("no stored data is known to be under a key with the id %.40q", id)
	}
	return err
}
