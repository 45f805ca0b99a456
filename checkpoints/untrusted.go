package checkpoints

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/cairn-server/cairn/internal/delta"
)

const (
	// Large values have records of their own, so no checkpoint that a graph makes comes near this.
	maxUntrustedEntryBytes = 4 << 20
	// refCost is about what a channel or a write takes in memory.
	refCost = 256
	// maxExpansion bounds the work of rebuilding all values, as a multiple of Untrusted.Limit.
	maxExpansion = 64
)

// Untrusted holds the rules for imported records that anybody may have made.
type Untrusted struct {
	// Limit bounds the memory of all records together when they are decoded, and that of each
	// checkpoint with its values.
	Limit int
	// CheckValue validates a value that a graph library would load.
	CheckValue func(Value) error
	// CheckJSON validates metadata.
	CheckJSON func([]byte) error
}

// inspection checks that nothing which can be read from a set of records breaks the
// rules of Untrusted.
type inspection struct {
	Untrusted
	room, expanded int
	sizes          map[int64]int
	// types lists, for each value, every serialization type that a reference gives it.
	types map[int64][]string
	// loads is the size of each checkpoint with its task writes.
	loads map[place]int
}

func newInspection(rules *Untrusted) *inspection {
	if rules == nil {
		return nil
	}
	return &inspection{Untrusted: *rules, room: rules.Limit, sizes: map[int64]int{}, types: map[int64][]string{}, loads: map[place]int{}}
}

func (i *inspection) tooLarge() error {
	return fmt.Errorf("unpacked, it is too large for HTTP_MAX_REQUEST_BODY_BYTES (%d): raise that, or use `cairn import`", i.Limit)
}

// record checks everything in a record except the content of values. plain is the result of unwrap,
// and last is the previous record's sequence.
func (i *inspection) record(record Record, plain []byte, last int64) error {
	defer acquireInspectionSlot()()
	maxBytes := i.room
	if record.Kind != KindValue {
		maxBytes = min(maxBytes, maxUntrustedEntryBytes)
	}
	data, err := inflate(plain, maxBytes)
	if err != nil {
		return fmt.Errorf("%s does not decompress: %w", record.label(), err)
	}
	if len(data) > maxBytes {
		return i.tooLarge()
	}
	i.room -= len(data) + refCost
	switch record.Kind {
	case KindValue:
		err = i.value(record, data)
	case KindLedger:
		if l, ok := parseLedger(record.Seq, data); !ok || l.previous >= l.seq {
			err = errMalformed
		}
	case kindStateRef:
		in := decoder{rest: data}
		if state := (storedState{in.ref(), in.optional()}); max(state.seq, state.ledger) > last {
			err = errMalformed
		}
	default:
		err = i.entry(record, data)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", record.label(), err)
	}
	if i.room < 0 || i.expanded/maxExpansion > i.Limit || i.loads[record.place()] > i.Limit {
		return i.tooLarge()
	}
	return nil
}

// inspectionSlots limits concurrent inspections, so that many small uploads cannot all decompress
// to the limit at once.
var inspectionSlots = make(chan struct{}, 2)

func acquireInspectionSlot() (end func()) {
	inspectionSlots <- struct{}{}
	return func() { <-inspectionSlots }
}

var errMalformed = errors.New("it is malformed")

// inflate returns a record's payload. If that is longer than maxBytes, it stops after maxBytes+1.
func inflate(plain []byte, maxBytes int) ([]byte, error) {
	if plain[1]&flagCompressed == 0 {
		return plain[headerSize:], nil
	}
	in := streamDecoders.Get().(*zstd.Decoder)
	defer streamDecoders.Put(in)
	// Hiding the reader's type keeps the decoder from unpacking it all at once.
	if err := in.Reset(struct{ io.Reader }{bytes.NewReader(plain[headerSize:])}); err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(in, int64(maxBytes)+1))
}

// With a concurrency of 1 a decoder starts no goroutine, and so needs no closing.
var streamDecoders = sync.Pool{New: func() any {
	return must(zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20), zstd.WithDecoderDictRaw(dictionaryID, []byte(dictionary))))
}}

func (i *inspection) value(record Record, data []byte) error {
	if len(data) < sha256.Size {
		return errMalformed
	}
	size, memory := len(data)-sha256.Size, 0
	if record.Base != 0 {
		size, memory = delta.Measure(data[sha256.Size:])
	}
	if size != record.Size {
		return errMalformed
	}
	if size > i.Limit {
		return i.tooLarge()
	}
	i.sizes[record.Seq], i.expanded, i.room = size, i.expanded+size, i.room-memory
	return nil
}

func (i *inspection) entry(record Record, data []byte) error {
	p, ok := parsePayload(record, data)
	if !ok || placeOf(p.namespace, p.id) != record.place() {
		return errMalformed
	}
	if len(p.metadata) > 0 {
		if err := i.CheckJSON(p.metadata); err != nil {
			return err
		}
	}
	refs := p.refs()
	// A retired checkpoint has no body. Neither has the record by which a restore
	// marks a namespace as empty.
	if p.body.Type != "" || len(p.body.Data) > 0 {
		refs = append(refs, ref{Value: p.body})
	}
	for _, r := range refs {
		i.room -= refCost
		i.loads[record.place()] += i.sizes[r.seq]
		switch {
		case r.seq == 0:
			if err := i.CheckValue(r.Value); err != nil {
				return err
			}
		case r.seq >= record.Seq:
			// It refers to a value that is not stored yet, and so cannot be checked.
			return errMalformed
		case !slices.Contains(i.types[r.seq], r.Type):
			i.types[r.seq] = append(i.types[r.seq], r.Type)
			if len(i.types[r.seq]) > 4 {
				return errMalformed
			}
		}
	}
	return nil
}

// values rebuilds and checks each value that a checkpoint or a write refers to. A damaged one needs
// no check, since it can never be loaded.
func (i *inspection) values(ctx context.Context, r reader) error {
	for seqs := slices.Sorted(maps.Keys(i.types)); len(seqs) > 0; {
		count := 1
		for size := i.sizes[seqs[0]]; count < len(seqs) && size+i.sizes[seqs[count]] <= maxRememberedBytes; count++ {
			size += i.sizes[seqs[count]]
		}
		if err := i.batch(ctx, r, seqs[:count]); err != nil {
			return err
		}
		seqs = seqs[count:]
	}
	return nil
}

func (i *inspection) batch(ctx context.Context, r reader, seqs []int64) error {
	defer acquireInspectionSlot()()
	set, err := r.fetchValues(ctx, seqs)
	if err != nil {
		return err
	}
	for _, seq := range seqs {
		if set.built[seq] == nil {
			// A record that was already missing at the source is the only damage that is accepted.
			if !i.lacksLink(set, seq) {
				return set.failed[seq]
			}
			continue
		}
		for _, serializedAs := range i.types[seq] {
			if err := i.CheckValue(Value{serializedAs, set.built[seq].data}); err != nil {
				return invalidArchive(err)
			}
		}
	}
	return nil
}

// lacksLink reports whether a value or one of its bases was not among the records.
func (i *inspection) lacksLink(set *valueSet, seq int64) bool {
	for seq != 0 {
		if _, given := i.sizes[seq]; !given || set.links[seq] == nil {
			return !given
		}
		seq = set.links[seq].Base
	}
	return false
}
