package events

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// logConcurrency limits concurrent reads of the log and, separately, concurrent writes, so that
	// streams leave connections free for requests.
	logConcurrency = 4
	logTimeout     = 30 * time.Second
	retryInterval  = 250 * time.Millisecond
	// maintenanceInterval is the longest time between two rounds of renewal and expiry.
	maintenanceInterval = 15 * time.Second
)

var errStopped = fault.New(fault.Unavailable, "the server is shutting down")

// limits holds the hub's sizes and timeouts. Only tests change them.
type limits struct {
	// tailBytes of an open attempt stay in memory, for listeners that join or reconnect.
	tailBytes int
	// Above spillBytes a thread's unread events move to the log. Above dropBytes they are dropped.
	spillBytes, dropBytes int
	// gapTimeout is how long to wait for a missing event before reporting a gap. outageTimeout
	// replaces it while the log cannot be read.
	gapTimeout, outageTimeout time.Duration
	// joinTime is how long it may take until the publisher learns of a listener on another replica.
	joinTime time.Duration
}

var defaultLimits = limits{
	tailBytes: 1 << 20, spillBytes: 8 << 20, dropBytes: 64 << 20,
	gapTimeout: 700 * time.Millisecond, outageTimeout: 15 * time.Second,
	joinTime: 2 * time.Second,
}

// Hub joins a replica's publishers and subscriptions to each other and to the log.
type Hub struct {
	log          Log
	retention    time.Duration
	pollInterval time.Duration
	limits       limits

	// lifetime ends when Run does. Reads and writes of the log use it, because they outlast their
	// callers' contexts.
	lifetime         context.Context
	stop             context.CancelFunc
	tasks            sync.WaitGroup
	reading, writing slots

	// mu may be taken under a thread's lock, never the other way round.
	mu      sync.Mutex
	threads map[int64]*thread
}

// NewHub returns a hub that keeps written events for retention after their
// attempt closes, and for three polls at least, so that other replicas find them.
func NewHub(log Log, retention, pollInterval time.Duration) *Hub {
	lifetime, stop := context.WithCancel(context.Background())
	return &Hub{
		log: log, retention: max(retention, 3*pollInterval), pollInterval: pollInterval, limits: defaultLimits,
		lifetime: lifetime, stop: stop,
		reading: make(slots, logConcurrency), writing: make(slots, logConcurrency),
		threads: map[int64]*thread{},
	}
}

// Run listens, polls and expires until ctx ends. It then ends all reads and writes, and closes the log.
func (h *Hub) Run(ctx context.Context) {
	upkeep := min(h.retention/3, maintenanceInterval)
	h.start(func() {
		panics.Loop(h.lifetime, "listen for events", func(ctx context.Context) { h.log.listen(ctx, h.wake) })
	})
	h.start(func() { h.every(h.pollInterval, "polling for events", h.poll) })
	h.start(func() { h.every(upkeep, "renewing events", h.renew) })
	h.start(func() { h.every(upkeep, "expiring events", h.expire) })
	<-ctx.Done()
	h.mu.Lock()
	h.stop()
	h.mu.Unlock()
	h.tasks.Wait()
	h.log.close()
}

// Retention is how long written events are kept after their attempt closes.
func (h *Hub) Retention() time.Duration { return h.retention }

// Delete removes the threads' events from the log. It is safe to repeat.
func (h *Hub) Delete(ctx context.Context, threads []int64) error {
	if len(threads) == 0 {
		return nil
	}
	if err := h.log.delete(ctx, threads); err != nil {
		return fmt.Errorf("delete events: %w", err)
	}
	return nil
}

// start runs task in the background, unless the hub has stopped.
func (h *Hub) start(task func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lifetime.Err() != nil {
		return false
	}
	h.tasks.Go(func() { panics.Contain("move events", task) })
	return true
}

// every repeats a job at an interval. Of consecutive failures it logs only the first.
func (h *Hub) every(interval time.Duration, what string, job func(context.Context) error) {
	failing := false
	for sleep(h.lifetime, interval, nil) {
		ctx, cancel := context.WithTimeout(h.lifetime, logTimeout)
		err := panics.Catch("maintain the event log", func() error { return job(ctx) })
		cancel()
		if err != nil && !failing && h.lifetime.Err() == nil {
			slog.Warn(what+" failed", "error", err)
		}
		failing = err != nil
	}
}

// poll makes up for lost wake-ups, with one query for all subscriptions.
func (h *Hub) poll(ctx context.Context) error {
	var watched []*thread
	var keys []int64
	for _, t := range h.snapshot() {
		if t.watched() {
			watched = append(watched, t)
			keys = append(keys, t.key)
		}
	}
	if len(keys) == 0 {
		return nil
	}
	stamps, err := h.log.stamps(ctx, keys)
	if err != nil {
		return err
	}
	for _, t := range watched {
		if stamps[t.key] != t.stamp {
			t.stamp = stamps[t.key]
			t.logChanged()
		}
	}
	return nil
}

func (h *Hub) renew(ctx context.Context) error {
	var scopes []scope
	for _, t := range h.snapshot() {
		scopes = append(scopes, t.inUse()...)
	}
	if len(scopes) == 0 {
		return nil
	}
	return h.log.renew(ctx, scopes, h.retention)
}

func (h *Hub) expire(ctx context.Context) error {
	for {
		if more, err := h.log.expire(ctx); err != nil || !more {
			return err
		}
	}
}

func (h *Hub) wake(key int64) {
	h.mu.Lock()
	t := h.threads[key]
	h.mu.Unlock()
	if t != nil {
		t.logChanged()
	}
}

func (h *Hub) snapshot() []*thread {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.threads))
}

// acquire returns a thread's in-memory state, which lives until every user has released it.
func (h *Hub) acquire(key int64) *thread {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.threads[key]
	if t == nil {
		t = &thread{hub: h, key: key, subscriptions: map[*Subscription]struct{}{}}
		h.threads[key] = t
	}
	t.users++
	return t
}

func (h *Hub) release(t *thread) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t.users--
	if t.users == 0 {
		delete(h.threads, t.key)
	}
}

// slots is a semaphore that limits concurrent calls to the log.
type slots chan struct{}

func (s slots) do(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return panics.Catch("use the event log", func() error { return call(ctx) })
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sleep waits for d or a signal, and reports whether ctx is still alive.
func sleep(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-signal:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// notify sends on a channel with a buffer of one, without blocking.
func notify(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// Ping reports whether the log answers now.
func (h *Hub) Ping(ctx context.Context) error {
	_, err := h.log.attempts(ctx, 0, 0)
	return err
}
