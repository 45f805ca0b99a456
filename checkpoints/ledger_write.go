package checkpoints

import (
	"context"
	"slices"

	"github.com/google/uuid"
)

// ledgerCache is what a writer knows of its thread's ledgers, which nobody else changes during its
// claim. A nil ledgerCache is always empty.
type ledgerCache struct {
	ledgerIndex *ledgerIndex
	// unlisted has the entries that no ledger lists yet, which are all those from the
	// sequence since on.
	unlisted []Record
	since    int64
	// last is the writer's own latest ledger, or 0.
	last int64
}

func newLedgerCache(claim Claim) *ledgerCache {
	b := &ledgerCache{since: FirstSeq(claim.Epoch)}
	if claim.Epoch == 1 {
		b.ledgerIndex = &ledgerIndex{}
	}
	return b
}

func (b *ledgerCache) known() *ledgerIndex {
	if b == nil {
		return nil
	}
	return b.ledgerIndex
}

func (b *ledgerCache) remember(a *ledgerIndex) {
	if b != nil {
		b.ledgerIndex = a
	}
}

// stageLedger stages a ledger of the records that none lists yet, and returns the
// sequence of the newest ledger.
func (w *writer) stageLedger(ctx context.Context, setAside []int64) (int64, error) {
	next := &ledger{setAside: setAside}
	err := retryTransient(ctx, w.backend, func(ctx context.Context) (err error) {
		if next.previous, err = w.newestLedger(ctx); err == nil {
			next.listed, err = w.unlistedRecords(ctx, next.previous)
		}
		return err
	})
	next.listed = append(next.listed, w.ledgerCache.unlisted...)
	if err != nil || len(next.listed)+len(setAside) == 0 {
		return next.previous, err
	}
	if next.seq, err = w.nextSeq(); err != nil {
		return 0, err
	}
	w.staged = append(w.staged, w.sealer.sealLedger(next))
	*w.ledgerCache = ledgerCache{since: next.seq, last: next.seq}
	return next.seq, nil
}

// newestLedger returns the sequence of the newest ledger. It ignores one whose damaged sequence is
// ahead of the writer, because that must not become part of the chain.
func (w *writer) newestLedger(ctx context.Context) (int64, error) {
	if w.ledgerCache.last != 0 {
		return w.ledgerCache.last, nil
	}
	if known := w.ledgerCache.known(); known != nil && known.newest <= w.seq && (known.newest != 0 || known.from == 0) {
		return known.newest, nil
	}
	found, err := w.find(ctx, Filter{Kinds: []Kind{KindLedger}, Below: w.seq + 1, Limit: 1, WithoutData: true})
	if len(found) == 0 {
		return w.expected, err
	}
	return max(found[0].Seq, w.expected), nil
}

// unlistedRecords returns the records that earlier claims wrote after a ledger without storing a
// state, as an attempt that died does.
func (w *writer) unlistedRecords(ctx context.Context, ledger int64) ([]Record, error) {
	if since := w.ledgerCache.since; since == ledger || since == FirstSeq(EpochOf(ledger)+1) {
		return nil, nil
	}
	found, err := w.find(ctx, Filter{Kinds: entryKinds, From: ledger, Below: w.ledgerCache.since, WithoutData: true})
	slices.Reverse(found)
	return found, err
}

// resetLedgerCache forgets what the writer knew of the thread's records, after a
// sweep has changed them.
func (w *writer) resetLedgerCache() { *w.ledgerCache = ledgerCache{since: w.seq + 1} }

// readWholeThread reads the records below a sequence, or all if that is 0, and returns them with
// none marked yet.
func (r reader) readWholeThread(ctx context.Context, below int64) (*marks, error) {
	// Read the ledgers first, so that they list nothing newer than the records.
	index, err := r.ledgerIndex(ctx, 0)
	if err != nil {
		return nil, err
	}
	records, err := r.find(ctx, Filter{Kinds: entryKinds, Below: below})
	if err != nil {
		return nil, err
	}
	lost := lostAmong(index.listed(func(r Record) bool { return below == 0 || r.Seq < below }), records)
	m := r.sealer.newMarks(append(records, lost...), index)
	for _, g := range m.groups {
		g.setAside = g.current() != nil && index.isSetAside(g.current().Seq)
	}
	return m, nil
}

// A sweep changes ledgers in place, so that the thread's row and a copy under way still find theirs.

// mergeLedgers replaces all ledgers with one at seq, after a prune.
func (m *marks) mergeLedgers(out *sweepPlan, seq int64) {
	for _, l := range m.ledgerIndex.ledgers {
		out.remove = append(out.remove, l.seq)
	}
	for _, g := range m.ledgerIndex.gaps {
		out.remove = append(out.remove, g.Seq)
	}
	if seq == 0 {
		return
	}
	out.remove = slices.DeleteFunc(out.remove, func(removed int64) bool { return removed == seq })
	folded := &ledger{seq: seq}
	for _, record := range slices.SortedFunc(slices.Values(slices.Concat(out.unchanged, out.changed)), bySeq) {
		if record.Seq < seq {
			folded.listed = append(folded.listed, record)
		}
	}
	out.changed = append(out.changed, m.sealer.sealLedger(folded))
}

// removeFromLedgers removes from the ledgers the records that a rollback deletes, and the runs'
// records that were already lost.
func (m *marks) removeFromLedgers(out *sweepPlan, runs []uuid.UUID) {
	removed, retired := map[int64]bool{}, map[int64]int64{}
	for _, seq := range out.remove {
		removed[seq] = true
	}
	for _, record := range slices.Concat(out.unchanged, out.changed) {
		retired[record.Seq] = record.Retired
	}
	for _, l := range m.ledgerIndex.ledgers {
		next, changed := *l, false
		next.listed = nil
		for _, record := range l.listed {
			at, survives := retired[record.Seq]
			if removed[record.Seq] || !survives && slices.Contains(runs, record.Run) {
				changed = true
				continue
			}
			if at > record.Retired {
				record.Retired, changed = at, true
			}
			next.listed = append(next.listed, record)
		}
		if changed {
			out.changed = append(out.changed, m.sealer.sealLedger(&next))
		}
	}
}
