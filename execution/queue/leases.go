package queue

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

// RenewalsPerLease leaves room for several renewals to fail before a lease runs out.
const RenewalsPerLease = 5

// Leases renews this replica's claims, tells their holders about cancels, and ends the claims of dead replicas.
type Leases struct {
	queue *Queue
	clock clockwork.Clock
	wake  loop.Signal

	mu   sync.Mutex
	held map[claimKey]*lease
	// stopped says that Run has returned, so that nothing would renew a claim.
	stopped bool

	// writableSince is when this replica's current streak of successful writes began, and lastWrite its latest.
	// Only reap uses them.
	writableSince, lastWrite time.Time
}

type claimKey struct{ Key, Epoch int64 }

type lease struct {
	cancel   context.CancelCauseFunc
	onStatus func(ClaimStatus)
}

// ClaimStatus is what other replicas have asked of a claim that still holds.
type ClaimStatus struct {
	Key, Epoch                 int64
	CancelAction, CancelReason string
	// Shared says that a client on another replica follows the run.
	Shared bool
}

// NewLeases returns leases that are renewed while Run lasts.
func NewLeases(queue *Queue, clock clockwork.Clock) *Leases {
	l := &Leases{queue: queue, clock: clock, wake: loop.NewSignal(), held: map[claimKey]*lease{}}
	queue.notices.Listen(TopicRuns, func(string) { l.wake.Raise() })
	return l
}

// Hold renews a claim until done is called. The context ends with checkpoints.ErrFenced as its
// cause if the claim is lost, and also when Run returns. onStatus may be nil, and must not block.
func (l *Leases) Hold(ctx context.Context, claim execution.Claim, onStatus func(ClaimStatus)) (held context.Context, done func()) {
	held, cancel := context.WithCancelCause(ctx)
	key := claimKey{claim.Key, claim.Epoch}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held[key] = &lease{cancel, onStatus}
	if l.stopped {
		cancel(nil)
	}
	return held, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		cancel(nil)
	}
}

// Run works until ctx ends. It takes no connection from the pool that requests use, which a lock or a slow query can fill.
func (l *Leases) Run(ctx context.Context) {
	renewing, control, term := db.OnPool(ctx, db.Leases), db.OnPool(ctx, db.Control), l.queue.lease
	var wg sync.WaitGroup
	wg.Go(func() { loop.Every(renewing, term/RenewalsPerLease, nil, "renew leases", l.renew) })
	wg.Go(func() { loop.Every(control, l.queue.notices.PollInterval(), l.wake, "look for cancelled runs", l.poll) })
	wg.Go(func() { loop.Every(control, term/20, nil, "look for abandoned runs", l.reap) })
	wg.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	for _, held := range l.held {
		held.cancel(nil)
	}
}

func (l *Leases) snapshot() map[claimKey]*lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.held)
}

func (l *Leases) renew(ctx context.Context) error {
	// A connection that died silently must not outlast the lease.
	ctx, cancel := context.WithTimeout(ctx, l.queue.lease/2)
	defer cancel()
	// This runs even without claims. That keeps the connection open for a time when the database has none to spare.
	return db.Retry(ctx, func() error { return l.queue.renew(ctx, slices.Collect(maps.Keys(l.snapshot()))) })
}

// poll passes on each claim's status, and ends the contexts of the claims that have been lost.
func (l *Leases) poll(ctx context.Context) error {
	held := l.snapshot()
	if len(held) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, l.queue.lease)
	defer cancel()
	statuses, err := l.queue.statuses(ctx, slices.Collect(maps.Keys(held)))
	if err != nil {
		return err
	}
	for _, status := range statuses {
		key := claimKey{status.Key, status.Epoch}
		if notify := held[key].onStatus; notify != nil {
			notify(status)
		}
		delete(held, key)
	}
	for _, lost := range held {
		lost.cancel(checkpoints.ErrFenced)
	}
	return nil
}

