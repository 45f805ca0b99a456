package runner

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// eventPatience bounds how long a run's end waits for its events to be written out.
const eventPatience = 5 * time.Second

// finish commits the run's end, and only then tells clients.
func (a *attempt) finish(ctx context.Context, result outcome) error {
	run, ending := a.job.Run, result.ending
	state, err := a.settle(ctx, result.state, &ending)
	if err != nil {
		return err
	}
	// A config that lacks the thread's node is kept, so that verify shows what the next run would meet.
	ending.Refused = ending.Harmless && jsonx.AsObject(ending.Error).Text("error") != classMissingNode
	ending.Result = resultOf(ending.Status, ending.Error, state.Output(run.Kwargs))
	if state.Rest == nil && ending.Error != nil {
		// The state could not be read, and must not pass for an empty one.
		ending.Result = errorResult(ending.Error)
	}
	if run.Kwargs.Webhook != nil && a.options.Webhooks != nil {
		if ending.Also, err = a.queueWebhook(ctx, state); err != nil {
			return err
		}
	}
	if err := a.flushEvents(ctx); err != nil {
		a.log.Warn("some events were not written out; other replicas' clients will see a gap", "error", err)
	}
	shared, err := a.options.Queue.Finish(ctx, a.job, ending)
	if errors.Is(err, resources.ErrRollbackAsked) {
		return a.finish(ctx, failure(resources.RunRollback, "RunCancelled", "rolled back"))
	}
	if err != nil {
		return err
	}
	if shared {
		a.publisher.Share()
	}
	a.announce(ending, state)
	if ending.Also != nil {
		a.options.Webhooks.Wake()
	}
	if run.Kwargs.Temporary {
		a.deleted.raise()
	}
	a.report.settle(ending.Status, ending.Error)
	return nil
}

// settle queues the thread's state after the run's checkpoints, and puts both in ending.
func (a *attempt) settle(ctx context.Context, state *renderedState, ending *resources.Ending) (resources.State, error) {
	run := a.job.Run
	if ending.Unsettled {
		return resources.State{}, nil
	}
	if ending.Status == resources.RunRollback {
		if err := a.undo(ctx); err != nil {
			return resources.State{}, err
		}
	}
	if state == nil {
		state = a.renderAfterFailure(ctx, ending)
	}
	state, err := a.restoreGraph(ctx, state, *ending)
	if err != nil {
		return resources.State{}, err
	}
	if state == nil {
		return resources.State{}, ctx.Err()
	}
	if run.Kwargs.Temporary {
		return state.State, nil
	}
	rendering, err := state.queue(ctx, a.writer, a.job.StateRef)
	ending.Rendering, ending.Writer = rendering, a.writer
	return state.State, err
}

// undo removes all that the run has written.
func (a *attempt) undo(ctx context.Context) error {
	return a.writer.DeleteRuns(ctx, []uuid.UUID{a.job.Run.ID}, a.job.StateRef)
}

// renderAfterFailure returns nil if the graph cannot read the thread.
func (a *attempt) renderAfterFailure(ctx context.Context, ending *resources.Ending) *renderedState {
	run := a.job.Run
	render := func() (*renderedState, error) {
		return a.renderHead(a.host(ctx, run.ThreadID, a.job.Key).writingTo(a.writer, a.job.StateRef), run.Kwargs.FromHead())
	}
	state, err := render()
	if _, raised := errors.AsType[*workers.Exception](err); raised && run.Kwargs.Command != nil {
		// A command that a reducer refuses is stored before it is applied, and would fail every later read.
		if progress, _ := a.writer.Progress(ctx); !hasRootCheckpoint(progress) && a.undo(ctx) == nil {
			state, err = render()
			ending.Harmless = err == nil && ending.Status == resources.RunError
		}
	}
	if err != nil {
		a.log.Warn("could not read the thread's state after the run", "error", err)
		_ = a.writer.Flush(ctx) // the run has failed already, and what does commit is kept
	}
	return state
}

// resultOf is the body for a client that waits.
func resultOf(status string, runError json.RawMessage, state resources.State) json.RawMessage {
	if failed(status) {
		return errorResult(runError)
	}
	return state.Result()
}

func errorResult(runError json.RawMessage) json.RawMessage {
	return jsonx.Object{"__error__": runError}.JSON()
}

func failed(status string) bool {
	return status == resources.RunError || status == resources.RunTimeout
}

func (a *attempt) announce(ending resources.Ending, state resources.State) {
	modes := a.job.Run.Kwargs.StreamMode
	if summary := state.Summary(); ending.Status == resources.RunSuccess && summary.Paused() {
		for _, event := range a.pauseEvents {
			a.publisher.Emit(event.Name, event.Data)
		}
		if slices.Contains(modes, "updates") {
			a.publisher.Emit("updates", jsonx.Object{"__interrupt__": jsonx.Array(summary.Interrupts)}.JSON())
		}
		if slices.Contains(modes, "values") && len(summary.Interrupts) > 0 {
			a.publisher.Emit("values", ending.Result)
		}
	}
	if failed(ending.Status) {
		a.publisher.Emit("error", ending.Error)
	}
	a.closeEvents(EventEnd, endData(a.job.Run.ID, ending.Status, ending.Result))
}

func (a *attempt) flushEvents(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, eventPatience)
	defer cancel()
	return a.publisher.Flush(ctx)
}

// closeEvents does not depend on the claim, which has ended.
func (a *attempt) closeEvents(name string, data []byte) {
	ctx, cancel := context.WithTimeout(a.life, eventPatience)
	defer cancel()
	a.publisher.Close(ctx, name, data)
}
