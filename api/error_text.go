package api

import (
	"net/http"
	"slices"

	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
)

// errorView shows every exception's text to admins, and to the one user of a server without auth on loopback.
// The project's own code gets what its user would, since it may pass the text on.
func errorView(r *http.Request) errortext.View {
	v := visitOf(r)
	return errortext.View{Full: v.caller.Actor.IsAdmin() || v.server != nil && v.server.options.LocalOnly}
}

// forClient filters the text of a fault that quotes an exception.
func forClient(r *http.Request, err error) error {
	kind, detail := fault.Of(err)
	if shown := errorView(r).Detail(err, detail); shown != detail {
		return fault.New(kind, "%s", shown)
	}
	return err
}

func presentEvent(r *http.Request, event events.Event) events.Event {
	view := errorView(r)
	if !event.Closing {
		event.Data = view.Event(event.Name, event.Data)
		return event
	}
	shown, result := runner.SplitEnd(event.Data)
	if filtered := view.Result(result); !slices.Equal(filtered, result) {
		event.Data = slices.Concat(shown, []byte("\n"), filtered)
	}
	return event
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
	// A traceback has every text, and quotes the project's source.
	if report.Traceback != nil && view.Full {
		report.Traceback = new(errortext.StrikeCredentials(*report.Traceback))
	} else {
		report.Traceback = nil
	}
	return report
}
