package store

import (
	"context"

	"github.com/cairn-server/cairn/internal/db"
)

// Fence fails if a writer has lost its right to write, which may happen while its batch waits for a model or a lock.
type Fence func(context.Context, db.Querier) error

// FenceOf returns the fence of a batch's writes, or nil.
func FenceOf(ops []Op) Fence {
	for _, op := range ops {
		if op.writes() && op.Fence != nil {
			return op.Fence
		}
	}
	return nil
}

// Check passes if there is no fence.
func (f Fence) Check(ctx context.Context, q db.Querier) error {
	if f == nil {
		return nil
	}
	return f(ctx, q)
}
