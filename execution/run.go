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
	// Release is that of the latest attempt, or "".
	Release              string
	CreatedAt, UpdatedAt time.Time
	StartedAt            *time.Time
}

// RunColumns selects the fields of a Run, in their order, from a table named r.
const RunColumns = `r.run_id, r.thread_id, r.assistant_id, r.status, r.metadata AS document_metadata, r.kwargs::text AS secret_kwargs,
	r.multitask_strategy, r.attempt, r.failures, r.shared_crashes, coalesce(r.cancel_action, ''), coalesce(r.cancel_reason, ''),
	r.error::text AS secret_error, coalesce(r.checkpoint_id, ''), coalesce(r.release, ''), r.created_at, r.updated_at, r.started_at`

// IsActive is the SQL for a run that has yet to end. It matches the index runs_active.
const IsActive = `status IN ('pending', 'running')`

// ScanRun reads RunColumns.
var ScanRun = pgx.RowToStructByPos[Run]

// Active reports whether the run has yet to end.
func (r Run) Active() bool { return r.Status == RunPending || r.Status == RunRunning }

// RunResponse is a run as clients and webhooks get it.
type RunResponse struct {
	ID          uuid.UUID `json:"run_id"`
	ThreadID    uuid.UUID `json:"thread_id"`
	AssistantID uuid.UUID `json:"assistant_id"`
	// A run that paused has `success`, and one that was cancelled `interrupted`.
	Status   string       `json:"status" enums:"pending,running,success,error,timeout,interrupted"`
	Metadata jsonx.Object `json:"metadata" example:"{}"`
	// The request, with the assistant's settings merged in: `input`, `command`, `config`, `context`, `stream_mode` and so on.
	Kwargs            jsonx.Encoded[jsonx.Object] `json:"kwargs" example:"{\"input\": {\"messages\": [\"Hello\"]}, \"stream_mode\": [\"values\"]}"`
	MultitaskStrategy string                      `json:"multitask_strategy" enums:"enqueue,reject,interrupt,rollback"`
	// How often it has started.
	Attempt int `json:"attempt" example:"1"`
	// The release that executed its latest attempt. Null until it has started.
	Release      *string                 `json:"release" example:"v2"`
	Error        jsonx.Encoded[*Failure] `json:"error"`
	CancelReason *string                 `json:"cancel_reason"`
	CreatedAt    jsonx.Timestamp         `json:"created_at"`
	UpdatedAt    jsonx.Timestamp         `json:"updated_at"`
	// The `project_name` of the request's `langsmith_tracer`.
	SessionName *string `json:"langsmith_session_name"`
}

// Response returns the run without its actor. The caller must have filtered its error for the reader.
func (r Run) Response() RunResponse {
	response := RunResponse{
		ID: r.ID, ThreadID: r.ThreadID, AssistantID: r.AssistantID, Status: r.Status, Metadata: r.Metadata,
		Kwargs: jsonx.Encode(r.Kwargs.Public()), MultitaskStrategy: r.MultitaskStrategy,
		Attempt: r.Attempt, Release: jsonx.NilIfEmpty(r.Release), Error: r.Error, CancelReason: jsonx.NilIfEmpty(r.CancelReason),
		CreatedAt: jsonx.Timestamp(r.CreatedAt), UpdatedAt: jsonx.Timestamp(r.UpdatedAt),
	}
	if r.Kwargs.Tracer != nil {
		response.SessionName = r.Kwargs.Tracer.ProjectName
	}
	return response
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
	// Retry is set for a run that retries a failed one.
	Retry Retry `json:"retry,omitzero"`

	// stored is set by UnmarshalJSON.
	stored jsonx.Object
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

// Failure is what ended a run. It is stored and passed on encoded, since a worker may add members.
type Failure struct {
	// The exception's class.
	Error   string `json:"error" example:"ValueError"`
	Message string `json:"message" example:"no such order"`
	// Set if the thread was restored automatically after the failure; null if it is empty again.
	RestoredCheckpointID *string `json:"restored_checkpoint_id,omitempty" nullable:"true"`
	// Why an answer was refused, for an UnknownInterruptError.
	Reason string `json:"reason,omitempty" example:"not_pending"`
	// The interrupts that were answered and are not pending, for an UnknownInterruptError.
	InterruptIDs []string `json:"interrupt_ids,omitempty"`
	// The interrupts that still wait for an answer, for an UnknownInterruptError.
	PendingIDs []string `json:"pending_ids,omitempty"`
}

// NewError returns an error in the form in which runs and threads store it, and clients see it.
func NewError(class, message string) json.RawMessage {
	return jsonx.Encode(Failure{Error: class, Message: message})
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
