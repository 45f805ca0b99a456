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

// Whatever may hold an exception's text, or a user's credentials, goes through this file on its way to a client.

func errorView(r *http.Request) errortext.View { return httpx.ErrorView(r.Context()) }

// presentThread makes a thread ready for the request's caller. Every thread that a client gets goes through it.
func presentThread(r *http.Request, thread jsonx.Object) jsonx.Object {
	if stored := thread["error"]; stored != nil {
		thread["error"] = errorView(r).Error(stored)
	}
	return thread
}

// presentState makes a state ready for the request's caller. Every state that a client gets goes through it.
func presentState(r *http.Request, state engines.State) jsonx.Object {
	return stateObject(state.WithTaskErrors(errorView(r).TaskError))
}

// stateObject repeats the ids of a state's checkpoints where older clients read them, in its subgraphs' states too.
func stateObject(state engines.State) jsonx.Object {
	object := jsonx.Merge(jsonx.Members(state.Details()), jsonx.Object{"values": state.Values})
	delete(object, "internal_keys")
	for _, field := range []string{"checkpoint", "parent_checkpoint"} {
		object[field+"_id"] = jsonx.Members(object[field])["checkpoint_id"]
	}
	tasks := make([]json.RawMessage, len(state.Tasks))
	for i, task := range state.Tasks {
		members := jsonx.Members(jsonx.Encode(task))
		if task.State != nil {
			members["state"] = stateObject(*task.State).JSON()
		}
		tasks[i] = members.JSON()
	}
	object["tasks"] = jsonx.Array(tasks)
	return object
}

func presentRun(r *http.Request, run execution.Run) execution.Run {
	run.Error, run.Kwargs = errorView(r).Error(run.Error), run.Kwargs.ShownTo(callerOf(r).Actor)
	return run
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
