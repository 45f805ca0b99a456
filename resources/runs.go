package resources

import (
	"context"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// Runs creates, follows, cancels and deletes runs.
type Runs struct {
	db         *db.DB
	queue      *queue.Queue
	graphs     *queue.Graphs
	saver      checkpoints.Saver
	assistants *Assistants
	editor     *Editor
	runner     Starter
	feeds      *feed.Feeds
	webhooks   *webhooks.Outbox
	durability string
	limit      *queue.Limit
}

// Starter starts new runs on this replica. It is a *runner.Runner.
type Starter interface {
	WithSlot(create func(held bool) *queue.Job)
	WakeAfter(delay time.Duration)
}

// RunOptions is what Runs needs beside the other resources.
type RunOptions struct {
	Runner Starter
	Feeds  *feed.Feeds
	// Webhooks is nil if they are disabled.
	Webhooks *webhooks.Outbox
	// Durability is for the runs that name none.
	Durability string
	// MaxQueued is how many runs may wait, or 0 for any number.
	MaxQueued int
}

// NewRuns returns the runs on the threads of others.
func NewRuns(others Resources, o RunOptions) *Runs {
	threads := others.Threads
	return &Runs{
		db: threads.db, queue: threads.queue, graphs: threads.graphs, saver: threads.saver, assistants: others.Assistants, editor: others.Editor,
		runner: o.Runner, feeds: o.Feeds, webhooks: o.Webhooks, durability: o.Durability, limit: queue.NewLimit(o.MaxQueued),
	}
}

// Get returns a run and its thread. With uuid.Nil for threadID the run may be of any thread.
func (r *Runs) Get(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (execution.Run, execution.Thread, error) {
	return r.queue.Get(ctx, caller, threadID, id)
}

// Backlog counts the active runs of all replicas.
func (r *Runs) Backlog(ctx context.Context) (queue.Backlog, error) { return r.queue.Backlog(ctx) }

// ThreadOfKey returns the thread that a request with the key has made or run on, or uuid.Nil if there was no such request.
func (r *Runs) ThreadOfKey(ctx context.Context, once *queue.Idempotency) (uuid.UUID, error) {
	return r.queue.ThreadOfKey(ctx, once)
}

// RunSearch is a page of a thread's runs.
type RunSearch struct {
	listing.Page
	Status string   `json:"status" enums:"pending,running,success,error,timeout,interrupted"`
	Select []string `json:"select" enums:"run_id,thread_id,assistant_id,status,metadata,kwargs,multitask_strategy,attempt,error,cancel_reason,created_at,updated_at,langsmith_session_name,priority,refused_resume"`
}

// List returns a thread's runs, newest first.
func (r *Runs) List(ctx context.Context, caller auth.Caller, threadID uuid.UUID, search RunSearch) (listing.Rows[execution.Run], error) {
	if _, err := execution.GetThread(ctx, r.db, caller, threadID); err != nil {
		return listing.Rows[execution.Run]{}, err
	}
	c := listing.VisibleTo(nil).And("thread_id = ?", threadID)
	if search.Status != "" {
		c.And("status = ?", search.Status)
	}
	return listing.Query[execution.Run]{
		Select: `SELECT ` + execution.RunColumns + ` FROM cairn.runs r`, Scan: execution.ScanRun,
		Conditions: c, Direction: "desc", OrderBy: []string{"created_at", "run_id"},
	}.Page(ctx, r.db, search.Page)
}

// Cancel stops one run. With wait it returns once the run has stopped.
func (r *Runs) Cancel(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID, cancellation queue.Cancellation, wait bool) error {
	var followed *feed.RunFeed
	if wait {
		var err error
		if followed, err = r.Follow(ctx, caller, threadID, id, events.Live); err != nil {
			return err
		}
		defer followed.Close()
	}
	cancellation.Runs = []uuid.UUID{id}
	reached, err := r.queue.Cancel(ctx, caller, threadID, cancellation)
	if err != nil {
		return err
	}
	if reached == 0 {
		run, _, err := r.queue.Get(ctx, caller, threadID, id)
		if err != nil {
			return err
		}
		// Clients of the official server expect 404, and take it to mean that nothing is left to stop.
		return fault.New(fault.NotFound, "run %s cannot be cancelled: it has already ended, as %s", id, run.Status)
	}
	if wait {
		err = followed.WaitUntilOver(ctx)
	}
	return err
}

// CancelSome stops those of a thread's named runs that are active. It fails only if none of them exists.
func (r *Runs) CancelSome(ctx context.Context, caller auth.Caller, threadID uuid.UUID, cancellation queue.Cancellation) error {
	reached, err := r.queue.Cancel(ctx, caller, threadID, cancellation)
	if err != nil || reached > 0 {
		return err
	}
	for _, id := range cancellation.Runs {
		if _, _, err = r.queue.Get(ctx, caller, threadID, id); !fault.Is(err, fault.NotFound) {
			break
		}
	}
	return err
}

// CancelEverywhere stops the selected runs on every thread that the caller may see.
func (r *Runs) CancelEverywhere(ctx context.Context, caller auth.Caller, cancellation queue.Cancellation) error {
	return r.queue.CancelEverywhere(ctx, caller, cancellation)
}

// Delete removes a run that has ended, and its checkpoints as far as later ones do not need them.
func (r *Runs) Delete(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) error {
	run, _, err := r.Get(ctx, caller, threadID, id)
	if err != nil {
		return err
	}
	if run.Active() {
		return fault.New(fault.Conflict, "run %s is %s: cancel it first", id, run.Status)
	}
	return r.editor.Edit(ctx, caller, threadID, func(ctx context.Context, edit *Edit) (queue.Change, error) {
		if run.Attempt == 0 {
			return queue.Change{DeletedRun: id, Untouched: true}, r.restoreGraph(ctx, edit, id)
		}
		// Only the graph can say what state is left. If no replica has it, the stored state is marked as out of date.
		if err := r.graphs.RequireLocal(edit.Thread.GraphID()); fault.Is(err, fault.Unavailable) {
			return Untouched, err
		}
		if err := edit.Host.Writer.DeleteRuns(ctx, []uuid.UUID{id}, edit.Host.StateRef); err != nil {
			return queue.Change{}, err
		}
		if err := r.restoreGraph(ctx, edit, id); err != nil {
			return queue.Change{}, err
		}
		return queue.Change{DeletedRun: id, Rendering: edit.Render(ctx)}, nil
	})
}

// restoreGraph gives a thread the graph that it had before a run whose checkpoints have just been deleted.
func (r *Runs) restoreGraph(ctx context.Context, edit *Edit, run uuid.UUID) error {
	var restore queue.GraphRestore
	// A head that cannot be read must not keep a run from being deleted.
	if head, _ := edit.Host.Reader.Get(ctx, "", ""); head != nil {
		restore.Head = jsonx.AsObject(head.Metadata)
	}
	thread, err := r.queue.RestoreGraph(ctx, edit.Thread.Claim(), run, restore)
	if err == nil {
		edit.Thread.Metadata = thread.Metadata
	}
	return err
}
