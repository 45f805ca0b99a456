package api

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// retryReport says what became of each run that a request chose.
type retryReport struct {
	DryRun bool         `json:"dry_run"`
	Runs   []retriedRun `json:"runs"`
	// NextCursor is null unless the search has more runs.
	NextCursor *string `json:"next_cursor"`
}

type retriedRun struct {
	RunID uuid.UUID `json:"run_id"`
	// ThreadID is null for a run that was not found.
	ThreadID *uuid.UUID `json:"thread_id"`
	// The retry goes on from the failed run's last checkpoint (`continued`), or has its request again because it stored none (`resent`).
	Outcome string `json:"outcome" enums:"continued,resent,skipped"`
	// RetryRunID is the new run, or with `already_retried` the earlier retry. A dry run makes none.
	RetryRunID *uuid.UUID `json:"retry_run_id"`
	Reason     string     `json:"reason,omitempty" enums:"not_found,not_failed,already_retried,is_retry,is_child,thread_busy,thread_moved_on,stale_request,input_erased,credentials_erased,forbidden,refused"`
	Detail     string     `json:"detail,omitempty"`
}

// @Summary Retry failed runs
// @Description Takes either `run_ids`, or at least one of `graph_id`, `release`, `failed_after` and `failed_before`.
// @Description Each retry is a new run on the current release, which repeats no finished node. Sending the request again retries nothing twice.
// @ID retryRuns
// @Tags Runs
// @Param body body resources.RetryRequest true "body"
// @x-example {"graph_id": "agent", "failed_after": "2026-01-01T09:00:00Z", "dry_run": true}
// @Success 200 {object} retryReport "What was done with each run, or why it was skipped"
// @Router /runs/retry [post]
func (s *Server) retryRuns(w http.ResponseWriter, r *http.Request) error {
	request, err := httpx.Body[resources.RetryRequest](r)
	if err != nil {
		return err
	}
	ctx, caller := r.Context(), callerOf(r)
	chosen, next, err := s.runsToRetry(ctx, caller, request)
	if err != nil {
		return err
	}
	report := retryReport{DryRun: request.DryRun, Runs: []retriedRun{}, NextCursor: jsonx.NilIfEmpty(next)}
	for _, run := range chosen {
		result := retriedRun{RunID: run.ID}
		if err := result.skipFor(ctx, s.retryRun(ctx, caller, request, run, &result)); err != nil {
			return err
		}
		// A search may find more than its caller can read.
		if result.ThreadID != nil || request.RunIDs != nil {
			report.Runs = append(report.Runs, result)
		}
	}
	return httpx.Reply(w, jsonx.Encode(report), nil)
}

func (s *Server) runsToRetry(ctx context.Context, caller auth.Caller, request resources.RetryRequest) (chosen []resources.RunKey, next string, err error) {
	if request.RunIDs == nil {
		if caller, err = access.Stats(ctx, caller); err != nil {
			return nil, "", err
		}
		return s.options.Runs.FindFailed(ctx, caller, request)
	}
	for _, id := range request.RunIDs {
		thread, err := s.options.Runs.ThreadOf(ctx, id)
		if err != nil {
			return nil, "", err
		}
		chosen = append(chosen, resources.RunKey{ID: id, ThreadID: thread})
	}
	return chosen, "", nil
}

var errNoSuchRun = resources.Skipped(resources.SkipNotFound, "there is no such run; a stateless one is kept only with on_completion: keep")

// retryRun fills in the result as far as it gets.
func (s *Server) retryRun(ctx context.Context, caller auth.Caller, request resources.RetryRequest, run resources.RunKey, result *retriedRun) error {
	if run.ThreadID == uuid.Nil {
		return errNoSuchRun
	}
	reader, err := access.Require(ctx, caller, access.Target{Thread: run.ThreadID, Run: run.ID}, auth.ThreadsRead)
	if err == nil {
		_, err = s.options.Threads.Get(ctx, reader, run.ThreadID)
	}
	if auth.IsDenial(err) && !errors.Is(err, auth.ErrExpired) || fault.Is(err, fault.NotFound) {
		return errNoSuchRun
	} else if err != nil {
		return err
	}
	result.ThreadID = &run.ThreadID

	plan, err := s.options.Runs.PlanRetry(ctx, reader, run.ID)
	if err != nil {
		return err
	}
	if request.RunIDs == nil {
		if err := s.options.Runs.RequireOwnWork(ctx, plan.Failed, request.IncludeRetries); err != nil {
			return err
		}
	}
	if caller, err = s.access.RetryRun(ctx, caller, &plan); err != nil {
		return err
	}
	if err := plan.RequireCredentials(caller.Actor); err != nil && !request.WithoutCredentials {
		return err
	}
	id, err := s.options.Runs.Retry(ctx, caller, plan, request.DryRun)
	result.Outcome, result.RetryRunID = "resent", nilIfZero(id)
	if plan.Continues {
		result.Outcome = "continued"
	}
	return err
}

// skipFor records an error that concerns this run alone, and returns one that would meet the others too.
func (run *retriedRun) skipFor(ctx context.Context, err error) error {
	kind, text := fault.Of(err)
	skip, skipped := errors.AsType[*resources.Skip](err)
	_, byHandler := errors.AsType[*auth.Refusal](err)
	switch {
	case err == nil:
		return nil
	case skipped:
	case ctx.Err() != nil, db.Transient(err), kind == fault.Unavailable, errors.Is(err, auth.ErrExpired), errors.Is(err, auth.ErrHandler):
		return err
	case auth.IsDenial(err), kind == fault.Forbidden:
		skip = &resources.Skip{Reason: resources.SkipForbidden, Detail: cmp.Or(text, err.Error())}
	case byHandler, kind != 0:
		skip = &resources.Skip{Reason: resources.SkipRefused, Detail: cmp.Or(text, err.Error())}
	default:
		slog.ErrorContext(ctx, "could not retry a run", "run_id", run.RunID, "error", err)
		skip = &resources.Skip{Reason: resources.SkipRefused, Detail: "the run or its thread cannot be read; the server's log has the cause"}
	}
	run.Outcome, run.Reason, run.Detail, run.RetryRunID = "skipped", skip.Reason, skip.Detail, nilIfZero(skip.RetriedBy)
	return nil
}

func nilIfZero(id uuid.UUID) *uuid.UUID {
	if id == uuid.Nil {
		return nil
	}
	return &id
}
