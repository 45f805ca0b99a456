package feed

import "github.com/cairn-server/cairn/execution"

// Followed reports whether a client of this replica follows the run, or its thread.
func (s *Feeds) Followed(run execution.Run) bool {
	p := s.poller
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.watched[subject{id: run.ID, isRun: true}] != nil || p.watched[subject{id: run.ThreadID}] != nil
}
