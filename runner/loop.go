package runner

import (
	"context"
	"log/slog"
	"time"

	"github.com/cairn-server/cairn/internal/panics"
)

// queryPatience bounds a step of a loop that is one quick query, and batchPatience one that deletes a batch.
const (
	queryPatience = 10 * time.Second
	batchPatience = 2 * time.Minute
)

// signal wakes a loop. Raising it twice before the loop looks counts once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// every calls step now, at each interval and whenever woken, until ctx ends. A panic in step counts as a failure.
// Of a series of failures it logs the first, so that an outage does not flood the log.
func every(ctx context.Context, interval time.Duration, wake signal, action string, step func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for failing := false; ; {
		err := panics.Catch(action, func() error { return step(ctx) })
		if err != nil && !failing && ctx.Err() == nil {
			slog.Warn("cannot "+action+"; trying on", "error", err)
		}
		if failing = err != nil; failing {
			loopFailures.WithLabelValues(action).Inc()
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-wake:
		}
	}
}
