package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// pageBytes bounds how much of a thread a walk over its records holds at once.
const pageBytes = 8 << 20

// walk gives visit the records below a sequence, or with 0 all, oldest first and a page at a time.
// They are those of one moment: if a sweep comes between, it returns ErrSwept.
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

// Resealer moves threads to the current key. The Saver of New is one.
type Resealer interface {
	// Survey changes nothing. Like Reseal, it counts state as a record.
	Survey(ctx context.Context, thread int64, state StateRef) (Resealing, error)
	// Reseal rewrites the stale records under a claim whose Writer is open and stays unused, and returns state's replacement.
	Reseal(ctx context.Context, claim Claim, state StateRef) (StateRef, error)
}

// rewrap returns those of the records that are stale, under the current key. Their content and hashes stay.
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
		return persist(ctx, s.backend, func(ctx context.Context) error { return s.backend.Sweep(ctx, claim, nil, fresh) })
	})
	if err != nil {
		return nil, fmt.Errorf("encrypt checkpoints anew: %w", err)
	}
	if fresh := s.sealer.rewrap([]Record{{Kind: kindStateRef, Data: state}}, &Resealing{}); len(fresh) > 0 {
		state = fresh[0].Data
	}
	return state, nil
}
