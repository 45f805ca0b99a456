package api

import (
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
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
func presentState(r *http.Request, state resources.State) resources.State {
	state.Rest = errorView(r).State(state.Rest)
	return state
}

func presentRun(r *http.Request, run resources.Run) resources.Run {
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
		report.Traceback = new(errortext.StrikeCredentials(*report.Traceback))
	} else {
		report.Traceback = nil
	}
	return report
}
