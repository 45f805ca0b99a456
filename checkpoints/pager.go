package checkpoints

import (
	"context"
	"iter"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/internal/batch"
	"github.com/cairn-server/cairn/internal/fault"
)

const (
	// maxPageLength bounds a page of checkpoints however small they are.
	maxPageLength = 64
	// firstUnsizedPage is the first page's length where sizes show only after the read.
	firstUnsizedPage = 2
)

// errListChanged is returned when the rest of a list has been deleted, so that a partial list is
// not mistaken for a whole one.
var errListChanged = fault.New(fault.Conflict, "the thread was pruned, rolled back or deleted while its checkpoints were being listed")

// Pager answers a query in pages of about batch.MaxBytes. It holds no connection or
// cursor between pages.
type Pager struct {
	from  Reader
	query Query
	// length is how many checkpoints the next page is likely to hold.
	length int
	// last is the last checkpoint of the previous page, without its content.
	last *Checkpoint
	done bool
}

// NewPager starts at the newest checkpoint that the query selects.
func NewPager(from Reader, query Query) *Pager {
	if _, sized := from.(reader); sized {
		return &Pager{from: from, query: query, length: maxPageLength}
	}
	return &Pager{from: from, query: query, length: firstUnsizedPage}
}

// Done reports whether the last page has been returned.
func (p *Pager) Done() bool { return p.done }

// Next returns the next page, which may be empty if it is the last. After an error it can be called again.
func (p *Pager) Next(ctx context.Context) ([]Tuple, error) {
	if p.done {
		return nil, nil
	}
	query := p.query
	if query.Limit == 0 || query.Limit > p.length {
		query.Limit = p.length
	}
	page, err := p.read(ctx, query)
	if err != nil {
		return nil, err
	}
	count := len(page.tuples)
	p.done = page.exhausted || query.ID != "" || count == p.query.Limit
	if p.done {
		return page.tuples, nil
	}
	if p.query.Limit > 0 {
		p.query.Limit -= count
	}
	size := 1
	for _, tuple := range page.tuples {
		size += tuple.size()
	}
	// Ask for at least two, because a query for one means the head. The length grows slowly, since
	// older checkpoints may be larger.
	p.length = max(2, min(count*batch.MaxBytes/size+1, 4*count, maxPageLength))
	last := page.tuples[count-1]
	p.last, p.query.below = &Checkpoint{Namespace: last.Namespace, ID: last.ID}, page.lastSeq
	return page.tuples, nil
}

type tuplePage struct {
	tuples []Tuple
	// lastSeq is the last tuple's sequence, if the reader has records.
	lastSeq int64
	// exhausted says that nothing older matches.
	exhausted bool
}

func (p *Pager) read(ctx context.Context, query Query) (tuplePage, error) {
	if records, ok := p.from.(reader); ok {
		return retryOnDamage(func() (tuplePage, error) { return records.pageBySize(ctx, query) })
	}
	if p.last != nil {
		query.Before = p.last.ID
	}
	tuples, err := p.from.List(ctx, query)
	page := tuplePage{tuples: tuples, exhausted: len(tuples) < query.Limit}
	if err != nil || !page.exhausted || p.last == nil {
		return page, err
	}
	still, err := p.from.Get(ctx, p.last.Namespace, p.last.ID)
	if err == nil && still == nil {
		err = errListChanged
	}
	return page, err
}

// pageBySize builds the values of only as many checkpoints as make up a batch.
func (r reader) pageBySize(ctx context.Context, query Query) (tuplePage, error) {
	selected, err := r.selectGroups(ctx, query)
	if err != nil {
		return tuplePage{}, err
	}
	count, err := r.fit(ctx, selected)
	if err != nil {
		return tuplePage{}, err
	}
	page := tuplePage{exhausted: count == len(selected) && count < query.Limit}
	if count > 0 {
		page.lastSeq = selected[count-1].current().Seq
	}
	if page.exhausted && query.below != 0 {
		still, err := r.find(ctx, Filter{Seqs: []int64{query.below}, WithoutData: true})
		if err != nil {
			return page, err
		}
		if len(still) == 0 || still[0].Retired != 0 {
			return page, errListChanged
		}
	}
	page.tuples, err = r.tuples(ctx, selected[:count])
	return page, err
}

// fit returns how many of the first checkpoints make up a batch, by the sizes that their values' records state.
func (r reader) fit(ctx context.Context, selected []*group) (int, error) {
	if len(selected) < 2 {
		return len(selected), nil
	}
	refs, sizes := map[*group][]ref{}, map[int64]int{}
	for _, g := range selected {
		// Damage to the writes is reported when the checkpoint is built.
		writes, _ := r.effectiveWrites(g.visibleWrites())
		refs[g] = (&payload{channels: g.current().channels, writes: writes}).refs()
		for _, value := range refs[g] {
			if value.seq != 0 {
				sizes[value.seq] = 0
			}
		}
	}
	if len(sizes) > 0 {
		headers, err := r.find(ctx, Filter{Seqs: slices.Sorted(maps.Keys(sizes)), WithoutData: true})
		if err != nil {
			return 0, err
		}
		for _, header := range headers {
			sizes[header.Seq] = max(header.Size, 0)
		}
	}
	return batch.Fit(selected, func(g *group) int {
		size := len(g.current().metadata) + len(g.current().body.Data)
		for _, value := range refs[g] {
			size += len(value.Data) + sizes[value.seq]
		}
		return size
	}), nil
}

func (t Tuple) size() int {
	size := len(t.Metadata) + len(t.Body.Data)
	for _, value := range t.Channels {
		size += len(value.Data)
	}
	for _, write := range t.Writes {
		size += len(write.Value.Data)
	}
	return size
}

// Each yields the checkpoints that a query selects, newest first, and reads them a page at a time.
func Each(ctx context.Context, from Reader, query Query) iter.Seq2[Tuple, error] {
	return func(yield func(Tuple, error) bool) {
		for pages := NewPager(from, query); !pages.Done(); {
			tuples, err := pages.Next(ctx)
			if err != nil {
				yield(Tuple{}, err)
				return
			}
			for _, tuple := range tuples {
				if !yield(tuple, nil) {
					return
				}
			}
		}
	}
}
