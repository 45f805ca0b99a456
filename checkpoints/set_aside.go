package checkpoints

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
)

// A restore sets damage aside by naming the damaged records in a ledger. Nothing is deleted: lists
// skip what is set aside, and Verify reports it separately from new damage.

// toSetAside returns the records that are damaged or of no use without those, and that no ledger has set aside yet.
//
// A checkpoint that is itself intact stays, and loses all its task writes if one is damaged. Keeping
// the others could leave a question without the answer to the one before it.
func (s *survey) toSetAside() []int64 {
	seqs := map[int64]bool{}
	for seq := range s.damage {
		seqs[seq] = true
	}
	for _, checkpoint := range s.unreadable() {
		if s.checkpointError(checkpoint, nil) != nil {
			seqs[checkpoint.Seq] = true
			continue
		}
		for _, writes := range s.writesAsOf(checkpoint, maxSeq) {
			seqs[writes.Seq] = true
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(seqs)), s.ledgerIndex.isSetAside)
}

// setAsideOnly sets aside damage that does not affect the head.
func (w *writer) setAsideOnly(ctx context.Context, s *survey) error {
	seqs := s.toSetAside()
	if len(seqs) == 0 {
		return nil
	}
	slog.Warn("a restore sets damaged records aside, and leaves the head as it is", "storage_key", w.thread, "records", len(seqs))
	return w.write(ctx, func() error {
		_, err := w.stageLedger(ctx, seqs)
		return err
	})
}

func (a *ledgerIndex) isSetAside(seq int64) bool { return a.setAside[seq] != 0 }

// markSetAside notes on each of a checkpoint's task writes when it was set aside, if it was.
func (a *ledgerIndex) markSetAside(g *group) {
	for _, writes := range g.writes {
		writes.setAsideAt = a.setAside[writes.Seq]
	}
}

// visibleWrites returns the task writes that a read of the group's current checkpoint gives.
func (g *group) visibleWrites() []*entry {
	return slices.DeleteFunc(slices.Clone(g.current().ownWrites(g.writes)), func(w *entry) bool { return w.setAsideAt != 0 })
}

// separateSetAside moves the damage that a restore has set aside from report.Damage to
// report.SetAside. If the thread is still unreadable somewhere and no newer damage explains that,
// it moves nothing.
func (s *survey) separateSetAside(report *Report, affected bool) {
	var open, setAside []Damage
	for _, found := range report.Damage {
		if s.ledgerIndex.isSetAside(found.Record) {
			setAside = append(setAside, found)
		} else {
			open = append(open, found)
		}
	}
	if len(open) > 0 || !affected {
		report.Damage, report.SetAside = open, setAside
	}
}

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
