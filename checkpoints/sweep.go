package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/fault"
)

func (w *writer) Prune(ctx context.Context, keep int, state StateRef) error {
	if keep < 0 {
		return fault.New(fault.Invalid, "the number of checkpoints to keep is %d: it must not be negative", keep)
	}
	if err := w.Flush(ctx); err != nil {
		return err
	}
	WithExpectedState(w, state)
	marks, err := w.readWholeThread(ctx, 0)
	if err != nil {
		return err
	}
	if err := marks.keepNewest(keep); err != nil {
		return err
	}
	newest, err := w.newestLedger(ctx)
	if err != nil {
		return err
	}
	return w.sweep(ctx, marks, state, 0, func(out *sweepPlan) { marks.mergeLedgers(out, newest) })
}

func (w *writer) DeleteRuns(ctx context.Context, runs []uuid.UUID, state StateRef) error {
	if err := w.Flush(ctx); err != nil || len(runs) == 0 {
		return err
	}
	records, err := w.find(ctx, Filter{Runs: runs})
	if err != nil {
		return err
	}
	from := FirstSeq(w.claim.Epoch + 1)
	if len(records) > 0 {
		from = FirstSeq(EpochOf(records[len(records)-1].Seq))
		alone, err := w.onlyRecordsAtEnd(ctx, records, from)
		if err != nil {
			return err
		}
		if !alone {
			from = 0
			if records, err = w.find(ctx, Filter{Kinds: entryKinds}); err != nil {
				return err
			}
		}
	}
	index, err := w.ledgerIndex(ctx, from)
	if err != nil {
		return err
	}
	marks := w.sealer.newMarks(records, index)
	marks.keepOthers(runs)
	return w.sweep(ctx, marks, state, from, func(out *sweepPlan) { marks.removeFromLedgers(out, runs) })
}

// onlyRecordsAtEnd reports whether the records to delete are the only ones from a sequence on, and
// nothing older is kept just for them. If so, as in the usual rollback, a sweep need not read the
// rest of the thread.
func (r reader) onlyRecordsAtEnd(ctx context.Context, toDelete []Record, from int64) (bool, error) {
	tail, err := r.find(ctx, Filter{Kinds: entryKinds, From: from, Limit: len(toDelete) + 1, WithoutData: true})
	if err != nil || len(tail) > len(toDelete) {
		return false, err
	}
	var keys []Key
	borrowed, made := map[int64]bool{}, map[place]bool{}
	for _, record := range toDelete {
		e := &entry{Record: record}
		if !r.intact(e) {
			return false, nil
		}
		if e.Kind == KindCheckpoint {
			keys = append(keys, keyOf(e.parentID))
			made[e.place()] = true
		}
		keys = append(keys, e.Checkpoint)
		for _, value := range e.refs() {
			if value.seq != 0 && value.seq < from {
				borrowed[value.seq] = true
			}
		}
	}
	neighbours, err := r.find(ctx, Filter{Checkpoints: keys, Below: from})
	if err != nil {
		return false, err
	}
	for _, record := range neighbours {
		e := &entry{Record: record}
		if made[e.place()] || !r.intact(e) {
			return false, nil
		}
		for _, value := range e.refs() {
			delete(borrowed, value.seq)
		}
	}
	return len(borrowed) == 0, nil
}

// intact reports whether an entry is neither retired nor damaged, and decodes it.
func (r reader) intact(e *entry) bool { return e.Retired == 0 && r.sealer.decode(e) == nil }

// sweep removes what is not marked, and the values from a sequence on that nothing refers to.
func (w *writer) sweep(ctx context.Context, marks *marks, state StateRef, from int64, updateLedgers func(*sweepPlan)) error {
	now, err := w.nextSeq()
	if err != nil {
		return err
	}
	out, err := marks.planSweep(now, state)
	if err != nil {
		return err
	}
	updateLedgers(out)
	values, err := w.find(ctx, Filter{Kinds: []Kind{KindValue}, From: from, WithoutData: true})
	if err != nil {
		return err
	}
	for _, value := range values {
		if !out.values[value.Seq] {
			out.remove = append(out.remove, value.Seq)
		}
	}
	rebased, err := reader{storage: w.storage, thread: w.thread}.rebase(ctx, values, out.values, false)
	if err != nil {
		return err
	}
	return w.commitSweep(ctx, out.remove, append(rebased, out.changed...))
}

