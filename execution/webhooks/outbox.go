// Package webhooks tells other systems that a run has ended. A webhook is stored
// in the transaction that ends the run, and any replica sends it, at least once.
package webhooks

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	noticeTopic  = "webhooks"
	claimBatch   = 64
	checkTimeout = 3 * time.Second
	maxBackoff   = time.Hour
	giveUpAfter  = 24 * time.Hour
)

// timing holds the outbox's intervals. Only tests change them.
type timing struct {
	poll, firstBackoff time.Duration
	// A request ends within timeout, which is shorter than its lease.
	timeout, lease time.Duration
	// grace is how long requests under way may take once the outbox is told to stop.
	grace time.Duration
}

var defaultTiming = timing{poll: time.Second, firstBackoff: time.Second, timeout: 30 * time.Second, lease: 45 * time.Second, grace: 2 * time.Second}

// Outbox stores webhooks and delivers them.
type Outbox struct {
	db      *db.DB
	notices *db.Notices
	sender  *sender
	timing  timing
	limiter *limiter
	wakeup  chan struct{}
}

type delivery struct {
	ID, Run, Thread uuid.UUID
	URL             string
	Payload         []byte
	Attempt         int
	Age             time.Duration
	Unreadable      error
	// to is the destination that the limiter has counted it under.
	to destination
}

// New returns an outbox. With a secret, requests are signed; see CheckSecret.
func New(database *db.DB, notices *db.Notices, config Config, secret string) *Outbox {
	o := &Outbox{db: database, notices: notices, sender: newSender(config, secret), timing: defaultTiming, limiter: newLimiter(), wakeup: make(chan struct{}, 1)}
	notices.Listen(noticeTopic, func(string) { o.wakeLocal() })
	return o
}

// Check refuses a URL that the policy forbids. A name that does not resolve is accepted, because it
// may resolve by the end of the run, and delivery checks again.
func (o *Outbox) Check(ctx context.Context, url string) error {
	policy := o.sender.config.policy
	target, err := policy.checkURL(url)
	if err != nil || target.Host == "" || policy.lists(canonicalHost(target.Hostname())) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if _, err := policy.addresses(ctx, o.sender.resolve, target.Hostname()); fault.Is(err, fault.Invalid) {
		return err
	}
	return nil
}

// Add stores a webhook in the transaction that ends its run. Call Wake after the commit.
func (o *Outbox) Add(ctx context.Context, tx db.Querier, runID, threadID uuid.UUID, url string, payload jsonx.Object) error {
	const query = `
		INSERT INTO cairn.webhook_deliveries (delivery_id, run_id, thread_id, url, payload)
		VALUES (gen_random_uuid(), $1, $2, $3, $4)`

	payload = maps.Clone(payload)
	maps.DeleteFunc(payload, func(field string, _ json.RawMessage) bool {
		return field == sentAtField || !o.sender.config.allows(field)
	})
	if _, err := tx.Exec(ctx, query, runID, threadID, url, db.Secret(payload.JSON())); err != nil {
		return fmt.Errorf("store the webhook of run %s: %w", runID, err)
	}
	return nil
}

// Wake makes the replicas send new webhooks without waiting for the next poll.
func (o *Outbox) Wake() { o.notices.Send(noticeTopic, "") }

func (o *Outbox) wakeLocal() {
	select {
	case o.wakeup <- struct{}{}:
	default:
	}
}

// Run delivers until ctx ends. Relative URLs go to local; if that is nil, they are left to other replicas.
func (o *Outbox) Run(ctx context.Context, local http.Handler) {
	sending, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	var senders sync.WaitGroup
	for failing := false; ctx.Err() == nil; {
		claimed, err := o.claim(ctx, local != nil)
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("looking for webhooks to send failed", "error", err)
		}
		failing = err != nil
		for _, d := range claimed {
			senders.Go(func() {
				defer o.wakeLocal()
				defer o.limiter.release(d.to)
				panics.Contain("deliver a webhook", func() { o.deliver(sending, d, local) })
			})
		}
		if len(claimed) > 0 {
			continue // others may be due behind these
		}
		select {
		case <-ctx.Done():
		case <-o.wakeup:
		case <-time.After(o.timing.poll):
		}
	}
	defer time.AfterFunc(o.timing.grace, interrupt).Stop()
	senders.Wait()
	o.sender.transport.CloseIdleConnections()
}

