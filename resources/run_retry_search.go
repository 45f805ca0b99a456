package resources

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// RetryRequest chooses failed runs: by RunIDs, or by any of GraphID, Release and the two times.
type RetryRequest struct {
	RunIDs  []uuid.UUID `json:"run_ids" maxItems:"1000"`
	GraphID string      `json:"graph_id"`
	// Release is the one on which the runs failed.
	Release      string     `json:"release"`
	FailedAfter  *time.Time `json:"failed_after"`
	FailedBefore *time.Time `json:"failed_before"`
	// IncludeRetries also retries the retries that the search finds to have failed in their turn.
	IncludeRetries bool `json:"include_retries"`
	// Limit is how many failed runs a search looks at. The default is 100.
	Limit *int `json:"limit" minimum:"1" maximum:"1000"`
	// Cursor is the next_cursor of the previous reply to the same search.
	Cursor string `json:"cursor"`
	// WithoutCredentials retries a run although it then lacks forwarded headers or fields of its user that it had.
	WithoutCredentials bool `json:"without_credentials"`
	// DryRun says what would be done, and creates no run.
	DryRun bool `json:"dry_run"`
}

const defaultRetryLimit = 100

// RefusesUnknown implements decode.Strict. A misspelt filter or dry_run would retry runs that were not meant.
func (*RetryRequest) RefusesUnknown() {}

// Check implements decode.Checker.
func (r *RetryRequest) Check() error {
	searches := r.GraphID != "" || r.Release != "" || r.FailedAfter != nil || r.FailedBefore != nil
	switch {
	case r.RunIDs != nil && (searches || r.IncludeRetries || r.Limit != nil || r.Cursor != ""):
		return errors.New("run_ids: it goes only with dry_run and without_credentials")
	case len(r.RunIDs) == 0 && !searches:
		return errors.New("body: expected run_ids, or at least one of graph_id, release, failed_after and failed_before")
	case r.FailedAfter != nil && r.FailedBefore != nil && !r.FailedAfter.Before(*r.FailedBefore):
		return errors.New("failed_after: expected a time before failed_before")
	default:
		return nil
	}
}

// RunKey names a run and its thread.
type RunKey struct{ ID, ThreadID uuid.UUID }

// FindFailed returns a page of the failed runs that a request searches for, in the order in which they failed,
// and the cursor for the next page, or "".
func (r *Runs) FindFailed(ctx context.Context, caller auth.Caller, request RetryRequest) (found []RunKey, next string, err error) {
	// The statuses are written out, because a parameter would rule out the index runs_failed.
	c := runsVisibleTo(caller).And(`status IN ('error', 'timeout')`)
	if request.GraphID != "" {
		c.And(queue.RunGraph+" = ?", jsonx.CleanText(request.GraphID))
	}
	if request.Release != "" {
		c.And("release = ?", jsonx.CleanText(request.Release))
	}
	if request.FailedAfter != nil {
		c.And("updated_at >= ?", request.FailedAfter)
	}
	if request.FailedBefore != nil {
		c.And("updated_at < ?", request.FailedBefore)
	}
	if request.Cursor != "" {
		moment, id, _ := strings.Cut(request.Cursor, "_")
		after, timeErr := time.Parse(time.RFC3339Nano, moment)
		last, idErr := uuid.Parse(id)
		if timeErr != nil || idErr != nil {
			return nil, "", fault.New(fault.Invalid, "cursor: expected the next_cursor of an earlier reply")
		}
		c.And("(updated_at, run_id) > (?, ?)", after, last)
	}
	limit := defaultRetryLimit
	if request.Limit != nil {
		limit = *request.Limit
	}
	type row struct {
		RunKey
		FailedAt time.Time
	}
	query := `SELECT run_id, thread_id, updated_at FROM cairn.runs r` + c.Where() + fmt.Sprint(` ORDER BY updated_at, run_id LIMIT `, limit+1)
	rows, err := db.All(ctx, r.db, pgx.RowToStructByPos[row], query, c.Args...)
	if len(rows) > limit {
		rows = rows[:limit]
		next = rows[limit-1].FailedAt.UTC().Format(time.RFC3339Nano) + "_" + rows[limit-1].ID.String()
	}
	for _, run := range rows {
		found = append(found, run.RunKey)
	}
	return found, next, err
}

// RequireOwnWork returns a *Skip for a run that a search leaves out unless it is named, because its work would be done twice.
func (r *Runs) RequireOwnWork(ctx context.Context, failed execution.Run, includeRetries bool) error {
	// Otherwise a search that is sent twice would retry again whatever had failed in between.
	if of := failed.Kwargs.Retry.Of; of != uuid.Nil && !includeRetries {
		return Skipped(SkipIsRetry, "it is itself the retry of run %s; name it in run_ids, or set include_retries", of)
	}
	const query = `SELECT EXISTS (SELECT FROM cairn.runs c JOIN cairn.runs p ON p.run_id = ANY(c.parent_ids) WHERE c.run_id = $1 AND p.status IN ('error', 'timeout'))`
	child, err := db.One(ctx, r.db, pgx.RowTo[bool], query, failed.ID)
	if child {
		return Skipped(SkipIsChild, "the run that made it has failed too, and its retry may make it again; to retry this one, name it in run_ids")
	}
	return err
}

// ThreadOf returns a run's thread, or uuid.Nil if there is no such run. It does not ask who may see it.
func (r *Runs) ThreadOf(ctx context.Context, run uuid.UUID) (uuid.UUID, error) {
	id, err := db.One(ctx, r.db, pgx.RowTo[uuid.UUID], `SELECT thread_id FROM cairn.runs WHERE run_id = $1`, run)
	if errors.Is(err, pgx.ErrNoRows) {
		return uuid.Nil, nil
	}
	return id, err
}
