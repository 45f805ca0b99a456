package runner

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/resources"
)

const (
	retentionBatch = 100
	// restRatio is how many times as long as it worked that bulk work rests. A busy
	// database makes each batch slower, and so gets longer pauses.
	restRatio = 3
)

// SetRetention gives the deployment the project's default TTL and sweep settings.
func (r *Runner) SetRetention(ctx context.Context, retention config.ThreadTTL) error {
	return r.options.Threads.SetRetention(ctx, retention)
}

// Sweep applies threads' TTLs until ctx ends.
func (r *Runner) Sweep(ctx context.Context) {
	every(ctx, time.Second, nil, "sweep expired threads", r.sweep)
}

func (r *Runner) sweep(ctx context.Context) (err error) {
	limit, err := r.options.Threads.BeginSweep(ctx)
	if err != nil || limit == 0 {
		return err
	}
	var deleted, pruned int
	sweepBegan := time.Now()
	defer func() {
		metrics.Swept("threads", "deleted", deleted)
		metrics.Swept("threads", "pruned", pruned)
		metrics.SweepEnded("threads", sweepBegan, err)
		if deleted+pruned > 0 {
			slog.Info("swept expired threads", "deleted", deleted, "pruned", pruned)
		}
	}()
	for limit > 0 {
		began := time.Now()
		toDelete, toPrune, err := r.options.Threads.Expired(ctx, min(limit, retentionBatch))
		if err != nil || len(toDelete)+len(toPrune) == 0 {
			return err
		}
		limit -= len(toDelete) + len(toPrune)
		if len(toDelete) > 0 {
			keys, err := r.options.Threads.DeleteExpired(ctx, toDelete)
			if deleted += len(keys); err != nil {
				return err
			}
			r.purgeNow(ctx, keys...)
		}
		restAfter(ctx, began)
		for _, id := range toPrune {
			began := time.Now()
			done, err := r.pruneExpired(ctx, id)
			if err != nil {
				return err
			}
			if done {
				pruned++
			}
			restAfter(ctx, began)
		}
	}
	return nil
}

func restAfter(ctx context.Context, began time.Time) {
	select {
	case <-ctx.Done():
	case <-time.After(restRatio * time.Since(began)):
	}
}

// pruneExpired reads the TTL under the claim, because a run may have restarted it since the thread was listed.
func (r *Runner) pruneExpired(ctx context.Context, id uuid.UUID) (done bool, err error) {
	err = r.change(ctx, auth.System, id, func(claimed *claimedThread) (resources.Change, error) {
		expiry, err := r.options.Threads.Expiry(claimed.ctx, claimed.thread)
		if err != nil || !expiry.Due || expiry.TTL.Strategy == resources.StrategyDelete {
			return untouched, err
		}
		// It has no strategy if the default that started its clock has left the config.
		if expiry.TTL.Strategy == resources.StrategyKeepLatest {
			if err := claimed.prune(expiry.TTL.Policy); err != nil {
				return untouched, err
			}
			done = true
		}
		return untouched, r.options.Threads.StopClock(claimed.ctx, claimed.thread, expiry)
	})
	if err == nil || ctx.Err() != nil || fault.Is(err, fault.Unavailable) {
		return done, err
	}
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Conflict) {
		return false, nil
	}
	slog.Error("cannot prune an expired thread; trying again in an hour", "thread_id", id, "error", err)
	return false, r.options.Threads.PostponeExpiry(ctx, id)
}

// untouched ends a prune: the newest checkpoint reads as before, so the thread's row stays as it is.
var untouched = resources.Change{Untouched: true}

func (c *claimedThread) prune(policy resources.Policy) error {
	if err := c.writer.Prune(c.ctx, max(policy.KeepLast, 1), c.stateRef); err != nil {
		return err
	}
	return c.runner.options.Threads.EraseInputs(c.ctx, c.thread, c.reader)
}

