package events

import (
	"math"
	"slices"
	"sync"
)

// thread is what one replica holds of a thread's log.
type thread struct {
	hub   *Hub
	key   int64
	users int   // guarded by the hub's lock
	stamp int64 // used only by the poller

	// mu also guards the publishers and subscriptions themselves.
	mu            sync.Mutex
	publishers    []*Publisher // by epoch
	subscriptions map[*Subscription]struct{}
	bytes         int
	largestEvent  int
	// logVersion rises whenever the log may hold something new.
	logVersion int
}

func (t *thread) watched() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.subscriptions) > 0
}

func (t *thread) logChanged() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.logVersion++
	t.wakeAll()
}

func (t *thread) wakeAll() {
	for s := range t.subscriptions {
		notify(s.wakeup)
	}
}

// inUse names the written events that must not expire: those of a run under way,
// and those that a slow listener has yet to fetch.
func (t *thread) inUse() (scopes []scope) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.publishers {
		if p.writes() && !p.ended() {
			scopes = append(scopes, scope{t.key, p.attempt.Run})
		}
	}
	for s := range t.subscriptions {
		if s.cursor < s.lastEvicted {
			scopes = append(scopes, s.scope)
		}
	}
	return scopes
}

// readThrough is the ID up to which no subscription needs p's events.
func (t *thread) readThrough(p *Publisher) int64 {
	through := int64(math.MaxInt64)
	for s := range t.subscriptions {
		through = min(through, s.position(p.attempt.Run, p.attempt.Resumable))
	}
	return through
}

// trim frees the events that nobody needs, and keeps the rest within the limits. The limits grow
// with the largest event, so that a few huge events are not mistaken for a backlog.
func (t *thread) trim() {
	limits := t.hub.limits
	for _, p := range t.publishers {
		spare := func() bool { return p.ended() || p.bytes > limits.tailBytes && len(p.held) > 1 }
		if spare() {
			p.evict(min(t.readThrough(p), p.evictableThrough()), spare)
		}
	}

	needsSpill := func() bool { return t.bytes > limits.spillBytes+2*t.largestEvent }
	for _, p := range t.publishers {
		if needsSpill() && t.readThrough(p) < p.lastID {
			p.spill()
			p.evict(p.written, needsSpill)
		}
	}

	// An attempt's last event goes last: it tells a listener that the run has ended.
	full := func() bool { return t.bytes > limits.dropBytes+4*t.largestEvent }
	for _, p := range t.publishers {
		p.evict(p.lastID-1, full)
	}
	t.publishers = slices.DeleteFunc(t.publishers, func(p *Publisher) bool {
		if !p.ended() {
			return false
		}
		p.evict(p.lastID, full)
		if len(p.held) > 0 {
			return false
		}
		p.held = nil
		t.hub.release(t)
		return true
	})
	if t.bytes == 0 {
		t.largestEvent = 0
	}
}

// evict removes the oldest events from memory, up to an ID, for as long as need returns true.
func (p *Publisher) evict(through int64, need func() bool) {
	for len(p.held) > 0 && p.held[0].ID <= through && need() {
		e := &p.held[0]
		for s := range p.thread.subscriptions {
			s.noteEviction(e)
		}
		p.bytes -= e.size()
		p.thread.bytes -= e.size()
		p.newestEvicted = e.emitted
		*e = Event{}
		p.held = p.held[1:]
	}
}
