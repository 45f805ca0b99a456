package workers

import (
	"slices"
	"sync"
)

const (
	// Events overtake the requests before them once they exceed both of these limits. The
	// count keeps a few large events, which are no backlog, in their place.
	maxWaitingEventBytes = 8 << 20
	minOvertakingEvents  = 8
	// frameOverhead is about what a frame costs beside its content.
	frameOverhead = 256
)

// mailbox is a queue whose sender never waits, so that one slow call cannot stall a worker's others.
//
// A worker limits its own requests, by waiting for their answers. It cannot limit events, because a node
// emits them without waiting. So when they pile up behind a request that waits for the database, they overtake it.
type mailbox struct {
	mu     sync.Mutex
	frames []frame
	// filled has a token whenever frames may be waiting.
	filled chan struct{}

	// onEvent, if set, gets the events. It is called under mu, which keeps them in order.
	onEvent            func(frame)
	events, eventBytes int
}

func newMailbox(onEvent func(frame)) *mailbox {
	return &mailbox{filled: make(chan struct{}, 1), onEvent: onEvent}
}

func (m *mailbox) isEvent(f frame) bool { return m.onEvent != nil && f.Op == opEvent }

func (f frame) size() int {
	size := frameOverhead + len(f.Args)
	for _, blob := range f.blobs {
		size += len(blob)
	}
	return size
}

func (m *mailbox) put(f frame) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.frames = append(m.frames, f)
	if m.isEvent(f) {
		m.events++
		m.eventBytes += f.size()
	}
	if m.eventBytes > maxWaitingEventBytes && m.events >= minOvertakingEvents {
		for _, waiting := range m.frames {
			if m.isEvent(waiting) {
				m.deliver(waiting)
			}
		}
		m.frames = slices.DeleteFunc(m.frames, m.isEvent)
	}
	select {
	case m.filled <- struct{}{}:
	default:
	}
}

func (m *mailbox) deliver(event frame) {
	m.events--
	m.eventBytes -= event.size()
	m.onEvent(event)
}

// next delivers the events at the front, and returns the frame after them, if there is one.
func (m *mailbox) next() (frame, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.frames) > 0 {
		f := m.frames[0]
		m.frames[0] = frame{} // or the array would keep its blobs
		m.frames = m.frames[1:]
		if !m.isEvent(f) {
			return f, true
		}
		m.deliver(f)
	}
	return frame{}, false
}

func (m *mailbox) len() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.frames)
}

// take empties the mailbox without delivering anything.
func (m *mailbox) take() []frame {
	m.mu.Lock()
	defer m.mu.Unlock()
	frames := m.frames
	m.frames, m.events, m.eventBytes = nil, 0, 0
	return frames
}
