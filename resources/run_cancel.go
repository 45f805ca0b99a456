package resources

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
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

// selects is the condition for a Cancellation's Runs, Status and Assistant, as $2 to $4.
const selects = isActive + ` AND ($2::uuid[] IS NULL OR run_id = ANY($2)) AND $3 IN ('', status)
	AND $4 IN ('00000000-0000-0000-0000-000000000000'::uuid, assistant_id)`

// Cancel stores the request on a thread's runs, and returns how many it reached.
// A run that never started ends here. Others are ended by whoever holds or next claims them.
func (r *Runs) Cancel(ctx context.Context, caller auth.Caller, threadID uuid.UUID, cancellation Cancellation) (reached int, err error) {
	err = r.db.Tx(ctx, func(tx db.Querier) error {
		if _, err := lockThread(ctx, tx, caller, threadID); err != nil {
			return err
		}
		cancelled, err := cancelRuns(ctx, tx, threadID, cancellation)
		if reached = len(cancelled); err != nil || reached == 0 {
			return err
		}
		for _, run := range cancelled {
			if run.Kwargs.Temporary && run.Attempt == 0 {
				run.Status = RunInterrupted
				return endTemporary(ctx, tx, run, []byte("{}"))
			}
		}
		_, err = tx.Exec(ctx, `UPDATE cairn.threads t SET updated_at = now(), status = `+statusAtRest("resting_status")+` WHERE thread_id = $1`, threadID)
		return err
	})
	if reached > 0 {
		r.notices.Send(TopicRuns, "")
	}
	return reached, err
}

// statusAtRest is the status of thread t: busy while it has an active run, and otherwise resting.
func statusAtRest(resting string) string {
	return `CASE WHEN EXISTS (SELECT FROM cairn.runs WHERE thread_id = t.thread_id AND ` + isActive + `) THEN 'busy' ELSE ` + resting + ` END`
}

// cancelRuns needs the thread's lock.
func cancelRuns(ctx context.Context, tx db.Querier, threadID uuid.UUID, c Cancellation) ([]Run, error) {
	if c.Action == CancelRollback {
		if err := restoreGraphOfUnstarted(ctx, tx, threadID, c); err != nil {
			return nil, err
		}
	}
	const query = `
		WITH removed AS (
			DELETE FROM cairn.runs r WHERE thread_id = $1 AND ` + selects + ` AND attempt = 0 AND $5 = 'rollback' RETURNING ` + runColumns + `
		), marked AS (
			UPDATE cairn.runs r SET updated_at = now(), cancel_reason = coalesce(cancel_reason, $6),
				cancel_action = greatest(cancel_action, $5), -- rollback outranks interrupt
				status = CASE WHEN attempt = 0 THEN 'interrupted' ELSE status END
			WHERE thread_id = $1 AND ` + selects + ` AND NOT (attempt = 0 AND $5 = 'rollback') RETURNING ` + runColumns + `
		)
		SELECT * FROM removed UNION ALL SELECT * FROM marked`
	return db.All(ctx, tx, scanRun, query, threadID, c.Runs, c.Status, c.Assistant, c.Action, c.Reason)
}

// CancelEverywhere is Cancel on every thread that the caller may see.
func (r *Runs) CancelEverywhere(ctx context.Context, caller auth.Caller, c Cancellation) error {
	const query = `
		SELECT thread_id FROM cairn.threads WHERE ($1::jsonb[] IS NULL OR metadata_index @> ANY($1))
			AND thread_id IN (SELECT thread_id FROM cairn.runs WHERE ` + selects + `)
		-- Waiting runs first, or they would start in the slots that the others free.
		ORDER BY lease_until NULLS FIRST`
	threads, err := db.All(ctx, r.db, pgx.RowTo[uuid.UUID], query, caller.Threads().Arg(), c.Runs, c.Status, c.Assistant)
	if err != nil {
		return err
	}
	for _, thread := range threads {
		if _, err := r.Cancel(ctx, caller, thread, c); err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	return nil
}
