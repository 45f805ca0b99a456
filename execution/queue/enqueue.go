package queue

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
)

// Entry is a run to add to the queue.
type Entry struct {
	Run execution.Run
	// Thread is the run's, as it was read.
	Thread execution.Thread
	// ThreadVersion is the xmin that the thread's row had then. It is "" if the row is locked.
	ThreadVersion string
	Delay         time.Duration
	Lineage       Lineage
	Routing       releases.Routing
	// Claim claims the run for this replica, whose release is Release, in the same statement. The thread must be free.
	Claim   bool
	Release string
	// Followed says that a client on this replica waits for the run's events.
	Followed bool
}

// Enqueue inserts a run and makes its thread busy. It returns the run with its times, and a job if it was claimed.
// If the thread's row no longer has the entry's version, it does nothing and returns pgx.ErrNoRows.
// Call Announce after the commit.
func (q *Queue) Enqueue(ctx context.Context, tx db.Querier, entry Entry) (execution.Run, *Job, error) {
	// The clock is read after the thread's last change, so its runs are due in the order in which they were made.
	const query = `
		WITH thread AS (
			UPDATE cairn.threads t SET status = 'busy', updated_at = now, encryption_context = $19,
				metadata = coalesce($10::json, t.metadata), metadata_index = coalesce($11::jsonb, t.metadata_index),
				epoch = t.epoch + $9::bool::int,
				run_epoch = CASE WHEN $9 THEN t.epoch + 1 ELSE t.run_epoch END,
				lease_until = CASE WHEN $9 THEN now + $12::interval ELSE t.lease_until END
			FROM clock_timestamp() now WHERE thread_id = $2 AND $14 IN ('', t.xmin::text)
			RETURNING now, storage_key
		), run AS (
			INSERT INTO cairn.runs (run_id, thread_id, assistant_id, metadata, kwargs, multitask_strategy, listener,
				due_at, created_at, updated_at, status, attempt, started_at, graph_id, replaced_graph, parent_ids, depth, release, routing)
			SELECT $1, $2, $3, $4, $5, $6, $7, now + $8::interval, now, now,
				CASE WHEN $9 THEN 'running' ELSE 'pending' END, $9::int, CASE WHEN $9 THEN now END, $15, $16, $17, $18,
				CASE WHEN $9 THEN nullif($20, '') END, nullif($21, '') FROM thread
		)
		SELECT now, (SELECT run_epoch FROM cairn.threads WHERE thread_id = $2),
			EXISTS (SELECT FROM cairn.watchers w WHERE w.storage_key = t.storage_key AND replica <> $13 AND until > now)
		FROM thread t`

	run := entry.Run
	ctx = keyring.WithContext(ctx, run.Kwargs.Actor.Encryption)
	var threadMetadata db.Document // NULL unless it changes
	var replacedGraph []byte
	if entry.Claim || entry.Thread.GraphID() == "" {
		var metadata jsonx.Object
		if metadata, replacedGraph = withGraph(entry.Thread.Metadata, run.Metadata); replacedGraph != nil {
			threadMetadata = db.Metadata(keyring.Thread, metadata)
		}
	}
	var listener *uuid.UUID
	if entry.Followed {
		listener = &q.replica
	}
	// The lease begins before the input is stored, and nobody renews it until then. Each MiB adds a second.
	kwargs := jsonx.Encode(run.Kwargs)
	lease := q.lease + time.Duration(len(kwargs)>>20)*time.Second

	job := Job{Claim: entry.Thread.Claim(), Depth: entry.Lineage.depth}
	err := tx.QueryRow(ctx, query, run.ID, run.ThreadID, run.AssistantID, db.Metadata(keyring.Run, run.Metadata), db.Secret(kwargs),
		run.MultitaskStrategy, listener, entry.Delay, entry.Claim,
		threadMetadata, db.DocumentIndex, lease, q.replica, entry.ThreadVersion,
		run.Metadata.Text("graph_id"), replacedGraph, entry.Lineage.parents, entry.Lineage.depth, keyring.ContextOf(ctx),
		entry.Release, string(entry.Routing),
	).Scan(&run.CreatedAt, &job.PreviousEpoch, &job.Shared)
	run.UpdatedAt = run.CreatedAt
	if err != nil || !entry.Claim {
		return run, nil, err
	}
	job.Epoch++
	job.Run = run
	job.Run.Status, job.Run.Attempt, job.Run.StartedAt, job.Run.Release = execution.RunRunning, 1, &run.CreatedAt, entry.Release
	return run, &job, nil
}

// Announce tells the replicas that a transaction has queued runs, cancelled some, or both.
func (q *Queue) Announce(queued, cancelled bool) {
	if queued {
		q.notices.Send(TopicQueue, "")
	}
	if cancelled {
		q.notices.Send(TopicRuns, "")
	}
}

// FindLost looks for a run whose Enqueue, outside a transaction, got no answer. It returns the zero Run if that did not commit.
// It first changes the thread's row, so an insertion that is still on its way will do nothing.
// If the insertion also claimed the run, that starts once the lease has run out.
func (q *Queue) FindLost(ctx context.Context, lost execution.Run) (found execution.Run, err error) {
	err = q.db.Tx(ctx, func(tx db.Querier) error {
		_, err := tx.Exec(ctx, `UPDATE cairn.threads SET status = status WHERE thread_id = $1`, lost.ThreadID)
		if err == nil {
			found, err = execution.GetRun(ctx, tx, lost.ID)
		}
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		return err
	})
	return found, err
}

// Get returns a run and its thread, if the caller may see that. With uuid.Nil for threadID the run may be of any thread.
func (q *Queue) Get(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (execution.Run, execution.Thread, error) {
	run, err := execution.GetRun(ctx, q.db, id)
	if err == nil && threadID != uuid.Nil && run.ThreadID != threadID {
		err = pgx.ErrNoRows
	}
	if err != nil {
		return execution.Run{}, execution.Thread{}, execution.OrNotFound(err, "run", id)
	}
	c := listing.VisibleTo(caller.Threads()).And("thread_id = ?", run.ThreadID)
	thread, err := db.One(ctx, q.db, execution.ScanThread, `SELECT `+execution.ThreadColumns+` FROM cairn.threads`+c.Where(), c.Args...)
	if err != nil {
		return execution.Run{}, execution.Thread{}, execution.OrNotFound(err, "run", id)
	}
	return run, thread, nil
}
