package checkpoints

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

// ledger lists the checkpoints and task writes that were stored since the previous ledger. A hash
// reveals an altered record, but only a ledger reveals a missing one.
type ledger struct {
	seq, previous int64
	// listed is oldest first, without data.
	listed []Record
	// setAside has the records that a restore found damaged.
	setAside []int64
}

func (s *sealer) sealLedger(l *ledger) Record {
	var out encoder
	out.number(l.previous)
	out.number(int64(len(l.listed)))
	last := l.previous
	for _, r := range l.listed {
		out.number(r.Seq - last)
		out.number(int64(r.Kind))
		out.number(r.Retired)
		out = append(append(append(out, r.Run[:]...), r.Namespace[:]...), r.Checkpoint[:]...)
		last = r.Seq
	}
	out.number(int64(len(l.setAside)))
	for _, seq := range l.setAside {
		out.number(seq)
	}
	return s.seal(Record{Kind: KindLedger, Seq: l.seq}, out)
}

func (s *sealer) openLedger(record Record) (*ledger, error) {
	data, err := s.open(record)
	if err != nil {
		return nil, err
	}
	l, ok := parseLedger(record.Seq, data)
	if !ok {
		return nil, damage("%s is malformed", record.label())
	}
	return l, nil
}

func parseLedger(seq int64, data []byte) (*ledger, bool) {
	in := decoder{rest: data}
	l := &ledger{seq: seq, previous: in.number()}
	last := l.previous
	for n := in.number(); n > 0 && !in.failed; n-- {
		r := Record{Seq: last + in.number(), Kind: KindCheckpoint}
		if in.number() == int64(KindWrites) {
			r.Kind = KindWrites
		}
		r.Retired = in.number()
		for _, key := range [][]byte{r.Run[:], r.Namespace[:], r.Checkpoint[:]} {
			copy(key, in.take(int64(len(key))))
		}
		l.listed = append(l.listed, r)
		last = r.Seq
	}
	for n := in.number(); n > 0 && !in.failed; n-- {
		l.setAside = append(l.setAside, in.number())
	}
	return l, in.done()
}

func (r Record) isListedAs(listed Record) bool {
	return r.Kind == listed.Kind && r.Retired == listed.Retired && r.place() == listed.place()
}

func bySeq(a, b Record) int { return cmp.Compare(a.Seq, b.Seq) }

// ledgerIndex holds what a thread's ledgers say about its records from a sequence on.
type ledgerIndex struct {
	from int64
	// newest is the sequence of the last ledger that exists or should exist, or 0.
	newest  int64
	ledgers []*ledger
	gaps    []gap
	// setAside maps a record to the ledger that has set it aside.
	setAside map[int64]int64
}

// gap is a ledger that cannot be read. Records with a sequence between after and the ledger's own
// cannot be checked for completeness.
type gap struct {
	Record
	after int64
	err   error
}

// ledgerIndex reads the ledgers from a sequence on. A cached result may begin earlier.
func (r reader) ledgerIndex(ctx context.Context, from int64) (*ledgerIndex, error) {
	if known := r.ledgerCache.known(); known != nil && known.from <= from {
		return known, nil
	}
	records, err := r.find(ctx, Filter{Kinds: []Kind{KindLedger}, From: from})
	if err != nil {
		return nil, err
	}
	a := &ledgerIndex{from: from, setAside: map[int64]int64{}}
	for _, record := range slices.Backward(records) {
		l, err := r.sealer.openLedger(record)
		switch {
		case errors.Is(err, ErrDamaged):
			a.gaps = append(a.gaps, gap{record, a.newest, err})
		case err != nil:
			return nil, err
		default:
			a.expect(l.previous)
			a.ledgers = append(a.ledgers, l)
			for _, seq := range l.setAside {
				a.setAside[seq] = l.seq
			}
		}
		a.newest = record.Seq
	}
	a.expect(r.expected)
	r.ledgerCache.remember(a)
	return a, nil
}

// expect records a gap if the ledger at seq is later than all that were read so far.
func (a *ledgerIndex) expect(seq int64) {
	if seq > a.newest && seq >= a.from {
		record := Record{Kind: KindLedger, Seq: seq, lost: true}
		a.gaps = append(a.gaps, gap{record, a.newest, record.missing()})
		a.newest = seq
	}
}

func (r Record) missing() error { return damage("%s is missing", r.label()) }

// listed returns the records that should exist and match, oldest first.
func (a *ledgerIndex) listed(match func(Record) bool) (found []Record) {
	for _, l := range a.ledgers {
		for _, record := range l.listed {
			if match(record) {
				found = append(found, record)
			}
		}
	}
	return found
}

// checkHead fails if an unreadable ledger may have listed a root checkpoint after head. head is nil
// if the thread has none.
func (a *ledgerIndex) checkHead(head *entry) error {
	for _, g := range a.gaps {
		if head == nil {
			return g.err
		}
		if g.Seq > head.Seq {
			return head.annotate(fmt.Errorf("it may not be the newest: %w", g.err))
		}
	}
	return nil
}

// checkMissingParent is called when a checkpoint's parent is not found. It fails if the parent may
// have been lost rather than pruned.
func (a *ledgerIndex) checkMissingParent(child *entry) error {
	if child.parentID != "" && len(a.gaps) > 0 && a.gaps[0].after < child.storedAt() {
		return annotate(child.namespace, child.parentID, a.gaps[0].err)
	}
	return nil
}

// lostAmong returns placeholders for the listed records that are missing from records or differ
// from their listing. Decoding a placeholder fails with ErrDamaged.
func lostAmong(listed, records []Record) (lost []Record) {
	found := make(map[int64]Record, len(records))
	for _, record := range records {
		found[record.Seq] = record
	}
	for _, record := range listed {
		if !found[record.Seq].isListedAs(record) {
			record.lost = true
			lost = append(lost, record)
		}
	}
	return lost
}

// lost is like lostAmong, for records that an earlier query has read. It looks the missing ones up
// again, because they may have been stored since that query.
func (r reader) lost(ctx context.Context, listed, read []Record) ([]Record, error) {
	suspects := lostAmong(listed, read)
	if len(suspects) == 0 {
		return nil, nil
	}
	there, err := r.find(ctx, Filter{Kinds: entryKinds, From: suspects[0].Seq, Below: suspects[len(suspects)-1].Seq + 1, WithoutData: true})
	return lostAmong(suspects, there), err
}

// WithExpectedState returns a reader that knows which ledger state refers to, and so also notices if the
// latest records are missing together with their ledger. A Writer is changed in place.
func WithExpectedState(r Reader, state StateRef) Reader {
	switch own := r.(type) {
	case reader:
		own.expected = own.ledgerOf(state)
		return own
	case *writer:
		if seq := own.ledgerOf(state); seq > own.expected {
			own.expected = seq
			if known := own.ledgerCache.known(); known != nil {
				known.expect(seq)
			}
		}
	}
	return r
}

// requireLedger fails if the thread's ledgers end before the given one.
func (r reader) requireLedger(ctx context.Context, ledger int64) error {
	found, err := r.find(ctx, Filter{Kinds: []Kind{KindLedger}, From: ledger, Limit: 1, WithoutData: true})
	if err == nil && ledger != 0 && len(found) == 0 {
		return Record{Kind: KindLedger, Seq: ledger}.missing()
	}
	return err
}

// ledgerOf returns the ledger that state refers to. It returns 0 for a damaged reference, which is
// replaced when the state is next stored.
func (s *storage) ledgerOf(state StateRef) int64 {
	opened, _ := s.sealer.openState(state)
	return opened.ledger
}
