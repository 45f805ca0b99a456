package runner

import (
	"context"
	"errors"
	"log/slog"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
)

const erasedAdvice = "the thread's checkpoints have been deleted; if it has come back with a backup of PostgreSQL, delete it again"

// errCaughtUp ends work that has changed nothing, and will succeed under the next claim.
var errCaughtUp = fault.New(fault.Conflict, "the thread's checkpoints were newer than its row, which has now caught up; try again")

// catchUp ends a claim that the checkpoints' backend has seen overtaken, so that the next is ahead of it.
// Usually the claim really has ended, and the result is ErrFenced.
func (r *Runner) catchUp(ctx context.Context, job resources.Job, ahead checkpoints.AheadError) error {
	err := r.options.Queue.Requeue(ctx, job, resources.Setback{Epoch: ahead.Epoch})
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
		if err = a.catchUp(ctx, a.job, ahead); err == nil {
			a.yield(nil)
		}
	}
	return err
}
