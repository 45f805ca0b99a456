package checkpoints

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// With several commits in flight, a large or blocked one does not stall every thread.
	maxCommits = 4
	groupBytes = 4 << 20

	// How far a writer may get ahead of the database.
	maxLagRecords = 256
	maxLagBytes   = 8 << 20

	// lingerTime is the longest that the records of a claim with Linger wait for
	// others to share their commit.
	lingerTime = 5 * time.Millisecond
)

var errClosed = errors.New("the checkpoint writer is closed")

// committer commits the queues of several writers in one group. A group is whatever arrived while
// earlier commits were in flight, or was lingering. A record that somebody waits for is never
// delayed by a timer.
type committer struct {
	backend Backend

	// mu also guards every queue.
	mu      sync.Mutex
	ready   []*queue
	running int
	// lingering queues are released together, by one timer.
	lingering []*queue
}

// queue is one writer's records on their way to the database.
type queue struct {
	committer *committer
	claim     Claim

	// records are not yet known to be committed. released counts those at the front
	// that a commit may take.
	records  []Record
	released int
	// waitingSince is when the first record that no commit has taken was queued.
	waitingSince time.Time
	// scheduled is set while the queue is ready or being committed. A queue has one
	// commit at a time.
	scheduled bool
	// lingers is set while the timer is to release the queue.
	lingers bool
	err     error
	// changed is closed and replaced after every commit or failure.
	changed chan struct{}
}

func (c *committer) newQueue(claim Claim) *queue {
	return &queue{committer: c, claim: claim, changed: make(chan struct{})}
}

// push queues records that commit together, then waits until the lag is within bounds.
func (q *queue) push(ctx context.Context, records []Record, mayLinger bool) error {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	if q.err != nil {
		return q.err
	}
	q.records = append(q.records, records...)
	if q.claim.Hold {
		return nil
	}
	withinBounds := func() bool { return len(q.records) <= maxLagRecords && dataSize(q.records) <= maxLagBytes }
	if (q.claim.Linger || mayLinger) && withinBounds() {
		q.linger()
		return nil
	}
	q.release()
	return q.wait(ctx, withinBounds)
}

// flushIf commits the whole queue if matters returns true for any of its records.
func (q *queue) flushIf(ctx context.Context, matters func(Record) bool) error {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	if !slices.ContainsFunc(q.records, matters) {
		return q.err
	}
	if q.err == nil {
		q.release()
	}
	return q.wait(ctx, func() bool { return q.released == 0 })
}

func (q *queue) failure() error {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	return q.err
}

// fail makes the queue reject further writes, and returns err. Earlier records are still committed,
// unless the claim holds them.
func (q *queue) fail(err error) error {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	if q.lingers {
		q.release()
	}
	if q.err == nil {
		q.err = err
	}
	return err
}

func (q *queue) close() {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	q.drop(errClosed)
}

// The methods from here to dataSize need the lock.

func (q *queue) drop(err error) {
	if q.err == nil {
		q.err = err
	}
	q.records, q.released, q.lingers = nil, 0, false
	q.broadcast()
}

func (q *queue) broadcast() {
	close(q.changed)
	q.changed = make(chan struct{})
}

func (q *queue) noteWaiting() {
	if q.waitingSince.IsZero() && q.released < len(q.records) {
		q.waitingSince = time.Now()
	}
}

func (q *queue) linger() {
	q.noteWaiting()
	if q.lingers {
		return
	}
	c := q.committer
	q.lingers = true
	c.lingering = append(c.lingering, q)
	if len(c.lingering) == 1 {
		time.AfterFunc(lingerTime, func() { panics.Contain("release checkpoints", c.releaseLingering) })
	}
}

func (q *queue) release() {
	q.noteWaiting()
	q.released, q.lingers = len(q.records), false
	if q.scheduled {
		return
	}
	c := q.committer
	q.scheduled = true
	c.ready = append(c.ready, q)
	if c.running < maxCommits {
		c.running++
		go c.run()
	}
}

func (q *queue) wait(ctx context.Context, done func() bool) error {
	for !done() {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("wait for checkpoints to commit: %w", err)
		}
		changed := q.changed
		q.committer.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		q.committer.mu.Lock()
	}
	return q.err
}

func dataSize(records []Record) (size int) {
	for i := range records {
		size += len(records[i].Data)
	}
	return size
}

// queuePart is the part of a queue that is being committed.
type queuePart struct {
	queue   *queue
	records []Record
	since   time.Time
}

