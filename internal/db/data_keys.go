package db

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/keyring"
)

// keyTable implements keyring.KeyTable.
type keyTable struct{ db *DB }

func (t keyTable) run(ctx context.Context, query string, args ...any) (*keyring.WrappedKey, error) {
	keys, err := All(OnPool(ctx, dataKeys), t.db, pgx.RowToAddrOfStructByPos[keyring.WrappedKey], query, args...)
	if err != nil {
		return nil, fmt.Errorf("use the table of data keys: %w", err)
	}
	if len(keys) == 0 {
		return nil, nil
	}
	return keys[0], nil
}

const selectKeys = `SELECT key_id, context, handler, wrapped FROM cairn.data_keys `

func (t keyTable) Find(ctx context.Context, id string) (*keyring.WrappedKey, error) {
	return t.run(ctx, selectKeys+`WHERE key_id = $1`, id)
}

func (t keyTable) Newest(ctx context.Context, of keyring.Context, maxAge time.Duration) (*keyring.WrappedKey, error) {
	return t.run(ctx, selectKeys+`WHERE context = $1 AND created_at > now() - $2::interval ORDER BY created_at DESC LIMIT 1`, of, maxAge)
}

func (t keyTable) Add(ctx context.Context, key keyring.WrappedKey) error {
	const query = `INSERT INTO cairn.data_keys (key_id, context, handler, wrapped) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`
	_, err := t.run(ctx, query, key.ID, key.Context, key.Handler, key.Wrapped)
	return err
}

func (t keyTable) Rewrap(ctx context.Context, id string, wrapped []byte) error {
	_, err := t.run(ctx, `UPDATE cairn.data_keys SET wrapped = $2 WHERE key_id = $1`, id, wrapped)
	return err
}
