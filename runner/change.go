package runner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/resources"
)

// changePatience bounds work on a thread that is not a run.
const changePatience = 10 * time.Minute

// claimedThread is a thread that work other than a run may change.
type claimedThread struct {
	*host
	thread resources.Thread
	// work marks what is written, as a run's id does.
	work uuid.UUID
}

// change claims a thread and calls fn. It waits for other such work, and refuses a thread with an active run.
func (r *Runner) change(ctx context.Context, caller auth.Caller, id uuid.UUID, fn func(*claimedThread) (resources.Change, error)) error {
	if err := r.options.Saver.Reachable(); err != nil {
		return err
	}
	var thread resources.Thread
	err := r.retryWhileClaimed(ctx, func() (err error) {
		thread, err = r.options.Queue.ClaimThread(ctx, caller, id)
		return err
	})
	if err != nil {
		return err
	}
	return r.changeClaimed(thread, func(claimed *claimedThread) (resources.Change, error) {
		claimed.actFor(caller)
		return fn(claimed)
	})
}

// retryWhileClaimed repeats try while it finds its thread held by work that is not a run.
func (r *Runner) retryWhileClaimed(ctx context.Context, try func() error) error {
	// The holder may be dead, and its lease has to run out.
	deadline := time.Now().Add(2 * r.options.Lease)
	for {
		err := try()
		if !errors.Is(err, resources.ErrClaimed) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// changeClaimed goes on even if the client hangs up, so that the claim always ends properly.
func (r *Runner) changeClaimed(thread resources.Thread, fn func(*claimedThread) (resources.Change, error)) error {
	ctx, cancel := context.WithTimeout(r.life, changePatience)
	defer cancel()
	ctx, done := r.leases.hold(ctx, thread.Claim(), func(resources.Standing) {})
	defer done()

	var change resources.Change
	err := panics.Catch("change a thread", func() (err error) {
		change, err = r.write(ctx, thread, fn)
		return err
	})
	if ahead, ok := errors.AsType[checkpoints.AheadError](err); ok {
		err = cmp.Or(r.catchUp(ctx, resources.Job{Claim: thread.Claim()}, resources.Setback{Epoch: ahead.Epoch}), fault.New(fault.Conflict, outdatedAdvice))
	} else if released := r.options.Queue.Release(ctx, thread, change); err == nil {
		err = released
	}
	if errors.Is(err, checkpoints.ErrErased) {
		return fault.New(fault.Conflict, erasedAdvice)
	}
	if err != nil && (errors.Is(err, checkpoints.ErrFenced) || errors.Is(context.Cause(ctx), checkpoints.ErrFenced)) {
		return fault.New(fault.Conflict, "thread %s was deleted or taken over meanwhile", thread.ID)
	}
	return err
}

func (r *Runner) write(ctx context.Context, thread resources.Thread, fn func(*claimedThread) (resources.Change, error)) (resources.Change, error) {
	claimed := &claimedThread{thread: thread, work: uuid.New()}
	writer, err := r.options.Saver.Writer(ctx, checkpoints.Claim{Thread: thread.Key, Epoch: thread.Epoch, Run: claimed.work, Hold: true})
	if err != nil {
		return resources.Change{Untouched: true}, err
	}
	defer writer.Close()
	claimed.host = r.host(ctx, thread.ID, thread.Key).writingTo(writer, thread.StateRef)
	change, err := fn(claimed)
	if err == nil {
		if err = writer.Flush(ctx); err != nil {
			change = resources.Change{}
		}
	}
	return change, err
}

// rerender stores the thread's state after its checkpoints were changed without the graph.
// If the graph cannot read it now, the stored state stays, marked as out of date.
func (c *claimedThread) rerender() *resources.Rendering {
	if c.thread.IsPlain() {
		return c.rerenderPlain()
	}
	config, err := c.runner.graphConfig(c.ctx, c.thread)
	if err != nil {
		return nil
	}
	var rendering *resources.Rendering
	state, err := c.runner.renderHead(c.host, config)
	if err == nil {
		rendering, err = state.store(c.ctx, c.writer, c.stateRef)
	}
	if err != nil {
		slog.Warn("could not read a thread's state after changing it", "thread_id", c.thread.ID, "error", err)
		return nil
	}
	return rendering
}
