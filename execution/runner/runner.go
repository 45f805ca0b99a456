// Package runner executes runs. It claims as many as this replica has slots for, and takes each attempt from its claim to its end.
package runner

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/loop"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// handoverTimeout bounds how long stopped runs may take to return to the queue. After it their leases just run out.
	handoverTimeout = 10 * time.Second
	// exitTimeout bounds how long Run waits for attempts that were cut off.
	exitTimeout = time.Second
)

// Options is what a Runner works with.
type Options struct {
	DB       *db.DB
	Notices  *db.Notices
	Queue    *queue.Queue
	Leases   *queue.Leases
	Graphs   *queue.Graphs
	Outcomes *releases.Outcomes
	Hosts    execution.Hosts
	Events   *events.Hub
	Clock    clockwork.Clock
	// Webhooks is nil if they are disabled.
	Webhooks *webhooks.Outbox
	// Guard is nil without auth.
	Guard auth.Guard

	// GraphConfig returns the config with which a thread's graph is built outside runs.
	GraphConfig func(context.Context, execution.Thread) (jsonx.Object, error)
	// LoadElsewhere returns an Unsuitable fault if a thread's work would go to another release, which cannot go on from its head.
	LoadElsewhere func(context.Context, uuid.UUID) error
	// ThreadDeleted is called when a stateless run has ended, and its checkpoints can be deleted.
	ThreadDeleted func()
	// Followed reports whether a client of this replica waits for the run, or streams it.
	Followed func(execution.Run) bool

	// Slots is how many runs execute here at once, apart from child runs. With 0 this replica only serves requests.
	Slots      int
	RunTimeout time.Duration
	MaxRetries int
	// ResumeDrained says that a run which its own code drained returns to the queue, instead of failing.
	ResumeDrained bool
	Integrity     config.Integrity
	// LocalOnly says that the server has no auth and listens on loopback, so that webhooks get exceptions' whole text.
	LocalOnly bool
	// APIURL goes into each run's metadata, unless it is empty.
	APIURL string
}

// Runner is one replica's share of the runs.
type Runner struct {
	options Options
	slots   *slots
	// wake is raised when the queue may have a run that there is room for.
	wake     loop.Signal
	shutdown *shutdown
}

// New returns a runner that claims nothing from the queue until Run.
func New(options Options) *Runner {
	r := &Runner{options: options, wake: loop.NewSignal(), shutdown: newShutdown()}
	r.slots = newSlots(options.Slots, r.wake)
	options.Notices.Listen(queue.TopicQueue, func(string) { r.wake.Raise() })
	return r
}

// Run claims runs until ctx ends. Call Drain first, because the attempts in progress are cut off when their leases stop.
func (r *Runner) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() {
		loop.Every(ctx, 10*time.Second, nil, "remove expired rows", db.WithTimeout(loop.BatchTimeout, r.removeExpired))
	})
	loop.Every(ctx, r.options.Notices.PollInterval(), r.wake, "claim runs", db.WithTimeout(loop.QueryTimeout, r.claim))
	wg.Wait()

	exiting, cancel := context.WithTimeout(context.WithoutCancel(ctx), exitTimeout)
	defer cancel()
	r.slots.waitUntilIdle(exiting)
}

func (r *Runner) removeExpired(ctx context.Context) error {
	return errors.Join(r.options.Queue.DeleteExpired(ctx, r.options.Events.Retention()), r.options.Queue.ForgetEndedParents(ctx))
}

// Drain stops claiming, and waits until the runs in progress have ended or have been handed over between two steps.
// If ctx ends first, they are stopped where they are. Either way they return to the queue without losing an attempt.
// Call it at most once.
func (r *Runner) Drain(ctx context.Context) {
	r.options.Graphs.StopExecuting()
	if running := r.slots.drain(); running > 0 {
		slog.Info("waiting for runs to finish; signal again to hand them over now", "runs", running)
	}
	defer r.beginShutdown(ctx)()
	if r.slots.waitUntilIdle(ctx) {
		r.waitForClients(ctx)
		return
	}
	close(r.shutdown.cutOff)
	ctx, cancel := clockwork.WithTimeout(context.WithoutCancel(ctx), r.options.Clock, handoverTimeout)
	defer cancel()
	r.slots.waitUntilIdle(ctx)
}

// Draining reports whether the replica is shutting down.
func (r *Runner) Draining() bool {
	draining, _ := r.slots.state()
	return draining
}

