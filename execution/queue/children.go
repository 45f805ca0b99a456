package queue

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// MaxDepth is how many levels of child runs there can be below a run that a client made.
const MaxDepth = 20

// isAwaited says that run c is due, and that a running run may be waiting for it.
//
// This file's subqueries are scalar, so that they stay one index lookup for each row. The planner would
// turn an EXISTS into a join, and its estimates for a queue's statuses are too far off to choose one well.
const isAwaited = `c.status = 'pending' AND c.parent_ids IS NOT NULL AND c.due_at <= now()
	AND (SELECT bool_or(p.status = 'running') FROM cairn.runs p WHERE p.run_id = ANY(c.parent_ids))`

// onAwaitedThread narrows ClaimRuns, whose parameters it uses, to the first threads on which a child of one depth is awaited.
var onAwaitedThread = `AND r.thread_id = ANY(ARRAY(
	SELECT c.thread_id FROM cairn.runs c WHERE c.depth = $7 AND coalesce(c.parent_ids && $10::uuid[], true) AND ` + isAwaited + `
		AND (SELECT lease_until IS NULL FROM cairn.threads WHERE thread_id = c.thread_id)
		AND (SELECT ` + canExecute + ` FROM cairn.runs r JOIN cairn.threads t USING (thread_id)
			WHERE thread_id = c.thread_id AND r.` + execution.IsActive + ` ORDER BY due_at, run_id LIMIT 1)
	ORDER BY c.due_at LIMIT $2))`

// Lineage is where a new run stands among the runs that led to it. The zero Lineage is that of a client's run.
type Lineage struct {
	parents []uuid.UUID
	depth   int
}

// LineageOf makes a run on the thread the child of parent, if that is running on another thread.
func LineageOf(ctx context.Context, q db.Querier, parent, thread uuid.UUID) (Lineage, error) {
	if parent == uuid.Nil {
		return Lineage{}, nil
	}
	const query = `
		WITH RECURSIVE ancestors AS (
			SELECT depth, parent_ids, 1 AS generation FROM cairn.runs WHERE run_id = $1 AND thread_id <> $2 AND status = 'running'
			UNION ALL
			SELECT p.depth, p.parent_ids, generation + 1 FROM ancestors a JOIN cairn.runs p ON p.run_id = a.parent_ids[1]
			WHERE p.` + execution.IsActive + ` AND generation <= $3
		)
		SELECT depth FROM ancestors ORDER BY generation`
	depths, err := db.All(ctx, q, pgx.RowTo[int], query, parent, thread, MaxDepth)
	switch {
	case err != nil || len(depths) == 0:
		return Lineage{}, err
	case len(depths) > MaxDepth:
		return Lineage{}, fault.New(fault.Invalid, "run %s cannot make another run: child runs may be nested only %d deep", parent, MaxDepth)
	case depths[0] == MaxDepth:
		// Runs that each start the next and then end form a chain, in which few are active at once. A chain may be of any length, so its depth starts again at 0.
		return Lineage{}, nil
	default:
		return Lineage{[]uuid.UUID{parent}, depths[0] + 1}, nil
	}
}

// AddParent records that the code of a running run waits for a run that existed already.
func (q *Queue) AddParent(ctx context.Context, run, parent uuid.UUID) error {
	const query = `
		UPDATE cairn.runs c SET parent_ids = c.parent_ids || p.run_id, depth = greatest(c.depth, least(p.depth + 1, $3))
		FROM cairn.runs p WHERE c.run_id = $1 AND c.` + execution.IsActive + ` AND array_position(c.parent_ids, p.run_id) IS NULL
			AND p.run_id = $2 AND p.status = 'running' AND p.thread_id <> c.thread_id
		RETURNING true`
	added, err := db.All(ctx, q.db, pgx.RowTo[bool], query, run, parent, MaxDepth)
	if len(added) > 0 {
		q.notices.Send(TopicQueue, "")
	}
	return err
}

// AwaitedDepths returns the depths at which a running run may be waiting for a run in the queue.
func (q *Queue) AwaitedDepths(ctx context.Context) ([]int, error) {
	const query = `
		SELECT level FROM generate_series($1::int, 1, -1) level
		WHERE (SELECT true FROM cairn.runs c WHERE c.depth = level AND ` + isAwaited + ` ORDER BY c.due_at LIMIT 1)`
	return db.All(ctx, q.db, pgx.RowTo[int], query, MaxDepth)
}

// ForgetEndedParents turns a batch of queued child runs into ordinary ones if all their parents have ended. Claims then need not look at them again.
func (q *Queue) ForgetEndedParents(ctx context.Context) error {
	const query = `
		UPDATE cairn.runs SET parent_ids = NULL, depth = 0 WHERE run_id = ANY(ARRAY(
			SELECT run_id FROM cairn.runs c WHERE status = 'pending' AND parent_ids IS NOT NULL AND attempt = 0
				AND (SELECT count(*) FROM cairn.runs p WHERE p.run_id = ANY(c.parent_ids) AND p.` + execution.IsActive + `) = 0
			LIMIT 10000 FOR NO KEY UPDATE SKIP LOCKED))`
	_, err := q.db.Exec(ctx, query)
	return err
}
