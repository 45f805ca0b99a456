package checkpoints

import "context"

// FlushWith is Flush for a claim that is about to end. end makes one try at ending it, and reports
// whether it is known to have. Where PostgreSQL holds the records, end is given those that are still
// queued, and must store them in the same commit or not at all. Elsewhere they are committed first.
func FlushWith(ctx context.Context, w Writer, end func(Batch) bool) error {
	own, ok := w.(*writer)
	if !ok || own.backend.Name() != "postgres" {
		err := w.Flush(ctx)
		if err == nil {
			end(Batch{})
		}
		return err
	}
	records, err := own.queue.withhold(ctx)
	if err != nil {
		return err
	}
	if !end(Batch{own.claim, records}) {
		return w.Flush(ctx)
	}
	own.queue.delivered()
	return nil
}

// withhold waits for the commit under way, and returns the records that no commit will take until the next flush.
func (q *queue) withhold(ctx context.Context) ([]Record, error) {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	q.lingers = false
	err := q.wait(ctx, func() bool { return q.released == 0 })
	return q.records, err
}

// delivered notes that the withheld records are committed.
func (q *queue) delivered() {
	q.committer.mu.Lock()
	defer q.committer.mu.Unlock()
	if len(q.records) > 0 {
		shipment{q, q.records, q.waitingSince}.noteCommitted()
	}
	q.records = nil
}
