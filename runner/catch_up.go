package runner

import (
	"context"
	"errors"
	"log/slog"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/resources"
)

const (
	erasedAdvice   = "the thread's checkpoints have been deleted; if it has come back with a backup of PostgreSQL, delete it again"
	outdatedAdvice = "the thread has newer checkpoints than PostgreSQL knew of, as after a restore; read its state again before you go on"
)

// catchUp ends a claim that the checkpoints' backend has seen overtaken, so that the next is ahead of it.
// Usually the claim really has ended, and the result is ErrFenced.
func (r *Runner) catchUp(ctx context.Context, job resources.Job, setback resources.Setback) error {
	err := r.options.Queue.Requeue(ctx, job, setback)
	if err == nil {
		slog.Warn("a thread goes on from checkpoints that PostgreSQL has not heard of; was it restored from an older backup?", "thread_id", job.ThreadID)
	}
	return err
}

// turnedAway keeps a run that got no writer from being claimed for ever, if its thread's row is older than the checkpoints.
func (a *attempt) turnedAway(ctx context.Context, err error) error {
	if errors.Is(err, checkpoints.ErrErased) {
		result := failure(resources.RunError, classDamaged, erasedAdvice)
		result.ending.Unsettled = true
		return a.finish(ctx, result)
	}
	if ahead, ok := errors.AsType[checkpoints.AheadError](err); ok {
		setback := resources.Setback{Epoch: ahead.Epoch}
		if !startsAnew(a.job.Run.Kwargs) {
			// The next attempt fails with this, and stores the state as it is now.
			setback.Error = describeError(classOutdated, outdatedAdvice)
		}
		if err = a.catchUp(ctx, a.job, setback); err == nil {
			a.yield(setback.Error)
		}
	}
	return err
}
