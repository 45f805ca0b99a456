package queue

import (
	"context"
	"errors"
	"maps"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
)

// A thread's metadata names the graph that reads its checkpoints. A run puts in its own when it starts, or when it is
// created if the thread has none yet. The run keeps what it replaced, so that removing the run can bring that back.
// GraphKeys are the keys of a thread's metadata that name its graph.
var GraphKeys = []string{"graph_id", "assistant_id"}

func sameGraph(a, b jsonx.Object) bool {
	return maps.EqualFunc(a.Only(GraphKeys), b.Only(GraphKeys), jsonx.Same)
}

// withGraph returns a thread's metadata with the graph and the assistant that source names, and
// those that it had before. The latter is nil if nothing changes.
func withGraph(metadata, source jsonx.Object) (changed jsonx.Object, replaced []byte) {
	if sameGraph(metadata, source) {
		return metadata, nil
	}
	changed = jsonx.Merge(metadata)
	for _, key := range GraphKeys {
		delete(changed, key)
	}
	return jsonx.Merge(changed, source.Only(GraphKeys)), metadata.Only(GraphKeys).JSON()
}

func setThreadMetadata(ctx context.Context, tx db.Querier, id uuid.UUID, metadata jsonx.Object) error {
	const query = `UPDATE cairn.threads SET metadata = $2, metadata_index = $3 WHERE thread_id = $1`
	_, err := tx.Exec(ctx, query, id, db.Metadata(keyring.Thread, metadata), db.DocumentIndex)
	return err
}

// AssignGraph gives a thread the graph and the assistant of a run that is about to start on it.
func (q *Queue) AssignGraph(ctx context.Context, job Job) error {
	return q.withClaim(ctx, job.Claim, func(ctx context.Context, tx db.Querier) error {
		thread, err := execution.GetThread(ctx, tx, auth.System, job.ThreadID)
		if err != nil {
			return err
		}
		metadata, replaced := withGraph(thread.Metadata, job.Run.Kwargs.Configurable())
		if replaced == nil {
			return nil
		}
		if _, err := tx.Exec(ctx, `UPDATE cairn.runs SET replaced_graph = $2 WHERE run_id = $1`, job.Run.ID, replaced); err != nil {
			return err
		}
		return setThreadMetadata(ctx, tx, thread.ID, metadata)
	})
}

// GraphRestore says how far to undo what a run did to its thread's graph.
type GraphRestore struct {
	// RunStays says that the run is not being removed. A thread that had no graph before it then keeps the run's.
	RunStays bool
	// Head is the metadata of the thread's newest checkpoint, if later work may have written that. Its graph is not taken away.
	Head jsonx.Object
}

// RestoreGraph gives a claimed thread the graph that it had before a run, once that run's checkpoints are gone. It returns the thread.
func (q *Queue) RestoreGraph(ctx context.Context, claim execution.Claim, run uuid.UUID, restore GraphRestore) (thread execution.Thread, err error) {
	err = q.withClaim(ctx, claim, func(ctx context.Context, tx db.Querier) (err error) {
		if err := restoreGraph(ctx, tx, run, restore); err != nil {
			return err
		}
		thread, err = execution.GetThread(ctx, tx, auth.System, claim.ThreadID)
		return err
	})
	return thread, err
}

// restoreGraph needs the thread's lock, and is safe to repeat.
func restoreGraph(ctx context.Context, tx db.Querier, id uuid.UUID, restore GraphRestore) error {
	const query = `
		SELECT thread_id, t.encryption_context, t.metadata AS document_thread, r.metadata AS document_run, r.replaced_graph, (
			SELECT run_id FROM cairn.runs later WHERE later.thread_id = r.thread_id AND later.started_at > coalesce(r.started_at, r.created_at)
			ORDER BY later.started_at LIMIT 1)
		FROM cairn.runs r JOIN cairn.threads t USING (thread_id) WHERE run_id = $1 AND r.replaced_graph IS NOT NULL`
	type row struct {
		ThreadID              uuid.UUID
		Encryption            keyring.Context
		Thread, Run, Replaced jsonx.Object
		NextRun               *uuid.UUID
	}
	found, err := db.One(ctx, tx, pgx.RowToStructByPos[row], query, id)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return nil
	case err != nil:
		return err
	case found.NextRun != nil:
		// A later run has started, so the thread keeps that run's graph. If it is removed too, the thread goes back to the graph from before both.
		_, err := tx.Exec(ctx, `UPDATE cairn.runs SET replaced_graph = $2 WHERE run_id = $1`, found.NextRun, []byte(found.Replaced.JSON()))
		return err
	case !sameGraph(found.Thread, found.Run), sameGraph(restore.Head, found.Run), restore.RunStays && found.Replaced.Text("graph_id") == "":
		return nil
	}
	metadata, _ := withGraph(found.Thread, found.Replaced)
	return setThreadMetadata(keyring.WithFallback(ctx, found.Encryption), tx, found.ThreadID, metadata)
}

// restoreGraphOfUnstarted comes before a rollback removes runs that never started. One of them may have given an empty thread its graph.
func restoreGraphOfUnstarted(ctx context.Context, tx db.Querier, threadID uuid.UUID, c Cancellation) error {
	const query = `SELECT run_id FROM cairn.runs WHERE thread_id = $1 AND ` + isSelected + ` AND attempt = 0 AND replaced_graph IS NOT NULL`
	ids, err := db.All(ctx, tx, pgx.RowTo[uuid.UUID], query, threadID, c.Runs, c.Status, c.Assistant)
	for _, id := range ids {
		if err := restoreGraph(ctx, tx, id, GraphRestore{}); err != nil {
			return err
		}
	}
	return err
}
