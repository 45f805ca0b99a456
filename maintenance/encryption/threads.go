package encryption

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
)

const threadsPerBatch = 100

// Threads is what re-encrypting checkpoints works with.
type Threads struct {
	Resources resources.Resources
	Queue     *queue.Queue
}

// Reseal puts every thread's checkpoints under the current key. It claims only those that need it.
func (t Threads) Reseal(ctx context.Context, pass *Outcome) (err error) {
	if err := checkpoints.RequireRecords(t.Resources.Hosts.Saver, "reencrypt"); err != nil {
		return err
	}
	resealer := t.Resources.Hosts.Saver.(checkpoints.Resealer)
	// What deleted threads have left may be plain, or under an old key.
	if err := t.Resources.Threads.PurgeAll(ctx); err != nil {
		return err
	}
	// A copy under way has its original's records as they were, and would appear after the last pass.
	if pass.Busy, err = t.Resources.Threads.Assembling(ctx); err != nil {
		return err
	}
	for after := int64(0); ; {
		threads, err := t.Resources.Threads.After(ctx, after, threadsPerBatch)
		if err != nil || len(threads) == 0 {
			return err
		}
		for _, thread := range threads {
			after = thread.Key
			switch err := t.reseal(ctx, resealer, thread, pass); {
			case fault.Is(err, fault.Conflict), errors.Is(err, checkpoints.ErrSwept):
				pass.Busy = append(pass.Busy, thread.ID)
			case err != nil && !fault.Is(err, fault.NotFound):
				return fmt.Errorf("thread %s: %w", thread.ID, err)
			}
		}
	}
}

func (t Threads) reseal(ctx context.Context, resealer checkpoints.Resealer, thread execution.Thread, pass *Outcome) error {
	found, err := resealer.Survey(ctx, thread.Key, thread.StateRef)
	pass.Unreadable += found.Unreadable
	if err != nil || found.Stale == 0 {
		return err
	}
	err = t.Resources.Editor.Edit(ctx, auth.System, thread.ID, func(ctx context.Context, edit *resources.Edit) (queue.Change, error) {
		claim := checkpoints.Claim{Thread: edit.Thread.Key, Epoch: edit.Thread.Epoch}
		state, err := resealer.Reseal(ctx, claim, edit.Host.StateRef)
		if err == nil {
			err = t.Queue.ReplaceStateRef(ctx, edit.Thread.Claim(), state)
		}
		return resources.Untouched, err
	})
	if err == nil {
		pass.Records += found.Stale
	}
	return err
}
