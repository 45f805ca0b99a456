package checkpoints

import (
	"context"
	"errors"
	"log/slog"
	"slices"
)

// renumberStrays handles damaged records whose sequence is ahead of the writer, by giving them one
// behind it. Otherwise they would always look like the newest records, and collide with those of a
// later claim. Their bytes do not change, so they still count as damaged.
func (w *writer) renumberStrays(ctx context.Context) error {
	strays, err := w.find(ctx, Filter{From: w.seq + 1})
	if err != nil || len(strays) == 0 {
		return err
	}
	for _, stray := range strays {
		// A record that matches its hash has the right sequence, so it is the claim that is behind.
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
