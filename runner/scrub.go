package runner

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/metrics"
)

// scrubRestRatio keeps a scrub to a tenth of the time.
const scrubRestRatio = 9

var (
	scrubbed     = metrics.Counter("scrubbed_threads_total", "Threads that the scrub has checked, by what it found.", "outcome")
	scrubbedLast = metrics.Gauge("scrub_completed_timestamp_seconds", "When this replica last ended a pass of the scrub.")
)

// Scrub verifies every thread in turn until ctx ends, if it is set up. It only reports.
func (r *Runner) Scrub(ctx context.Context) {
	interval := r.options.Integrity.ScrubInterval
	if interval == 0 {
		return
	}
	// An alert on an increase needs the zero before it.
	for _, outcome := range []string{"intact", "damaged_head", "damaged_history", "unchecked"} {
		scrubbed.WithLabelValues(outcome)
	}
	every(ctx, min(interval, time.Minute), nil, "scrub threads", func(ctx context.Context) error {
		for {
			began := time.Now()
			id, ended, err := r.options.Threads.NextToScrub(ctx, interval)
			if ended {
				scrubbedLast.WithLabelValues().SetToCurrentTime()
				slog.Info("the scrub has been through every thread")
			}
			if err != nil || id == nil {
				return err
			}
			if err := r.scrubThread(ctx, *id); err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(scrubRestRatio * time.Since(began)):
			}
		}
	})
}

func (r *Runner) scrubThread(ctx context.Context, id uuid.UUID) error {
	found, err := r.Verify(ctx, auth.System, id, false)
	switch {
	case fault.Is(err, fault.NotFound):
	case err != nil:
		scrubbed.WithLabelValues("unchecked").Inc()
		return fmt.Errorf("thread %s: %w", id, err)
	case found.OK:
		scrubbed.WithLabelValues("intact").Inc()
	default:
		outcome, level := "damaged_head", slog.LevelError
		if found.HeadIntact {
			outcome, level = "damaged_history", slog.LevelWarn
		}
		scrubbed.WithLabelValues(outcome).Inc()
		slog.Log(ctx, level, "the scrub found a damaged thread",
			"thread_id", id, "head_intact", found.HeadIntact, "damaged_records", len(found.Damage), "first", found.Damage[0].Detail)
	}
	return nil
}
