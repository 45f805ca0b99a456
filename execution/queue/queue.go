// Package queue decides who may work on a thread. It enqueues, claims, cancels and ends runs, and keeps the leases of claims.
//
// Once their rows exist, it alone changes the status of a run or a thread, and a thread's lease and stored state.
package queue

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/loop"
)

// The topics of notices. A notice only says "look now": the tables are the truth.
const (
	// TopicQueue says that a run may be ready to claim.
	TopicQueue = "queue"
	// TopicRuns says that a run was cancelled, has ended, or has gained a listener.
	TopicRuns = "runs"
)

// ErrClaimed means that work other than a run holds the thread, usually for a moment.
var ErrClaimed = errors.New("another change to it is in progress")

// Queue hands out this replica's claims, and takes them back.
type Queue struct {
	db      *db.DB
	notices *db.Notices
	replica uuid.UUID
	lease   time.Duration
}

// New returns a queue whose claims last for lease unless they are renewed.
func New(database *db.DB, notices *db.Notices, lease time.Duration) *Queue {
	return &Queue{db: database, notices: notices, replica: uuid.New(), lease: lease}
}

// Replica is the id of this replica.
func (q *Queue) Replica() uuid.UUID { return q.replica }

// Lease is how long a claim lasts unless it is renewed.
func (q *Queue) Lease() time.Duration { return q.lease }

// Job is a claim for one attempt of a run.
type Job struct {
	execution.Claim
	Run execution.Run
	// PreviousEpoch is that of the thread's attempt before this one.
	PreviousEpoch int64
	// Shared says that a client on another replica follows the run.
	Shared bool
	// Unreadable is set if the run's kwargs do not decrypt.
	Unreadable error
	// SwitchesGraph says that the thread's metadata names another graph or assistant than the run's.
	SwitchesGraph bool
	// Depth is 0 unless the run is a child of another.
	Depth int
	// Partial says that the run's kwargs, metadata and error are left out until LoadKwargs.
	Partial bool
}

// ClaimRequest says which runs a replica can take.
type ClaimRequest struct {
	Limit int
	// Graphs are the replica's own, and RemoteGraphs those that other replicas execute.
	Graphs, RemoteGraphs []string
	// Release is the replica's, and Grace is Graphs.Grace.
	Release string
	Grace   time.Duration
	// Depth, if above 0, takes only what stands between a running run and its children of that depth:
	// those children, and the runs that are ahead of them on their threads.
	Depth int
	// Parents, if not nil, narrows Depth to the children of these runs.
	Parents []uuid.UUID
}

// canExecute says that a replica with the graphs $5 and the release $8 may take run r of thread t. Somebody has to end
// a cancelled run whose graph no replica has, so that is allowed too if the graph is not among the others', $6.
var canExecute = `coalesce(` + RunGraph + ` = ANY($5) OR r.cancel_action IS NOT NULL AND ` + RunGraph + ` <> ALL($6), true)
	AND (NOT EXISTS (SELECT FROM live_releases WHERE name <> $8) OR coalesce(` + releases.ForRun(RunGraph, "$8") + ` = $8, true))`

// ClaimRuns claims up to Limit runs. Of each free thread it takes only the run that is due first.
func (q *Queue) ClaimRuns(ctx context.Context, request ClaimRequest) ([]Job, error) {
	args := []any{q.replica, request.Limit, q.lease, q.db.Keys().IDs(), request.Graphs, request.RemoteGraphs, request.Depth, request.Release, request.Grace}
	awaited, partial := "", isLarge
	if q.db.Keys().HasHandlers() {
		partial = "true"
	}
	if request.Depth > 0 {
		awaited = onAwaitedThread
		args = append(args, request.Parents)
	}
	query := `
		WITH ` + releases.RoutingTables("$1", "$9") + `, next AS (
			SELECT r.run_id, t.thread_id, t.run_epoch
			FROM cairn.runs r JOIN cairn.threads t USING (thread_id)
			WHERE r.status = 'pending' AND r.due_at <= now() AND t.lease_until IS NULL AND NOT EXISTS (
				SELECT FROM cairn.runs o WHERE o.thread_id = r.thread_id AND o.` + execution.IsActive + `
					AND (o.status = 'running' OR (o.due_at, o.run_id) < (r.due_at, r.run_id)))
				-- A replica that lacks a key leaves the runs to those that have it.
				AND NOT EXISTS (SELECT FROM cairn.encryption_keys WHERE key_id <> ALL($4))
				AND ` + canExecute + ` ` + awaited + `
			ORDER BY r.due_at, r.run_id LIMIT $2 FOR UPDATE OF t, r SKIP LOCKED
		), t AS (
			UPDATE cairn.threads t SET epoch = epoch + 1, run_epoch = epoch + 1, lease_until = now() + $3::interval
			FROM next WHERE t.thread_id = next.thread_id
			RETURNING t.thread_id, t.storage_key, t.epoch, t.state, t.metadata_index, next.run_epoch AS previous_epoch, next.run_id
		)
		UPDATE cairn.runs r SET status = 'running', attempt = attempt + 1, started_at = coalesce(started_at, now()), updated_at = now(),
			depth = greatest(depth, $7), release = nullif($8, '')
		FROM t WHERE r.run_id = t.run_id
		RETURNING t.thread_id, t.storage_key, t.epoch, t.state, ` + claimedRunColumns(partial) + `, t.previous_epoch, NULL AS unreadable, ` + isShared + `,
			NOT t.metadata_index @> jsonb_build_object('graph_id', ` + RunGraph + `, 'assistant_id', r.assistant_id), r.depth, ` + partial
	type row struct {
		execution.Claim
		execution.Run
		PreviousEpoch int64
		Unreadable    error
		Shared        bool
		SwitchesGraph bool
		Depth         int
		Partial       bool
	}
	rows, err := q.db.Query(ctx, query, args...)
	if err != nil {
		return nil, fmt.Errorf("claim runs: %w", err)
	}
	return pgx.CollectRows(rows, func(scanned pgx.CollectableRow) (Job, error) {
		r, err := pgx.RowToStructByPos[row](scanned)
		return Job{r.Claim, r.Run, r.PreviousEpoch, r.Shared, r.Unreadable, r.SwitchesGraph, r.Depth, r.Partial}, err
	})
}

