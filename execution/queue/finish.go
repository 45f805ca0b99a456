package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
)

// ErrRollbackAsked means that a run cannot end as planned, because a rollback was asked for meanwhile.
var ErrRollbackAsked = errors.New("the run is to be rolled back")

// releaseTimeout bounds one try at ending a claim. Its lease is renewed meanwhile.
const releaseTimeout = 30 * time.Second

// Ending is how a run ended.
type Ending struct {
	Status string
	// Error is set unless the run succeeded, and Traceback if the graph raised an exception.
	Error, Traceback json.RawMessage
	// KeepThreadStatus says that the run failed before it changed the thread.
	KeepThreadStatus bool
	// IgnoreConfig says that later reads of the thread must not build its graph with this run's config.
	IgnoreConfig bool
	// SkipCleanup says that the thread's checkpoints cannot be reached, so no state is stored and no rollback is done.
	SkipCleanup bool
	// Rendering is the thread's state now, or nil if the graph could not say.
	Rendering *execution.Rendering
	// Writer goes with Rendering, and may have records left to commit.
	Writer checkpoints.Writer
	// Result is what a client that waits is given.
	Result json.RawMessage
	// InCommit, if set, runs in the transaction that ends the run, and gets the run as it ended.
	InCommit func(ctx context.Context, tx db.Querier, run execution.Run) error
}

// threadOutcome is what becomes of a thread's row when its claim ends.
type threadOutcome struct {
	// status is the one that the thread has while no run is active. With "" it keeps that and its error.
	status    string
	error     json.RawMessage
	rendering *execution.Rendering
	// release is "" for the one that wrote the rendering's checkpoint.
	release string
}

func (e Ending) threadOutcome(release string) threadOutcome {
	outcome := threadOutcome{rendering: e.Rendering}
	// A run can ask a question without making a checkpoint, and the answer must come back to the code that asked.
	if !e.KeepThreadStatus && (e.Status == execution.RunSuccess || execution.Failed(e.Status)) {
		outcome.release = release
	}
	switch {
	case e.KeepThreadStatus:
	case execution.Failed(e.Status):
		outcome.status, outcome.error = execution.ThreadError, e.Error
	case e.Status == execution.RunInterrupted && (e.Rendering == nil || len(e.Rendering.Interrupts) == 0):
		outcome.status, outcome.error = execution.ThreadIdle, e.Error
	case e.Rendering != nil:
		outcome.status = execution.RestingStatus(e.Rendering.State)
	}
	return outcome
}

// args returns the parameters of releaseThreadSQL. run is the one that is ending, if any.
func (o threadOutcome) args(thread, run uuid.UUID) []any {
	rendering := cmp.Or(o.rendering, &execution.Rendering{})
	small, large := execution.IndexValues(rendering.State)
	return []any{thread, run, o.status, db.Secret(o.error), o.rendering != nil, []byte(rendering.Ref), rendering.Code, small, large, cmp.Or(o.release, execution.ReleaseOf(rendering.State))}
}

// releaseThreadSQL ends the claim on a thread, which stays busy if another run waits for it.
// It takes the parameters $1 to $10 from threadOutcome.args.
var releaseThreadSQL = `
	UPDATE cairn.threads t SET lease_until = NULL, settled_epoch = t.epoch, updated_at = now(),
		status = CASE WHEN EXISTS (SELECT FROM cairn.runs WHERE thread_id = $1 AND run_id <> $2 AND ` + execution.IsActive + `)
			THEN 'busy' ELSE coalesce(nullif($3, ''), resting_status) END,
		resting_status = coalesce(nullif($3, ''), resting_status),
		error = CASE WHEN $3 = '' THEN error ELSE $4::json END,
		state = CASE WHEN $5 THEN $6 ELSE state END,
		state_code = CASE WHEN $5 THEN $7 ELSE state_code END,
		values_index = CASE WHEN $5 THEN $8 ELSE values_index END,
		large_keys = CASE WHEN $5 THEN $9 ELSE large_keys END,
		state_epoch = CASE WHEN $5 THEN t.epoch ELSE state_epoch END,
		release = CASE WHEN $5 THEN nullif($10, '') ELSE release END,
		state_updated_at = CASE WHEN $5 THEN now() ELSE state_updated_at END,
		expires_at = coalesce(
			(SELECT ` + execution.ExpiryOf("clock") + ` FROM ` + execution.EffectiveTTL + ` clock WHERE clock->'refresh_on_activity' = 'true'), t.expires_at)
	WHERE thread_id = $1`

