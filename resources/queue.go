package resources

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// Claim is the sole right to change a thread's checkpoints, for as long as its epoch is the thread's.
type Claim struct {
	ThreadID   uuid.UUID
	Key, Epoch int64
	// StateRef is the thread's stored state when it was claimed.
	StateRef checkpoints.StateRef
}

// Claim returns the claim on a thread that ClaimThread or Threads.Create gave.
func (t Thread) Claim() Claim { return Claim{t.ID, t.Key, t.Epoch, t.StateRef} }

// Job is a claim for one attempt of a run.
type Job struct {
	Claim
	Run Run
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
	// Partial says that the run's kwargs are large, and left out until LoadKwargs.
	Partial bool
}

// Queue hands out this replica's claims, and takes them back.
type Queue struct {
	db      *db.DB
	notices *db.Notices
	replica uuid.UUID
	lease   time.Duration
}

// NewQueue returns a queue whose claims last for lease unless they are renewed.
func NewQueue(database *db.DB, notices *db.Notices, lease time.Duration) *Queue {
	return &Queue{db: database, notices: notices, replica: uuid.New(), lease: lease}
}

// isSharedBeyond says whether run r of thread t has a listener on a replica other than that of the parameter.
func isSharedBeyond(replica string) string {
	return `(coalesce(r.listener <> ` + replica + `, false) OR
		EXISTS (SELECT FROM cairn.watchers w WHERE w.storage_key = t.storage_key AND w.replica <> ` + replica + ` AND w.until > now()))`
}

var isShared = isSharedBeyond("$1")

// ClaimRequest says which runs a replica can take.
type ClaimRequest struct {
	Limit int
	// Graphs are the replica's own, and RemoteGraphs those that other replicas execute.
	Graphs, RemoteGraphs []string
	// Depth, if above 0, takes only what stands between a running run and its children of that depth:
	// those children, and the runs that are ahead of them on their threads.
	Depth int
	// Parents, if not nil, narrows Depth to the children of these runs.
	Parents []uuid.UUID
}

// canExecute says that a replica with the graphs $5 may take run r. Somebody has to end a cancelled
// run whose graph no replica has, so that is allowed too if the graph is not among the others', $6.
const canExecute = `coalesce(` + runGraph + ` = ANY($5) OR r.cancel_action IS NOT NULL AND ` + runGraph + ` <> ALL($6), true)`

// ClaimRuns claims runs: of each free thread the one that is due first.
func (q *Queue) ClaimRuns(ctx context.Context, request ClaimRequest) ([]Job, error) {
	args := []any{q.replica, request.Limit, q.lease, q.db.Keys().IDs(), request.Graphs, request.RemoteGraphs, request.Depth}
	awaited := ""
	if request.Depth > 0 {
		awaited = onAwaitedThread
		args = append(args, request.Parents)
	}
	query := `
		WITH next AS (
			SELECT r.run_id, t.thread_id, t.run_epoch
			FROM cairn.runs r JOIN cairn.threads t USING (thread_id)
			WHERE r.status = 'pending' AND r.due_at <= now() AND t.lease_until IS NULL AND NOT EXISTS (
				SELECT FROM cairn.runs o WHERE o.thread_id = r.thread_id AND o.` + isActive + `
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
			depth = greatest(depth, $7)
		FROM t WHERE r.run_id = t.run_id
		RETURNING t.thread_id, t.storage_key, t.epoch, t.state, ` + claimedRunColumns + `, t.previous_epoch, NULL AS unreadable, ` + isShared + `,
			NOT t.metadata_index @> jsonb_build_object('graph_id', ` + runGraph + `, 'assistant_id', r.assistant_id), r.depth, ` + isLarge
	type row struct {
		Claim
		Run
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

// ClaimThread claims a thread for work that is not a run. It refuses one that is claimed or has an active run.
func (q *Queue) ClaimThread(ctx context.Context, caller auth.Caller, id uuid.UUID) (thread Thread, err error) {
	err = q.db.Tx(ctx, func(tx db.Querier) error {
		if thread, err = lockThread(ctx, tx, caller, id); err != nil {
			return err
		}
		if thread.Status == threadBusy {
			return fault.New(fault.Conflict, "thread %s has a pending or running run: wait for it or cancel it first", id)
		}
		if thread.Claimed {
			return fault.New(fault.Conflict, "thread %s: %w", id, ErrClaimed)
		}
		const query = `UPDATE cairn.threads SET epoch = epoch + 1, lease_until = now() + $2::interval WHERE thread_id = $1 RETURNING ` + threadColumns
		thread, err = db.One(ctx, tx, scanThread, query, id, q.lease)
		return err
	})
	return thread, err
}

// ErrClaimed means that other work that is not a run holds the thread, usually for a moment.
var ErrClaimed = errors.New("another change to it is in progress")

func splitClaims(claims []Claim) (keys, epochs []int64) {
	for _, claim := range claims {
		keys, epochs = append(keys, claim.Key), append(epochs, claim.Epoch)
	}
	return keys, epochs
}

// Renew extends the claims that still hold, even past their lease if nobody has
// reaped them. Locked threads come last, so that one cannot hold up the rest.
func (q *Queue) Renew(ctx context.Context, claims []Claim) error {
	const query = `
		UPDATE cairn.threads SET lease_until = now() + $3::interval WHERE thread_id IN (
			SELECT thread_id FROM cairn.threads JOIN unnest($1::bigint[], $2::bigint[]) c (storage_key, epoch) USING (storage_key, epoch)
			WHERE lease_until IS NOT NULL FOR NO KEY UPDATE OF threads SKIP LOCKED)
		RETURNING storage_key, epoch`
	const waiting = `
		UPDATE cairn.threads SET lease_until = clock_timestamp() + $3::interval
		WHERE storage_key = $1 AND epoch = $2 AND lease_until IS NOT NULL`
	type held struct{ Key, Epoch int64 }
	keys, epochs := splitClaims(claims)
	renewed, err := db.All(ctx, q.db, pgx.RowToStructByPos[held], query, keys, epochs, q.lease)
	for _, claim := range claims {
		if err == nil && !slices.Contains(renewed, held{claim.Key, claim.Epoch}) {
			_, err = q.db.Exec(ctx, waiting, claim.Key, claim.Epoch, q.lease)
		}
	}
	return err
}

// Standing is the news on a claim that still holds.
type Standing struct {
	Key, Epoch                 int64
	CancelAction, CancelReason string
	Shared                     bool
}

// Standings leaves out the claims that have been lost.
func (q *Queue) Standings(ctx context.Context, claims []Claim) ([]Standing, error) {
	query := `
		SELECT storage_key, epoch, coalesce(r.cancel_action, ''), coalesce(r.cancel_reason, ''), ` + isShared + `
		FROM cairn.threads t JOIN unnest($2::bigint[], $3::bigint[]) c (storage_key, epoch) USING (storage_key, epoch)
		LEFT JOIN cairn.runs r ON r.thread_id = t.thread_id AND r.status = 'running'`
	keys, epochs := splitClaims(claims)
	rows, err := q.db.Query(ctx, query, q.replica, keys, epochs)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Standing])
}

