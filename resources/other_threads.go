package resources

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/store"
)

// otherThreads implements engines.Threads. A graph's code is the operator's own, so it may reach every thread.
type otherThreads struct{ threads *Threads }

func (o otherThreads) Reader(ctx context.Context, id uuid.UUID) (checkpoints.Reader, error) {
	// A thread that does not exist has the key 0, under which nothing is stored.
	thread, err := o.threads.Get(ctx, auth.System, id)
	if err != nil && !fault.Is(err, fault.NotFound) {
		return nil, err
	}
	return o.threads.saver.Reader(thread.Key), nil
}

func (o otherThreads) List(ctx context.Context, afterKey int64, limit int) ([]engines.ThreadKey, error) {
	const query = `SELECT thread_id, storage_key FROM cairn.threads WHERE storage_key > $1 ORDER BY storage_key LIMIT $2`
	return db.All(ctx, o.threads.db, pgx.RowToStructByPos[engines.ThreadKey], query, afterKey, limit)
}

// check keeps a replica that wakes up after a takeover from making a write that no epoch fences.
func (o otherThreads) check(ctx context.Context, fence store.Fence) error {
	return db.Retry(ctx, func() error { return fence.Check(ctx, o.threads.db) })
}

func (o otherThreads) Write(ctx context.Context, write engines.ThreadWrite) error {
	if err := o.check(ctx, write.Fence); err != nil {
		return err
	}
	if write.Create {
		if _, _, err := o.threads.Insert(ctx, auth.System, NewThread{ID: &write.ThreadID, IfExists: "do_nothing"}, 0); err != nil {
			return err
		}
	}
	err := o.threads.editor.Edit(ctx, auth.System, write.ThreadID, func(editing context.Context, edit *Edit) (queue.Change, error) {
		// The fence is checked again under this thread's claim, so whoever takes the writer's own thread over can only write here afterwards.
		if err := o.check(ctx, write.Fence); err != nil {
			return Untouched, err
		}
		if write.Run != uuid.Nil {
			const query = `INSERT INTO cairn.foreign_checkpoints (thread_id, work_id, run_id) VALUES ($1, $2, $3)`
			if _, err := o.threads.db.Exec(editing, query, write.ThreadID, edit.work, write.Run); err != nil {
				return Untouched, err
			}
		}
		if err := write.Apply(editing, edit.Host); err != nil || !write.Render {
			return queue.Change{}, err
		}
		return queue.Change{Rendering: edit.Render(editing)}, nil
	})
	return ignoreNotFound(err)
}

func (o otherThreads) Copy(ctx context.Context, request engines.ThreadCopy) error {
	if err := o.check(ctx, request.Fence); err != nil {
		return err
	}
	_, err := o.threads.Copy(ctx, auth.System, request.Source, CopyRequest{Target: request.Target, WithWorkInProgress: request.WithWorkInProgress})
	return ignoreNotFound(err)
}

// FindRuns includes the checkpoints that a run's code has put into other threads, which are marked with the ids of those edits.
func (o otherThreads) FindRuns(ctx context.Context, runs []uuid.UUID) ([]engines.RunMarks, error) {
	const query = `
		SELECT thread_id, array_agg(mark) FROM (
			SELECT thread_id, run_id FROM cairn.runs WHERE run_id = ANY ($1)
			UNION SELECT thread_id, unnest(ARRAY[work_id, run_id]) FROM cairn.foreign_checkpoints WHERE run_id = ANY ($1)
		) AS found (thread_id, mark) GROUP BY thread_id`
	return db.All(ctx, o.threads.db, pgx.RowToStructByPos[engines.RunMarks], query, runs)
}

func ignoreNotFound(err error) error {
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}
