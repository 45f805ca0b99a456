package runner

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/fault"
)

const (
	// shutdownInterval is how often a replica that shuts down looks again at what it waits for.
	shutdownInterval = 200 * time.Millisecond
	// successorTimeout is how long another release has to say that it cannot take a run. It is below handoverTimeout.
	successorTimeout = 8 * time.Second
)

// shutdown has the stages of Drain, which the attempts in progress watch. Each channel is closed when its stage begins.
type shutdown struct {
	// From begun, a run is handed over between steps if another replica can take it.
	// From lastCall it is even if none can, and at cutOff it is stopped in the middle of its step.
	begun, lastCall, cutOff chan struct{}

	mu sync.Mutex
	// asked are the runs that have been asked to stop between steps.
	asked []execution.Run
}

func newShutdown() *shutdown {
	return &shutdown{begun: make(chan struct{}), lastCall: make(chan struct{}), cutOff: make(chan struct{})}
}

// beginShutdown keeps the last third of the time until ctx's deadline for the last steps of runs that nobody else can take.
// Until then they go on here, because their clients would otherwise have to wait for the next start.
func (r *Runner) beginShutdown(ctx context.Context) (end func() bool) {
	defer close(r.shutdown.begun)
	deadline, ok := ctx.Deadline()
	if !ok {
		return func() bool { return false }
	}
	return r.options.Clock.AfterFunc(time.Until(deadline)*2/3, func() { close(r.shutdown.lastCall) }).Stop
}

// handOverWhenDue closes due when the run should stop after its step, unless ctx ends first.
// Its first look is after an interval, in which replicas that were stopped together learn of one another's shutdown.
func (a *attempt) handOverWhenDue(ctx context.Context, stage <-chan struct{}, due chan<- struct{}) {
	r, run := a.runner, a.job.Run
	select {
	case <-stage:
	case <-ctx.Done():
		return
	}
	for pause(ctx) {
		if !isClosed(r.shutdown.lastCall) && !r.othersExecute(run) {
			continue
		}
		// A child belongs to its parent's step. This replica would claim it again, for as long as the parent is here.
		if child, err := r.options.Queue.IsChildOf(ctx, run.ID, r.slots.running()); err == nil && !child {
			r.shutdown.mu.Lock()
			r.shutdown.asked = append(r.shutdown.asked, run)
			r.shutdown.mu.Unlock()
			a.log.Info("the run is handed over after its step")
			close(due)
			return
		}
	}
}

// mustStay reports whether a run that has stopped between steps would fail on the release that is to take it.
// No check before a deploy can know at which node a run will stop, and this replica may still have time to finish it.
func (a *attempt) mustStay(ctx context.Context) bool {
	if isClosed(a.stopped) || isClosed(a.runner.shutdown.lastCall) || a.host.Writer.Flush(ctx) != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, successorTimeout)
	defer cancel()
	err := a.LoadElsewhere(ctx, a.job.ThreadID)
	if !fault.Is(err, fault.Unsuitable) {
		return false
	}
	a.log.Warn("the release that would take the run cannot go on from its step, so it goes on here", "error", err)
	return true
}

func (r *Runner) othersExecute(run execution.Run) bool {
	return r.options.Graphs.IsLiveElsewhere(run.Kwargs.GraphID())
}

// waitForClients returns once no client here follows a run that was handed over and can end elsewhere, or ctx ends.
// Such a client would have had its result from this replica without the hand-over, and not every client reconnects.
func (r *Runner) waitForClients(ctx context.Context) {
	r.shutdown.mu.Lock()
	asked := slices.Clone(r.shutdown.asked)
	r.shutdown.mu.Unlock()
	for logged := false; ; logged = true {
		var followed []uuid.UUID
		for _, run := range asked {
			if r.options.Followed(run) && r.othersExecute(run) {
				followed = append(followed, run.ID)
			}
		}
		if len(followed) == 0 {
			return
		}
		if active, err := r.options.Queue.AnyActive(ctx, followed); err == nil && !active {
			return
		}
		if !logged {
			slog.Info("serving the clients of runs that were handed over; signal again to cut them off", "runs", len(followed))
		}
		if !pause(ctx) {
			return
		}
	}
}

// pause reports whether an interval passed before ctx ended.
func pause(ctx context.Context) bool {
	select {
	case <-time.After(shutdownInterval):
		return true
	case <-ctx.Done():
		return false
	}
}
