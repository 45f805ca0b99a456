package resources

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// ErrRollbackAsked means that a run cannot end as planned, because a rollback was asked for meanwhile.
var ErrRollbackAsked = errors.New("the run is to be rolled back")

// settlePatience bounds one try at ending a claim, whose lease is renewed meanwhile.
const settlePatience = 30 * time.Second

// Ending is how a run ended.
type Ending struct {
	Status string
	// Error is {"error", "message"} unless the run succeeded.
	Error json.RawMessage
	// Traceback is set if the graph raised.
	Traceback json.RawMessage
	// Harmless says that the run failed before it touched the thread, which keeps its status.
	Harmless bool
	// Refused says that the run's config is not the one to read the thread with from now on.
	Refused bool
	// Unsettled says that the thread's checkpoints could not be put in order, even if a rollback was asked for.
	Unsettled bool
	// Rendering is the thread's state now, or nil if the graph could not say.
	Rendering *Rendering
	// Writer, which goes with Rendering, may have records left to commit.
	Writer checkpoints.Writer
	// Result is what a client that waits is given.
	Result json.RawMessage
	// Also runs in the same transaction, with the run as it ended.
	Also func(ctx context.Context, tx db.Querier, run Run) error
}

// withClaim runs fn in a transaction that holds the thread's lock, and waits out
// an outage. If the claim is gone it returns checkpoints.ErrFenced, unless landed
// finds that an earlier try, whose answer was lost, did commit. tried says that the caller made one.
func (q *Queue) withClaim(ctx context.Context, claim Claim, tried bool, fn func(context.Context, db.Querier) error, landed func(context.Context, db.Querier) (bool, error)) error {
	const lock = `SELECT true FROM cairn.threads WHERE storage_key = $1 AND epoch = $2 AND lease_until IS NOT NULL FOR NO KEY UPDATE`
	try := db.Within(settlePatience, func(ctx context.Context) error {
		return q.db.Tx(ctx, func(tx db.Querier) error {
			_, err := db.One(ctx, tx, pgx.RowTo[bool], lock, claim.Key, claim.Epoch)
			if err == nil {
				err = fn(ctx, tx)
				tried = tried || err == nil
				return err
			}
			if !errors.Is(err, pgx.ErrNoRows) {
				return err
			}
			if tried {
				if done, err := landed(ctx, tx); done || err != nil {
					return err
				}
			}
			return checkpoints.ErrFenced
		})
	})
	return db.Retry(ctx, func() error { return try(ctx) })
}

func assumeLanded(context.Context, db.Querier) (bool, error) { return true, nil }

// Finish ends a run and its claim. It reports whether a client on another replica follows the run.
func (q *Queue) Finish(ctx context.Context, job Job, ending Ending) (shared bool, err error) {
	f, err := q.flushAndTry(ctx, job, ending)
	if err == nil && !f.done {
		err = q.finishInSteps(ctx, job, ending, &f)
	}
	if err == nil && f.queued {
		q.notices.Send(TopicQueue, "")
	}
	return f.shared, err
}

func (q *Queue) finishInSteps(ctx context.Context, job Job, ending Ending, f *finishing) error {
	return q.withClaim(ctx, job.Claim, f.tried, func(ctx context.Context, tx db.Querier) error {
		run, isShared, err := q.endRun(ctx, tx, job.Run, ending)
		if err != nil {
			return err
		}
		if f.shared = isShared; ending.Also != nil {
			if err := ending.Also(ctx, tx, run); err != nil {
				return err
			}
		}
		if run.Kwargs.Temporary {
			return endTemporary(ctx, tx, run, ending.Result)
		}
		if ending.Status == RunRollback {
			if err := deleteRun(ctx, tx, run.ID); err != nil {
				return err
			}
		}
		resting, threadFault := ending.threadStatus()
		f.queued, err = release(ctx, tx, job.Claim, ending.Rendering, resting, threadFault)
		return err
	}, func(ctx context.Context, tx db.Querier) (bool, error) {
		run, err := getRun(ctx, tx, job.Run.ID)
		if errors.Is(err, pgx.ErrNoRows) {
			return true, nil
		}
		return run.Attempt == job.Run.Attempt && !run.Active(), err
	})
}

