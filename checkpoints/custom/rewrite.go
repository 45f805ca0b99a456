package custom

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

// selection is what a copy of a thread has. The zero selection is all of it.
// The ancestors that a DeltaChannel is rebuilt from stay in any case.
type selection struct {
	// Keep is the number of root checkpoints to keep, or 0 for all.
	Keep int `json:"keep,omitempty"`
	// Without lists runs to leave out, and Dropping lists further checkpoints to leave out.
	Without  []uuid.UUID `json:"without,omitempty"`
	Dropping []place     `json:"dropping,omitempty"`
	// Restore resets checkpoints to the writes that they had before.
	Restore []note `json:"restore,omitempty"`
}

func (w *writer) Prune(ctx context.Context, keep int, state checkpoints.StateRef) error {
	err := w.sweep(ctx, func() error {
		switch {
		case keep == 0:
			return w.erase(ctx, w.id)
		case keep == 1 && w.host.SaverFeatures().Prune:
			return w.call(ctx, nativeKeepLatest(w.id), nil)
		default:
			return w.rewrite(ctx, selection{Keep: keep})
		}
	})
	if err == nil {
		// Delete the notes too. They hold users' data from checkpoints that may now be gone.
		err = w.exec(ctx, `DELETE FROM cairn.saver_notes WHERE storage_key = $1 AND run_id <> $2`, w.key, w.claim.Run)
	}
	if err != nil {
		return err
	}
	return w.rendered.Prune(ctx, 0, state)
}

func (w *writer) DeleteRuns(ctx context.Context, runs []uuid.UUID, state checkpoints.StateRef) error {
	own := slices.Contains(runs, w.claim.Run)
	if own {
		w.held = nil
	}
	err := w.sweep(ctx, func() (err error) {
		chosen := selection{Without: runs}
		if chosen.Restore, err = w.notes(ctx, w.key, runs...); err != nil {
			return err
		}
		if own {
			chosen.Dropping = w.made
		}
		// The checkpointer's own method leaves a run's writes on earlier checkpoints, and also
		// deletes from every copy of the thread. So it suits only a run in progress, which no copy
		// has, that made no such writes.
		if own && len(runs) == 1 && !w.claim.Hold && len(chosen.Restore) == 0 && w.host.SaverFeatures().DeleteForRuns {
			return w.call(ctx, nativeDeleteForRuns(runs), nil)
		}
		return w.rewrite(ctx, chosen)
	})
	if err != nil {
		return err
	}
	if own {
		w.made = nil
		clear(w.known)
		clear(w.own)
	}
	return w.exec(ctx, `DELETE FROM cairn.saver_notes WHERE storage_key = $1 AND run_id = ANY ($2)`, w.key, runs)
}

// sweep applies a change at once, even if the claim holds its writes.
func (w *writer) sweep(ctx context.Context, change func() error) error {
	w.held = append(w.held, func(ctx context.Context) error {
		if err := change(); err != nil {
			return err
		}
		return w.exec(ctx, `UPDATE cairn.saver_threads SET turn = turn + 1 WHERE storage_key = $1`, w.key)
	})
	return w.release(ctx)
}

// rewrite removes checkpoints using only the required methods, which can delete nothing less than a
// whole thread. What is to survive is first copied to a spare thread, and reads use the spare until
// it is copied back, so a crash loses nothing.
func (w *writer) rewrite(ctx context.Context, chosen selection) error {
	spare := uuid.New()
	if err := w.setSpare(ctx, &spare, false); err != nil {
		return err
	}
	var differs bool
	if err := w.call(ctx, copyCall{Source: w.id, Target: spare, Selection: chosen, UnlessSame: true}, &differs); err != nil {
		return err
	}
	if differs {
		if err := w.setSpare(ctx, &spare, true); err != nil {
			return err
		}
	}
	return w.finishRewrite(ctx, spare, differs)
}

func (w *writer) finishRewrite(ctx context.Context, spare uuid.UUID, active bool) error {
	if active {
		if err := w.erase(ctx, w.id); err != nil {
			return err
		}
		if err := w.call(ctx, copyCall{Source: spare, Target: w.id}, nil); err != nil {
			return err
		}
		if err := w.setSpare(ctx, &spare, false); err != nil {
			return err
		}
	}
	if err := w.erase(ctx, spare); err != nil {
		return err
	}
	return w.setSpare(ctx, nil, false)
}

func (w *writer) setSpare(ctx context.Context, spare *uuid.UUID, active bool) error {
	const update = `
		UPDATE cairn.saver_threads SET spare_id = $3, spare_counts = $4, turn = turn + 1
		WHERE storage_key = (SELECT storage_key FROM cairn.threads WHERE storage_key = $1 AND epoch = $2 FOR KEY SHARE)`
	err := w.exec(ctx, update, w.key, w.claim.Epoch, spare, active)
	if err == nil {
		_, err = w.confirm(ctx)
	}
	return err
}
