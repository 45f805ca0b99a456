package integrity

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/loop"
	"github.com/cairn-server/cairn/internal/metrics"
)

// scrubRestRatio keeps a scrub to a tenth of the time.
const scrubRestRatio = 9

var (
	scrubbed     = metrics.Counter("scrubbed_threads_total", "Threads that the scrub has checked, by what it found.", "outcome")
	scrubbedLast = metrics.Gauge("scrub_completed_timestamp_seconds", "When this replica last ended a pass of the scrub.")
)

// Scrub verifies every thread in turn, once in each interval, until ctx ends. It only reports what it finds.
func (c *Checker) Scrub(ctx context.Context, interval time.Duration) {
	// Each counter starts at zero, because an alert on an increase misses the first sample.
	for _, outcome := range []string{"intact", "damaged_head", "damaged_history", "unchecked"} {
		scrubbed.WithLabelValues(outcome)
	}
	loop.Every(ctx, min(interval, time.Minute), nil, "scrub threads", func(ctx context.Context) error {
		for {
			began := time.Now()
			id, ended, err := c.nextToScrub(ctx, interval)
			if ended {
				scrubbedLast.WithLabelValues().SetToCurrentTime()
				slog.Info("the scrub has been through every thread")
			}
			if err != nil || id == nil {
				return err
			}
			if err := c.scrubThread(ctx, *id); err != nil {
				return err
			}
			if loop.Sleep(ctx, scrubRestRatio*time.Since(began)); ctx.Err() != nil {
				return nil
			}
		}
	})
}

func (c *Checker) scrubThread(ctx context.Context, id uuid.UUID) error {
	found, err := c.Verify(ctx, auth.System, id, false)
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

// nextToScrub hands out each thread once in a pass, whichever replica asks. A pass begins an
// interval after the last one began. The id is nil between passes; ended says that one has just ended.
func (c *Checker) nextToScrub(ctx context.Context, interval time.Duration) (id *uuid.UUID, ended bool, err error) {
	const query = `
		UPDATE cairn.scrub s SET began_at = CASE WHEN after IS NULL THEN now() ELSE began_at END,
			after = (SELECT thread_id FROM cairn.threads WHERE thread_id > coalesce(s.after, $2) ORDER BY thread_id LIMIT 1)
		WHERE after IS NOT NULL OR began_at <= now() - $1::interval
		RETURNING after`
	id, err = db.One(ctx, c.db, pgx.RowTo[*uuid.UUID], query, interval, uuid.Nil)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, false, nil
	}
	return id, err == nil && id == nil, err
}