func (q *Queue) endRun(ctx context.Context, tx db.Querier, run Run, ending Ending) (ended Run, shared bool, err error) {
	query := `
		UPDATE cairn.runs r SET status = replace($3, 'rollback', 'interrupted'), error = $4, checkpoint_id = $5, updated_at = clock_timestamp(),
			traceback = $6, kwargs = coalesce($7::json, kwargs), credentials_erased = true, untouched = $8
		FROM cairn.threads t WHERE run_id = $2 AND t.thread_id = r.thread_id
		RETURNING r.updated_at, coalesce(r.cancel_action, ''), coalesce(r.cancel_reason, ''), ` + isShared
	if run.Status, run.Error = ending.Status, ending.Error; ending.Rendering != nil {
		run.CheckpointID = ending.Rendering.Summary().Checkpoint.ID
	}
	err = tx.QueryRow(ctx, query, q.replica, run.ID, run.Status, db.Secret(run.Error), run.CheckpointID, db.Secret(ending.Traceback), run.Kwargs.erased(), ending.Refused).
		Scan(&run.UpdatedAt, &run.CancelAction, &run.CancelReason, &shared)
	if err == nil && run.CancelAction == CancelRollback && ending.Status != RunRollback && !ending.Unsettled {
		err = ErrRollbackAsked
	}
	return run, shared, err
}

func deleteRun(ctx context.Context, tx db.Querier, id uuid.UUID) error {
	_, err := tx.Exec(ctx, `DELETE FROM cairn.runs WHERE run_id = $1`, id)
	return err
}

// endTemporary removes a stateless run's thread. An Idempotency-Key keeps its result, for a repeat.
func endTemporary(ctx context.Context, tx db.Querier, run Run, result json.RawMessage) error {
	run.Kwargs.Actor = run.Kwargs.Actor.Public()
	const keep = `UPDATE cairn.idempotency_keys SET run = $3, result = $4 WHERE thread_id = $1 AND run_id = $2`
	keys, err := tx.Exec(ctx, keep, run.ThreadID, run.ID, db.Secret(jsonx.Encode(run)), db.Secret(result))
	if err != nil {
		return err
	}
	// A run that never started has no events to tell its waiter how it ended, and a repeat may join too late for them.
	if run.Kwargs.Resumable || run.Attempt == 0 || keys.RowsAffected() > 0 {
		if err := keepEnding(ctx, tx, run, result); err != nil {
			return err
		}
	}
	_, err = deleteThreads(ctx, tx, listing.VisibleTo(nil).And("thread_id = ?", run.ThreadID), true)
	return err
}

// WasPaused reports whether the thread was interrupted when the claim's run began.
func (q *Queue) WasPaused(ctx context.Context, claim Claim) (bool, error) {
	const query = `SELECT resting_status = $2 FROM cairn.threads WHERE storage_key = $1`
	return db.One(ctx, q.db, pgx.RowTo[bool], query, claim.Key, threadInterrupted)
}

// threadStatus is the status that the thread rests in after the run, "" for the one it had, and its error.
func (e Ending) threadStatus() (string, json.RawMessage) {
	switch {
	case e.Harmless:
		return "", nil
	case e.Status == RunError || e.Status == RunTimeout:
		return threadError, e.Error
	case e.Status == RunInterrupted && (e.Rendering == nil || len(e.Rendering.Summary().Interrupts) == 0):
		return threadIdle, e.Error
	default:
		return e.Rendering.restingStatus(), nil
	}
}

func (r *Rendering) restingStatus() string {
	switch {
	case r == nil:
		return ""
	case r.Summary().Paused():
		return threadInterrupted
	default:
		return threadIdle
	}
}

// The assignments that end a claim on thread t, short of its status. Their arguments are those of releaseArgs.
const (
	restingNow     = `coalesce(nullif($2, ''), resting_status)`
	storeRendering = `state = $4, state_epoch = t.epoch, state_code = $5, values_index = $6, large_keys = $7, state_updated_at = now()`
)

