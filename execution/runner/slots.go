package runner

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/loop"
)

// childSlotsPerSlot sets how many extra slots each depth of child runs has.
//
// If parents could take every slot, their children would never start. So a child that finds none free takes one that
// is kept for its depth. A run only waits for deeper ones, and so the deepest can always finish and free their parents.
const childSlotsPerSlot = 2

// MaxRuns is how many runs a replica with that many ordinary slots can execute at once, with children at every depth.
func MaxRuns(slots int) int { return slots + queue.MaxDepth*childSlotsPerSlot*slots }

// slots counts a replica's runs. Depth 0 has the ordinary slots, and every other depth those that are kept for its children.
// A slot is taken before its run is claimed, so that no claim is made without room for it.
type slots struct {
	size int
	// wake is raised when a slot has become free that a queued run may need. freed is raised whenever one has.
	wake, freed loop.Signal

	mu       sync.Mutex
	taken    [queue.MaxDepth + 1]int
	draining bool
	// backlog says that runs may be waiting for a slot, so a new one must not get ahead of them.
	backlog bool
	// attempts counts those in progress for each run. One that has lost its claim may overlap with the next.
	attempts map[uuid.UUID]int
}

func newSlots(size int, wake loop.Signal) *slots {
	return &slots{size: size, wake: wake, freed: loop.NewSignal(), backlog: true, attempts: map[uuid.UUID]int{}}
}

// takeForNewRun takes an ordinary slot, unless other runs wait for one.
func (s *slots) takeForNewRun() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining || s.backlog || s.taken[0] == s.size {
		return false
	}
	s.taken[0]++
	return true
}

// takeForQueue takes ordinary slots for one look at the queue, and returns how many.
func (s *slots) takeForQueue(paused bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := s.size - s.taken[0]
	if s.draining || paused {
		count = 0
	} else if count > 1 && !s.backlog {
		// Most looks find nothing. The other half stays free for the runs that are created meanwhile.
		count /= 2
	}
	s.taken[0] += count
	s.backlog = s.backlog || count == 0
	return count
}

// takeForChildren takes all the slots that are free at a depth, and returns how many.
func (s *slots) takeForChildren(depth int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	count := childSlotsPerSlot*s.size - s.taken[depth]
	s.taken[depth] += count
	return count
}

func (s *slots) setBacklog(backlog bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = backlog
}

// free gives back slots that were taken.
func (s *slots) free(depth, count int) {
	s.mu.Lock()
	s.taken[depth] -= count
	needed := depth == 0 && s.backlog && count > 0
	s.mu.Unlock()
	s.freed.Raise()
	if needed {
		s.wake.Raise()
	}
}

// occupy notes that an attempt runs in a slot that was taken. done frees the slot.
func (s *slots) occupy(run uuid.UUID, depth int) (done func()) {
	s.countAttempt(run, 1)
	return func() {
		s.countAttempt(run, -1)
		s.free(depth, 1)
		if depth > 0 {
			s.wake.Raise()
		}
	}
}

func (s *slots) countAttempt(run uuid.UUID, change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attempts[run] += change
	if s.attempts[run] == 0 {
		delete(s.attempts, run)
	}
}

// running returns the runs that have an attempt in progress.
func (s *slots) running() []uuid.UUID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.attempts))
}

func (s *slots) state() (draining, backlog bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.draining, s.backlog
}

// drain stops ordinary slots from being taken, and returns how many runs are in progress.
func (s *slots) drain() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.draining = true
	return len(s.attempts)
}

// waitUntilIdle reports whether all slots became free before ctx ended.
func (s *slots) waitUntilIdle(ctx context.Context) bool {
	for {
		s.mu.Lock()
		idle := slices.Max(s.taken[:]) == 0
		s.mu.Unlock()
		if idle {
			return true
		}
		select {
		case <-s.freed:
		case <-ctx.Done():
			return false
		}
	}
}