// Pruned is the outcome of applying a policy.
type Pruned struct {
	Count int
	// Busy were left alone because they were in use.
	Busy []uuid.UUID
	// Damaged has an error for each thread that was left alone because it could not be read.
	Damaged []error
}

// Pruning applies a policy to threads that exist.
type Pruning struct {
	Selection resources.Selection
	Policy    resources.Policy
	// DryRun, if set, is given the threads that would be pruned, and nothing changes.
	DryRun func(ids []uuid.UUID)
	// Progress, if set, is called after each batch.
	Progress func(soFar Pruned)
	// Paced leaves the database to others for most of the time.
	Paced bool
}

// Prune works through the selection in batches. After an error, the outcome says how far it got.
func (r *Runner) Prune(ctx context.Context, pruning Pruning) (outcome Pruned, err error) {
	for after := uuid.Nil; ; {
		began := time.Now()
		resting, busy, last, err := r.options.Threads.Selected(ctx, pruning.Selection, after, retentionBatch)
		if after = last; err != nil || last == uuid.Nil {
			return outcome, err
		}
		outcome.Busy = append(outcome.Busy, busy...)
		switch {
		case len(resting) == 0:
		case pruning.DryRun != nil:
			pruning.DryRun(resting)
			outcome.Count += len(resting)
		case pruning.Policy.Strategy == resources.StrategyDelete:
			err = r.deleteBatch(ctx, pruning.Selection.Among(resting...), &outcome)
		default:
			err = r.pruneBatch(ctx, pruning.Selection.Among(resting...), pruning.Policy, &outcome)
		}
		if err != nil {
			return outcome, err
		}
		if pruning.Progress != nil {
			pruning.Progress(outcome)
		}
		if pruning.Paced && len(resting)+len(busy) == retentionBatch {
			restAfter(ctx, began)
		}
	}
}

func (r *Runner) deleteBatch(ctx context.Context, batch resources.Selection, outcome *Pruned) error {
	keys, err := r.options.Threads.DeleteSelected(ctx, batch)
	if err != nil {
		return err
	}
	outcome.Count += len(keys)
	r.purgeNow(ctx, keys...)
	if len(keys) == len(batch.IDs) {
		return nil
	}
	// What is still there and still selected had a run just now.
	resting, busy, _, err := r.options.Threads.Selected(ctx, batch, uuid.Nil, len(batch.IDs))
	outcome.Busy = slices.Concat(outcome.Busy, resting, busy)
	return err
}

func (r *Runner) pruneBatch(ctx context.Context, batch resources.Selection, policy resources.Policy, outcome *Pruned) error {
	for _, id := range batch.IDs {
		selected := 0
		err := r.change(ctx, batch.Caller, id, func(claimed *claimedThread) (_ resources.Change, err error) {
			// It may have been used since it was listed.
			if selected, err = r.options.Threads.CountSelected(claimed.ctx, batch.Among(id)); selected == 0 {
				return untouched, err
			}
			return untouched, claimed.prune(policy)
		})
		switch {
		case err == nil:
			outcome.Count += selected
		case fault.Is(err, fault.Conflict):
			outcome.Busy = append(outcome.Busy, id)
		case errors.Is(err, checkpoints.ErrDamaged):
			outcome.Damaged = append(outcome.Damaged, fmt.Errorf("thread %s: %w", id, err))
		case !fault.Is(err, fault.NotFound):
			return err
		}
	}
	return nil
}

// PruneAlone is Prune for a process that has called Alone.
func (r *Runner) PruneAlone(ctx context.Context, pruning Pruning) (Pruned, error) {
	outcome, err := r.Prune(ctx, pruning)
	// There may be no server to finish what is left, by this command or an earlier one.
	for more := pruning.DryRun == nil; more && err == nil; {
		more, err = r.purgeBatch(ctx)
	}
	return outcome, err
}

// CountSelected counts the threads that Prune would look at.
func (r *Runner) CountSelected(ctx context.Context, selection resources.Selection) (int, error) {
	return r.options.Threads.CountSelected(ctx, selection)
}
