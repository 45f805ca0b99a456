package checkpoints

import (
	"cmp"
	"context"
	"math/bits"
	"slices"

	"github.com/cairn-server/cairn/internal/delta"
)

const (
	// A delta this small ends the search for a base, and a value this small is not
	// worth a query for one.
	smallDelta = 4 << 10
	maxTries   = 12
	// A base may be at most this many times longer than its value, because each try
	// has to index the base.
	maxBaseRatio = 16
)

// baseSearch looks for the base that gives one value its shortest delta.
type baseSearch struct {
	data []byte
	// likely is the sequence of the value that this one replaces, or 0. Values with a sequence of
	// fresh or above were stored by this writer.
	likely, fresh int64

	base  *content
	patch []byte
	// settled says that no better base is to be expected, even if none is usable.
	settled bool
	limit   int
	tried   []int64
}

func newBaseSearch(data []byte, likely, fresh int64) *baseSearch {
	return &baseSearch{data: data, likely: likely, fresh: fresh, limit: len(data) / 4 * 3}
}

// try considers candidates as bases. They are ordered latest first.
func (s *baseSearch) try(candidates []*content) {
	size := len(s.data)
	candidates = slices.DeleteFunc(candidates, func(c *content) bool {
		return slices.Contains(s.tried, c.seq) || c.seq != s.likely && len(c.data)/maxBaseRatio > size
	})
	rank := func(c *content) int {
		switch {
		case c.seq == s.likely:
			return 0
		case similarSize(len(c.data), size):
			return 1
		default:
			return 2
		}
	}
	slices.SortStableFunc(candidates, func(a, b *content) int { return cmp.Compare(rank(a), rank(b)) })

	for _, c := range candidates[:min(len(candidates), maxTries)] {
		s.tried = append(s.tried, c.seq)
		patch := delta.Encode(c.data, s.data, s.limit)
		if patch == nil {
			continue
		}
		// Any other base may be a stale one, whose deltas would grow run by run.
		current := c.seq == s.likely || c.seq >= s.fresh
		good := len(patch) <= min(smallDelta, size/2) || current && len(patch) <= size/8
		switch {
		case chainFits(c.cost+linkCost+len(patch), size):
			s.base, s.patch, s.limit = c, patch, len(patch)-1
			if good {
				s.settled = true
				return
			}
		case good && len(c.data) <= size+size/4:
			// The chain has reached its maximum cost. Starting a new chain is better
			// than storing ever longer deltas on its older links, so only a base that
			// is about as similar is accepted now.
			s.base, s.patch, s.settled = nil, nil, true
			s.limit = min(s.limit, len(patch)+len(patch)/4)
		}
	}
}

func similarSize(a, b int) bool { return a <= 2*b && b <= 2*a }

// loadBaseCandidates reads the thread's recent values that could be a base for a value of this
// size. It does so once for each power of two, and reports whether it found any. Errors are
// ignored, because they cost only space and must not fail a write.
func (w *writer) loadBaseCandidates(ctx context.Context, size int) bool {
	const maxListed, maxPerGroup = 64, 4
	class := uint64(1) << bits.Len(uint(size))
	if size <= smallDelta || w.loadedSizeClasses&class != 0 {
		return false
	}
	w.loadedSizeClasses |= class
	recent, err := w.backend.Find(ctx, w.thread, Filter{
		Kinds: []Kind{KindValue}, Below: FirstSeq(w.claim.Epoch), Limit: maxListed, WithoutData: true,
		MinSize: size / 64, MaxSize: min(size, delta.MaxSize/maxBaseRatio) * maxBaseRatio,
	})
	if err != nil {
		return false
	}
	var seqs []int64
	room := max(maxRememberedBytes/2, 2*size)
	for _, similar := range []bool{true, false} {
		taken := 0
		for _, record := range recent {
			if similarSize(record.Size, size) != similar || taken == maxPerGroup || record.Size > room {
				continue
			}
			taken++
			if !w.memory.hasValue(record.Seq) {
				seqs = append(seqs, record.Seq)
				room -= record.Size
			}
		}
	}
	set, err := w.fetchValues(ctx, seqs)
	return err == nil && len(set.built) > 0
}