// finishSQL ends a run, stores its last records and releases its thread. A stateless run's thread is about to be deleted instead.
//
// The statement sees the thread's other runs as they were before it got the lock. Whoever changes those also
// changes the thread's row, so it does nothing unless the row that it locked is the one that it saw.
var finishSQL = `
	WITH locked AS MATERIALIZED (
		SELECT storage_key, epoch FROM cairn.threads
		WHERE thread_id = $1 AND storage_key = $11 AND epoch = $12 AND lease_until IS NOT NULL
			AND xmin = (SELECT xmin FROM cairn.threads WHERE thread_id = $1)
		FOR NO KEY UPDATE
	), held AS (
		UPDATE cairn.runs r SET status = replace($13, 'rollback', 'interrupted'), error = $14, traceback = $15, checkpoint_id = $16,
			untouched = $17, kwargs = coalesce($18::json, kwargs), credentials_erased = true, updated_at = clock_timestamp()
		FROM locked t WHERE run_id = $2 AND (cancel_action IS DISTINCT FROM 'rollback' OR $19)
		RETURNING t.storage_key, t.epoch, r.updated_at, r.cancel_action, r.cancel_reason, ` + hasListenerBeyond("$20") + ` AS shared
	), stored AS (` + postgres.InsertHeld(22) + `
	), released AS (` + releaseThreadSQL + ` AND NOT $21 AND EXISTS (SELECT FROM held) RETURNING status)
	SELECT updated_at, coalesce(cancel_action, ''), coalesce(cancel_reason, ''), shared, EXISTS (SELECT FROM released WHERE status = 'busy') FROM held`

// finished is what finishSQL returns.
type finished struct {
	run execution.Run
	// shared says that a client on another replica follows the run, and queued that another run waits for its thread.
	shared, queued bool
}

// endRun executes finishSQL. It returns pgx.ErrNoRows if that did nothing.
func (q *Queue) endRun(ctx context.Context, tx db.Querier, job Job, ending Ending, records checkpoints.Batch) (finished, error) {
	f := finished{run: job.Run}
	run := &f.run
	run.Status, run.Error = ending.Status, ending.Error
	if ending.Rendering != nil {
		run.CheckpointID = ending.Rendering.CheckpointID()
	}
	args := append(ending.threadOutcome(run.Release).args(job.ThreadID, run.ID), job.Key, job.Epoch,
		run.Status, db.Secret(run.Error), db.Secret(ending.Traceback), run.CheckpointID,
		ending.IgnoreConfig, run.Kwargs.WithoutCredentials(), ending.settlesRollback(), q.replica, run.Kwargs.Temporary)
	err := tx.QueryRow(ctx, finishSQL, append(args, postgres.Rows(records)...)...).
		Scan(&run.UpdatedAt, &run.CancelAction, &run.CancelReason, &f.shared, &f.queued)
	return f, err
}

// settlesRollback reports whether the ending stands even if a rollback has been asked for.
func (e Ending) settlesRollback() bool { return e.Status == execution.RunRollback || e.SkipCleanup }

// Finish ends a run and its claim. It reports whether a client on another replica follows the run.
//
// The usual run ends with finishSQL alone, in the commit of its last checkpoints. If that
// meets a concurrent change, or more has to be committed, the statement runs under the thread's lock.
func (q *Queue) Finish(ctx context.Context, job Job, ending Ending) (shared bool, err error) {
	f := finished{shared: job.Shared}
	// done says that a try has committed. inDoubt says that one got no answer, and may have.
	done, inDoubt := false, false
	switch {
	case ending.Writer == nil:
	case ending.InCommit != nil || ending.Status == execution.RunRollback:
		err = ending.Writer.Flush(ctx)
	default:
		err = checkpoints.FlushWith(ctx, ending.Writer, func(records checkpoints.Batch) bool {
			ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
			defer cancel()
			result, err := q.endRun(ctx, q.db, job, ending, records)
			done, inDoubt = err == nil, err != nil && !errors.Is(err, pgx.ErrNoRows)
			if done {
				f = result
			} else if inDoubt {
				slog.Debug("ending a run in one statement failed", "run_id", job.Run.ID, "error", err)
			}
			return done
		})
		if inDoubt && errors.Is(err, checkpoints.ErrFenced) {
			// The statement may have committed after all, and the thread's next run have begun.
			err = nil
		}
	}
	if err == nil && !done {
		err = q.finishLocked(ctx, job, ending, inDoubt, &f)
	}
	if err == nil && f.queued {
		q.notices.Send(TopicQueue, "")
	}
	return f.shared, err
}

