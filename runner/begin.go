package runner

import (
	"context"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// startRefusal is why a run that was accepted may no longer start.
type startRefusal struct{ class, message string }

var (
	errHeadMoved    = startRefusal{"StaleCheckpointError", "if_checkpoint_id: the thread moved on while the run waited to start, so the run did nothing"}
	errChangedHands = startRefusal{"RunGone", "the run's thread has changed hands"}
)

func (r startRefusal) Error() string { return r.message }

// outcome ends the run, and leaves its thread as it is.
func (r startRefusal) outcome() outcome {
	result := failure(resources.RunError, r.class, r.message)
	result.ending.Harmless = true
	return result
}

// begin comes before the graph is called. It returns a startRefusal if the run must not go on.
func (a *attempt) begin(ctx context.Context) error {
	if err := db.Retry(ctx, func() error { return a.checkAfterWaiting(ctx) }); err != nil || !a.job.SwitchesGraph {
		return err
	}
	err := a.options.Queue.AssignGraph(ctx, a.job)
	a.job.SwitchesGraph = err != nil
	return err
}

// checkAfterWaiting repeats the checks of the run's creation, because the thread may have changed while the run was queued.
func (a *attempt) checkAfterWaiting(ctx context.Context) error {
	run := a.job.Run
	waited := run.Attempt > 1 || !run.StartedAt.Equal(run.CreatedAt)
	// Under its first claim a thread is empty, and holds nothing of anybody's.
	checkOwner := run.Kwargs.Actor.Threads != nil && waited && a.job.Epoch > 1
	if !checkOwner && run.Kwargs.IfCheckpointID == nil {
		return nil
	}
	if run.Attempt > 1 {
		// An earlier attempt that has written anything passed these checks, and moved the head itself.
		progress, err := a.writer.Progress(ctx)
		if err != nil || len(progress.Checkpoints) > 0 || len(progress.Writes) > 0 {
			return err
		}
	}
	if checkOwner {
		readable, err := a.threadPasses(ctx, run.Kwargs.Actor.Threads)
		if err != nil {
			return err
		}
		if !readable {
			return errChangedHands
		}
	}
	if run.Kwargs.IfCheckpointID == nil {
		return nil
	}
	matches, err := isHead(ctx, a.options.Saver.Reader(a.job.Key), *run.Kwargs.IfCheckpointID)
	if err == nil && !matches {
		return errHeadMoved
	}
	return err
}
