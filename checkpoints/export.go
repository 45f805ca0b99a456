package checkpoints

import (
	"context"
	"errors"
	"slices"
)

// Portable exports and imports threads as unencrypted records. The Saver that New
// returns implements it.
type Portable interface {
	// Export passes to emit a snapshot of a thread's records, oldest first, and then
	// the reference to its state. It skips and counts altered records, but returns
	// ErrDamaged if the head needs one of them.
	Export(ctx context.Context, source Source, emit func(Record) error) (altered int, err error)
	// Import starts to fill an unused storage key with exported records. untrusted is nil for
	// records that Cairn is known to have made.
	Import(thread int64, untrusted *Untrusted) *Import
}

// Source is the thread to export, as its row described it at one moment.
type Source struct {
	Thread int64
	// Epoch is the last to export.
	Epoch int64
	State StateRef
	// Head, if known, is the id of the newest root checkpoint.
	Head string
	// Redaction, if set, is applied to the records.
	Redaction *Redaction
}

func (s *storage) Export(ctx context.Context, source Source, emit func(Record) error) (altered int, err error) {
	state, err := s.sealer.openState(source.State)
	if err != nil {
		return 0, err
	}
	r := reader{storage: s, thread: source.Thread, expected: state.ledger}
	if source.Redaction != nil {
		if emit, err = r.redacting(ctx, *source.Redaction, source.State, emit); err != nil {
			return 0, err
		}
	}
	emitted, baseless := map[int64]bool{0: true}, false
	emitPlain := func(records []Record) error {
		for _, record := range records {
			plain, err := unwrap(s.sealer.keys, record)
			if errors.Is(err, ErrDamaged) {
				altered++
				continue
			} else if err != nil {
				return err
			}
			emitted[record.Seq], baseless = true, baseless || !emitted[record.Base]
			if err := emit(wrap(nil, record, plain)); err != nil {
				return err
			}
		}
		return nil
	}
	if err := r.walk(ctx, FirstSeq(source.Epoch+1), emitPlain); err != nil {
		return 0, err
	}
	// If a sweep ran since the row was read, the state's value or ledger is missing here.
	for _, seq := range []int64{state.seq, state.ledger} {
		if !emitted[seq] {
			return 0, annotateState(damage("record %d is missing or altered", seq))
		}
	}
	lacking, err := r.hasMissingRecords(ctx, source, emitted)
	if err != nil {
		return 0, err
	}
	if err := r.requireHead(ctx, source, altered > 0 || baseless || lacking); err != nil || source.State == nil {
		return altered, err
	}
	return altered, emitPlain([]Record{{Kind: kindStateRef, Data: source.State}})
}

// hasMissingRecords reports whether the source's ledgers or entries refer to a record that is
// missing. Unlike Verify, it rebuilds no value.
func (r reader) hasMissingRecords(ctx context.Context, source Source, there map[int64]bool) (bool, error) {
	s, err := r.survey(ctx)
	if err != nil {
		return false, err
	}
	return len(s.damage) > 0 || slices.ContainsFunc(s.entries(), func(e *entry) bool {
		return EpochOf(e.Seq) <= source.Epoch && slices.ContainsFunc(e.refs(), func(value ref) bool { return !there[value.seq] })
	}), nil
}

// requireHead fails unless a run could continue from the thread's head.
func (r reader) requireHead(ctx context.Context, source Source, thorough bool) error {
	if source.Head != "" {
		if head, err := r.Get(ctx, "", source.Head); err != nil {
			return err
		} else if head == nil {
			return annotate("", source.Head, damage("it is missing"))
		}
	}
	if !thorough {
		return nil
	}
	report, err := r.Verify(ctx, r.thread, source.State)
	if err == nil && !report.HeadIntact {
		return damage("the newest checkpoint needs a record that is missing or altered: restore the thread first")
	}
	return err
}
