package checkpoints

import "context"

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