// claim leases the webhooks that are due and that the limiter admits. If this replica dies, they
// become due again when the lease ends.
func (o *Outbox) claim(ctx context.Context, relativeToo bool) ([]delivery, error) {
	const query = `
		UPDATE cairn.webhook_deliveries SET attempt = attempt + 1, due_at = now() + $2::interval
		WHERE delivery_id = ANY (ARRAY (
			SELECT delivery_id FROM cairn.webhook_deliveries WHERE delivery_id = ANY ($1) AND due_at <= now() FOR UPDATE SKIP LOCKED))
		RETURNING delivery_id, run_id, thread_id, url, payload AS secret_payload, attempt, now() - created_at, NULL AS unreadable`

	admitted, err := o.admitDue(ctx, relativeToo)
	if len(admitted) == 0 {
		return nil, err
	}
	// Whatever is left in admitted was claimed by another replica.
	defer func() {
		for _, to := range admitted {
			o.limiter.release(to)
		}
	}()
	claimed, err := db.All(ctx, o.db, pgx.RowToStructByPos[delivery], query, slices.Collect(maps.Keys(admitted)), o.timing.lease)
	for i, d := range claimed {
		claimed[i].to = admitted[d.ID]
		delete(admitted, d.ID)
	}
	return claimed, err
}

// admitDue reserves capacity for the webhooks that have been due longest, among receivers that are
// below their limits.
func (o *Outbox) admitDue(ctx context.Context, relativeToo bool) (map[uuid.UUID]destination, error) {
	const query = `
		SELECT delivery_id, host, endpoint, octet_length(payload)
		FROM cairn.webhook_deliveries, LATERAL (SELECT split_part(url, '?', 1) AS endpoint) e,
			LATERAL (SELECT CASE WHEN url LIKE '/%' THEN '' ELSE split_part(endpoint, '/', 3) END AS host) h
		WHERE due_at <= now() AND ($1 OR url NOT LIKE '/%') AND host <> ALL ($2) AND endpoint <> ALL ($3)
		ORDER BY due_at LIMIT $4`
	type row struct {
		ID uuid.UUID
		destination
	}
	hosts, endpoints, room := o.limiter.full()
	if !room {
		return nil, nil
	}
	due, err := db.All(ctx, o.db, pgx.RowToStructByPos[row], query, relativeToo, hosts, endpoints, claimBatch)
	admitted := map[uuid.UUID]destination{}
	for _, d := range due {
		if o.limiter.admit(d.destination) {
			admitted[d.ID] = d.destination
		}
	}
	return admitted, err
}

// deliver tries once and records the outcome.
func (o *Outbox) deliver(ctx context.Context, d delivery, local http.Handler) {
	const (
		remove     = `DELETE FROM cairn.webhook_deliveries WHERE delivery_id = $1`
		reschedule = `UPDATE cairn.webhook_deliveries SET due_at = now() + $3::interval WHERE delivery_id = $1 AND attempt = $2`
	)
	request, cancel := context.WithTimeout(ctx, o.timing.timeout)
	var result outcome
	if err := panics.Catch("send a webhook", func() error { result = o.sender.send(request, d, local); return nil }); err != nil {
		result = outcome{err: err, retry: true}
	}
	cancel()

	log := slog.With("run_id", d.Run, "thread_id", d.Thread, "to", origin(d.URL), "attempt", d.Attempt)
	query, args := remove, []any{d.ID}
	switch {
	case result.err == nil:
	case result.retry && ctx.Err() != nil:
		query, args = reschedule, []any{d.ID, d.Attempt, time.Duration(0)} // for another replica, at once
	case result.retry && d.Age < giveUpAfter:
		pause := min(max(o.timing.backoff(d.Attempt), result.retryAfter), maxBackoff)
		log.Info("a webhook failed and will be sent again", "error", result.err, "in", pause.Round(time.Millisecond))
		query, args = reschedule, []any{d.ID, d.Attempt, pause}
	default:
		log.Error("a webhook was given up", "error", result.err)
	}

	// The outcome of an interrupted request is recorded too, with a grace period of its own.
	record, cancel := context.WithTimeout(context.WithoutCancel(ctx), o.timing.lease)
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(o.timing.grace, cancel) })()
	err := db.Retry(record, func() error {
		_, err := o.db.Exec(record, query, args...)
		return err
	})
	if err != nil {
		log.Warn("recording a webhook's outcome failed, so it will be sent again", "error", err)
	}
}

// backoff returns the delay after a failed attempt. It doubles each time, and varies by a fifth so
// that retries spread out.
func (t timing) backoff(attempt int) time.Duration {
	pause := min(t.firstBackoff<<min(attempt-1, 20), maxBackoff)
	return pause - rand.N(pause/5)
}
