package events

import (
	"context"
	"log/slog"
	"math"
	"time"
)

// One read fetches at most this much, unless a single batch is larger.
const (
	maxReadBytes   = 4 << 20
	maxReadBatches = 512
)

// logView is what a subscription last saw of the log.
type logView struct {
	attempts []storedAttempt
	events   []Event
	// asOf is when the last good read began, and version the thread's logVersion then.
	asOf    time.Time
	version int

	loading  bool
	err      error
	failedAt time.Time
}

// load refreshes the view in the background, so that a slow log delays neither the events in memory
// nor heartbeats. Just after a failure it only returns when to try again.
func (s *Subscription) load(now time.Time) (retryAt time.Time) {
	t, view := s.thread, &s.view
	if view.loading {
		return time.Time{}
	}
	if due := view.failedAt.Add(retryInterval); view.err != nil && now.Before(due) {
		return due
	}
	version, from := t.logVersion, *s
	view.loading = t.hub.start(func() {
		var attempts []storedAttempt
		var events []Event
		err := t.hub.reading.do(t.hub.lifetime, func(ctx context.Context) (err error) {
			attempts, events, err = from.fetch(ctx)
			return err
		})

		t.mu.Lock()
		defer t.mu.Unlock()
		defer notify(s.wakeup)
		view.loading, view.err = false, err
		if err != nil {
			view.failedAt = time.Now()
			return
		}
		view.attempts, view.asOf, view.version = attempts, now, version
		if len(events) > 0 && !s.closed {
			view.events = events
		}
	})
	return time.Time{}
}

// fetch lists the log's attempts and reads the earliest wanted events, unless the
// view has them. It runs on a copy of the subscription, without the lock.
func (s *Subscription) fetch(ctx context.Context) (attempts []storedAttempt, events []Event, err error) {
	log := s.thread.hub.log
	listed, err := log.attempts(ctx, s.scope.thread, epochOf(s.cursor))
	if err != nil {
		return nil, nil, err
	}
	// An attempt is written in order, so only an earlier one can add anything before the view's events.
	viewEpoch := int64(math.MaxInt64)
	if len(s.view.events) > 0 {
		viewEpoch = epochOf(s.view.events[0].ID)
	}
	for _, a := range listed {
		position := s.position(a.run, a.resumable)
		if len(events) == 0 && a.lastID > position && epochOf(a.lastID) < viewEpoch {
			if events, err = readAttempt(ctx, log, s.scope.thread, a, position); err != nil {
				return nil, nil, err
			}
			if len(events) == 0 {
				continue // it expired meanwhile
			}
		}
		attempts = append(attempts, a)
	}
	return attempts, events, nil
}

// readAttempt leaves out a damaged batch, which then shows as a gap.
func readAttempt(ctx context.Context, log Log, thread int64, a storedAttempt, afterID int64) (events []Event, err error) {
	limit := min(1+maxReadBytes/max(a.largestBatch, 1), maxReadBatches)
	batches, err := log.read(ctx, thread, epochOf(a.lastID), afterID, limit)
	if err != nil {
		return nil, err
	}
	for _, encoded := range batches {
		decoded, err := decodeBatch(encoded, a)
		if err != nil {
			slog.Error("a batch of events is damaged", "run_id", a.run, "error", err)
		}
		if fresh := after(decoded, afterID); len(fresh) > 0 {
			events = append(events, fresh...)
			afterID = fresh[len(fresh)-1].ID
		}
	}
	return events, nil
}
