package runner

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// finish commits the run's end, and only then tells clients.
func (a *attempt) finish(ctx context.Context, result outcome) error {
	run, ending := a.job.Run, result.ending
	state, err := a.finalState(ctx, result.state, &ending)
	if err != nil {
		return err
	}
	if !state.IsZero() && !run.Kwargs.Temporary {
		if ending.Rendering, err = execution.QueueState(ctx, a.host, state); err != nil {
			return err
		}
		ending.Writer = a.host.Writer
	}
	// A config whose graph lacks the thread's node is kept, so that verify shows what the next run would meet.
	ending.IgnoreConfig = ending.KeepThreadStatus && !engines.IsMisfit(execution.ErrorClass(ending.Error))
	ending.Result = execution.ResultOf(ending.Status, ending.Error, run.Kwargs.Output(state))
	if state.IsZero() && ending.Error != nil {
		// The state could not be read, and must not look like an empty one.
		ending.Result = execution.ErrorResult(ending.Error)
	}
	if run.Kwargs.Webhook != nil && a.Webhooks != nil {
		if ending.InCommit, err = a.webhook(ctx, state); err != nil {
			return err
		}
	}
	if err := a.stream.flush(ctx); err != nil {
		a.log.Warn("some events were not written out; other replicas' clients will see a gap", "error", err)
	}

	shared, err := a.Queue.Finish(ctx, a.job, ending)
	if errors.Is(err, queue.ErrRollbackAsked) {
		return a.finish(ctx, endedAs(execution.RunRollback, classCancelled, "rolled back"))
	}
	if err != nil {
		return err
	}
	if shared {
		a.stream.share()
	}
	a.stream.end(ending, state)
	if ending.InCommit != nil {
		a.Webhooks.Wake()
	}
	if run.Kwargs.Temporary {
		a.ThreadDeleted()
	}
	a.report.setOutcome(ending.Status, ending.Error)
	// A refused input counts, because it may be the release's schema that is wrong.
	if ending.Status == execution.RunSuccess || execution.Failed(ending.Status) && !execution.WasStale(ending.Error) {
		a.Outcomes.Count(run.Release, execution.Failed(ending.Status))
	}
	return nil
}

// finalState carries out a rollback, and returns the state that the run leaves. That is the zero State if the graph cannot read it.
// known is the state that the engine returned, if any.
func (a *attempt) finalState(ctx context.Context, known engines.State, ending *queue.Ending) (state engines.State, err error) {
	if ending.SkipCleanup {
		return state, nil
	}
	if ending.Status == execution.RunRollback {
		if err := a.undo(ctx); err != nil {
			return state, err
		}
	}
	state = known
	if state.IsZero() {
		state = a.renderAfterFailure(ctx, ending)
	}
	if state, err = a.restoreGraph(ctx, state, *ending); err == nil && state.IsZero() {
		err = ctx.Err()
	}
	return state, err
}

// undo removes all that the run has written.
func (a *attempt) undo(ctx context.Context) error {
	return a.host.Writer.DeleteRuns(ctx, []uuid.UUID{a.job.Run.ID}, a.job.StateRef)
}

// renderAfterFailure returns the zero State if the graph cannot read the thread.
func (a *attempt) renderAfterFailure(ctx context.Context, ending *queue.Ending) engines.State {
	kwargs := a.job.Run.Kwargs
	config := engines.FromHead(kwargs.Config)
	state, err := a.Hosts.RenderHead(ctx, a.host, config)
	if _, raised := errors.AsType[*engines.Exception](err); raised && kwargs.Command != nil {
		// The command was stored but cannot be applied, and would fail every later read. A run that got no further is undone.
		if progress, _ := a.host.Writer.Progress(ctx); !engines.MovedHead(progress) && a.undo(ctx) == nil {
			state, err = a.Hosts.RenderHead(ctx, a.host, config)
			ending.KeepThreadStatus = err == nil && ending.Status == execution.RunError
		}
	}
	if err != nil {
		a.log.Warn("could not read the thread's state after the run", "error", err)
		_ = a.host.Writer.Flush(ctx) // The run has failed already. Whatever does commit is kept.
		return engines.State{}
	}
	return state
}

