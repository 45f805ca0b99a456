package events

import (
	"slices"
	"time"

	"github.com/google/uuid"
)

// step returns the events that can be delivered now. If there are none, it starts a read of the log
// where that may help, and may return a time to try again.
func (s *Subscription) step(asOf time.Time) (events []Event, retryAt time.Time, err error) {
	if s.closed {
		return nil, retryAt, errClosed
	}
	events = s.collect(nil)
	if len(events) > 0 {
		return events, retryAt, nil
	}
	view, now, limits := &s.view, time.Now(), s.thread.hub.limits
	if !asOf.IsZero() && view.err != nil && view.failedAt.After(asOf) {
		return nil, retryAt, unreadable(view.err)
	}
	stale := view.version != s.thread.logVersion || view.asOf.Before(asOf)

	next := s.peek()
	if next == nil && s.cursor >= s.lastEvicted && !s.orphaned() {
		s.missingSince = time.Time{}
		if !s.followsLocalAttempt() && (stale || s.logHoldsMore()) {
			retryAt = s.load(now)
		}
		return nil, retryAt, nil
	}

	// An event is missing. It counts as lost only if a read of the log that began after the
	// deadline does not find it.
	if s.missingSince.IsZero() {
		s.missingSince = now
	}
	deadline := s.missingSince
	quietly := next != nil && s.maySkipTo(next)
	if !quietly && asOf.IsZero() {
		deadline = deadline.Add(limits.gapTimeout)
	}
	switch {
	case !view.asOf.Before(deadline):
		return s.skipMissing(next, quietly), now, nil
	case view.err != nil && now.Sub(s.missingSince) > limits.outageTimeout:
		return s.skipMissing(next, false), now, nil
	case stale || view.asOf.Before(s.missingSince) || !now.Before(deadline):
		return nil, s.load(now), nil
	default:
		return nil, deadline, nil
	}
}

// peek returns the earliest wanted event in memory or fetched from the log. It is valid under the lock.
func (s *Subscription) peek() (next *Event) {
	s.view.events = after(s.view.events, s.cursor)
	if len(s.view.events) > 0 {
		next = &s.view.events[0]
	} else {
		s.view.events = nil
	}
	for _, p := range s.thread.publishers {
		if unread := after(p.held, s.position(p.attempt.Run, p.attempt.Resumable)); len(unread) > 0 {
			if next == nil || unread[0].ID < next.ID {
				next = &unread[0]
			}
			break
		}
	}
	return next
}

// collect appends the events that follow the cursor without a break, up to about a batch.
func (s *Subscription) collect(events []Event) []Event {
	size := 0
	for next := s.peek(); next != nil && size < batchBytes; next = s.peek() {
		if next.previous > s.cursor && (!next.startsRun || s.scope.run == uuid.Nil) {
			break
		}
		events = append(events, *next)
		s.cursor = next.ID
		size += next.size()
	}
	if size == 0 {
		return events
	}
	s.missingSince, s.gapReported = time.Time{}, false
	// Emit also trims, so this only frees memory that would otherwise stay in use
	// after the last Emit.
	if t := s.thread; t.bytes > 2*t.hub.limits.tailBytes || slices.ContainsFunc(t.publishers, (*Publisher).ended) {
		t.trim()
	}
	return events
}

// skipMissing moves the cursor past the missing events, up to next if there is one. It reports a
// gap unless quietly is set.
func (s *Subscription) skipMissing(next *Event, quietly bool) (events []Event) {
	if !quietly {
		events, s.gapReported = []Event{NewGap()}, true
	}
	s.missingSince = time.Time{}
	if next == nil {
		s.cursor = max(s.cursor, s.lastEvicted)
	} else {
		s.cursor = next.previous
	}
	return s.collect(events)
}

// maySkipTo reports whether the events between the cursor and next can be skipped
// without a gap event. They can if their gap was already reported, or if they are
// older than the subscription and not replayed.
func (s *Subscription) maySkipTo(next *Event) bool {
	switch {
	case s.gapReported && epochOf(next.previous) == epochOf(s.cursor):
		return true
	case !s.joiner || s.cursor > s.joinedAt || !betweenAttempts(s.cursor):
		return false
	case s.cursor < s.lastEvicted && s.firstEvicted < next.ID:
		return false
	case s.replays && s.scope.run != uuid.Nil && next.resumable:
		return false // a run's replay begins with its first event
	case next.ID <= s.joinedAt || betweenAttempts(s.joinedAt):
		return next.entry
	default:
		return !next.resumable && next.previous == s.joinedAt
	}
}

// followsLocalAttempt reports whether the event after the cursor will be emitted on this replica.
func (s *Subscription) followsLocalAttempt() bool {
	return slices.ContainsFunc(s.thread.publishers, func(p *Publisher) bool {
		return p.attempt.Epoch == epochOf(s.cursor) && !p.ended() && !p.fenced
	})
}

// orphaned reports whether the cursor is inside an attempt that neither memory nor the log knows.
func (s *Subscription) orphaned() bool {
	if s.gapReported || betweenAttempts(s.cursor) || s.followsLocalAttempt() {
		return false
	}
	return !slices.ContainsFunc(s.view.attempts, func(a storedAttempt) bool { return epochOf(a.lastID) == epochOf(s.cursor) })
}

func (s *Subscription) logHoldsMore() bool {
	return slices.ContainsFunc(s.view.attempts, func(a storedAttempt) bool { return a.lastID > s.position(a.run, a.resumable) })
}
