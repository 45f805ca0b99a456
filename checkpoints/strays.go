package checkpoints

import (
	"context"
	"errors"
	"log/slog"
	"slices"
)

// gatherStrays puts behind the writer the damaged records whose sequence is ahead of it. They would pass for the
// newest whatever it stored, and be in the way of a later claim. Their bytes stay, and so does their damage.
func (w *writer) gatherStrays(ctx context.Context) error {
	strays, err := w.find(ctx, Filter{From: w.seq + 1})
	if err != nil || len(strays) == 0 {
		return err
	}
	for _, stray := range strays {
		// A record that matches its seal is where it belongs, so it is the claim that is behind.
		if _, err := unwrap(w.sealer.keys, stray); !errors.Is(err, ErrDamaged) {
			return err
		}
	}
	var remove []int64
	var moved []Record
	for _, stray := range slices.Backward(strays) {
		if EpochOf(stray.Seq) == w.claim.Epoch {
			w.seq = stray.Seq
			continue
		}
		remove = append(remove, stray.Seq)
		if stray.Seq, err = w.nextSeq(); err != nil {
			return err
		}
		moved = append(moved, stray)
	}
	if err := w.commitSweep(ctx, remove, moved); err != nil {
		return err
	}
	for i, stray := range moved {
		slog.Warn("renumbered a damaged record whose sequence had jumped ahead", "storage_key", w.thread, "from", remove[i], "to", stray.Seq)
	}
	return nil
}
