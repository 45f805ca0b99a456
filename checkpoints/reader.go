package checkpoints

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/internal/jsonx"
)

const maxRecordPage = 256

type reader struct {
	*storage
	thread int64
	// memory and book are nil unless the reader is a writer's.
	memory      *memory
	ledgerCache *ledgerCache
	// expected is the ledger that the thread's row knows of, or 0.
	expected int64
}

// group is the records at one place, each list oldest first.
type group struct {
	versions, writes []*entry
	// setAside says that this checkpoint is damaged and that a restore has set it aside.
	setAside bool
}

type groups map[place]*group

func (g groups) add(records []Record) groups {
	slices.SortFunc(records, bySeq)
	for _, record := range records {
		at := g[record.place()]
		if at == nil {
			at = &group{}
			g[record.place()] = at
		}
		if record.Kind == KindWrites {
			at.writes = append(at.writes, &entry{Record: record})
		} else {
			at.versions = append(at.versions, &entry{Record: record})
		}
	}
	return g
}

// current returns the version of the checkpoint that reads show, or nil.
func (g *group) current() *entry {
	for _, version := range slices.Backward(g.versions) {
		if version.Retired == 0 {
			return version
		}
	}
	return nil
}

// newestFirst returns the groups that have a current checkpoint.
func (g groups) newestFirst() []*group {
	found := slices.DeleteFunc(slices.Collect(maps.Values(g)), func(g *group) bool { return g.current() == nil })
	slices.SortFunc(found, func(a, b *group) int { return cmp.Compare(b.current().Seq, a.current().Seq) })
	return found
}

func (r reader) page(ctx context.Context, page Page) ([]*group, error) {
	records, err := r.backend.Checkpoints(ctx, r.thread, page)
	if err != nil {
		return nil, fmt.Errorf("read checkpoints: %w", err)
	}
	return groups{}.add(records).newestFirst(), nil
}

func (r reader) find(ctx context.Context, filter Filter) ([]Record, error) {
	records, err := r.backend.Find(ctx, r.thread, filter)
	if err != nil {
		return nil, fmt.Errorf("read checkpoint records: %w", err)
	}
	return records, nil
}

// entryKinds are the kinds of record that have a place.
var entryKinds = []Kind{KindCheckpoint, KindWrites}

func pageOf(query Query) Page {
	page := Page{Limit: maxRecordPage}
	if query.Namespace != nil {
		page.Namespace = keyOf(*query.Namespace)
	}
	if query.ID != "" {
		page.Checkpoint = keyOf(query.ID)
	}
	if query.Limit > 0 {
		page.Limit = min(query.Limit, maxRecordPage)
	}
	return page
}

func singleQuery(namespace, id string) Query { return Query{Namespace: &namespace, ID: id, Limit: 1} }

func (r reader) Get(ctx context.Context, namespace, id string) (*Tuple, error) {
	tuples, err := r.List(ctx, singleQuery(namespace, id))
	if err != nil || len(tuples) == 0 {
		return nil, err
	}
	return &tuples[0], nil
}

func (r reader) List(ctx context.Context, query Query) ([]Tuple, error) {
	return retryOnDamage(func() ([]Tuple, error) {
		selected, err := r.selectGroups(ctx, query)
		if err != nil {
			return nil, err
		}
		return r.tuples(ctx, selected)
	})
}

// selectGroups answers a query with groups whose current checkpoint is decoded.
func (r reader) selectGroups(ctx context.Context, query Query) (selected []*group, err error) {
	page := pageOf(query)
	if query.Before != "" {
		if page.Below, err = r.seqOf(ctx, page.Namespace, query.Before); err != nil {
			return nil, err
		}
	}
	beforeAsText := query.Before != "" && page.Below == 0
	page.Below = cmp.Or(query.below, page.Below)
	for {
		found, err := r.page(ctx, page)
		if err == nil {
			found, err = r.applyLedgers(ctx, query, page, found)
		}
		if err != nil {
			return nil, err
		}
		for _, g := range found {
			checkpoint := g.current()
			page.Below = checkpoint.Seq
			if g.setAside {
				continue
			}
			if err := r.sealer.decode(checkpoint); err != nil {
				if query.ID != "" {
					return nil, annotate("", query.ID, err)
				}
				return nil, checkpoint.annotate(err)
			}
			if checkpoint.origin == originEmpty && query.wantsHead() {
				return nil, nil
			}
			if checkpoint.origin == originEmpty || beforeAsText && checkpoint.id >= query.Before || !hasMetadata(checkpoint.metadata, query.Metadata) {
				continue
			}
			selected = append(selected, g)
			if len(selected) == query.Limit {
				return selected, nil
			}
		}
		if len(found) < page.Limit {
			return selected, nil
		}
		page.Limit = min(8*page.Limit, maxRecordPage)
	}
}

