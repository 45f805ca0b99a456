// Package retention removes what is no longer to be kept: expired threads, old checkpoints, and the credentials of ended runs.
package retention

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/internal/loop"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/resources"
)

const (
	batchSize = 100
	// restRatio is how many times as long as it worked that bulk work rests. A busy
	// database makes each batch slower, and so gets longer pauses.
	restRatio = 3
)

// Retention applies TTLs and prunes.
type Retention struct {
	db      *db.DB
	threads *resources.Threads
	editor  *resources.Editor
}

// New returns a Retention for those resources' threads.
func New(database *db.DB, all resources.Resources) *Retention {
	return &Retention{db: database, threads: all.Threads, editor: all.Editor}
}

// Run does the background work until ctx ends.
func (r *Retention) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { r.keepErasingCredentials(ctx) })
	loop.Every(ctx, time.Second, nil, "sweep expired threads", r.sweep)
	wg.Wait()
}

func restAfter(ctx context.Context, began time.Time) { loop.Sleep(ctx, restRatio*time.Since(began)) }

// Configure makes the project's "checkpointer.ttl" that of every replica.
func (r *Retention) Configure(ctx context.Context, retention config.ThreadTTL) error {
	var ttl *string
	if retention.Default > 0 {
		ttl = new(resources.StoredTTL(resources.Policy{Strategy: retention.Strategy, KeepLast: retention.KeepLast}, retention.Default.Minutes(), retention.RefreshOnActivity))
	}
	const query = `UPDATE cairn.retention SET default_ttl = $1, sweep_interval = $2, sweep_limit = $3 RETURNING true`
	_, err := db.One(ctx, r.db, pgx.RowTo[bool], query, ttl, retention.SweepInterval, retention.SweepLimit)
	return err
}

func (r *Retention) sweep(ctx context.Context) (err error) {
	limit, err := r.beginSweep(ctx)
	if err != nil || limit == 0 {
		return err
	}
	var deleted, pruned int
	sweepBegan := time.Now()
	defer func() {
		metrics.Swept("threads", "deleted", deleted)
		metrics.Swept("threads", "pruned", pruned)
		metrics.SweepEnded("threads", sweepBegan, err)
		if deleted+pruned > 0 {
			slog.Info("swept expired threads", "deleted", deleted, "pruned", pruned)
		}
	}()
	for limit > 0 {
		began := time.Now()
		toDelete, toPrune, err := r.expired(ctx, min(limit, batchSize))
		if err != nil || len(toDelete)+len(toPrune) == 0 {
			return err
		}
		limit -= len(toDelete) + len(toPrune)
		if len(toDelete) > 0 {
			count, err := r.deleteExpired(ctx, toDelete)
			deleted += count
			if err != nil {
				return err
			}
		}
		restAfter(ctx, began)
		for _, id := range toPrune {
			began := time.Now()
			done, err := r.pruneExpired(ctx, id)
			if err != nil {
				return err
			}
			if done {
				pruned++
			}
			restAfter(ctx, began)
		}
	}
	return nil
}

// pruneExpired reads the TTL under the claim, because a run may have restarted it since the thread was listed.
func (r *Retention) pruneExpired(ctx context.Context, id uuid.UUID) (done bool, err error) {
	err = r.editor.Edit(ctx, auth.System, id, func(ctx context.Context, edit *resources.Edit) (queue.Change, error) {
		expiry, err := r.threads.Expiry(ctx, edit.Thread)
		if err != nil || !expiry.Due || expiry.TTL.Strategy == resources.StrategyDelete {
			return resources.Untouched, err
		}
		// It has no strategy if the default that started its clock has left the config.
		if expiry.TTL.Strategy == resources.StrategyKeepLatest {
			if err := r.prune(ctx, edit, expiry.TTL.Policy); err != nil {
				return resources.Untouched, err
			}
			done = true
		}
		return resources.Untouched, r.stopClock(ctx, edit.Thread, expiry)
	})
	if err == nil || ctx.Err() != nil || fault.Is(err, fault.Unavailable) && !errors.Is(err, keyring.ErrMissingKey) {
		return done, err
	}
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Conflict) {
		return false, nil
	}
	slog.Error("cannot prune an expired thread; trying again in an hour", "thread_id", id, "error", err)
	return false, r.postponeExpiry(ctx, id)
}

// beginSweep returns how many threads this replica may sweep now: none unless a sweep is
// due. Replicas take turns only to spare the database: sweeps that overlap do no harm.
func (r *Retention) beginSweep(ctx context.Context) (limit int, err error) {
	const query = `UPDATE cairn.retention SET swept_at = now() WHERE swept_at <= now() - sweep_interval RETURNING sweep_limit`
	if err = r.db.QueryRow(ctx, query).Scan(&limit); errors.Is(err, pgx.ErrNoRows) {
		return 0, nil
	}
	return limit, err
}

// isExpired leaves out a thread that is in use. The next sweep looks at it again.
const isExpired = `expires_at <= now() AND status <> 'busy' AND lease_until IS NULL`

// expired returns the threads that have been due for longest. It also renews swept_at, so that no other replica starts a sweep meanwhile.
func (r *Retention) expired(ctx context.Context, limit int) (toDelete, toPrune []uuid.UUID, err error) {
	const query = `
		WITH turn AS (UPDATE cairn.retention SET swept_at = now())
		SELECT array_agg(thread_id) FILTER (WHERE deletes), array_agg(thread_id) FILTER (WHERE deletes IS NOT TRUE) FROM (
			SELECT thread_id, ttl->>'strategy' = 'delete' AS deletes FROM cairn.threads
			WHERE ` + isExpired + ` ORDER BY expires_at LIMIT $1) due`
	err = r.db.QueryRow(ctx, query, limit).Scan(&toDelete, &toPrune)
	return toDelete, toPrune, err
}

// deleteExpired removes those of a batch that are still expired, and returns how many.
func (r *Retention) deleteExpired(ctx context.Context, ids []uuid.UUID) (int, error) {
	// IS TRUE keeps the planner to the primary key: it may not know yet that very many threads are due.
	return r.threads.DeleteWhere(ctx, listing.VisibleTo(nil).And("thread_id = ANY(?)", ids).And(`(ttl->>'strategy' = 'delete' AND `+isExpired+`) IS TRUE`))
}

// stopClock records that an expiry was dealt with, unless a new TTL was set meanwhile.
func (r *Retention) stopClock(ctx context.Context, thread execution.Thread, expiry resources.Expiry) error {
	_, err := r.db.Exec(ctx, `UPDATE cairn.threads SET expires_at = NULL WHERE storage_key = $1 AND expires_at = $2`, thread.Key, expiry.At)
	return err
}

// postponeExpiry keeps a thread that cannot be pruned from holding up the others.
func (r *Retention) postponeExpiry(ctx context.Context, id uuid.UUID) error {
	_, err := r.db.Exec(ctx, `UPDATE cairn.threads SET expires_at = now() + interval '1 hour' WHERE thread_id = $1 AND expires_at <= now()`, id)
	return err
}