// restoreGraph gives the thread its earlier graph back if the run leaves nothing on it. It returns the state to store,
// which is then the one that the earlier graph reads, or the zero State if that graph cannot be asked here.
func (a *attempt) restoreGraph(ctx context.Context, state engines.State, ending queue.Ending) (engines.State, error) {
	run, rolledBack := a.job.Run, ending.Status == execution.RunRollback
	// SwitchesGraph is still set if the run ended before it began, and so has not touched the thread either.
	leavesNothing := rolledBack || ending.KeepThreadStatus || a.job.SwitchesGraph
	if !leavesNothing || run.Kwargs.Temporary {
		return state, nil
	}
	thread, err := a.Queue.RestoreGraph(ctx, a.job.Claim, run.ID, queue.GraphRestore{RunStays: !rolledBack})
	if err != nil || thread.GraphID() == "" || thread.GraphID() == run.Kwargs.GraphID() {
		return state, err
	}
	config, err := a.GraphConfig(ctx, thread)
	if err == nil {
		state, err = a.Hosts.RenderHead(ctx, a.host, config)
	}
	if err != nil {
		a.log.Warn("could not read the thread's state with its earlier graph", "error", err)
		return engines.State{}, a.host.Writer.Flush(ctx)
	}
	return state, nil
}

// webhookPayload is the body of a run's webhook, before the outbox applies webhooks.allowed_fields.
type webhookPayload struct {
	execution.RunResponse
	StartedAt jsonx.Timestamp `json:"run_started_at"`
	EndedAt   jsonx.Timestamp `json:"run_ended_at"`
	// Error is left out if the run succeeded, or its thread may no longer be read.
	Error jsonx.Encoded[*execution.Failure] `json:"error,omitempty"`
	// Values is null if the run was rolled back, or its thread may no longer be read. A stateless run leaves it out.
	Values json.RawMessage `json:"values,omitempty"`
}

// webhook returns what puts the run's webhook into the outbox, in the commit that ends the run.
// The receiver is told no more than whoever started the run could read now.
func (a *attempt) webhook(ctx context.Context, state engines.State) (func(context.Context, db.Querier, execution.Run) error, error) {
	run := a.job.Run
	readable, err := a.threadPasses(ctx, auth.ReadableNow(ctx, a.Guard, run.Kwargs.Actor, run.ThreadID))
	view := errortext.View{Full: a.LocalOnly || run.Kwargs.Actor.IsAdmin()}
	return func(ctx context.Context, tx db.Querier, ended execution.Run) error {
		ended.Error = view.Error(ended.Error)
		payload := webhookPayload{RunResponse: ended.Response(), StartedAt: jsonx.Timestamp(*ended.StartedAt), EndedAt: jsonx.Timestamp(ended.UpdatedAt)}
		if ended.Status != execution.RunSuccess && readable {
			payload.Error = jsonx.OrNull(ended.Error)
		}
		if ended.Status == execution.RunRollback || !readable {
			payload.Values = jsonx.OrNull(nil)
		} else if !run.Kwargs.Temporary {
			payload.Values = jsonx.OrNull(state.Values)
		}
		return a.Webhooks.Add(ctx, tx, run.ID, run.ThreadID, *run.Kwargs.Webhook, jsonx.ObjectOf(payload))
	}, err
}

// requeue ends the attempt, and leaves the run to another.
func (a *attempt) requeue(ctx context.Context, retry queue.Retry) error {
	// Whatever still commits need not be done again.
	if err := errors.Join(a.host.Writer.Flush(ctx), a.stream.flush(ctx)); err != nil {
		a.log.Debug("flushing before a retry failed", "error", err)
	}
	if err := a.Queue.Requeue(ctx, a.job, retry); err != nil {
		return err
	}
	a.announceRetry(retry)
	return nil
}

func (a *attempt) announceRetry(retry queue.Retry) {
	a.report.setOutcome(statusRequeued, retry.Error)
	a.stream.endForRetry()
}