func hasMetadata(metadata, wanted json.RawMessage) bool {
	if jsonx.IsNull(metadata) {
		metadata = json.RawMessage("{}")
	}
	return jsonx.IsNull(wanted) || jsonx.Contains(metadata, wanted)
}

// seqOf finds a checkpoint by its id, in the namespace if it is there. It returns 0 if there is none.
func (r reader) seqOf(ctx context.Context, namespace Key, id string) (seq int64, err error) {
	records, err := r.find(ctx, Filter{Kinds: []Kind{KindCheckpoint}, Checkpoints: []Key{keyOf(id)}, WithoutData: true})
	for _, record := range records {
		switch {
		case record.Retired != 0:
		case record.Namespace == namespace:
			return record.Seq, nil
		case seq == 0:
			seq = record.Seq
		}
	}
	return seq, err
}

func (r reader) tuples(ctx context.Context, selected []*group) ([]Tuple, error) {
	var refs []ref
	writes := make([][]storedWrite, len(selected))
	for i, g := range selected {
		var err error
		if writes[i], err = r.effectiveWrites(g.visibleWrites()); err != nil {
			return nil, g.current().annotate(err)
		}
		refs = append(refs, (&payload{channels: g.current().channels, writes: writes[i]}).refs()...)
	}
	values, err := r.fetchRefs(ctx, refs)
	if err != nil {
		return nil, err
	}
	tuples := make([]Tuple, len(selected))
	for i, g := range slices.Backward(selected) {
		e := g.current()
		tuple := Tuple{Checkpoint: e.outline(), Run: e.Run}
		tuple.Body, tuple.Channels = e.body, make(map[string]Value, len(e.channels))
		for _, name := range slices.Sorted(maps.Keys(e.channels)) {
			if tuple.Channels[name], err = values.get(e.channels[name]); err != nil {
				return nil, e.annotate(fmt.Errorf("channel %.200q: %w", name, err))
			}
		}
		if tuple.Writes, err = values.fill(nil, writes[i]); err != nil {
			return nil, e.annotate(err)
		}
		tuples[i] = tuple
		r.memory.addCheckpoint(e.payload)
	}
	return tuples, nil
}

func (p *payload) outline() Checkpoint {
	return Checkpoint{Namespace: p.namespace, ID: p.id, ParentID: p.parentID, Metadata: p.metadata}
}

// fill appends stored to writes, with their values.
func (v *valueSet) fill(writes []Write, stored []storedWrite) (_ []Write, err error) {
	for _, write := range stored {
		if write.Value, err = v.get(write.ref); err != nil {
			return nil, fmt.Errorf("a task's write to %.200q: %w", write.Channel, err)
		}
		writes = append(writes, write.Write)
	}
	return writes, nil
}

// effectiveWrites resolves overwrites among one checkpoint's records, which are
// ordered oldest first.
func (r reader) effectiveWrites(records []*entry) ([]storedWrite, error) {
	counting := map[writeSlot]storedWrite{}
	for _, record := range records {
		if err := r.sealer.decode(record); err != nil {
			return nil, err
		}
		for _, write := range record.writes {
			at := writeSlot{write.TaskID, write.Index}
			if _, taken := counting[at]; !taken || write.Index < 0 {
				counting[at] = write
			}
		}
	}
	return slices.SortedFunc(maps.Values(counting), func(a, b storedWrite) int {
		return cmp.Or(cmp.Compare(a.TaskPath, b.TaskPath), cmp.Compare(a.TaskID, b.TaskID), cmp.Compare(a.Index, b.Index))
	}), nil
}

func (r reader) State(ctx context.Context, state StateRef) ([]byte, error) {
	document, err := r.sealer.openState(state)
	if err != nil {
		return nil, err
	}
	values, err := r.fetchRefs(ctx, []ref{document.ref})
	if err != nil {
		return nil, err
	}
	value, err := values.get(document.ref)
	if err != nil {
		return nil, annotateState(err)
	}
	return value.Data, nil
}
