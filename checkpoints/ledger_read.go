package checkpoints

import (
	"context"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

var rootNamespace = keyOf("")

// isPersistentNamespace reports whether a subgraph keeps its state between calls. It then has no task id in its namespace.
func isPersistentNamespace(namespace string) bool { return !strings.Contains(namespace, ":") }

// applyLedgers adds to a page placeholders for its lost records, and marks the
// records that are set aside.
func (r reader) applyLedgers(ctx context.Context, query Query, page Page, found []*group) ([]*group, error) {
	var floor int64
	if len(found) == page.Limit {
		floor = found[len(found)-1].current().Seq
	}
	// Task writes can come before their checkpoint, but not under an earlier claim.
	from := FirstSeq(EpochOf(floor))
	if known := r.ledgerCache.known(); floor == 0 && known != nil && query.Namespace != nil && !isPersistentNamespace(*query.Namespace) {
		// A task's namespace is no older than the root checkpoint that the writer has read.
		from = known.from
	}
	index, err := r.ledgerIndex(ctx, from)
	if err != nil {
		return nil, err
	}
	var read []Record
	for _, g := range found {
		for _, e := range slices.Concat(g.versions, g.writes) {
			read = append(read, e.Record)
		}
	}
	lost, err := r.lost(ctx, index.onPage(page, floor, read), read)
	if err != nil {
		return nil, err
	}
	if len(lost) > 0 {
		found = groups{}.add(append(read, lost...)).newestFirst()
		found = found[:min(len(found), page.Limit)]
	}
	if page.Namespace == rootNamespace && query.ID == "" && page.Below == 0 {
		if err := index.checkHead(headOf(found)); err != nil {
			return nil, err
		}
	}
	// Only a listing may skip a checkpoint that is set aside. So may a read of the root's head,
	// because the restored checkpoint comes first there.
	if query.ID == "" && (page.Namespace == rootNamespace || !query.wantsHead()) {
		for _, g := range found {
			g.setAside = index.isSetAside(g.current().Seq)
		}
	}
	// A read of the head does not hide writes, because a graph must not continue as if its tasks
	// had written nothing.
	if !query.wantsHead() {
		for _, g := range found {
			index.markSetAside(g)
		}
	}
	return found, nil
}

// headOf returns the first root checkpoint, or nil.
func headOf(newestFirst []*group) *entry {
	for _, g := range newestFirst {
		if checkpoint := g.current(); checkpoint.Namespace == rootNamespace && !g.setAside {
			return checkpoint
		}
	}
	return nil
}

// wantsHead reports whether the query is for the checkpoint that a graph continues from.
func (q Query) wantsHead() bool {
	return q.Namespace != nil && q.ID == "" && q.Limit == 1 && q.below == 0 && len(jsonx.AsObject(q.Metadata)) == 0 && (q.Before == "" || *q.Namespace != "")
}

// onPage returns the records from the sequence floor up that the ledgers expect on a page, given
// those that were read.
func (a *ledgerIndex) onPage(page Page, floor int64, read []Record) []Record {
	listed := a.listed(func(r Record) bool {
		return r.Retired == 0 && (page.Namespace == Key{} || r.Namespace == page.Namespace) && (page.Checkpoint == Key{} || r.Checkpoint == page.Checkpoint)
	})
	shown, newest := map[place]bool{}, map[place]int64{}
	for _, record := range read {
		shown[record.place()] = true
	}
	for _, record := range slices.Concat(listed, read) {
		if record.Kind == KindCheckpoint {
			newest[record.place()] = max(newest[record.place()], record.Seq)
		}
	}
	return slices.DeleteFunc(listed, func(r Record) bool {
		if r.Kind == KindWrites {
			return !shown[r.place()]
		}
		return r.Seq != newest[r.place()] || r.Seq < floor || page.Below != 0 && r.Seq >= page.Below
	})
}

// applyLedgersToAncestors does what applyLedgers does, for the checkpoints with these keys. The
// first key is that of child's parent.
func (r reader) applyLedgersToAncestors(ctx context.Context, child *entry, keys []Key, read []Record) ([]Record, error) {
	var from int64
	if slices.ContainsFunc(read, func(r Record) bool { return r.Kind == KindCheckpoint && r.Checkpoint == keys[0] }) {
		from = FirstSeq(EpochOf(slices.MinFunc(read, bySeq).Seq))
	}
	index, err := r.ledgerIndex(ctx, from)
	if err != nil {
		return nil, err
	}
	wanted := map[place]bool{}
	for _, key := range keys {
		wanted[place{child.Namespace, key}] = true
	}
	lost, err := r.lost(ctx, index.listed(func(r Record) bool { return wanted[r.place()] }), read)
	if err == nil && from == 0 {
		err = index.checkMissingParent(child)
	}
	records := slices.Concat(read, lost)
	for i := range records {
		records[i].setAsideAt = index.setAside[records[i].Seq]
	}
	return records, err
}

// isSetAside reports whether a restore has set a damaged record aside.
func (r reader) isSetAside(ctx context.Context, seq int64) bool {
	index, err := r.ledgerIndex(ctx, 0)
	return err == nil && index.isSetAside(seq)
}
