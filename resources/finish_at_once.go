package resources

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/internal/db"
)

// finishing is what is known of the tries at ending a run.
type finishing struct {
	// done says that one has committed, and tried that one may have.
	done, tried    bool
	shared, queued bool
}

// flushAndTry commits the run's last checkpoints. The usual run ends in the same statement.
func (q *Queue) flushAndTry(ctx context.Context, job Job, ending Ending) (f finishing, err error) {
	f.shared = job.Shared
	switch {
	case ending.Writer == nil:
		return f, nil
	case ending.Also != nil || ending.Status == RunRollback || ending.Refused:
		return f, ending.Writer.Flush(ctx)
	}
	err = checkpoints.FlushWith(ctx, ending.Writer, func(last checkpoints.Batch) bool {
		err := db.Within(settlePatience, func(ctx context.Context) error { return q.finishAtOnce(ctx, job, ending, last, &f) })(ctx)
		if f.done, f.tried = err == nil, !errors.Is(err, pgx.ErrNoRows); !f.done && f.tried {
			slog.Debug("ending a run in one statement failed", "run_id", job.Run.ID, "error", err)
		}
		return f.done
	})
	if f.tried && errors.Is(err, checkpoints.ErrFenced) {
		// Only the answer may have been lost, and the thread's next run have begun.
		err = nil
	}
	return f, err
}

// finishStatement sees the thread's other runs as they were before it had the lock. Whoever changes those
// also changes the thread's row, so it does nothing unless the row that it locked is the one that it saw.
var finishStatement = `
	WITH locked AS MATERIALIZED (
		SELECT storage_key, epoch FROM cairn.threads
		WHERE thread_id = $1 AND storage_key = $8 AND epoch = $9 AND lease_until IS NOT NULL
			AND xmin = (SELECT xmin FROM cairn.threads WHERE thread_id = $1)
		FOR NO KEY UPDATE
	), held AS (
		UPDATE cairn.runs r SET status = $11, error = $12, checkpoint_id = $13, traceback = $14, updated_at = clock_timestamp(),
			kwargs = coalesce($16::json, kwargs), credentials_erased = true
		FROM locked t WHERE run_id = $10 AND cancel_action IS DISTINCT FROM 'rollback'
		RETURNING t.storage_key, t.epoch, ` + isSharedBeyond("$15") + ` AS shared
	), stored AS (` + postgres.InsertHeld(17) + `)
	UPDATE cairn.threads t SET ` + comeToRest + `, ` + storeRendering + `,
		status = CASE WHEN EXISTS (SELECT FROM cairn.runs WHERE thread_id = $1 AND run_id <> $10 AND ` + isActive + `) THEN 'busy' ELSE ` + restingNow + ` END
	FROM held WHERE thread_id = $1 RETURNING held.shared, status = 'busy'`

// finishAtOnce tries once. It returns pgx.ErrNoRows if it did nothing.
func (q *Queue) finishAtOnce(ctx context.Context, job Job, ending Ending, last checkpoints.Batch, f *finishing) error {
	resting, threadFault := ending.threadStatus()
	args := append(releaseArgs(job.Claim, ending.Rendering, resting, threadFault), job.Key, job.Epoch,
		job.Run.ID, ending.Status, db.Secret(ending.Error), ending.Rendering.Summary().Checkpoint.ID, db.Secret(ending.Traceback), q.replica,
		job.Run.Kwargs.erased())
	return q.db.QueryRow(ctx, finishStatement, append(args, postgres.Rows(last)...)...).Scan(&f.shared, &f.queued)
}