// reap ends expired claims, but only once this replica has been able to write to the database for a while.
// After an outage every lease has run out, and the holders that are alive must get to renew first.
func (l *Leases) reap(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.queue.lease/2)
	defer cancel()
	grace := l.queue.lease * 2 / RenewalsPerLease
	expired, err := l.queue.anyExpired(ctx)
	if err != nil {
		l.lastWrite = time.Time{}
		return err
	}
	now := l.clock.Now()
	if now.Sub(l.lastWrite) > grace/2 {
		l.writableSince = now
	}
	l.lastWrite = now
	if !expired || now.Sub(l.writableSince) < grace {
		return nil
	}

	reaped, err := l.queue.Reap(ctx)
	if err != nil {
		l.lastWrite = time.Time{}
	}
	if reaped > 0 {
		slog.Warn("took back threads from a replica that stopped renewing its leases", "threads", reaped)
	}
	return err
}

// anyExpired fails or blocks whenever the holders' renewals might: while the table of threads is locked,
// the database is read-only or its disk is full. A read alone would succeed in all of these cases.
func (q *Queue) anyExpired(ctx context.Context) (bool, error) {
	if err := q.renew(ctx, nil); err != nil {
		return false, err
	}
	var expired bool
	err := q.db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM cairn.threads WHERE lease_until < now())`).Scan(&expired)
	if err != nil || !expired {
		return false, err
	}
	return true, q.db.CheckWritable(ctx)
}

func splitClaims(claims []claimKey) (keys, epochs []int64) {
	for _, claim := range claims {
		keys, epochs = append(keys, claim.Key), append(epochs, claim.Epoch)
	}
	return keys, epochs
}

// renew extends the claims that still hold, even past their lease if nobody has reaped them.
// It first skips the threads that are locked, and waits for those afterwards, so that one lock cannot delay all renewals.
func (q *Queue) renew(ctx context.Context, claims []claimKey) error {
	const query = `
		UPDATE cairn.threads SET lease_until = now() + $3::interval WHERE thread_id IN (
			SELECT thread_id FROM cairn.threads JOIN unnest($1::bigint[], $2::bigint[]) c (storage_key, epoch) USING (storage_key, epoch)
			WHERE lease_until IS NOT NULL FOR NO KEY UPDATE OF threads SKIP LOCKED)
		RETURNING storage_key, epoch`
	const waiting = `
		UPDATE cairn.threads SET lease_until = clock_timestamp() + $3::interval
		WHERE storage_key = $1 AND epoch = $2 AND lease_until IS NOT NULL`
	keys, epochs := splitClaims(claims)
	renewed, err := db.All(ctx, q.db, pgx.RowToStructByPos[claimKey], query, keys, epochs, q.lease)
	for _, claim := range claims {
		if err == nil && !slices.Contains(renewed, claim) {
			_, err = q.db.Exec(ctx, waiting, claim.Key, claim.Epoch, q.lease)
		}
	}
	return err
}

// statuses returns one for each claim that still holds.
func (q *Queue) statuses(ctx context.Context, claims []claimKey) ([]ClaimStatus, error) {
	query := `
		SELECT storage_key, epoch, coalesce(r.cancel_action, ''), coalesce(r.cancel_reason, ''), ` + isShared + `
		FROM cairn.threads t JOIN unnest($2::bigint[], $3::bigint[]) c (storage_key, epoch) USING (storage_key, epoch)
		LEFT JOIN cairn.runs r ON r.thread_id = t.thread_id AND r.status = 'running'`
	keys, epochs := splitClaims(claims)
	rows, err := q.db.Query(ctx, query, q.replica, keys, epochs)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[ClaimStatus])
}

// Reap ends claims whose lease has run out, and puts their runs back in the queue at the cost of an attempt.
func (q *Queue) Reap(ctx context.Context) (int, error) {
	const lost = `'{"error":"ServerLost","message":"the server that ran it stopped answering"}'`
	query := `
		WITH reaped AS (
			UPDATE cairn.threads SET epoch = epoch + 1, lease_until = NULL
			WHERE thread_id IN (SELECT thread_id FROM cairn.threads WHERE lease_until < now() LIMIT 1000 FOR UPDATE SKIP LOCKED)
			RETURNING thread_id
		), requeued AS (
			UPDATE cairn.runs SET status = 'pending', failures = failures + 1, updated_at = now(),
				error = ` + lost + `, ` + recordSetback(lost) + `
			WHERE thread_id IN (SELECT thread_id FROM reaped) AND status = 'running'
		)
		SELECT count(*) FROM reaped`
	var reaped int
	if err := q.db.QueryRow(ctx, query).Scan(&reaped); err != nil {
		return 0, err
	}
	if reaped > 0 {
		q.notices.Send(TopicQueue, "")
	}
	return reaped, nil
}
