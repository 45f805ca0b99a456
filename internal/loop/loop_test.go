package loop

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
)

func TestALoopGoesOnAfterAPanic(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	var steps atomic.Int32
	Every(ctx, time.Millisecond, nil, "count", func(context.Context) error {
		if steps.Add(1) == 1 {
			panic("a bug")
		}
		cancel()
		return nil
	})
	if steps.Load() < 2 {
		t.Errorf("the loop made %d steps, want at least 2", steps.Load())
	}
}
