package checkpoints

import (
	"slices"
	"sync"
)

const (
	maxRememberedValues      = 64
	maxRememberedBytes       = 32 << 20
	maxRememberedCheckpoints = 256
)

// memory holds what one writer has recently read or written, as bases for deltas and sources of
// unchanged channels. It never answers a read. A nil memory stores nothing.
type memory struct {
	// The lock is needed because a writer may be closed during a call.
	mu sync.Mutex
	// Both lists have the most recently used last.
	values      []*content
	checkpoints []*payload
}

func (m *memory) addValue(value *content) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values = append(slices.DeleteFunc(m.values, func(c *content) bool { return c.seq == value.seq }), value)
	total := 0
	for _, c := range m.values {
		total += len(c.data)
	}
	// A few stay whatever their size, or the largest values would never get a base.
	for len(m.values) > maxRememberedValues || total > maxRememberedBytes && len(m.values) > 3 {
		total -= len(m.values[0].data)
		m.values = slices.Delete(m.values, 0, 1)
	}
}

// recentValues returns the latest used first.
func (m *memory) recentValues() []*content {
	m.mu.Lock()
	defer m.mu.Unlock()
	values := slices.Clone(m.values)
	slices.Reverse(values)
	return values
}

func (m *memory) value(match func(*content) bool) *content {
	m.mu.Lock()
	defer m.mu.Unlock()
	if i := slices.IndexFunc(m.values, match); i >= 0 {
		return m.values[i]
	}
	return nil
}

func (m *memory) hasValue(seq int64) bool {
	return m.value(func(c *content) bool { return c.seq == seq }) != nil
}

func (m *memory) addCheckpoint(p *payload) {
	if m == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.checkpoints) == maxRememberedCheckpoints {
		m.checkpoints = slices.Delete(m.checkpoints, 0, 1)
	}
	m.checkpoints = append(m.checkpoints, &payload{namespace: p.namespace, id: p.id, channels: p.channels})
}

func (m *memory) channels(namespace, id string) (map[string]ref, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range slices.Backward(m.checkpoints) {
		if p.id == id && p.namespace == namespace {
			return p.channels, true
		}
	}
	return nil, false
}

func (m *memory) clear() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values, m.checkpoints = nil, nil
}