// ConfirmClaims returns checkpoints.ErrFenced if there are claims, and all have been lost.
func ConfirmClaims(ctx context.Context, q db.Querier, claims []Claim) error {
	if len(claims) == 0 {
		return nil
	}
	const query = `SELECT EXISTS (SELECT FROM cairn.threads JOIN unnest($1::bigint[], $2::bigint[]) c (storage_key, epoch) USING (storage_key, epoch))`
	keys, epochs := splitClaims(claims)
	held, err := db.One(ctx, q, pgx.RowTo[bool], query, keys, epochs)
	if err == nil && !held {
		return checkpoints.ErrFenced
	}
	return err
}

// AnyExpired reports whether Reap has something to do.
func (q *Queue) AnyExpired(ctx context.Context) (expired bool, err error) {
	err = q.db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM cairn.threads WHERE lease_until < now())`).Scan(&expired)
	return expired, err
}

// Reap ends claims whose lease has run out, and puts their runs back in the queue at the cost of an attempt.
func (q *Queue) Reap(ctx context.Context) (int, error) {
	const lost = `'{"error":"ServerLost","message":"the server that ran it stopped answering"}'`
	query := `
		WITH reaped AS (
			UPDATE cairn.threads SET epoch = epoch + 1, lease_until = NULL
			WHERE thread_id IN (SELECT thread_id FROM cairn.threads WHERE lease_until < now() LIMIT 1000 FOR UPDATE SKIP LOCKED)
			RETURNING thread_id
		), requeued AS (
			UPDATE cairn.runs SET status = 'pending', failures = failures + 1, updated_at = now(),
				error = ` + lost + `, ` + noteSetback(lost) + `
			WHERE thread_id IN (SELECT thread_id FROM reaped) AND status = 'running'
		)
		SELECT count(*) FROM reaped`
	var reaped int
	if err := q.db.QueryRow(ctx, query).Scan(&reaped); err != nil {
		return 0, err
	}
	if reaped > 0 {
		q.notices.Send(TopicQueue, "")
	}
	return reaped, nil
}

// Watch records that this replica has clients that follow the threads, for the next while.
func (q *Queue) Watch(ctx context.Context, keys []int64, while time.Duration) error {
	const query = `
		INSERT INTO cairn.watchers SELECT key, $2, now() + $3::interval FROM unnest($1::bigint[]) key ORDER BY key
		ON CONFLICT (storage_key, replica) DO UPDATE SET until = excluded.until RETURNING true`
	_, err := db.All(ctx, q.db, pgx.RowTo[bool], query, keys, q.replica, while)
	return err
}

// Tidy removes a batch of the watchers, stateless endings and idempotency keys that have expired.
func (q *Queue) Tidy(ctx context.Context, eventRetention time.Duration) error {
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
