package queue

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// Backlog is the runs of all replicas that have not ended.
type Backlog struct {
	// Due wait for a slot or for their thread, and Scheduled for their time.
	Due       int `json:"due"`
	Scheduled int `json:"scheduled"`
	Running   int `json:"running"`
	// OldestSeconds is how long the first of Due has waited.
	OldestSeconds float64 `json:"oldest_seconds"`
}

// WaitingSince is the SQL for when a due run began to wait. One that has returned to the queue has waited since then, not since it was first due.
const WaitingSince = `greatest(due_at, updated_at)`

// Backlog counts the active runs.
func (q *Queue) Backlog(ctx context.Context) (Backlog, error) {
	const query = `
		SELECT count(*) FILTER (WHERE due), count(*) FILTER (WHERE status = 'pending' AND NOT due), count(*) FILTER (WHERE status = 'running'),
			coalesce(extract(epoch FROM now() - min(` + WaitingSince + `) FILTER (WHERE due)), 0)::float8
		FROM (SELECT status, due_at, updated_at, status = 'pending' AND due_at <= now() AS due FROM cairn.runs WHERE ` + execution.IsActive + `) active`
	return db.One(ctx, q.db, pgx.RowToStructByPos[Backlog], query)
}

// recountAfter is how long a count of the queue is trusted, and so how long other replicas' runs go unnoticed.
const recountAfter = 500 * time.Millisecond

// Limit bounds the pending runs without counting them for each new one.
type Limit struct {
	// max is 0 for no limit.
	max int

	mu        sync.Mutex
	countedAt time.Time
	// added is what this replica has queued since it counted.
	counted, added int
}

// NewLimit returns a limit of that many pending runs, or no limit for 0.
func NewLimit(maxPending int) *Limit { return &Limit{max: maxPending} }

// Admit refuses runs that would have to wait if there are too many. inserted is how many of them tx already sees.
func (l *Limit) Admit(ctx context.Context, tx db.Querier, waiting, inserted int) error {
	if l.max == 0 || waiting == 0 {
		return nil
	}
	fits, known := l.estimate(waiting)
	if !known {
		const query = `SELECT count(*) FROM (SELECT FROM cairn.runs WHERE status = 'pending' LIMIT $1) pending`
		pending, err := db.One(ctx, tx, pgx.RowTo[int], query, l.max+waiting)
		if err != nil {
			return err
		}
		fits = l.note(pending-inserted, waiting)
	}
	if !fits {
		return fault.OverLimit("CAIRN_MAX_QUEUED_RUNS", l.max, "too many runs are waiting")
	}
	return nil
}

func (l *Limit) estimate(waiting int) (fits, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.countedAt) > recountAfter {
		return false, false
	}
	if l.counted+l.added+waiting > l.max {
		// The runs that were added since the count may have started by now, so a refusal is certain only if there are none.
		return false, l.added == 0
	}
	l.added += waiting
	return true, true
}

func (l *Limit) note(counted, waiting int) (fits bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.countedAt, l.counted, l.added = time.Now(), counted, 0
	fits = counted+waiting <= l.max
	if fits {
		l.added = waiting
	}
	return fits
}