// isLarge says that the kwargs of run r may take long to fetch and decode. The size is that after compression.
const isLarge = `pg_column_size(r.kwargs) > 65536`

// claimedRunColumns leaves out what is large or needs the project's handlers, if the SQL partial holds. A lease is not renewed until
// its claim has been decoded, and the replica claims nothing else meanwhile, so that is fetched afterwards by LoadKwargs.
func claimedRunColumns(partial string) string {
	columns := execution.RunColumns
	for _, column := range []string{`r.kwargs::text`, `r.metadata`, `r.error::text`} {
		columns = strings.Replace(columns, column, `CASE WHEN NOT `+partial+` THEN `+column+` END`, 1)
	}
	return columns
}

// LoadKwargs completes a job that is Partial. It waits out an outage. The caller must keep the claim's lease renewed.
func (q *Queue) LoadKwargs(ctx context.Context, job Job) (Job, error) {
	const query = `SELECT ` + execution.RunColumns + `, NULL AS unreadable FROM cairn.runs r WHERE run_id = $1`
	type row struct {
		execution.Run
		Unreadable error
	}
	var found row
	err := db.Retry(ctx, func() (err error) {
		found, err = db.One(ctx, q.db, pgx.RowToStructByPos[row], query, job.Run.ID)
		return err
	})
	job.Run.Kwargs, job.Run.Metadata, job.Run.Error = found.Kwargs, found.Metadata, found.Error
	job.Partial, job.Unreadable = false, found.Unreadable
	return job, err
}

// ClaimThread claims a thread for work that is not a run. It refuses one that is claimed or has an active run.
func (q *Queue) ClaimThread(ctx context.Context, caller auth.Caller, id uuid.UUID) (thread execution.Thread, err error) {
	err = q.db.Tx(ctx, func(tx db.Querier) error {
		if thread, err = execution.LockThread(ctx, tx, caller, id); err != nil {
			return err
		}
		if thread.Status == execution.ThreadBusy {
			return fault.New(fault.Conflict, "thread %s has a pending or running run: wait for it or cancel it first", id)
		}
		if thread.Claimed {
			return fault.New(fault.Conflict, "thread %s: %w", id, ErrClaimed)
		}
		const query = `UPDATE cairn.threads SET epoch = epoch + 1, lease_until = now() + $2::interval WHERE thread_id = $1 RETURNING ` + execution.ThreadColumns
		thread, err = db.One(ctx, tx, execution.ScanThread, query, id, q.lease)
		return err
	})
	return thread, err
}

// RetryWhileClaimed repeats try for as long as it returns ErrClaimed.
// It gives up after two leases, by which time even the claim of a dead replica has been ended.
func (q *Queue) RetryWhileClaimed(ctx context.Context, try func() error) error {
	deadline := time.Now().Add(2 * q.lease)
	for {
		err := try()
		if !errors.Is(err, ErrClaimed) || time.Now().After(deadline) {
			return err
		}
		if loop.Sleep(ctx, 20*time.Millisecond); ctx.Err() != nil {
			return err
		}
	}
}

// hasListenerBeyond is the SQL for whether run r of thread t has a client on a replica other than the one in that parameter.
func hasListenerBeyond(replica string) string {
	return `(coalesce(r.listener <> ` + replica + `, false) OR
		EXISTS (SELECT FROM cairn.watchers w WHERE w.storage_key = t.storage_key AND w.replica <> ` + replica + ` AND w.until > now()))`
}

var isShared = hasListenerBeyond("$1")

// Watch records that this replica has clients that follow the threads, for the given time.
func (q *Queue) Watch(ctx context.Context, keys []int64, term time.Duration) error {
	const query = `
		INSERT INTO cairn.watchers (storage_key, replica, until) SELECT key, $2, now() + $3::interval FROM unnest($1::bigint[]) key ORDER BY key
		ON CONFLICT (storage_key, replica) DO UPDATE SET until = excluded.until RETURNING true`
	_, err := db.All(ctx, q.db, pgx.RowTo[bool], query, keys, q.replica, term)
	return err
}

// DeleteExpired removes a batch of the watchers, stateless endings and idempotency keys that have expired.
func (q *Queue) DeleteExpired(ctx context.Context, eventRetention time.Duration) error {
	const query = `
		WITH watchers AS (
			DELETE FROM cairn.watchers WHERE ctid IN (SELECT ctid FROM cairn.watchers WHERE until < now() LIMIT 10000 FOR UPDATE SKIP LOCKED)
		), endings AS (
			DELETE FROM cairn.stateless_endings WHERE run_id IN (
				SELECT run_id FROM cairn.stateless_endings WHERE ended_at < now() - $1::interval LIMIT 10000 FOR UPDATE SKIP LOCKED)
		)
		DELETE FROM cairn.idempotency_keys WHERE key IN (
			SELECT key FROM cairn.idempotency_keys WHERE created_at < now() - interval '24 hours' LIMIT 10000 FOR UPDATE SKIP LOCKED)`
	_, err := q.db.Exec(ctx, query, eventRetention)
	return err
}
