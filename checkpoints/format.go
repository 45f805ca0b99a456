package checkpoints

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"
)

// ref is how a record refers to a value. If seq is 0 the value is inline, and otherwise it is in
// the value record with that sequence.
type ref struct {
	Value
	seq  int64
	hash digest
}

// entry is a record of a checkpoint or of task writes. Its payload is nil until it is decoded.
type entry struct {
	Record
	*payload
}

type payload struct {
	attempt       int
	namespace, id string

	parentID string
	body     Value
	metadata []byte
	channels map[string]ref
	// origin is set by a restore. It is the sequence of the version that this one
	// repeats, or originEmpty.
	origin int64

	writes []storedWrite
}

// storedWrite has its value in ref, not in Write.
type storedWrite struct {
	Write
	ref ref
}

// place identifies the checkpoint that a record stores or belongs to.
type place struct{ namespace, checkpoint Key }

func placeOf(namespace, id string) place { return place{keyOf(namespace), keyOf(id)} }

func (r Record) place() place { return place{r.Namespace, r.Checkpoint} }

func (p *payload) refs() []ref {
	refs := slices.Collect(maps.Values(p.channels))
	for _, write := range p.writes {
		refs = append(refs, write.ref)
	}
	return refs
}

// annotate adds to err the name of the entry's checkpoint, as far as that is known.
func (e *entry) annotate(err error) error {
	switch id := uuid.UUID(e.Checkpoint); {
	case e.payload != nil:
		return annotate(e.namespace, e.id, err)
	case id.Version() != 0:
		return annotate("", id.String(), err)
	default:
		return fmt.Errorf("the checkpoint with key %s: %w", id, err)
	}
}

func annotate(namespace, id string, err error) error {
	if namespace == "" {
		return fmt.Errorf("checkpoint %.200q: %w", id, err)
	}
	return fmt.Errorf("checkpoint %.200q of namespace %.200q: %w", id, namespace, err)
}

func (e *entry) encode() []byte {
	var out encoder
	out.number(int64(e.attempt))
	out.text(e.namespace)
	out.text(e.id)
	if e.Kind == KindWrites {
		out.number(int64(len(e.writes)))
		for _, write := range e.writes {
			out.text(write.TaskID)
			out.text(write.TaskPath)
			out.number(int64(write.Index))
			out.text(write.Channel)
			out.ref(write.ref)
		}
		return out
	}
	out.text(e.parentID)
	out.text(e.body.Type)
	out.bytes(e.body.Data)
	out.bytes(e.metadata)
	out.number(int64(len(e.channels)))
	for _, name := range slices.Sorted(maps.Keys(e.channels)) {
		out.text(name)
		out.ref(e.channels[name])
	}
	out.optional(e.origin)
	return out
}

// decode verifies the entry and sets its payload, unless that has been done.
func (s *sealer) decode(e *entry) error {
	if e.payload != nil {
		return nil
	}
	if e.lost {
		return e.missing()
	}
	data, err := s.open(e.Record)
	if err != nil {
		return err
	}
	p, ok := parsePayload(e.Record, data)
	if !ok {
		return damage("%s is malformed", e.label())
	}
	e.payload = p
	return nil
}

// decodeAll is decode with errors that name the checkpoint.
func (s *sealer) decodeAll(entries ...*entry) error {
	for _, e := range entries {
		if err := s.decode(e); err != nil {
			return e.annotate(err)
		}
	}
	return nil
}

func parsePayload(record Record, data []byte) (*payload, bool) {
	in := decoder{rest: data}
	p := &payload{attempt: int(in.number()), namespace: in.text(), id: in.text()}
	if record.Kind == KindWrites {
		for n := in.number(); n > 0 && !in.failed; n-- {
			write := Write{TaskID: in.text(), TaskPath: in.text(), Index: int(in.number()), Channel: in.text(), Run: record.Run}
			p.writes = append(p.writes, storedWrite{write, in.ref()})
		}
		return p, in.done()
	}
	p.parentID, p.body, p.metadata = in.text(), Value{in.text(), in.bytes()}, in.bytes()
	p.channels = map[string]ref{}
	for n := in.number(); n > 0 && !in.failed; n-- {
		name := in.text()
		p.channels[name] = in.ref()
	}
	p.origin = in.optional()
	return p, in.done()
}

// storedState is what a StateRef holds: the document, and the ledger that was newest when it was stored.
type storedState struct {
	ref
	ledger int64
}

func (s *sealer) sealState(state storedState) StateRef {
	var out encoder
	out.ref(state.ref)
	out.optional(state.ledger)
	return s.seal(Record{Kind: kindStateRef}, out).Data
}

// openState decodes a StateRef. For no state it returns an empty inline value.
func (s *sealer) openState(state StateRef) (storedState, error) {
	if len(state) == 0 {
		return storedState{}, nil
	}
	data, err := s.open(Record{Kind: kindStateRef, Data: state})
	if err != nil {
		return storedState{}, annotateState(err)
	}
	in := decoder{rest: data}
	found := storedState{in.ref(), in.optional()}
	if !in.done() {
		return storedState{}, annotateState(damage("its reference is malformed"))
	}
	return found, nil
}

func annotateState(err error) error { return fmt.Errorf("the rendered state: %w", err) }

type encoder []byte

func (e *encoder) number(n int64) { *e = binary.AppendVarint(*e, n) }

// optional appends a final number to a payload, unless the number is 0.
func (e *encoder) optional(n int64) {
	if n != 0 {
		e.number(n)
	}
}

func (e *encoder) text(text string) {
	e.number(int64(len(text)))
	*e = append(*e, text...)
}

func (e *encoder) bytes(data []byte) {
	e.number(int64(len(data)))
	*e = append(*e, data...)
}

func (e *encoder) ref(r ref) {
	e.text(r.Type)
	e.number(r.seq)
	if r.seq == 0 {
		e.bytes(r.Data)
	} else {
		*e = append(*e, r.hash[:]...)
	}
}

// decoder reads what encoder wrote. After a failure it returns zero values.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) done() bool { return !d.failed && len(d.rest) == 0 }

func (d *decoder) number() int64 {
	n, width := binary.Varint(d.rest)
	if width <= 0 {
		d.rest, d.failed = nil, true
		return 0
	}
	d.rest = d.rest[width:]
	return n
}

func (d *decoder) optional() int64 {
	if len(d.rest) == 0 {
		return 0
	}
	return d.number()
}

func (d *decoder) take(n int64) (taken []byte) {
	if n < 0 || n > int64(len(d.rest)) {
		d.rest, d.failed = nil, true
	} else if n > 0 {
		taken, d.rest = d.rest[:n:n], d.rest[n:]
	}
	return taken
}

func (d *decoder) bytes() []byte { return d.take(d.number()) }

func (d *decoder) text() string { return string(d.bytes()) }

func (d *decoder) ref() ref {
	r := ref{Value: Value{Type: d.text()}, seq: d.number()}
	if r.seq == 0 {
		r.Data = d.bytes()
	} else {
		copy(r.hash[:], d.take(int64(len(r.hash))))
	}
	return r
}
