package resources

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// RunReport is what happened to a run, without its input and settings.
type RunReport struct {
	RunID       uuid.UUID                   `json:"run_id"`
	ThreadID    uuid.UUID                   `json:"thread_id"`
	AssistantID uuid.UUID                   `json:"assistant_id"`
	Status      string                      `json:"status" enums:"pending,running,success,error,timeout,interrupted"`
	Metadata    jsonx.Encoded[jsonx.Object] `json:"metadata"`
	// Attempt counts the times that the run has started.
	Attempt int `json:"attempt"`
	// Release is that of the latest attempt.
	Release      *string                           `json:"release"`
	Setbacks     []RunSetback                      `json:"setbacks"`
	Error        jsonx.Encoded[*execution.Failure] `json:"error"`
	Traceback    *string                           `json:"traceback"`
	CancelReason *string                           `json:"cancel_reason"`
	// CheckpointID is the thread's head when the run ended.
	CheckpointID *string    `json:"checkpoint_id"`
	CreatedAt    time.Time  `json:"created_at"`
	DueAt        time.Time  `json:"due_at"`
	StartedAt    *time.Time `json:"started_at"`
	EndedAt      *time.Time `json:"ended_at"`
}

// RunSetback is an attempt after which its run returned to the queue.
type RunSetback struct {
	Attempt int       `json:"attempt"`
	EndedAt time.Time `json:"ended_at"`
	// Error is null if the run was handed over by a server that was stopping.
	Error jsonx.Encoded[*execution.Failure] `json:"error"`
}

// RunReportSearch is a page of the runs of all threads.
type RunReportSearch struct {
	listing.Page
	Status      string     `json:"status" enums:"pending,running,success,error,timeout,interrupted"`
	AssistantID *uuid.UUID `json:"assistant_id"`
	ThreadID    *uuid.UUID `json:"thread_id"`
	RunID       *uuid.UUID `json:"run_id"`
	Release     string     `json:"release"`
}

// runsVisibleTo admits the runs, named r, of the threads that the caller sees.
func runsVisibleTo(caller auth.Caller) *listing.Conditions {
	c := listing.VisibleTo(nil)
	if caller.Threads() != nil {
		// The conditions of threads take the first parameters, and those of runs follow.
		threads := listing.VisibleTo(caller.Threads())
		c.Args = threads.Args
		c.And(`r.thread_id IN (SELECT thread_id FROM cairn.threads` + threads.Where() + `)`)
	}
	return c
}

// Reports returns a page of runs, newest first.
func (r *Runs) Reports(ctx context.Context, caller auth.Caller, search RunReportSearch) (listing.Rows[RunReport], error) {
	const query = `
		SELECT run_id, thread_id, assistant_id, status, metadata AS document_metadata, attempt, release, array_to_json(setbacks),
			error::text AS secret_error, traceback::text AS secret_traceback, cancel_reason,
			nullif(checkpoint_id, ''), created_at, due_at, started_at, CASE WHEN NOT ` + execution.IsActive + ` THEN updated_at END
		FROM cairn.runs r`
	c := runsVisibleTo(caller)
	if search.Status != "" {
		c.And("status = ?", search.Status)
	}
	if search.Release != "" {
		c.And("release = ?", jsonx.CleanText(search.Release))
	}
	if search.AssistantID != nil {
		c.And("assistant_id = ?", search.AssistantID)
	}
	if search.ThreadID != nil {
		c.And("thread_id = ?", search.ThreadID)
	}
	if search.RunID != nil {
		c.And("run_id = ?", search.RunID)
	}
	return listing.Query[RunReport]{
		Select: query, Scan: pgx.RowToStructByPos[RunReport], Conditions: c, Direction: "desc", OrderBy: []string{"created_at", "run_id"},
	}.Page(ctx, r.db, search.Page)
}
