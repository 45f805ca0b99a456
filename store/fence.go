package store

import (
	"context"

	"github.com/cairn-server/cairn/internal/db"
)

// Fence fails if a writer has lost its right to write, which can happen while
// its batch waits for an embedding model or a lock. A store checks the fence at
// the last moment before a batch's writes commit, and an error refuses them all.
// A batch that only reads is never checked.
type Fence func(context.Context, db.Querier) error

type fenceKey struct{}

// WithFence returns a context whose batches are guarded by fence, which may be nil.
// The context carries it so that it passes through stores that wrap another store.
func WithFence(ctx context.Context, fence Fence) context.Context {
	return context.WithValue(ctx, fenceKey{}, fence)
}

// FenceOf returns the fence that WithFence put in ctx, or nil.
func FenceOf(ctx context.Context) Fence {
	fence, _ := ctx.Value(fenceKey{}).(Fence)
	return fence
}

// Check calls the fence. A nil fence always passes.
func (f Fence) Check(ctx context.Context, q db.Querier) error {
	if f == nil {
		return nil
	}
	return f(ctx, q)
}
