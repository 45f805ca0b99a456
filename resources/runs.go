package resources

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// The statuses of a run. A run that is rolled back is deleted, so only its ending has that status.
const (
	runPending     = "pending"
	runRunning     = "running"
	RunSuccess     = "success"
	RunError       = "error"
	RunTimeout     = "timeout"
	RunInterrupted = "interrupted"
	RunRollback    = "rollback"
)

// The topics of notices.
const (
	// TopicQueue says that a run may be ready to claim.
	TopicQueue = "queue"
	// TopicRuns says that a run was cancelled, has ended, or has gained a listener.
	TopicRuns = "runs"
)

// Run is a row of the runs table.
type Run struct {
	ID, ThreadID, AssistantID uuid.UUID
	Status                    string
	Metadata                  jsonx.Object
	Kwargs                    Kwargs
	MultitaskStrategy         string
	// Attempt counts claims, Failures those that count against the retry limit, and
	// SharedCrashes the deaths of workers that had other work too.
	Attempt, Failures, SharedCrashes int
	CancelAction, CancelReason       string
	Error                            []byte
	CheckpointID                     string
	CreatedAt, UpdatedAt             time.Time
	StartedAt                        *time.Time
}

const runColumns = `r.run_id, r.thread_id, r.assistant_id, r.status, r.metadata, r.kwargs::text AS secret_kwargs, r.multitask_strategy,
	r.attempt, r.failures, r.shared_crashes, coalesce(r.cancel_action, ''), coalesce(r.cancel_reason, ''), r.error::text AS secret_error,
	coalesce(r.checkpoint_id, ''), r.created_at, r.updated_at, r.started_at`

// isActive is the condition of the index runs_active.
const isActive = `status IN ('pending', 'running')`

var scanRun = pgx.RowToStructByPos[Run]

// Active reports whether the run has yet to end.
func (r Run) Active() bool { return r.Status == runPending || r.Status == runRunning }

// Object is the run as clients see it.
func (r Run) Object() jsonx.Object {
	object := jsonx.Object{
		"run_id": jsonx.Encode(r.ID), "thread_id": jsonx.Encode(r.ThreadID), "assistant_id": jsonx.Encode(r.AssistantID),
		"status": jsonx.Encode(r.Status), "metadata": r.Metadata.JSON(), "kwargs": jsonx.Encode(r.Kwargs.shown()),
		"multitask_strategy": jsonx.Encode(r.MultitaskStrategy), "attempt": jsonx.Encode(r.Attempt), "error": r.Error,
		"created_at": jsonx.Time(r.CreatedAt), "updated_at": jsonx.Time(r.UpdatedAt), "cancel_reason": nil,
		"langsmith_session_name": nil,
	}
	if r.Kwargs.Tracer != nil {
		object["langsmith_session_name"] = jsonx.Encode(r.Kwargs.Tracer.ProjectName)
	}
	if r.CancelReason != "" {
		object["cancel_reason"] = jsonx.Encode(r.CancelReason)
	}
	return object
}

// Runs keeps runs.
type Runs struct {
	db         *db.DB
	notices    *db.Notices
	assistants *Assistants
	queue      *Queue
	durability string
	limit      queueLimit
}

// NewRuns returns runs that get the given durability unless they name one.
func NewRuns(assistants *Assistants, queue *Queue, durability string) *Runs {
	return &Runs{db: queue.db, notices: queue.notices, assistants: assistants, queue: queue, durability: durability}
}

// Get returns a run and its thread. With uuid.Nil the run may be of any thread.
func (r *Runs) Get(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (Run, Thread, error) {
	run, err := getRun(ctx, r.db, id)
	if err == nil && threadID != uuid.Nil && run.ThreadID != threadID {
		err = pgx.ErrNoRows
	}
	if err != nil {
		return Run{}, Thread{}, orNotFound(err, "run", id)
	}
	c := listing.VisibleTo(caller.Threads()).And("thread_id = ?", run.ThreadID)
	thread, err := db.One(ctx, r.db, scanThread, `SELECT `+threadColumns+` FROM cairn.threads`+c.Where(), c.Args...)
	if err != nil {
		return Run{}, Thread{}, orNotFound(err, "run", id)
	}
	return run, thread, nil
}

func getRun(ctx context.Context, q db.Querier, id uuid.UUID) (Run, error) {
	return db.One(ctx, q, scanRun, `SELECT `+runColumns+` FROM cairn.runs r WHERE run_id = $1`, id)
}

// RunSearch is a page of a thread's runs.
type RunSearch struct {
	listing.Page
	Status string   `json:"status" enums:"pending,running,success,error,timeout,interrupted"`
	Select []string `json:"select" enums:"run_id,thread_id,assistant_id,status,metadata,kwargs,multitask_strategy,attempt,error,cancel_reason,created_at,updated_at"`
}

// List returns a thread's runs, newest first.
func (r *Runs) List(ctx context.Context, caller auth.Caller, threadID uuid.UUID, search RunSearch) (listing.Rows[Run], error) {
	if _, err := getThread(ctx, r.db, caller, threadID, ""); err != nil {
		return listing.Rows[Run]{}, err
	}
	c := listing.VisibleTo(nil).And("thread_id = ?", threadID)
	if search.Status != "" {
		c.And("status = ?", search.Status)
	}
	return listing.Query[Run]{
		Select: `SELECT ` + runColumns + ` FROM cairn.runs r`, Scan: scanRun,
		Conditions: c, Direction: "desc", OrderBy: []string{"created_at", "run_id"},
	}.Page(ctx, r.db, search.Page)
}

// GraphConfig is the config that a thread's graph is made with outside runs: its
// last run's, so that a factory builds the same graph again, or else its assistant's.
func (r *Runs) GraphConfig(ctx context.Context, thread Thread) (jsonx.Object, error) {
	if last, err := lastConfig(ctx, r.db, thread); err != nil {
		return nil, err
	} else if last != nil {
		return withOwnUserID(last, auth.ActorOf(ctx)), nil
	}
	assistant, err := r.assistants.Get(ctx, auth.System.With(auth.AssistantsRead, auth.ActorOf(ctx).Assistants()), thread.Metadata.Text("assistant_id"))
	if err != nil || assistant.GraphID != thread.GraphID() {
		assistant = Assistant{ID: DefaultAssistantID(thread.GraphID()), GraphID: thread.GraphID()}
	}
	config := assistant.GraphConfig()
	config["configurable"] = jsonx.Merge(jsonx.AsObject(config["configurable"]), jsonx.Object{"thread_id": jsonx.Encode(thread.ID)}).JSON()
	return withOwnUserID(config, auth.ActorOf(ctx)), nil
}

// withOwnUserID is for a stored config, which may be a former owner's or have come with an archive.
func withOwnUserID(config jsonx.Object, actor auth.Actor) jsonx.Object {
	if actor.CheckUserID(config, nil) == nil {
		return config
	}
	configurable := jsonx.Merge(jsonx.AsObject(config["configurable"]), jsonx.Object{"user_id": jsonx.Encode(actor.Owner)})
	return jsonx.Merge(config, jsonx.Object{"configurable": configurable.JSON()})
}

// StillActive returns those of the runs that have yet to end.
func (r *Runs) StillActive(ctx context.Context, ids []uuid.UUID) ([]uuid.UUID, error) {
	return db.All(ctx, r.db, pgx.RowTo[uuid.UUID], `SELECT run_id FROM cairn.runs WHERE run_id = ANY($1) AND `+isActive, ids)
}
