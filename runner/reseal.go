package runner

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/maintenance/encryption"
	"github.com/cairn-server/cairn/resources"
)

// Alone lets a process that serves nothing, and so has not called Run, claim threads until it calls stop.
func (r *Runner) Alone() (stop func()) {
	var wg sync.WaitGroup
	wg.Go(func() { r.options.Notices.Run(r.life) })
	wg.Go(func() { r.leases.run(r.life) })
	return func() {
		r.end()
		wg.Wait()
	}
}

// ResealThreads puts every thread's checkpoints under the current key. It claims only those that need it.
func (r *Runner) ResealThreads(ctx context.Context, pass *encryption.Outcome) (err error) {
	if err := checkpoints.RequireRecords(r.options.Saver, "reencrypt"); err != nil {
		return err
	}
	resealer := r.options.Saver.(checkpoints.Resealer)
	// What deleted threads have left may be plain, or under an old key.
	for more := true; more; {
		if more, err = r.purgeBatch(ctx); err != nil {
			return err
		}
	}
	// A copy under way has its original's records as they were, and would appear after the last pass.
	if pass.Busy, err = r.options.Threads.Assembling(ctx); err != nil {
		return err
	}
	for after := int64(0); ; {
		threads, err := r.options.Threads.After(ctx, after, retentionBatch)
		if err != nil || len(threads) == 0 {
			return err
		}
		for _, thread := range threads {
			after = thread.Key
			switch err := r.reseal(ctx, resealer, thread, pass); {
			case fault.Is(err, fault.Conflict), errors.Is(err, checkpoints.ErrSwept):
				pass.Busy = append(pass.Busy, thread.ID)
			case err != nil && !fault.Is(err, fault.NotFound):
				return fmt.Errorf("thread %s: %w", thread.ID, err)
			}
		}
	}
}

func (r *Runner) reseal(ctx context.Context, resealer checkpoints.Resealer, thread resources.Thread, pass *encryption.Outcome) error {
	found, err := resealer.Survey(ctx, thread.Key, thread.StateRef)
	if pass.Unreadable += found.Unreadable; err != nil || found.Stale == 0 {
		return err
	}
	err = r.change(ctx, auth.System, thread.ID, func(claimed *claimedThread) (resources.Change, error) {
		claim := checkpoints.Claim{Thread: claimed.thread.Key, Epoch: claimed.thread.Epoch}
		state, err := resealer.Reseal(claimed.ctx, claim, claimed.stateRef)
		if err == nil {
			err = r.options.Queue.ReplaceStateRef(claimed.ctx, claimed.thread.Claim(), state)
		}
		return untouched, err
	})
	if err == nil {
		pass.Records += found.Stale
	}
	return err
}
