package checkpoints

import (
	"bytes"
	"container/list"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/panics"
)

const (
	minCachedBytes = 16 << 10
	maxCachedBytes = 64 << 20
	// cacheTTL outlasts the pause between two turns of a conversation.
	cacheTTL = 3 * time.Minute
)

// recordChain is a linked list of the records that a value was built from, newest first.
type recordChain struct {
	Record
	base *recordChain
}

// matches reports whether each record of the chain is among stored, byte for byte.
func (r *recordChain) matches(stored map[int64]*link) bool {
	for ; r != nil; r = r.base {
		now := stored[r.Seq]
		if now == nil || !bytes.Equal(now.Data, r.Data) || now.Base != r.Base || now.Size != r.Size ||
			!now.isListedAs(r.Record) || now.Run != r.Run {
			return false
		}
	}
	return true
}

// cache holds the large values that were last read or written. It saves rebuilding and hashing a
// value, but not reading its records: an entry is used only if its recordChain is still stored
// unchanged, so the cache never hides damage.
// BenchmarkCache measures the gain.
type cache struct {
	mu      sync.Mutex
	entries map[cacheKey]*list.Element
	// byUse has the most recently used entry in front.
	byUse  list.List
	bytes  int
	expiry *time.Timer
}

type cacheKey struct{ thread, seq int64 }

type cached struct {
	key   cacheKey
	value *content
	used  time.Time
}

func (c *content) footprint() int { return len(c.data) + c.cost }

func (c *cache) get(thread, seq int64) *content {
	c.mu.Lock()
	defer c.mu.Unlock()
	if element := c.entries[cacheKey{thread, seq}]; element != nil {
		return element.Value.(cached).value
	}
	return nil
}

// add caches value, and drops the entry with the sequence replaced, if there is one.
func (c *cache) add(thread int64, value *content, replaced int64) {
	if len(value.data) < minCachedBytes || value.footprint() > maxCachedBytes/2 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries, c.expiry = map[cacheKey]*list.Element{}, time.AfterFunc(cacheTTL, func() { panics.Contain("expire cached values", c.expire) })
	}
	key := cacheKey{thread, value.seq}
	c.remove(c.entries[key])
	c.remove(c.entries[cacheKey{thread, replaced}])
	// Store a copy, because a sweep modifies the values that it has read.
	c.entries[key] = c.byUse.PushFront(cached{key, new(*value), time.Now()})
	c.bytes += value.footprint()
	for c.bytes > maxCachedBytes {
		c.remove(c.byUse.Back())
	}
}

func (c *cache) remove(element *list.Element) {
	if element != nil {
		entry := c.byUse.Remove(element).(cached)
		delete(c.entries, entry.key)
		c.bytes -= entry.value.footprint()
	}
}

func (c *cache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for oldest := c.byUse.Back(); oldest != nil; oldest = c.byUse.Back() {
		if left := cacheTTL - time.Since(oldest.Value.(cached).used); left > 0 {
			c.expiry.Reset(max(left, time.Second))
			return
		}
		c.remove(oldest)
	}
	c.entries = nil
}

// fetchCached is like fetchValues, but rebuilds only the values that are not in the cache.
func (r reader) fetchCached(ctx context.Context, seqs []int64) (*valueSet, error) {
	seqs = slices.Compact(slices.Sorted(slices.Values(seqs)))
	var known []*content
	var unknown []int64
	for _, seq := range seqs {
		if value := r.cache.get(r.thread, seq); value != nil {
			known = append(known, value)
		} else {
			unknown = append(unknown, seq)
		}
	}
	set, err := r.fetchChains(ctx, unknown)
	if err == nil {
		err = r.fetchRecordChains(ctx, set, known)
	}
	if err == nil && slices.ContainsFunc(known, func(value *content) bool { return !value.recordChain.matches(set.links) }) {
		known = nil
		set, err = r.fetchChains(ctx, seqs)
	}
	if err != nil {
		return nil, err
	}
	for _, value := range known {
		set.built[value.seq] = new(*value)
	}
	r.buildAll(set, seqs)
	for _, seq := range seqs {
		if value := set.built[seq]; value != nil {
			r.cache.add(r.thread, value, 0)
		}
	}
	return set, nil
}

// fetchRecordChains adds to set the records that are now stored under the sequences
// of the values' chains.
func (r reader) fetchRecordChains(ctx context.Context, set *valueSet, values []*content) error {
	wanted := map[int64]bool{}
	for _, value := range values {
		for at := value.recordChain; at != nil; at = at.base {
			if set.links[at.Seq] == nil {
				wanted[at.Seq] = true
			}
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	records, err := r.backend.Find(ctx, r.thread, Filter{Seqs: slices.Sorted(maps.Keys(wanted))})
	if err != nil {
		return fmt.Errorf("read values: %w", err)
	}
	set.add(records)
	return nil
}