func (q *Queue) finishLocked(ctx context.Context, job Job, ending Ending, inDoubt bool, f *finished) error {
	finish := func(ctx context.Context, tx db.Querier) error {
		result, err := q.endRun(ctx, tx, job, ending, checkpoints.Batch{})
		if errors.Is(err, pgx.ErrNoRows) && !ending.settlesRollback() {
			// The thread is locked and the claim holds, so nothing else can have stopped the statement.
			return ErrRollbackAsked
		}
		if err != nil {
			return err
		}
		*f = result
		if ending.InCommit != nil {
			if err := ending.InCommit(ctx, tx, f.run); err != nil {
				return err
			}
		}
		switch {
		case f.run.Kwargs.Temporary:
			return endStateless(ctx, tx, f.run, ending.Result)
		case ending.Status == execution.RunRollback:
			return deleteRun(ctx, tx, f.run.ID)
		default:
			return nil
		}
	}
	committed := func(ctx context.Context, tx db.Querier) (bool, error) {
		run, err := execution.GetRun(ctx, tx, job.Run.ID)
		if errors.Is(err, pgx.ErrNoRows) {
			return true, nil
		}
		return run.Attempt == job.Run.Attempt && !run.Active(), err
	}
	return q.retryWithClaim(ctx, job.Claim, inDoubt, finish, committed)
}

func deleteRun(ctx context.Context, tx db.Querier, id uuid.UUID) error {
	_, err := tx.Exec(ctx, `DELETE FROM cairn.runs WHERE run_id = $1`, id)
	return err
}

// Change is what work that is not a run did to a thread.
type Change struct {
	// Rendering is the thread's state now, or nil if it is not known.
	Rendering *execution.Rendering
	// DeletedRun, if set, is removed in the same commit.
	DeletedRun uuid.UUID
	// Untouched says that the state is what it was, so the thread's row does not change either.
	Untouched bool
	// KeepStatus leaves the thread's status and error as they are, whatever Rendering says.
	KeepStatus bool
}

// Release ends a claim that is not a run's.
func (q *Queue) Release(ctx context.Context, claim execution.Claim, change Change) error {
	query, args := `
		UPDATE cairn.threads SET lease_until = NULL, settled_epoch = epoch,
			state_epoch = CASE WHEN state_epoch = epoch - 1 THEN epoch ELSE state_epoch END
		WHERE thread_id = $1`, []any{claim.ThreadID}
	if !change.Untouched {
		outcome := threadOutcome{rendering: change.Rendering}
		if change.Rendering != nil && !change.KeepStatus {
			outcome.status = execution.RestingStatus(change.Rendering.State)
		}
		query, args = releaseThreadSQL, outcome.args(claim.ThreadID, uuid.Nil)
	}

	queued := false
	err := q.withClaim(ctx, claim, func(ctx context.Context, tx db.Querier) (err error) {
		if change.DeletedRun != uuid.Nil {
			if err := deleteRun(ctx, tx, change.DeletedRun); err != nil {
				return err
			}
		}
		queued, err = db.One(ctx, tx, pgx.RowTo[bool], query+` RETURNING status = 'busy'`, args...)
		return err
	})
	if err == nil && queued {
		q.notices.Send(TopicQueue, "")
	}
	return err
}

// Retry says why an attempt is to be followed by another. With neither flag it costs the run nothing.
type Retry struct {
	// Failure counts against the run's limit of retries.
	Failure bool
	// SharedCrash says that a process died which had other work too.
	SharedCrash bool
	// Error is what the run ends with if this was its last attempt.
	Error json.RawMessage
	// Epoch is one that the thread's next claim must be above.
	Epoch int64
}

