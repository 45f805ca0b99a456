package runner

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// renewalsPerLease leaves room for several renewals to fail.
const renewalsPerLease = 5

// leases keeps this replica's claims alive, brings them news, and ends those of dead replicas.
type leases struct {
	queue *resources.Queue
	db    *db.DB
	poll  time.Duration
	term  time.Duration
	news  signal

	mu   sync.Mutex
	held map[claimKey]*lease

	// inTouchSince and lastTouch belong to the reaping loop.
	inTouchSince, lastTouch time.Time
}

type claimKey struct{ thread, epoch int64 }

type lease struct {
	claim resources.Claim
	lose  context.CancelCauseFunc
	hear  func(resources.Standing)
}

func newLeases(queue *resources.Queue, notices *db.Notices, term time.Duration) *leases {
	l := &leases{queue: queue, db: notices.DB(), poll: notices.PollInterval(), term: term, news: newSignal(), held: map[claimKey]*lease{}}
	notices.Listen(resources.TopicRuns, func(string) { l.news.raise() })
	return l
}

// hold renews a claim until done is called. The context ends with
// checkpoints.ErrFenced if the claim is lost. hear must not block.
func (l *leases) hold(ctx context.Context, claim resources.Claim, hear func(resources.Standing)) (held context.Context, done func()) {
	held, lose := context.WithCancelCause(ctx)
	key := claimKey{claim.Key, claim.Epoch}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held[key] = &lease{claim, lose, hear}
	return held, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		lose(nil)
	}
}

// run takes no connection from the pool that requests use, which a lock or a slow query can fill.
func (l *leases) run(ctx context.Context) {
	renewing, control := db.OnPool(ctx, db.Leases), db.OnPool(ctx, db.Control)
	var wg sync.WaitGroup
	wg.Go(func() { every(renewing, l.term/renewalsPerLease, nil, "renew leases", l.renew) })
	wg.Go(func() { every(control, l.poll, l.news, "look for cancelled runs", l.listen) })
	wg.Go(func() { every(control, l.term/20, nil, "look for abandoned runs", l.reap) })
	wg.Wait()
}

func (l *leases) snapshot() (map[claimKey]*lease, []resources.Claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	claims := make([]resources.Claim, 0, len(l.held))
	for _, held := range l.held {
		claims = append(claims, held.claim)
	}
	return maps.Clone(l.held), claims
}

func (l *leases) renew(ctx context.Context) error {
	// A connection that died without a word must not outlast the lease.
	ctx, cancel := context.WithTimeout(ctx, l.term/2)
	defer cancel()
	return db.Retry(ctx, func() error {
		// Renewing no claims keeps the connection open, for a time when the database has none to spare.
		_, claims := l.snapshot()
		return l.queue.Renew(ctx, claims)
	})
}

func (l *leases) listen(ctx context.Context) error {
	held, claims := l.snapshot()
	if len(claims) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, l.term)
	defer cancel()
	standings, err := l.queue.Standings(ctx, claims)
	if err != nil {
		return err
	}
	for _, standing := range standings {
		key := claimKey{standing.Key, standing.Epoch}
		held[key].hear(standing)
		delete(held, key)
	}
	for _, lost := range held {
		lost.lose(checkpoints.ErrFenced)
	}
	return nil
}

// anyExpired fails or blocks whenever the owners' renewals might: while the threads' table is locked,
// the database is read-only or its disk is full. Reading alone would succeed in all of these.
func (l *leases) anyExpired(ctx context.Context) (bool, error) {
	if err := l.queue.Renew(ctx, nil); err != nil {
		return false, err
	}
	expired, err := l.queue.AnyExpired(ctx)
	if err != nil || !expired {
		return false, err
	}
	return true, l.db.CheckWritable(ctx)
}

// reap waits until this replica has been able to write to the database for a while.
// After an outage every lease has run out, and their living owners must get to renew first.
func (l *leases) reap(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, l.term/2)
	defer cancel()
	settled := l.term * 2 / renewalsPerLease
	expired, err := l.anyExpired(ctx)
	if err != nil {
		l.lastTouch = time.Time{}
		return err
	}
	if time.Since(l.lastTouch) > settled/2 {
		l.inTouchSince = time.Now()
	}
	if l.lastTouch = time.Now(); !expired || time.Since(l.inTouchSince) < settled {
		return nil
	}
	reaped, err := l.queue.Reap(ctx)
	if err != nil {
		l.lastTouch = time.Time{}
	}
	if reaped > 0 {
		slog.Warn("took back threads from a replica that stopped renewing its leases", "threads", reaped)
	}
	return err
}