var comeToRest = `lease_until = NULL, updated_at = now(), resting_status = ` + restingNow + `, settled_epoch = t.epoch,
	expires_at = ` + expiryAfterActivity + `, error = CASE WHEN $2 = '' THEN error ELSE $3::json END`

func releaseArgs(claim Claim, rendering *Rendering, resting string, threadFault json.RawMessage) []any {
	args := []any{claim.ThreadID, resting, db.Secret(threadFault)}
	if rendering == nil {
		return args
	}
	small, large := rendering.index()
	return append(args, []byte(rendering.Ref), rendering.Code, small, large)
}

// release ends a claim, under the thread's lock, and reports whether a run waits for the thread.
func release(ctx context.Context, tx db.Querier, claim Claim, rendering *Rendering, resting string, threadFault json.RawMessage) (bool, error) {
	query := `UPDATE cairn.threads t SET ` + comeToRest + `, status = ` + statusAtRest(restingNow)
	if rendering != nil {
		query += `, ` + storeRendering
	}
	return db.One(ctx, tx, pgx.RowTo[bool], query+` WHERE thread_id = $1 RETURNING status = 'busy'`, releaseArgs(claim, rendering, resting, threadFault)...)
}

// Change is what work that is not a run did to a thread.
type Change struct {
	// Rendering is the thread's state now, or nil if it is not known.
	Rendering *Rendering
	// DeletedRun, if set, is removed with the claim.
	DeletedRun uuid.UUID
	// Untouched says that the state is what it was, so the thread's row does not change either.
	Untouched bool
	// KeepStatus leaves the thread's status and error as they are, whatever Rendering says.
	KeepStatus bool
}

// Release ends a claim that ClaimThread gave.
func (q *Queue) Release(ctx context.Context, thread Thread, change Change) error {
	queued := false
	err := q.withClaim(ctx, thread.Claim(), false, func(ctx context.Context, tx db.Querier) (err error) {
		if change.DeletedRun != uuid.Nil {
			if err := deleteRun(ctx, tx, change.DeletedRun); err != nil {
				return err
			}
		}
		if !change.Untouched {
			resting := change.Rendering.restingStatus()
			if change.KeepStatus {
				resting = ""
			}
			queued, err = release(ctx, tx, thread.Claim(), change.Rendering, resting, nil)
			return err
		}
		const query = `
			UPDATE cairn.threads SET lease_until = NULL, settled_epoch = epoch,
				state_epoch = CASE WHEN state_epoch = epoch - 1 THEN epoch ELSE state_epoch END
			WHERE thread_id = $1 RETURNING status = 'busy'`
		queued, err = db.One(ctx, tx, pgx.RowTo[bool], query, thread.ID)
		return err
	}, assumeLanded)
	if err == nil && queued {
		q.notices.Send(TopicQueue, "")
	}
	return err
}

// Setback is why an attempt is to be followed by another. With neither flag it costs the run nothing.
type Setback struct {
	Failure, SharedCrash bool
	// Error is what the run ends with if this was its last attempt.
	Error json.RawMessage
	// Epoch is one that the thread's next claim must be above.
	Epoch int64
}

// Requeue ends a claim, and puts its run, if any, back at the head of the thread's queue. Raising the epoch stops any write still on its way.
func (q *Queue) Requeue(ctx context.Context, job Job, setback Setback) error {
	query := `
		WITH thread AS (UPDATE cairn.threads SET epoch = greatest(epoch, $7) + 1, lease_until = NULL WHERE thread_id = $1)
		UPDATE cairn.runs SET status = 'pending', failures = failures + $3::bool::int, shared_crashes = shared_crashes + $4::bool::int,
			error = coalesce($5::json, error), updated_at = now(), ` + noteSetback("$6") + `
		WHERE run_id = $2`
	err := q.withClaim(ctx, job.Claim, false, func(ctx context.Context, tx db.Querier) error {
		_, err := tx.Exec(ctx, query, job.ThreadID, job.Run.ID, setback.Failure, setback.SharedCrash, db.Secret(setback.Error), []byte(setback.Error), setback.Epoch)
		return err
	}, assumeLanded)
	if err == nil {
		q.notices.Send(TopicQueue, "")
	}
	return err
}
