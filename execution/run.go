package execution

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/tracing"
)

// The statuses of a run. A run that is rolled back is deleted, so only its last event has that status.
const (
	RunPending     = "pending"
	RunRunning     = "running"
	RunSuccess     = "success"
	RunError       = "error"
	RunTimeout     = "timeout"
	RunInterrupted = "interrupted"
	RunRollback    = "rollback"
)

// Failed reports whether a run with this status has ended in an error.
func Failed(status string) bool { return status == RunError || status == RunTimeout }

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

// RunColumns selects the fields of a Run, in their order, from a table named r.
const RunColumns = `r.run_id, r.thread_id, r.assistant_id, r.status, r.metadata, r.kwargs::text AS secret_kwargs, r.multitask_strategy,
	r.attempt, r.failures, r.shared_crashes, coalesce(r.cancel_action, ''), coalesce(r.cancel_reason, ''), r.error::text AS secret_error,
	coalesce(r.checkpoint_id, ''), r.created_at, r.updated_at, r.started_at`

// IsActive is the SQL for a run that has yet to end. It matches the index runs_active.
const IsActive = `status IN ('pending', 'running')`

// ScanRun reads RunColumns.
var ScanRun = pgx.RowToStructByPos[Run]

// Active reports whether the run has yet to end.
func (r Run) Active() bool { return r.Status == RunPending || r.Status == RunRunning }

// Object is the run as clients see it.
func (r Run) Object() jsonx.Object {
	object := jsonx.Object{
		"run_id": jsonx.Encode(r.ID), "thread_id": jsonx.Encode(r.ThreadID), "assistant_id": jsonx.Encode(r.AssistantID),
		"status": jsonx.Encode(r.Status), "metadata": r.Metadata.JSON(), "kwargs": jsonx.Encode(r.Kwargs.Public()),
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

// GetRun returns pgx.ErrNoRows if there is no such run. It does not ask who may see it.
func GetRun(ctx context.Context, q db.Querier, id uuid.UUID) (Run, error) {
	return db.One(ctx, q, ScanRun, `SELECT `+RunColumns+` FROM cairn.runs r WHERE run_id = $1`, id)
}

// Kwargs is what a run does, frozen when it is created.
type Kwargs struct {
	Input           json.RawMessage  `json:"input"`
	Command         *engines.Command `json:"command"`
	Config          jsonx.Object     `json:"config"`
	Context         jsonx.Object     `json:"context"`
	StreamMode      []string         `json:"stream_mode"`
	InterruptBefore json.RawMessage  `json:"interrupt_before"`
	InterruptAfter  json.RawMessage  `json:"interrupt_after"`
	Webhook         *string          `json:"webhook"`
	FeedbackKeys    []string         `json:"feedback_keys"`
	Temporary       bool             `json:"temporary"`
	Subgraphs       bool             `json:"subgraphs"`
	Resumable       bool             `json:"resumable"`
	Durability      string           `json:"durability"`
	StrictResume    bool             `json:"strict_resume,omitempty"`
	IfCheckpointID  *string          `json:"if_checkpoint_id,omitempty"`
	Tracer          *engines.Tracer  `json:"langsmith_tracer,omitempty"`
	Origin          tracing.Origin   `json:"origin,omitzero"`
	// Protocol has the run streamed for the thread protocol. The JS SDK looks for this name.
	Protocol bool `json:"__protocol_stream_run,omitempty"`
	// ContextKeys are in the config only as a copy of the context, and stay out of checkpoints.
	ContextKeys []string `json:"context_keys,omitempty"`
	// Actor is not shown to clients.
	Actor auth.Actor `json:"actor,omitzero"`
	// AssistantVersion is the one whose settings were frozen.
	AssistantVersion int `json:"assistant_version"`
}

// Configurable is the config's member of that name.
func (k Kwargs) Configurable() jsonx.Object { return jsonx.AsObject(k.Config["configurable"]) }

// GraphID names the graph that the run executes.
func (k Kwargs) GraphID() string { return k.Configurable().Text("graph_id") }

// Start is the checkpoint that the run was asked to start from.
func (k Kwargs) Start() engines.Coordinates { return engines.StartOf(k.Config) }

// Output is the part of a state that the run gives its client.
// As on the official server, the thread protocol and the stream mode events leave nothing out.
func (k Kwargs) Output(state engines.State) engines.State {
	if k.Protocol || slices.Contains(k.StreamMode, "events") {
		return state
	}
	return state.WithoutInternalKeys()
}

// DamagedState is the class of an error about stored data that is altered or missing.
const DamagedState = "DamagedState"

// NewError returns an error in the form in which runs and threads store it, and clients see it.
func NewError(class, message string) json.RawMessage {
	return jsonx.Object{"error": jsonx.Encode(class), "message": jsonx.Encode(message)}.JSON()
}

// ErrorClass returns the class of a stored error, or "" if there is none.
func ErrorClass(stored json.RawMessage) string { return jsonx.AsObject(stored).Text("error") }

// ResultOf returns the body for a client that waits for a run.
func ResultOf(status string, runError json.RawMessage, state engines.State) json.RawMessage {
	if Failed(status) {
		return ErrorResult(runError)
	}
	return state.Result()
}

// ErrorResult returns the body for a client whose run has no values to show.
func ErrorResult(runError json.RawMessage) json.RawMessage {
	return jsonx.Object{"__error__": runError}.JSON()
}
