package checkpoints

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
)

// errorChannel is where the library writes the exception of a task that has failed.
const errorChannel = "__error__"

// Redaction keeps exceptions' text out of an export. Each function returns what takes the place of its argument.
type Redaction struct {
	// TaskError gets each error that a task has written.
	TaskError func(Value) Value
	// State gets the rendered state.
	State func(document []byte) []byte
}

// plainSealer is a sealer without keys. It is shared, because its compressors are costly to make.
var plainSealer = sync.OnceValue(func() *sealer { return newSealer() })

// redactor rewrites an export's records, which are not encrypted. Entries keep their sequences, so the ledgers still hold.
type redactor struct {
	reader
	Redaction
	plain *sealer
	// kept has the values that are exported. Earlier rendered states are not among them, since nothing refers to those.
	kept map[int64]bool
	// state is the reference to the rendered state. newState is set if its value has changed.
	state    storedState
	newState *content
}

// redacting returns an emit that applies the redaction first.
func (r reader) redacting(ctx context.Context, redaction Redaction, state StateRef, emit func(Record) error) (func(Record) error, error) {
	x := &redactor{reader: r, Redaction: redaction, plain: plainSealer(), kept: map[int64]bool{0: true}}
	if err := x.planState(ctx, state); err != nil {
		return nil, err
	}
	s, err := r.survey(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range s.entries() {
		if e.payload == nil {
			continue
		}
		if _, err := x.redactWrites(ctx, e.payload); err != nil {
			return nil, err
		}
		for _, value := range e.refs() {
			x.kept[value.seq] = true
		}
	}
	return func(record Record) error {
		redacted, err := x.redact(ctx, record)
		if err != nil || redacted == nil {
			return err
		}
		return emit(*redacted)
	}, nil
}

func (x *redactor) planState(ctx context.Context, state StateRef) (err error) {
	if x.state, err = x.sealer.openState(state); err != nil || state == nil {
		return err
	}
	document, err := x.reader.State(ctx, state)
	if err != nil {
		return err
	}
	switch redacted := x.Redaction.State(document); {
	case bytes.Equal(redacted, document):
		x.kept[x.state.seq] = true
	case x.state.seq == 0:
		x.state.Data = redacted
	default:
		x.state.hash = x.plain.hash(redacted)
		x.newState = &content{seq: x.state.seq, hash: x.state.hash, data: redacted}
	}
	return nil
}

// redactWrites replaces the errors among a payload's task writes. One that cannot be read is replaced too.
func (x *redactor) redactWrites(ctx context.Context, p *payload) (changed bool, err error) {
	for i, write := range p.writes {
		if write.Channel != errorChannel {
			continue
		}
		values, err := x.fetchRefs(ctx, []ref{write.ref})
		if err != nil {
			return false, err
		}
		stored, err := values.get(write.ref)
		if err != nil && !errors.Is(err, ErrDamaged) {
			return false, err
		}
		stored.Type = write.ref.Type
		if redacted := x.TaskError(stored); err != nil || !bytes.Equal(redacted.Data, stored.Data) {
			p.writes[i].ref, changed = ref{Value: redacted}, true
		}
	}
	return changed, nil
}

// redact returns nil for a record that is left out.
func (x *redactor) redact(ctx context.Context, record Record) (*Record, error) {
	switch record.Kind {
	case KindWrites:
		e := &entry{Record: record}
		if err := x.plain.decode(e); err != nil {
			return nil, e.annotate(err)
		}
		if changed, err := x.redactWrites(ctx, e.payload); err != nil || !changed {
			return &record, err
		}
		return new(x.plain.seal(record, e.encode())), nil
	case KindValue:
		return x.redactValue(ctx, record)
	case kindStateRef:
		record.Data = x.plain.sealState(x.state)
		return &record, nil
	default:
		return &record, nil
	}
}

func (x *redactor) redactValue(ctx context.Context, record Record) (*Record, error) {
	switch {
	case x.newState != nil && record.Seq == x.newState.seq:
		return new(x.plain.sealValue(x.newState, nil, nil)), nil
	case !x.kept[record.Seq]:
		return nil, nil
	case x.kept[record.Base]:
		return &record, nil
	}
	// The value is a delta of one that is left out, so it is exported whole.
	values, err := x.fetchValues(ctx, []int64{record.Seq})
	switch {
	case err != nil:
		return nil, err
	case values.links[record.Seq] == nil:
		return nil, ErrSwept
	case values.built[record.Seq] != nil:
		return new(x.plain.sealValue(values.built[record.Seq], nil, nil)), nil
	case errors.Is(values.failed[record.Seq], ErrDamaged):
		return nil, nil // skipped, like an altered record
	default:
		return nil, fmt.Errorf("export a value: %w", values.failed[record.Seq])
	}
}
