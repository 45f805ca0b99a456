package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/metrics"
)

const (
	unexpired  = `(expires_at IS NULL OR expires_at > now())`
	restartTTL = `expires_at = greatest(expires_at, now() + ttl)`

	sweepBatch = 500
)

func (p *Postgres) refreshes(op Op) bool {
	if op.RefreshTTL != nil {
		return *op.RefreshTTL
	}
	return !p.ttl.NoRefreshOnRead
}

// refresh restarts the TTL of the items that were read. It locks in key order, as writes do.
func (p *Postgres) refresh(ctx context.Context, ops []Op, results []Result) error {
	const query = `
		UPDATE cairn.store_items SET ` + restartTTL + `
		WHERE (namespace, key) IN (
			SELECT namespace, key
			FROM json_to_recordset($1) AS seen (namespace text[], key text) JOIN cairn.store_items USING (namespace, key)
			WHERE expires_at > now()
			ORDER BY store_items.namespace, store_items.key FOR NO KEY UPDATE OF store_items
		)
		RETURNING true`

	var seen []map[string]any
	note := func(item *Item) {
		if item != nil && item.expires {
			seen = append(seen, map[string]any{"namespace": item.Namespace, "key": item.Key})
		}
	}
	for i, result := range results {
		if p.refreshes(ops[i]) {
			note(result.Item)
			for _, hit := range result.Items {
				note(&hit.Item)
			}
		}
	}
	if len(seen) == 0 {
		return nil
	}
	_, err := queryReplanned(ctx, p.db, pgx.RowTo[bool], query, params{[]byte(jsonx.Encode(seen))})
	return err
}

// sweep deletes expired items, and reschedules those whose TTL a read has refreshed. Each batch
// commits by itself and skips rows that are locked.
func (p *Postgres) sweep(ctx context.Context) (err error) {
	defer func(began time.Time) { metrics.SweepEnded("store", began, err) }(time.Now())
	const query = `
		WITH due AS (
			SELECT namespace, key, expires_at <= now() AS expired FROM cairn.store_items
			WHERE sweep_at <= now() ORDER BY sweep_at LIMIT $1 FOR UPDATE SKIP LOCKED
		), deleted AS (
			DELETE FROM cairn.store_items WHERE (namespace, key) IN (SELECT namespace, key FROM due WHERE expired)
		), put_off AS (
			UPDATE cairn.store_items SET sweep_at = expires_at WHERE (namespace, key) IN (SELECT namespace, key FROM due WHERE NOT expired)
		)
		SELECT count(*), count(*) FILTER (WHERE expired) FROM due`

	for {
		batch, err := db.One(ctx, p.db, pgx.RowToStructByPos[struct{ Handled, Deleted int }], query, pgx.QueryExecModeCacheDescribe, sweepBatch)
		if err != nil {
			return fmt.Errorf("sweep expired store items: %w", err)
		}
		metrics.Swept("store", "deleted", batch.Deleted)
		if batch.Handled < sweepBatch {
			return nil
		}
	}
}
