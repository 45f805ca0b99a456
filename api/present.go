package api

import (
	"encoding/json"
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Threads, states and runs may hold an exception's text or a user's credentials, and go through this file on their way to a client.
// Events go through streaming.Present, and errors through httpx.ForClient.

func errorView(r *http.Request) errortext.View { return httpx.ErrorView(r.Context()) }

// presentThread makes a thread ready for the request's caller. Every thread that a client gets goes through it.
func presentThread(r *http.Request, t resources.ThreadWithState) threadResponse {
	interrupts := map[string][]json.RawMessage{}
	for _, task := range t.State.Tasks {
		if len(task.Interrupts) > 0 {
			interrupts[task.ID] = task.Interrupts
		}
	}
	return threadResponse{
		ID: t.ID, Status: t.Status, Error: errorView(r).Error(t.Error), Metadata: t.Metadata, Values: t.State.Values, Interrupts: interrupts,
		CreatedAt: jsonx.Timestamp(t.CreatedAt), UpdatedAt: jsonx.Timestamp(t.UpdatedAt), StateUpdatedAt: jsonx.Timestamp(t.StateUpdatedAt),
	}
}

// presentState makes a state ready for the request's caller. Every state that a client gets goes through it.
func presentState(r *http.Request, state engines.State) threadState {
	return threadStateOf(state.WithTaskErrors(errorView(r).TaskError))
}

func threadStateOf(state engines.State) threadState {
	response := threadState{
		Values: state.Values, Next: state.Next, Tasks: make([]task, len(state.Tasks)), Interrupts: state.Interrupts,
		Checkpoint: state.Checkpoint, ParentCheckpoint: state.ParentCheckpoint, Metadata: metadataOf(state), CreatedAt: state.CreatedAt,
	}
	if state.Checkpoint != nil {
		response.CheckpointID = state.Checkpoint.ID
	}
	if state.ParentCheckpoint != nil {
		response.ParentCheckpointID = state.ParentCheckpoint.ID
	}
	for i, t := range state.Tasks {
		response.Tasks[i] = task{ID: t.ID, Name: t.Name, Path: t.Path, Error: t.Error, Interrupts: t.Interrupts, Result: t.Result, Checkpoint: t.Checkpoint}
		if t.State != nil {
			response.Tasks[i].State = new(threadStateOf(*t.State))
		}
	}
	return response
}

// metadataOf repeats a checkpoint's address in its metadata, as the official servers do. The stored metadata
// cannot hold it, because a copy has its original's records and their hashes.
func metadataOf(state engines.State) json.RawMessage {
	metadata := jsonx.Members(state.Metadata)
	if state.CheckpointID() == "" || metadata == nil {
		return state.Metadata
	}
	metadata["thread_id"] = jsonx.Encode(state.Checkpoint.ThreadID)
	if namespace := state.Checkpoint.Namespace; namespace != "" {
		metadata["checkpoint_ns"], metadata["checkpoint_map"] = jsonx.Encode(namespace), jsonx.OrNull(metadata["parents"])
	}
	return metadata.JSON()
}

func presentRun(r *http.Request, run execution.Run) execution.RunResponse {
	run.Error, run.Kwargs = errorView(r).Error(run.Error), run.Kwargs.ShownTo(callerOf(r).Actor)
	return run.Response()
}

func presentReport(r *http.Request, report resources.RunReport) resources.RunReport {
	view := errorView(r)
	report.Error = view.Error(report.Error)
	for i, setback := range report.Setbacks {
		report.Setbacks[i].Error = view.Error(setback.Error)
	}
	// A traceback has the exception's unfiltered text, and quotes the project's source.
	if report.Traceback != nil && view.Full {
		report.Traceback = new(errortext.RedactCredentials(*report.Traceback))
	} else {
		report.Traceback = nil
	}
	return report
}

// selecting returns an encoder for the items of a list, which keeps only the given fields, or all if none is given.
func selecting[T, Response any](present func(T) Response, fields []string) func(T) json.RawMessage {
	return func(item T) json.RawMessage { return jsonx.ObjectOf(present(item)).Only(fields).JSON() }
}
