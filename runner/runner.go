// Package runner takes runs from claimed to finished, and does all else that needs a graph.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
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

	// Slots is how many runs execute here at once, apart from child runs. With 0 this replica only serves requests.
	Slots      int
	Lease      time.Duration
	RunTimeout time.Duration
	MaxRetries int
	// Version is the server's.
	Version   string
	Integrity config.Integrity
	// LocalOnly says that the server has no auth and listens on loopback, so that webhooks get exceptions' whole text.
	LocalOnly bool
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
	// graphsChanged is signalled when any replica's graphs have changed.
	graphsChanged signal

	mu       sync.Mutex
	free     int
	draining bool
	// backlog says that runs may be waiting for a slot, so a new one must not jump the queue.
	backlog bool
	// childSlotsUsed counts, for each depth, the extra slots that child runs have taken.
	childSlotsUsed map[int]int
	// executing counts the attempts in progress of each run. One that has lost its claim may overlap with the next.
	executing map[uuid.UUID]int
	// vacated is signalled when a slot is freed.
	vacated signal
	// handover is closed when runs must return to the queue.
	handover chan struct{}
}

// New returns a runner that claims nothing from the queue until Run.
func New(options Options) *Runner {
	r := &Runner{
		options: options, free: options.Slots, backlog: true, handover: make(chan struct{}),
		queued: newSignal(), deleted: newSignal(), vacated: newSignal(), graphsChanged: newSignal(),
		childSlotsUsed: map[int]int{}, executing: map[uuid.UUID]int{},
		leases:    newLeases(options.Queue, options.Notices, options.Lease),
		followers: newFollowers(options.Queue, options.Runs, options.Notices),
		pulses:    newPulses(options.Threads, options.Notices),
	}
	r.life, r.end = context.WithCancel(context.Background())
	options.Notices.Listen(resources.TopicQueue, func(string) { r.queued.raise() })
	options.Notices.Listen(resources.TopicGraphs, func(string) { r.graphsChanged.raise() })
	options.Workers.OnUnattended(func(request workers.Request) {
		go func() {
			if err := panics.Catch("serve the store", func() error { r.serveStore(r.life, request, nil); return nil }); err != nil {
				request.Fail(err)
			}
		}()
	})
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
	wg.Go(func() { r.keepSharingGraphs(ctx) })
	wg.Go(func() {
		every(ctx, missingGraphInterval, nil, "look for work without a graph", db.Within(queryPatience, r.warnOfMissingGraphs))
	})
	wg.Wait()
}

func (r *Runner) tidy(ctx context.Context) error {
	return errors.Join(r.options.Queue.Tidy(ctx, r.options.Events.Retention()), r.options.Queue.ForgetEndedParents(ctx))
}

// Drain stops claiming and waits for the runs in progress. When ctx ends first,
// they return to the queue without losing an attempt.
func (r *Runner) Drain(ctx context.Context) {
	r.mu.Lock()
	r.draining = true
	running := len(r.executing)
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
		for _, used := range r.childSlotsUsed {
			idle = idle && used == 0
		}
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

// claim takes from the queue what this replica has room for.
func (r *Runner) claim(ctx context.Context) error {
	// While checkpoints cannot be stored, runs are better off in the queue, where they can be cancelled.
	paused := r.options.Saver.Reachable() != nil
	if err := r.fillSlots(ctx, paused); err != nil || paused {
		return err
	}
	return r.claimChildren(ctx)
}

func (r *Runner) claimRequest() resources.ClaimRequest {
	return resources.ClaimRequest{Graphs: r.options.Assistants.LocalGraphs(), RemoteGraphs: r.options.Assistants.RemoteGraphs()}
}

// fillSlots claims runs for the ordinary slots that are free.
func (r *Runner) fillSlots(ctx context.Context, paused bool) error {
	r.mu.Lock()
	slots := r.free
	if r.draining || paused {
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
	request := r.claimRequest()
	request.Limit = slots
	jobs, err := r.claimRuns(ctx, request)
	for _, job := range jobs {
		r.start(job, 0)
	}
	r.mu.Lock()
	r.backlog = len(jobs) == slots
	r.mu.Unlock()
	if r.vacate(slots - len(jobs)); len(jobs) == slots {
		r.queued.raise()
	}
	return err
}

// claimRuns returns even after a panic, so that its caller gives back the slots that it has reserved.
func (r *Runner) claimRuns(ctx context.Context, request resources.ClaimRequest) (jobs []resources.Job, err error) {
	err = panics.Catch("claim runs", func() error {
		jobs, err = r.options.Queue.ClaimRuns(ctx, request)
		return err
	})
	return jobs, err
}

// start executes a job in a slot that is already reserved: an ordinary one if slotDepth is 0, or else one for children of that depth.
func (r *Runner) start(job resources.Job, slotDepth int) {
	r.countAttempt(job.Run.ID, 1)
	panics.Go("recover a run", func() {
		defer func() {
			r.countAttempt(job.Run.ID, -1)
			if slotDepth == 0 {
				r.vacate(1)
				return
			}
			r.vacateChildSlots(slotDepth, 1)
			r.queued.raise()
		}()
		err := panics.Catch("execute a run", func() error {
			if r.complete(&job) {
				job.Run.Kwargs.Actor.RunID = job.Run.ID
				r.attempt(job)
			}
			return nil
		})
		if err != nil {
			r.endAfterPanic(job, err)
		}
	})
}

func (r *Runner) countAttempt(run uuid.UUID, change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.executing[run] += change; r.executing[run] == 0 {
		delete(r.executing, run)
	}
}

// endAfterPanic returns a run to the queue at the cost of an attempt. Once those are used up, the next attempt only
// ends the run. If that panics too, the run is ended here with as little code as possible, or it would come back for ever.
func (r *Runner) endAfterPanic(job resources.Job, cause error) {
	ctx, done := r.leases.hold(r.life, job.Claim, func(resources.Standing) {})
	defer done()
	var err error
	if runError := describeError("ServerError", cause.Error()); job.Run.Failures <= r.options.MaxRetries {
		err = r.options.Queue.Requeue(ctx, job, resources.Setback{Failure: true, Error: runError})
	} else {
		_, err = r.options.Queue.Finish(ctx, job, resources.Ending{Status: resources.RunError, Error: runError, Result: errorResult(runError), Unsettled: true})
	}
	if err != nil && !errors.Is(err, checkpoints.ErrFenced) {
		slog.Error("could not end a run after a panic; it is retried when its lease runs out", "run_id", job.Run.ID, "error", err)
	}
}