// Requeue ends a claim, and puts its run, if any, back at the head of the thread's queue.
// It raises the epoch, which stops any write that is still on its way.
func (q *Queue) Requeue(ctx context.Context, job Job, retry Retry) error {
	query := `
		WITH thread AS (UPDATE cairn.threads SET epoch = greatest(epoch, $7) + 1, lease_until = NULL WHERE thread_id = $1)
		UPDATE cairn.runs SET status = 'pending', failures = failures + $3::bool::int, shared_crashes = shared_crashes + $4::bool::int,
			error = coalesce($5::json, error), updated_at = now(), ` + recordSetback("$6") + `
		WHERE run_id = $2`
	err := q.withClaim(ctx, job.Claim, func(ctx context.Context, tx db.Querier) error {
		_, err := tx.Exec(ctx, query, job.ThreadID, job.Run.ID, retry.Failure, retry.SharedCrash, db.Secret(retry.Error), []byte(retry.Error), retry.Epoch)
		return err
	})
	if err == nil {
		q.notices.Send(TopicQueue, "")
	}
	return err
}

// recordSetback returns the assignment that adds a run's current attempt to its list of setbacks.
func recordSetback(runError string) string {
	return `setbacks = array_append(setbacks, json_build_object('attempt', attempt, 'ended_at', now(), 'error', ` + runError + `::json))`
}

// CatchUp ends a claim whose epoch the checkpoints' backend has already seen passed, so that the next claim is above retry.Epoch.
// Usually the claim really has been taken over, and the result is checkpoints.ErrFenced.
func (q *Queue) CatchUp(ctx context.Context, job Job, retry Retry) error {
	err := q.Requeue(ctx, job, retry)
	if err == nil {
		slog.Warn("a thread goes on from checkpoints that PostgreSQL has not heard of; was it restored from an older backup?", "thread_id", job.ThreadID)
	}
	return err
}

// WasPaused reports whether the thread was interrupted when the claim's run began.
func (q *Queue) WasPaused(ctx context.Context, claim execution.Claim) (bool, error) {
	const query = `SELECT resting_status = $2 FROM cairn.threads WHERE storage_key = $1`
	return db.One(ctx, q.db, pgx.RowTo[bool], query, claim.Key, execution.ThreadInterrupted)
}

// ReplaceStateRef gives a claimed thread another reference to the same state.
func (q *Queue) ReplaceStateRef(ctx context.Context, claim execution.Claim, state checkpoints.StateRef) error {
	return q.withClaim(ctx, claim, func(ctx context.Context, tx db.Querier) error {
		_, err := tx.Exec(ctx, `UPDATE cairn.threads SET state = $2 WHERE thread_id = $1`, claim.ThreadID, []byte(state))
		return err
	})
}

// withClaim runs fn in a transaction that holds the thread's lock, and waits out an outage.
// It returns checkpoints.ErrFenced if the claim has ended, unless that may be the work of a try whose answer was lost.
func (q *Queue) withClaim(ctx context.Context, claim execution.Claim, fn func(context.Context, db.Querier) error) error {
	return q.retryWithClaim(ctx, claim, false, fn, func(context.Context, db.Querier) (bool, error) { return true, nil })
}

// retryWithClaim is withClaim for a caller who can tell whether a try whose answer was lost has committed.
// inDoubt says that the caller has made such a try already.
func (q *Queue) retryWithClaim(ctx context.Context, claim execution.Claim, inDoubt bool,
	fn func(context.Context, db.Querier) error, committed func(context.Context, db.Querier) (bool, error),
) error {
	const lock = `SELECT true FROM cairn.threads WHERE storage_key = $1 AND epoch = $2 AND lease_until IS NOT NULL FOR NO KEY UPDATE`
	try := db.WithTimeout(releaseTimeout, func(ctx context.Context) error {
		return q.db.Tx(ctx, func(tx db.Querier) error {
			_, err := db.One(ctx, tx, pgx.RowTo[bool], lock, claim.Key, claim.Epoch)
			if err == nil {
				err = fn(ctx, tx)
				inDoubt = inDoubt || err == nil
				return err
			}
			if !errors.Is(err, pgx.ErrNoRows) {
				return err
			}
			if inDoubt {
				if done, err := committed(ctx, tx); done || err != nil {
					return err
				}
			}
			return checkpoints.ErrFenced
		})
	})
	return db.Retry(ctx, func() error { return try(ctx) })
}
