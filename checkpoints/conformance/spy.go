package conformance

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/cairn-server/cairn/checkpoints"
)

var errOutage = errors.New("the connection was lost")

// spy counts what reaches a real backend, and lets a test step in.
type spy struct {
	checkpoints.Backend
	reads, recordsRead, commits atomic.Int64

	// commit, if set, takes the place of Commit.
	commit func(context.Context, []checkpoints.Batch) ([]bool, error)
	// afterPage, if set, runs once, after the next read of checkpoints.
	afterPage func()
}

// spy puts a spy between the thread's saver and its backend.
func (t *thread) spy() *spy {
	s := &spy{Backend: t.Backend}
	t.saver = checkpoints.New(s)
	return s
}

func (s *spy) Transient(err error) bool { return errors.Is(err, errOutage) || s.Backend.Transient(err) }

func (s *spy) Commit(ctx context.Context, batches []checkpoints.Batch) ([]bool, error) {
	s.commits.Add(1)
	if s.commit != nil {
		return s.commit(ctx, batches)
	}
	return s.Backend.Commit(ctx, batches)
}

func (s *spy) count(records []checkpoints.Record, err error) ([]checkpoints.Record, error) {
	s.reads.Add(1)
	s.recordsRead.Add(int64(len(records)))
	return records, err
}

func (s *spy) Checkpoints(ctx context.Context, thread int64, page checkpoints.Page) ([]checkpoints.Record, error) {
	if after := s.afterPage; after != nil {
		s.afterPage = nil
		defer after()
	}
	return s.count(s.Backend.Checkpoints(ctx, thread, page))
}

func (s *spy) Chains(ctx context.Context, thread int64, values []int64) ([]checkpoints.Record, error) {
	return s.count(s.Backend.Chains(ctx, thread, values))
}

func (s *spy) Find(ctx context.Context, thread int64, filter checkpoints.Filter) ([]checkpoints.Record, error) {
	return s.count(s.Backend.Find(ctx, thread, filter))
}
