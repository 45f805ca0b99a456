package resources

import (
	"context"

	"github.com/cairn-server/cairn/checkpoints"
)

// Timeline outlines a thread's checkpoints without asking its graph.
func (t *Threads) Timeline(ctx context.Context, thread Thread, query checkpoints.TimelineQuery) ([]checkpoints.Outline, error) {
	return checkpoints.Timeline(ctx, checkpoints.Expecting(t.saver.Reader(thread.Key), thread.StateRef), query)
}