func (w *writer) commitSweep(ctx context.Context, remove []int64, replace []Record) error {
	// The sweep may remove what the writer has cached.
	w.memory.clear()
	w.loadedSizeClasses = 0
	w.resetLedgerCache()
	err := retryTransient(ctx, w.backend, func(ctx context.Context) error {
		if err := w.queue.failure(); err != nil {
			return err
		}
		return w.backend.Sweep(ctx, w.claim, remove, replace)
	})
	if err == nil {
		return nil
	}
	if !errors.Is(err, ErrFenced) {
		err = fmt.Errorf("sweep checkpoints: %w", err)
	}
	// The sweep may yet take effect, so nothing can safely be built on what is stored.
	return w.queue.fail(err)
}

// latest returns the records of a thread pruned to one root checkpoint, as it was below a sequence.
func (r reader) latest(ctx context.Context, below int64, state StateRef) ([]Record, error) {
	marks, err := r.readWholeThread(ctx, below)
	if err != nil {
		return nil, err
	}
	if err := marks.keepNewest(1); err != nil {
		return nil, err
	}
	out, err := marks.planSweep(below, state)
	if err != nil {
		return nil, err
	}
	marks.mergeLedgers(out, r.expected)
	values, err := r.find(ctx, Filter{Kinds: []Kind{KindValue}, Below: below, WithoutData: true})
	if err != nil {
		return nil, err
	}
	rebased, err := r.rebase(ctx, values, out.values, true)
	if err != nil {
		return nil, err
	}
	if len(rebased) < len(out.values) {
		return nil, damage("%d values of the newest checkpoint or the rendered state are missing", len(out.values)-len(rebased))
	}
	return slices.Concat(out.unchanged, out.changed, rebased), nil
}

// rebase returns new records for the kept values whose base is removed, or with all set, for every
// kept value. values is newest first, and needs no data.
func (r reader) rebase(ctx context.Context, values []Record, kept map[int64]bool, all bool) ([]Record, error) {
	// nearest is, for each value, the closest kept one in its chain, itself included.
	nearest := map[int64]int64{}
	var survivors []survivor
	for _, value := range slices.Backward(values) {
		likely, listed := nearest[value.Base]
		nearest[value.Seq] = likely
		if kept[value.Seq] {
			nearest[value.Seq] = value.Seq
			survivors = append(survivors, survivor{value, likely, all || listed && likely != value.Base})
		}
	}
	var rebased []Record
	var fetched *valueSet
	bases, costs := &memory{}, map[int64]int{}
	for i, value := range survivors {
		if !value.orphaned {
			costs[value.Seq] = value.DataSize
			if value.Base == 0 {
				continue
			}
			// Rewriting earlier links may have made its chain too long.
			costs[value.Seq] += costs[value.Base] + linkCost
			if len(rebased) == 0 || chainFits(costs[value.Seq], value.Size) {
				continue
			}
		}
		if fetched == nil || fetched.built[value.Seq] == nil {
			var err error
			if fetched, err = r.fetchValues(ctx, nextToRebase(survivors[i:])); err != nil {
				return nil, err
			}
		}
		whole := fetched.built[value.Seq]
		if whole == nil {
			return nil, fmt.Errorf("rewrite a value that is to be kept: %w", fetched.failed[value.Seq])
		}
		if base := fetched.built[value.likely]; base != nil {
			base.cost = costs[base.seq]
			bases.addValue(base)
		}
		search := newBaseSearch(whole.data, value.likely, math.MaxInt64)
		search.try(bases.recentValues())
		rebased = append(rebased, r.sealer.sealValue(whole, search.base, search.patch))
		costs[value.Seq] = whole.cost
		bases.addValue(whole)
	}
	return rebased, nil
}

// survivor is a value that a sweep keeps. likely is the closest value in its chain
// that is kept too.
type survivor struct {
	Record
	likely   int64
	orphaned bool
}

// nextToRebase picks the first survivor and as many later orphans as memory allows, with their likely bases.
func nextToRebase(survivors []survivor) (seqs []int64) {
	size := 0
	for i, value := range survivors {
		if i > 0 && !value.orphaned {
			continue
		}
		size += 2 * value.Size
		if i > 0 && size > maxRememberedBytes {
			break
		}
		seqs = append(seqs, value.Seq)
		if value.likely != 0 {
			seqs = append(seqs, value.likely)
		}
	}
	return seqs
}
