package shapes

import (
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Run is one as it is stored.
type Run struct {
	ID          uuid.UUID `json:"run_id"`
	ThreadID    uuid.UUID `json:"thread_id"`
	AssistantID uuid.UUID `json:"assistant_id"`
	// A run that paused has `success`, and one that was cancelled `interrupted`.
	Status   string       `json:"status" enums:"pending,running,success,error,timeout,interrupted"`
	Metadata jsonx.Object `json:"metadata" example:"{}"`
	// The request, with the assistant's settings merged in: `input`, `command`, `config`, `context`, `stream_mode` and so on.
	Kwargs            jsonx.Object `json:"kwargs" example:"{\"input\": {\"messages\": [\"Hello\"]}, \"stream_mode\": [\"values\"]}"`
	MultitaskStrategy string       `json:"multitask_strategy" enums:"enqueue,reject,interrupt,rollback"`
	// How often it has started.
	Attempt      int       `json:"attempt" example:"1"`
	Error        *Failure  `json:"error"`
	CancelReason *string   `json:"cancel_reason"`
	CreatedAt    time.Time `json:"created_at"`
	UpdatedAt    time.Time `json:"updated_at"`
	// The `project_name` of the request's `langsmith_tracer`.
	SessionName *string `json:"langsmith_session_name"`
}

// Cron is a schedule with the run that it starts.
type Cron struct {
	ID          uuid.UUID `json:"cron_id"`
	AssistantID uuid.UUID `json:"assistant_id"`
	// Null if each run gets a new thread.
	ThreadID *uuid.UUID `json:"thread_id"`
	// Who made it, with auth.
	UserID         *string    `json:"user_id" example:"ada"`
	Schedule       string     `json:"schedule" example:"30 7 * * mon-fri"`
	Timezone       *string    `json:"timezone" example:"Europe/Paris"`
	EndTime        *time.Time `json:"end_time"`
	Enabled        bool       `json:"enabled"`
	OnRunCompleted *string    `json:"on_run_completed" enums:"delete,keep"`
	// The request of each run.
	Payload     jsonx.Object `json:"payload" example:"{\"input\": {\"messages\": [\"Write the morning report\"]}}"`
	Metadata    jsonx.Object `json:"metadata" example:"{}"`
	NextRunDate *time.Time   `json:"next_run_date"`
	LastRunDate *time.Time   `json:"last_run_date"`
	LastSkip    *CronSkip    `json:"last_skip"`
	CreatedAt   time.Time    `json:"created_at"`
	UpdatedAt   time.Time    `json:"updated_at"`
	// The database's clock.
	Now time.Time `json:"now"`
}

// CronSkip is a tick that started no run.
type CronSkip struct {
	ScheduledAt time.Time `json:"scheduled_at"`
	Reason      string    `json:"reason"`
}

// CronPatch is crons.Request where nothing is required.
type CronPatch struct {
	crons.Request
	AssistantID string `json:"assistant_id"`
}

// NewCron is crons.Request where the schedule is required.
type NewCron struct {
	crons.Request
	// A cron expression, or a descriptor such as `@daily` or `@every 6h`.
	Schedule string `json:"schedule" validate:"required"`
}

// Event is one of a stream's server-sent events.
type Event struct {
	// Its kind. A subgraph's events add their namespace after a bar.
	Event string `json:"event" example:"values"`
	// JSON, on one line.
	Data string `json:"data" example:"{\"messages\": []}"`
	// What to send as `Last-Event-ID` to go on after this event.
	ID string `json:"id,omitempty" example:"67108865"`
}
