package workers

import "sync"

// mailbox is a queue whose sender never waits, so that one slow call cannot stall a worker's others.
type mailbox struct {
	mu     sync.Mutex
	frames []frame
	// filled has a token whenever frames may be waiting.
	filled chan struct{}
}

func newMailbox() *mailbox { return &mailbox{filled: make(chan struct{}, 1)} }

func (m *mailbox) put(f frame) {
	m.mu.Lock()
	m.frames = append(m.frames, f)
	m.mu.Unlock()
	select {
	case m.filled <- struct{}{}:
	default:
	}
}

func (m *mailbox) take() []frame {
	m.mu.Lock()
	defer m.mu.Unlock()
	frames := m.frames
	m.frames = nil
	return frames
}
