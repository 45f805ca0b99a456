package events

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/fault"
)

// Where a subscription begins, if not after an event's ID.
const (
	Live  int64 = -1 // with what is emitted from now on
	Start int64 = 0  // with what is retained of resumable runs, then live
)

// ErrUnreadable means that the log does not answer.
var ErrUnreadable = fault.New(fault.Unavailable, "the event log cannot be read")

var errClosed = errors.New("the subscription is closed")

// Query says which events a subscription wants.
type Query struct {
	Thread int64     // the storage key
	Run    uuid.UUID // uuid.Nil for every run of the thread
	After  int64     // Live, Start or an event's ID
	// Creator is set by a client that subscribes before the run exists. It gets all of the run's
	// events, resumable or not, and Subscribe need not read the log.
	Creator bool
}

// Subscription reads events in the order of their IDs, each once. One goroutine
// reads it; any may close it.
type Subscription struct {
	thread *thread
	scope  scope
	wakeup chan struct{}
	closed bool

	// cursor is the ID of the last event that was delivered or skipped.
	cursor int64
	// joiner is set if the subscription began with Live or Start, and replays if with Start.
	// joinedAt is the latest event at that time. Of the events up to there, it wants at most the
	// resumable ones.
	joiner, replays bool
	joinedAt        int64
	// The range of unread events that have left memory.
	firstEvicted, lastEvicted int64
	// missingSince is set while the event after the cursor is known to be missing.
	missingSince time.Time
	// gapReported is set from a gap event until the next event.
	gapReported bool

	view logView
}

// Subscribe begins to follow a thread or one of its runs.
func (h *Hub) Subscribe(ctx context.Context, q Query) (*Subscription, error) {
	if q.After < Live || q.After >= 1<<53 {
		return nil, fault.New(fault.Invalid, "%d is not the ID of an event", q.After)
	}
	t := h.acquire(q.Thread)
	s := &Subscription{
		thread: t, scope: scope{q.Thread, q.Run}, wakeup: make(chan struct{}, 1),
		cursor: max(q.After, 0), joiner: q.After <= Start && !q.Creator, replays: q.After == Start,
	}
	t.mu.Lock()
	t.subscriptions[s] = struct{}{}
	s.view.version = t.logVersion
	if !q.Creator {
		s.view.version-- // the log has yet to be read
	}
	var known []storedAttempt
	running := false
	for _, p := range t.publishers {
		if s.scope.covers(p.attempt.Run) && p.lastID > 0 {
			known = append(known, storedAttempt{run: p.attempt.Run, resumable: p.attempt.Resumable, lastID: p.lastID})
			running = !p.ended() && !p.fenced
		}
	}
	t.mu.Unlock()
	if !s.joiner {
		return s, nil
	}

	// While an attempt runs here, the log holds nothing later than memory.
	if s.replays || !running {
		err := h.reading.do(ctx, func(ctx context.Context) error {
			stored, err := h.log.attempts(ctx, q.Thread, 0)
			known = append(known, stored...)
			return err
		})
		if err != nil {
			s.Close()
			return nil, unreadable(err)
		}
	}
	s.join(known)
	return s, nil
}

func unreadable(err error) error {
	return fmt.Errorf("%w: %v", ErrUnreadable, err) //nolint:errorlint // Redis being down must not pass for a transient fault of PostgreSQL
}

// join sets the cursor of a subscription that began with Live or Start, given the
// existing attempts.
func (s *Subscription) join(known []storedAttempt) {
	s.thread.mu.Lock()
	defer s.thread.mu.Unlock()
	replay := false
	for _, a := range known {
		if s.scope.covers(a.run) {
			s.joinedAt = max(s.joinedAt, a.lastID)
			replay = replay || s.replays && a.resumable
		}
	}
	if !replay {
		s.cursor = s.joinedAt
	}
	s.thread.trim()
}

// Next waits for the next events. Nothing is lost when ctx ends: reads of the log
// go on in the background. What is in memory is returned even if ctx has ended.
func (s *Subscription) Next(ctx context.Context) ([]Event, error) {
	return s.receive(ctx, time.Time{})
}

// Pending returns the next of the events that memory and the log hold now, and
// waits for neither new nor missing ones. Call it until it returns none.
func (s *Subscription) Pending(ctx context.Context) ([]Event, error) {
	return s.receive(ctx, time.Now())
}

// Close frees what was held for the subscription. It is safe to repeat.
func (s *Subscription) Close() {
	t := s.thread
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.closed {
		return
	}
	s.closed, s.view.events = true, nil
	delete(t.subscriptions, s)
	t.trim()
	t.hub.release(t)
	notify(s.wakeup)
}

// receive waits for events. Given asOf, it waits only to learn what the log held at that time.
func (s *Subscription) receive(ctx context.Context, asOf time.Time) ([]Event, error) {
	lifetime := s.thread.hub.lifetime
	for {
		s.thread.mu.Lock()
		events, retryAt, err := s.step(asOf)
		caughtUp := !asOf.IsZero() && retryAt.IsZero() && !s.view.loading
		s.thread.mu.Unlock()
		if len(events) > 0 || err != nil {
			return events, err
		}
		if lifetime.Err() != nil {
			return nil, errStopped
		}
		if caughtUp {
			return nil, nil
		}
		var retry <-chan time.Time
		if !retryAt.IsZero() {
			retry = time.After(time.Until(retryAt))
		}
		select {
		case <-s.wakeup:
		case <-retry:
		case <-lifetime.Done():
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// position returns the ID after which the subscription wants the events of an attempt of this run.
func (s *Subscription) position(run uuid.UUID, resumable bool) int64 {
	switch {
	case !s.scope.covers(run):
		return math.MaxInt64
	case resumable:
		return s.cursor
	default:
		return max(s.cursor, s.joinedAt)
	}
}

func (s *Subscription) noteEviction(e *Event) {
	if e.ID <= s.position(e.Run, e.resumable) {
		return
	}
	if s.cursor >= s.lastEvicted || e.ID < s.firstEvicted {
		s.firstEvicted = e.ID
	}
	s.lastEvicted = max(s.lastEvicted, e.ID)
}
