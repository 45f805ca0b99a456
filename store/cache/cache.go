// Package cache keeps short-lived JSON values for the project's code, which all replicas share.
package cache

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

// MaxTTL is both the longest time that an entry lasts and the default.
const MaxTTL = 24 * time.Hour

const (
	sweepInterval = time.Minute
	sweepBatch    = 1000
)

// Cache is a table in PostgreSQL. Its times are the database's, so replicas agree on them.
type Cache struct{ db *db.DB }

// New returns the cache of a database.
func New(database *db.DB) *Cache { return &Cache{database} }

// Entry is a value that has not expired.
type Entry struct {
	Value    json.RawMessage
	StoredAt time.Time
	Age      time.Duration
}

func hashOf(key string) []byte {
	hash := sha256.Sum256([]byte(key))
	return hash[:]
}

// Get returns nil for a key that is missing or has expired.
func (c *Cache) Get(ctx context.Context, key string) (*Entry, error) {
	const query = `
		SELECT value AS secret_value, stored_at, greatest(now() - stored_at, '0'), NULL AS unreadable
		FROM cairn.cache_entries WHERE key_hash = $1 AND expires_at > now()`

	type row struct {
		Entry
		Unreadable error
	}
	found, err := db.All(ctx, c.db, pgx.RowToStructByPos[row], query, hashOf(key))
	if err != nil {
		return nil, fmt.Errorf("read the cache: %w", err)
	}
	// A value under a key that this replica lacks can be loaded again, so it counts as missing.
	if len(found) == 0 || found[0].Unreadable != nil {
		return nil, nil
	}
	return &found[0].Entry, nil
}

// Set stores a value for ttl, or for MaxTTL if ttl is not between 0 and that. If replaces is set, an
// entry that was stored at another time stays, so that a slow refresh cannot undo a later write.
func (c *Cache) Set(ctx context.Context, key string, value json.RawMessage, ttl time.Duration, replaces *time.Time) error {
	const query = `
		INSERT INTO cairn.cache_entries AS entry (key_hash, value, stored_at, expires_at) VALUES ($1, $2, now(), now() + $3::interval)
		ON CONFLICT (key_hash) DO UPDATE SET value = excluded.value, stored_at = excluded.stored_at, expires_at = excluded.expires_at
		WHERE $4::timestamptz IS NULL OR entry.stored_at = $4
		RETURNING true`

	if c.db.ReadOnly() {
		return nil // A cache may forget anything.
	}
	if ttl <= 0 || ttl > MaxTTL {
		ttl = MaxTTL
	}
	if _, err := db.All(ctx, c.db, pgx.RowTo[bool], query, hashOf(key), db.Secret(value), ttl, replaces); err != nil {
		return fmt.Errorf("write to the cache: %w", err)
	}
	return nil
}

// Run deletes expired entries until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	loop.Every(ctx, sweepInterval, nil, "delete expired entries of the cache", db.WithTimeout(loop.BatchTimeout, c.sweep))
}

func (c *Cache) sweep(ctx context.Context) error {
	const query = `
		DELETE FROM cairn.cache_entries WHERE key_hash IN (
			SELECT key_hash FROM cairn.cache_entries WHERE expires_at <= now() LIMIT $1 FOR UPDATE SKIP LOCKED
		)`

	for {
		deleted, err := c.db.Exec(ctx, query, sweepBatch)
		if err != nil || deleted.RowsAffected() < sweepBatch {
			return err
		}
	}
}