// WithSlot lets a new run start in the commit that creates it. create is told whether a slot is held for the run,
// and returns the job if it has claimed the run. No slot is held while older runs may be waiting for one.
func (r *Runner) WithSlot(create func(held bool) *queue.Job) {
	held := r.options.Hosts.Saver.Reachable() == nil && r.slots.takeForNewRun()
	var job *queue.Job
	defer func() {
		if job != nil {
			r.start(*job, 0)
		} else if held {
			r.slots.free(0, 1)
		}
	}()
	job = create(held)
}

// WakeAfter says that a run will be due after the delay. Polling would find it too, but later.
func (r *Runner) WakeAfter(delay time.Duration) {
	if delay > 0 && delay < time.Minute {
		time.AfterFunc(delay, r.wake.Raise)
	}
}

// claim takes from the queue what this replica has room for.
func (r *Runner) claim(ctx context.Context) error {
	// While checkpoints cannot be stored, runs stay in the queue, where they can be cancelled.
	paused := r.options.Hosts.Saver.Reachable() != nil
	request := r.options.Graphs.Claimable()
	request.Limit = r.slots.takeForQueue(paused)
	if request.Limit > 0 {
		started, err := r.claimAndStart(ctx, request)
		r.slots.setBacklog(started == request.Limit)
		r.slots.free(0, request.Limit-started)
		if err != nil {
			return err
		}
		if started == request.Limit {
			r.wake.Raise()
		}
	}
	if paused {
		return nil
	}
	return r.claimChildren(ctx, request)
}

// claimChildren starts the runs that running runs may be waiting for, in the slots of their depths.
func (r *Runner) claimChildren(ctx context.Context, request queue.ClaimRequest) error {
	switch draining, backlog := r.slots.state(); {
	case draining:
		// A draining replica still starts the children of its own runs, which could not finish otherwise.
		request.Parents = r.slots.running()
		if len(request.Parents) == 0 || isClosed(r.shutdown.cutOff) {
			return nil
		}
	case !backlog || r.options.Slots == 0:
		return nil
	}

	depths, err := r.options.Queue.AwaitedDepths(ctx)
	for _, depth := range depths {
		request.Depth, request.Limit = depth, r.slots.takeForChildren(depth)
		if request.Limit == 0 {
			continue
		}
		started, err := r.claimAndStart(ctx, request)
		r.slots.free(depth, request.Limit-started)
		if err != nil {
			return err
		}
		if started > 0 {
			// Children that share a thread may have used up the claim's limit, so there can be more.
			r.wake.Raise()
		}
	}
	return err
}

// claimAndStart returns even after a panic, so that its caller frees the slots that it has taken.
func (r *Runner) claimAndStart(ctx context.Context, request queue.ClaimRequest) (started int, err error) {
	var jobs []queue.Job
	err = panics.Catch("claim runs", func() (err error) {
		jobs, err = r.options.Queue.ClaimRuns(ctx, request)
		return err
	})
	for _, job := range jobs {
		r.start(job, request.Depth)
	}
	return len(jobs), err
}

// start executes a job in a slot of that depth, which has been taken for it.
func (r *Runner) start(job queue.Job, depth int) {
	done := r.slots.occupy(job.Run.ID, depth)
	panics.Go("recover a run", func() {
		defer done()
		err := panics.Catch("execute a run", func() error {
			if (job.Partial || r.options.DB.Keys().HasHandlers()) && !r.load(&job) {
				return nil
			}
			r.attempt(job)
			return nil
		})
		if err != nil {
			r.endAfterPanic(job, err)
		}
	})
}

// endAfterPanic returns a run to the queue at the cost of an attempt. Once those are used up, the next attempt only
// ends the run. If that panics too, the run is ended here with as little code as possible, or it would come back for ever.
func (r *Runner) endAfterPanic(job queue.Job, cause error) {
	ctx, done := r.options.Leases.Hold(context.Background(), job.Claim, nil)
	defer done()
	ctx = keyring.WithContext(ctx, job.Run.Kwargs.Actor.Encryption)
	runError := execution.NewError(classServerError, cause.Error())
	var err error
	if job.Run.Failures <= r.options.MaxRetries {
		err = r.options.Queue.Requeue(ctx, job, queue.Retry{Failure: true, Error: runError})
	} else {
		_, err = r.options.Queue.Finish(ctx, job, queue.Ending{Status: execution.RunError, Error: runError, Result: execution.ErrorResult(runError), SkipCleanup: true})
	}
	if err != nil && !errors.Is(err, checkpoints.ErrFenced) {
		slog.Error("could not end a run after a panic; it is retried when its lease runs out", "run_id", job.Run.ID, "error", err)
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
