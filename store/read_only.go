package store

import (
	"context"
	"log/slog"
	"slices"
	"sync"
)

// WithoutWrites returns a view of a store that restarts no TTL, and drops puts and deletes.
// They seem to succeed, so that code which writes in passing still gets to its result.
func WithoutWrites(items Store) Store { return &withoutWrites{Store: items} }

type withoutWrites struct {
	Store
	warning sync.Once
}

func (s *withoutWrites) Batch(ctx context.Context, ops []Op) ([]Result, error) {
	if err := Validate(ops); err != nil {
		return nil, err
	}
	reads := slices.DeleteFunc(slices.Clone(ops), Op.Writes)
	if len(reads) < len(ops) {
		s.warning.Do(func() { slog.Warn("the project's code writes to the Store; this command drops those writes") })
	}
	for i, op := range reads {
		if op.Kind != ListNamespaces {
			reads[i].RefreshTTL = new(false)
		}
	}
	results := make([]Result, len(ops))
	if len(reads) == 0 {
		return results, nil
	}
	found, err := s.Store.Batch(ctx, reads)
	if err != nil {
		return nil, err
	}
	for i, op := range ops {
		if !op.Writes() {
			results[i], found = found[0], found[1:]
		}
	}
	return results, nil
}
