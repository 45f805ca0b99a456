package checkpoints

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/cairn-server/cairn/internal/delta"
)

// linkCost is what fetching one more record is taken to cost, in bytes. Without
// it a chain of tiny deltas could have any length.
const linkCost = 1024

// chainFits reports whether a delta chain of that cost is acceptable for a value of that size.
func chainFits(cost, size int) bool { return cost <= 2*size }

// content is a value in full, known to match its hash.
type content struct {
	seq  int64
	hash digest
	data []byte
	// cost is the stored size of its chain, with linkCost for each delta.
	cost        int
	recordChain *recordChain
}

// sealValue returns value's record, which holds patch as a delta on base, or the whole value if
// base is nil. It also sets value's cost and recordChain.
func (s *sealer) sealValue(value, base *content, patch []byte) Record {
	record := Record{Kind: KindValue, Seq: value.seq, Size: len(value.data)}
	body, inherited, earlier := value.data, 0, (*recordChain)(nil)
	if base != nil {
		record.Base, body, inherited, earlier = base.seq, patch, base.cost+linkCost, base.recordChain
	}
	record = s.seal(record, slices.Concat(value.hash[:], body))
	value.cost, value.recordChain = inherited+record.DataSize, &recordChain{record, earlier}
	return record
}

// valueSet is the outcome of one fetch of values.
type valueSet struct {
	sealer *sealer
	links  map[int64]*link
	built  map[int64]*content
	failed map[int64]error
}

// link is a value's record, opened at most once however many chains pass through it.
type link struct {
	Record
	opened bool
	hash   digest
	whole  []byte
	patch  delta.Delta
}

// fetchValues reads and verifies values in one query. Damage is reported by get, value by value.
func (r reader) fetchValues(ctx context.Context, seqs []int64) (*valueSet, error) {
	seqs = slices.Compact(slices.Sorted(slices.Values(seqs)))
	set, err := r.fetchChains(ctx, seqs)
	if err == nil {
		r.buildAll(set, seqs)
	}
	return set, err
}

func (r reader) fetchChains(ctx context.Context, seqs []int64) (*valueSet, error) {
	set := &valueSet{sealer: r.sealer, links: map[int64]*link{}, built: map[int64]*content{}, failed: map[int64]error{}}
	if len(seqs) == 0 {
		return set, nil
	}
	records, err := r.backend.Chains(ctx, r.thread, seqs)
	if err != nil {
		return nil, fmt.Errorf("read values: %w", err)
	}
	set.add(records)
	return set, nil
}

func (v *valueSet) add(records []Record) {
	links := make([]link, len(records))
	for i, record := range records {
		links[i].Record, v.links[record.Seq] = record, &links[i]
	}
}

// buildAll rebuilds the values in seqs, which is oldest first, so that each can be
// built on the one before.
func (r reader) buildAll(set *valueSet, seqs []int64) {
	for _, seq := range seqs {
		if set.built[seq] == nil {
			value, err := set.build(seq)
			if err != nil {
				set.failed[seq] = err
				continue
			}
			set.built[seq] = value
		}
		r.memory.addValue(set.built[seq])
	}
}

func (r reader) fetchRefs(ctx context.Context, refs []ref) (*valueSet, error) {
	var seqs []int64
	for _, ref := range refs {
		if ref.seq != 0 {
			seqs = append(seqs, ref.seq)
		}
	}
	return r.fetchCached(ctx, seqs)
}

// get returns a value that was asked for.
func (v *valueSet) get(r ref) (Value, error) {
	if r.seq == 0 {
		return r.Value, nil
	}
	value := v.built[r.seq]
	if value == nil {
		return Value{}, v.failed[r.seq]
	}
	if value.hash != r.hash {
		return Value{}, wrongValue(r.seq)
	}
	return Value{r.Type, value.data}, nil
}

func (v *valueSet) build(seq int64) (*content, error) {
	value := &content{seq: seq}
	var base []byte
	var chain []delta.Delta
	rest := &value.recordChain
	for at := seq; at != 0; {
		if known := v.built[at]; known != nil {
			base, *rest = known.data, known.recordChain
			value.cost += known.cost
			break
		}
		l, err := v.open(at)
		if err != nil {
			return nil, err
		}
		value.cost += l.DataSize
		*rest = &recordChain{Record: l.Record}
		rest = &(*rest).base
		at = l.Base
		if at == 0 {
			base = l.whole
		} else {
			chain = append(chain, l.patch)
			value.cost += linkCost
		}
	}
	slices.Reverse(chain)
	data, err := delta.Apply(base, chain)
	if err != nil {
		return nil, damage("value %d: %v", seq, err)
	}
	value.data, value.hash = data, v.sealer.hash(data)
	if value.hash != v.links[seq].hash {
		return nil, damage("the content of value %d does not match its hash", seq)
	}
	return value, nil
}

func (v *valueSet) open(seq int64) (*link, error) {
	l := v.links[seq]
	if l == nil {
		return nil, missingValue(seq)
	}
	if l.opened {
		return l, nil
	}
	data, err := v.sealer.open(l.Record)
	if err != nil {
		return nil, err
	}
	if l.Kind != KindValue || l.Base >= l.Seq || len(data) < sha256.Size {
		return nil, damage("value %d is malformed", seq)
	}
	l.hash = digest(data)
	if l.Base == 0 {
		l.whole = data[sha256.Size:]
	} else if l.patch, err = delta.Parse(data[sha256.Size:]); err != nil {
		return nil, damage("value %d: %v", seq, err)
	}
	l.opened = true
	return l, nil
}

func wrongValue(seq int64) error { return damage("value %d is not the one that was stored", seq) }

func missingValue(seq int64) error { return damage("value %d is missing", seq) }
