// Package runner takes runs from claimed to finished, and does all else that needs a graph.
package runner

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/events"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
	"github.com/cairn-server/cairn/webhooks"
	"github.com/cairn-server/cairn/workers"
)

// handoverPatience bounds how long stopping runs may take to return to the queue. After it their leases just run out.
const handoverPatience = 10 * time.Second

// Options is what a Runner works with.
type Options struct {
	Assistants *resources.Assistants
	Threads    *resources.Threads
	Runs       *resources.Runs
	Queue      *resources.Queue
	Saver      checkpoints.Saver
	Store      store.Store
	// Guard is nil without auth.
	Guard   auth.Guard
	Workers *workers.Pool
	Events  *events.Hub
	Notices *db.Notices
	// Webhooks is nil if they are disabled.
	Webhooks *webhooks.Outbox

	// Slots is how many runs execute here at once. With 0 this replica only serves requests.
	Slots      int
	Lease      time.Duration
	RunTimeout time.Duration
	MaxRetries int
	// Version is the server's.
	Version   string
	Integrity config.Integrity
}

// Runner is one replica's share of the work.
type Runner struct {
	options Options
	// life outlasts requests: it ends when Run's context does.
	life context.Context //nolint:containedctx // a run belongs to the server, not to the request that made it
	end  context.CancelFunc

	leases    *leases
	followers *followers
	pulses    *pulses
	queued    signal
	deleted   signal

	mu       sync.Mutex
	free     int
	draining bool
	// backlog says that runs may be waiting for a slot, so a new one must not jump the queue.
	backlog bool
	// vacated is signalled when a slot is freed.
	vacated signal
	// handover is closed when runs must return to the queue.
	handover chan struct{}
}

// New returns a runner that claims nothing from the queue until Run.
func New(options Options) *Runner {
	r := &Runner{
		options: options, free: options.Slots, backlog: true, handover: make(chan struct{}),
		queued: newSignal(), deleted: newSignal(), vacated: newSignal(),
		leases:    newLeases(options.Queue, options.Notices, options.Lease),
		followers: newFollowers(options.Queue, options.Runs, options.Notices),
		pulses:    newPulses(options.Threads, options.Notices),
	}
	r.life, r.end = context.WithCancel(context.Background())
	options.Notices.Listen(resources.TopicQueue, func(string) { r.queued.raise() })
	options.Workers.OnUnattended(func(request workers.Request) { go r.serveStore(r.life, request, nil) })
	return r
}

// Run does the background work until ctx ends. Drain first, or runs in progress are cut off.
func (r *Runner) Run(ctx context.Context) {
	defer r.end()
	var wg sync.WaitGroup
	wg.Go(func() { r.leases.run(ctx) })
	wg.Go(func() { r.followers.run(ctx) })
	wg.Go(func() { r.pulses.run(ctx) })
	wg.Go(func() {
		every(ctx, r.options.Notices.PollInterval(), r.queued, "claim runs", db.Within(queryPatience, r.claim))
	})
	wg.Go(func() { every(ctx, time.Second, r.deleted, "delete checkpoints", db.Within(batchPatience, r.purgeDue)) })
	wg.Go(func() { every(ctx, 10*time.Second, nil, "remove expired rows", db.Within(batchPatience, r.tidy)) })
	wg.Wait()
}

func (r *Runner) tidy(ctx context.Context) error {
	return r.options.Queue.Tidy(ctx, r.options.Events.Retention())
}

// Drain stops claiming and waits for the runs in progress. When ctx ends first,
// they return to the queue without losing an attempt.
func (r *Runner) Drain(ctx context.Context) {
	r.mu.Lock()
	r.draining = true
	running := r.options.Slots - r.free
	r.mu.Unlock()
	if running > 0 {
		slog.Info("waiting for runs to finish; signal again to hand them over now", "runs", running)
	}
	if r.waitUntilIdle(ctx) {
		return
	}
	close(r.handover)
	patience, cancel := context.WithTimeout(r.life, handoverPatience)
	defer cancel()
	r.waitUntilIdle(patience)
}

// Checkpointer says what the checkpoints' backend has.
func (r *Runner) Checkpointer() checkpoints.Capabilities { return r.options.Saver.Capabilities() }

// Draining reports whether the replica is shutting down.
func (r *Runner) Draining() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.draining
}

func (r *Runner) waitUntilIdle(ctx context.Context) bool {
	for {
		r.mu.Lock()
		idle := r.free == r.options.Slots
		r.mu.Unlock()
		if idle {
			return true
		}
		select {
		case <-r.vacated:
		case <-ctx.Done():
			return false
		}
	}
}

// reserveForNew takes a slot for a run that is about to be created, unless others wait for one.
func (r *Runner) reserveForNew() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.draining || r.backlog || r.free == 0 || r.options.Saver.Reachable() != nil {
		return false
	}
	r.free--
	return true
}

func (r *Runner) vacate(slots int) {
	r.mu.Lock()
	r.free += slots
	backlog := r.backlog
	r.mu.Unlock()
	r.vacated.raise()
	if backlog && slots > 0 {
		r.queued.raise()
	}
}

// claim fills the free slots from the queue.
func (r *Runner) claim(ctx context.Context) error {
	r.mu.Lock()
	slots := r.free
	// While checkpoints cannot be stored, runs are better off in the queue, where they can be cancelled.
	if r.draining || r.options.Saver.Reachable() != nil {
		slots = 0
	} else if slots > 1 && !r.backlog {
		// Most looks find nothing. The other half stays free for runs created meanwhile.
		slots /= 2
	}
	r.free -= slots
	r.backlog = r.backlog || slots == 0
	r.mu.Unlock()
	if slots == 0 {
		return nil
	}
	jobs, err := r.options.Queue.ClaimRuns(ctx, slots)
	for _, job := range jobs {
		r.start(job)
	}
	r.mu.Lock()
	r.backlog = len(jobs) == slots
	r.mu.Unlock()
	if r.vacate(slots - len(jobs)); len(jobs) == slots {
		r.queued.raise()
	}
	return err
}

// start executes a job in a slot that is already reserved.
func (r *Runner) start(job resources.Job) {
	go func() {
		defer r.vacate(1)
		r.attempt(job)
	}()
}
