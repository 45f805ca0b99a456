package queue

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// The ways to cancel a run.
const (
	CancelInterrupt = "interrupt"
	CancelRollback  = "rollback"
)

// Cancellation says which active runs to stop, and how. Zero fields select all.
type Cancellation struct {
	Action, Reason string
	Runs           []uuid.UUID
	Status         string
	Assistant      uuid.UUID
}

// isSelected is the condition for a Cancellation's Runs, Status and Assistant, as $2 to $4.
const isSelected = execution.IsActive + ` AND ($2::uuid[] IS NULL OR run_id = ANY($2)) AND $3 IN ('', status)
	AND $4 IN ('00000000-0000-0000-0000-000000000000'::uuid, assistant_id)`

// Cancel stores the request on a thread's runs, and returns how many it reached.
// A run that never started ends here. Others are ended by whoever holds or next claims them.
func (q *Queue) Cancel(ctx context.Context, caller auth.Caller, threadID uuid.UUID, cancellation Cancellation) (reached int, err error) {
	err = q.db.Tx(ctx, func(tx db.Querier) error {
		if _, err := execution.LockThread(ctx, tx, caller, threadID); err != nil {
			return err
		}
		cancelled, err := CancelIn(ctx, tx, threadID, cancellation)
		reached = len(cancelled)
		if err != nil || reached == 0 {
			return err
		}
		for _, run := range cancelled {
			if run.Kwargs.Temporary && run.Attempt == 0 {
				run.Status = execution.RunInterrupted
				return endStateless(ctx, tx, run, []byte("{}"))
			}
		}
		const query = `
			UPDATE cairn.threads SET updated_at = now(),
				status = CASE WHEN EXISTS (SELECT FROM cairn.runs WHERE thread_id = $1 AND ` + execution.IsActive + `) THEN 'busy' ELSE resting_status END
			WHERE thread_id = $1`
		_, err = tx.Exec(ctx, query, threadID)
		return err
	})
	if reached > 0 {
		q.notices.Send(TopicRuns, "")
	}
	return reached, err
}

// CancelIn stores the request on the runs of a thread that tx has locked, and returns them. Call Announce after the commit.
func CancelIn(ctx context.Context, tx db.Querier, threadID uuid.UUID, c Cancellation) ([]execution.Run, error) {
	if c.Action == CancelRollback {
		if err := restoreGraphOfUnstarted(ctx, tx, threadID, c); err != nil {
			return nil, err
		}
	}
	const query = `
		WITH removed AS (
			DELETE FROM cairn.runs r WHERE thread_id = $1 AND ` + isSelected + ` AND attempt = 0 AND $5 = 'rollback' RETURNING ` + execution.RunColumns + `
		), marked AS (
			UPDATE cairn.runs r SET updated_at = now(), cancel_reason = coalesce(cancel_reason, $6),
				cancel_action = greatest(cancel_action, $5), -- rollback outranks interrupt
				status = CASE WHEN attempt = 0 THEN 'interrupted' ELSE status END
			WHERE thread_id = $1 AND ` + isSelected + ` AND NOT (attempt = 0 AND $5 = 'rollback') RETURNING ` + execution.RunColumns + `
		)
		SELECT * FROM removed UNION ALL SELECT * FROM marked`
	return db.All(ctx, tx, execution.ScanRun, query, threadID, c.Runs, c.Status, c.Assistant, c.Action, c.Reason)
}

// CancelEverywhere is Cancel on every thread that the caller may see.
func (q *Queue) CancelEverywhere(ctx context.Context, caller auth.Caller, c Cancellation) error {
	const query = `
		SELECT thread_id FROM cairn.threads WHERE ($1::jsonb[] IS NULL OR metadata_index @> ANY($1))
			AND thread_id IN (SELECT thread_id FROM cairn.runs WHERE ` + isSelected + `)
		-- Waiting runs first, or they would start in the slots that the others free.
		ORDER BY lease_until NULLS FIRST`
	threads, err := db.All(ctx, q.db, pgx.RowTo[uuid.UUID], query, caller.Threads().Arg(), c.Runs, c.Status, c.Assistant)
	if err != nil {
		return err
	}
	for _, thread := range threads {
		if _, err := q.Cancel(ctx, caller, thread, c); err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	return nil
}