func (c *committer) releaseLingering() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range c.lingering {
		if q.lingers {
			q.release()
		}
	}
	c.lingering = nil
}

func (c *committer) run() {
	for group := c.take(); group != nil; group = c.take() {
		c.commit(group)
	}
}

// take returns the next group. If it returns nil, the calling goroutine must exit.
func (c *committer) take() (group []queuePart) {
	c.mu.Lock()
	defer c.mu.Unlock()
	taken, size := 0, 0
	for _, q := range c.ready {
		records := q.records[:q.released]
		size += dataSize(records)
		if size > groupBytes && group != nil {
			break
		}
		taken++
		if len(records) > 0 {
			group = append(group, queuePart{q, records, q.waitingSince})
			q.waitingSince = time.Time{}
			q.noteWaiting()
		}
	}
	c.ready = slices.Delete(c.ready, 0, taken)
	if group == nil {
		c.running--
	}
	return group
}

func (c *committer) commit(group []queuePart) {
	var fenced []bool
	err := retryTransient(context.Background(), c.backend, func(ctx context.Context) (err error) {
		group = c.withoutClosed(group)
		if len(group) == 0 {
			return nil
		}
		batches, size := make([]Batch, len(group)), 0
		for i, s := range group {
			batches[i], size = Batch{s.queue.claim, s.records}, size+dataSize(s.records)
		}
		// A connection that died silently would otherwise be waited on for ever.
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second+time.Duration(size>>20)*time.Second)
		defer cancel()
		// A panic becomes the writers' error, so that none waits for ever.
		return panics.Catch("commit checkpoints", func() (err error) {
			fenced, err = c.backend.Commit(ctx, batches)
			return err
		})
	})
	if err != nil && len(group) > 1 {
		// Commit the batches one by one, so that a batch that is at fault does not fail the others.
		for _, s := range group {
			c.commit([]queuePart{s})
		}
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, s := range group {
		switch q := s.queue; {
		case err != nil:
			q.drop(fmt.Errorf("commit checkpoints: %w", err))
		case fenced[i]:
			q.drop(ErrFenced)
		case q.released > 0:
			s.noteCommitted()
			q.records, q.released = slices.Clone(q.records[len(s.records):]), q.released-len(s.records)
			q.scheduled = q.released > 0
			if q.scheduled {
				c.ready = append(c.ready, q)
			}
			q.broadcast()
		}
	}
}

// withoutClosed removes the parts whose writers have been closed.
func (c *committer) withoutClosed(group []queuePart) []queuePart {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(group, func(s queuePart) bool { return s.queue.released == 0 })
}

// FlushWith is Flush for a claim that is about to end, and can save a commit. end tries once to end
// the claim, and reports whether it is known to have succeeded. With the PostgreSQL backend, end is
// given the records that are still queued, and must store them in the same commit or not at all.
// With other backends they are committed first.
func FlushWith(ctx context.Context, w Writer, end func(Batch) bool) error {
	own, ok := w.(*writer)
	if !ok || own.backend.Name() != "postgres" {
		err := w.Flush(ctx)
		if err == nil {
			end(Batch{})
		}
		return err
	}
	records, err := own.queue.takePending(ctx)
	if err != nil {
		return err
	}
	if !end(Batch{own.claim, records}) {
		return w.Flush(ctx)
	}
	own.queue.markCommitted()
	return nil
}

// takePending waits for the commit in flight, and returns the remaining records. No commit will
// take them until the next flush.
func (q *queue) takePending(ctx context.Context) ([]Record, error) {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	q.lingers = false
	err := q.wait(ctx, func() bool { return q.released == 0 })
	return q.records, err
}

// markCommitted records that the caller of takePending has committed the records.
func (q *queue) markCommitted() {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	if len(q.records) > 0 {
		queuePart{q, q.records, q.waitingSince}.noteCommitted()
	}
	q.records = nil
}

var (
	committedBytes = metrics.Counter("checkpoint_bytes_total", "Bytes of checkpoint records committed, after deltas and compression.").WithLabelValues()
	commitLag      = metrics.Seconds("checkpoint_commit_lag_seconds", "How long the oldest record of a commit had waited for it.").WithLabelValues()
)

func (s queuePart) noteCommitted() {
	committedBytes.Add(float64(dataSize(s.records)))
	commitLag.Observe(time.Since(s.since).Seconds())
}
