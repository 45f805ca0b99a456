package queue

import (
	"context"
	"encoding/json"
	"strconv"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// statelessEnding is kept after a stateless run's thread is deleted, for a client that asks for the run's outcome later.
type statelessEnding struct {
	Run execution.Run
	// Thread has only its ID, Key and Epoch.
	Thread execution.Thread
	Result json.RawMessage
}

// endStateless removes a stateless run's thread. An Idempotency-Key keeps its result, for a repeat.
func endStateless(ctx context.Context, tx db.Querier, run execution.Run, result json.RawMessage) error {
	run.Kwargs.Actor = run.Kwargs.Actor.Public()
	const keep = `UPDATE cairn.idempotency_keys SET run = $3, result = $4 WHERE thread_id = $1 AND run_id = $2`
	keys, err := tx.Exec(ctx, keep, run.ThreadID, run.ID, db.Secret(jsonx.Encode(run)), db.Secret(result))
	if err != nil {
		return err
	}
	// The ending is kept if a client may not get the run's events: it can rejoin, the run never started, or the request can be repeated.
	if run.Kwargs.Resumable || run.Attempt == 0 || keys.RowsAffected() > 0 {
		if err := keepEnding(ctx, tx, run, result); err != nil {
			return err
		}
	}
	_, err = DeleteThreads(ctx, tx, listing.VisibleTo(nil).And("thread_id = ?", run.ThreadID), true)
	return err
}

// keepEnding must come before the run's thread is deleted.
func keepEnding(ctx context.Context, tx db.Querier, run execution.Run, result json.RawMessage) error {
	const query = `
		INSERT INTO cairn.stateless_endings (run_id, storage_key, epoch, metadata_index, run, result)
		SELECT $2, storage_key, epoch, metadata_index, $3, $4 FROM cairn.threads WHERE thread_id = $1`
	_, err := tx.Exec(ctx, query, run.ThreadID, run.ID, db.Secret(jsonx.Encode(run)), db.Secret(result))
	return err
}

// statelessEnding looks one up for a caller who could see the run's thread. With uuid.Nil for threadID that may be any thread.
func (q *Queue) statelessEnding(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (statelessEnding, error) {
	c := listing.VisibleTo(caller.Threads()).And("run_id = ?", id)
	query := `SELECT storage_key, epoch, run::text AS secret_run, result::text AS secret_result FROM cairn.stateless_endings` + c.Where()
	ending, err := db.One(ctx, q.db, func(row pgx.CollectableRow) (e statelessEnding, err error) {
		err = row.Scan(&e.Thread.Key, &e.Thread.Epoch, &e.Run, (*[]byte)(&e.Result))
		e.Thread.ID = e.Run.ThreadID
		return e, err
	}, query, c.Args...)
	if err == nil && threadID != uuid.Nil && ending.Run.ThreadID != threadID {
		err = pgx.ErrNoRows
	}
	if err != nil {
		return statelessEnding{}, execution.OrNotFound(err, "run", id)
	}
	return ending, nil
}

// Find is Get for a client that wants a run's outcome. It also finds a stateless run whose ending is kept, and only then returns a result.
func (q *Queue) Find(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (execution.Run, execution.Thread, json.RawMessage, error) {
	run, thread, err := q.Get(ctx, caller, threadID, id)
	if !fault.Is(err, fault.NotFound) {
		return run, thread, nil, err
	}
	ending, err := q.statelessEnding(ctx, caller, threadID, id)
	return ending.Run, ending.Thread, ending.Result, err
}

// DeleteThreads removes a batch of threads. The same commit records that their checkpoints are to be deleted, so a crash cannot orphan those.
// endOfStateless keeps the events and the webhook, which have yet to reach the run's clients.
func DeleteThreads(ctx context.Context, tx db.Querier, c *listing.Conditions, endOfStateless bool) ([]int64, error) {
	spare := strconv.FormatBool(endOfStateless)
	query := `
		WITH gone AS (
			DELETE FROM cairn.threads WHERE thread_id = ANY (ARRAY(SELECT thread_id FROM cairn.threads` + c.Where() + ` LIMIT 200 FOR UPDATE))
			RETURNING thread_id, storage_key
		), forgotten AS (
			DELETE FROM cairn.idempotency_keys WHERE thread_id = ANY (ARRAY(SELECT thread_id FROM gone)) AND run IS NULL
		), unsent AS (
			DELETE FROM cairn.webhook_deliveries WHERE NOT ` + spare + ` AND thread_id = ANY (ARRAY(SELECT thread_id FROM gone))
		)
		INSERT INTO cairn.deletions (storage_key, thread_id, keep_events)
		SELECT storage_key, thread_id, ` + spare + ` FROM gone RETURNING storage_key`
	return db.All(ctx, tx, pgx.RowTo[int64], query, c.Args...)
}
