// Package loop repeats background work.
package loop

import (
	"context"
	"log/slog"
	"time"

	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/internal/panics"
)

// The usual limits for one step of a loop, so that a connection which died silently cannot stall it for ever.
const (
	// QueryTimeout is for a step that is one quick query.
	QueryTimeout = 10 * time.Second
	// BatchTimeout is for a step that changes a batch of rows.
	BatchTimeout = 2 * time.Minute
)

var failures = metrics.Counter("background_failures_total", "Failures of the work that a replica does by itself.", "action")

// Signal wakes a loop. Raising it twice before the loop looks counts once.
type Signal chan struct{}

// NewSignal returns a Signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Every calls step now, at each interval and whenever wake is raised, until ctx ends. wake may be nil.
// A panic in step counts as a failure. Only the first of a series of failures is logged, so that an outage does not flood the log.
func Every(ctx context.Context, interval time.Duration, wake Signal, action string, step func(context.Context) error) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	failing := false
	for {
		err := panics.Catch(action, func() error { return step(ctx) })
		if err != nil {
			if !failing && ctx.Err() == nil {
				slog.Warn("cannot "+action+"; trying on", "error", err)
			}
			failures.WithLabelValues(action).Inc()
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-wake:
		}
	}
}

// Sleep returns after d, or when ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
