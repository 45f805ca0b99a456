package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// pageBytes bounds how much of a thread a walk over its records holds at once.
const pageBytes = 8 << 20

// walk passes to visit the records below a sequence, or all if that is 0, oldest first and a page
// at a time. They form a snapshot: if a sweep happens in between, walk returns ErrSwept.
func (r reader) walk(ctx context.Context, below int64, visit func([]Record) error) error {
	listed, err := r.find(ctx, Filter{Below: below, WithoutData: true})
	slices.Reverse(listed)
	for err == nil && len(listed) > 0 {
		count := 1
		for size := listed[0].DataSize; count < len(listed) && size+listed[count].DataSize <= pageBytes; count++ {
			size += listed[count].DataSize
		}
		var page []Record
		if page, err = r.find(ctx, Filter{From: listed[0].Seq, Below: listed[count-1].Seq + 1}); err != nil {
			break
		}
		slices.Reverse(page)
		if !slices.EqualFunc(page, listed[:count], func(a, b Record) bool {
			return a.Seq == b.Seq && a.Base == b.Base && a.Retired == b.Retired && a.DataSize == b.DataSize
		}) {
			return ErrSwept
		}
		listed, err = listed[count:], visit(page)
	}
	return err
}

// ErrSwept means that a prune or a rollback changed a thread while it was being read whole.
var ErrSwept = errors.New("the thread was pruned or rolled back meanwhile")

// Resealing counts a thread's records that were not under the current key.
type Resealing struct {
	Stale int
	// Unreadable are damaged or under a lost key, and stay as they are.
	Unreadable int
}

// Resealer re-encrypts threads with the current key. The Saver that New returns implements it.
type Resealer interface {
	// Survey counts the records that Reseal would rewrite, including state, and changes nothing.
	Survey(ctx context.Context, thread int64, state StateRef) (Resealing, error)
	// Reseal rewrites the stale records, and returns the replacement for state. The claim's Writer
	// must be open and stay unused.
	Reseal(ctx context.Context, claim Claim, state StateRef) (StateRef, error)
}

// rewrap returns the records that are not under the current key, encrypted with it. Their content
// and its hashes do not change.
func (s *sealer) rewrap(records []Record, counts *Resealing) (fresh []Record) {
	for _, record := range records {
		if len(record.Data) == 0 || record.keyID() == s.keys.CurrentID() {
			continue
		}
		if plain, err := unwrap(s.keys, record); err != nil {
			counts.Unreadable++
		} else {
			counts.Stale++
			fresh = append(fresh, wrap(s.keys, record, slices.Clone(plain)))
		}
	}
	return fresh
}

func (s *storage) Survey(ctx context.Context, thread int64, state StateRef) (counts Resealing, err error) {
	s.sealer.rewrap([]Record{{Kind: kindStateRef, Data: state}}, &counts)
	err = reader{storage: s, thread: thread}.walk(ctx, 0, func(page []Record) error {
		s.sealer.rewrap(page, &counts)
		return nil
	})
	return counts, err
}

func (s *storage) Reseal(ctx context.Context, claim Claim, state StateRef) (StateRef, error) {
	err := reader{storage: s, thread: claim.Thread}.walk(ctx, 0, func(page []Record) error {
		fresh := s.sealer.rewrap(page, &Resealing{})
		if len(fresh) == 0 {
			return nil
		}
		return retryTransient(ctx, s.backend, func(ctx context.Context) error { return s.backend.Sweep(ctx, claim, nil, fresh) })
	})
	if err != nil {
		return nil, fmt.Errorf("encrypt checkpoints anew: %w", err)
	}
	if fresh := s.sealer.rewrap([]Record{{Kind: kindStateRef, Data: state}}, &Resealing{}); len(fresh) > 0 {
		state = fresh[0].Data
	}
	return state, nil
}
