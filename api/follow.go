package api

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
)

// writePatience is how long a client may take none of what is sent to it.
const writePatience = 5 * time.Minute

// format is how a long response carries events.
type format struct {
	contentType string
	heartbeat   string
	encode      func(out io.Writer, event events.Event) error
	// resultOnly says that encode writes nothing but a run's last event.
	resultOnly bool
}

func (f format) shows(event events.Event) bool { return event.Closing || !f.resultOnly }

// source is a run's feed or a thread's.
type source interface {
	Next(context.Context) ([]events.Event, error)
}

// follow sends a feed until it ends, the client leaves or its grant ends. It reports whether the client left.
func (s *Server) follow(w http.ResponseWriter, r *http.Request, feed source, f format, granted *access.Grant) (left bool) {
	defer granted.Release()
	w.Header().Set("Content-Type", f.contentType)
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	control := http.NewResponseController(w)
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	// batch outlasts a round if the grant could not be confirmed before a heartbeat was due.
	var batch []events.Event
	// Heartbeats keep their pace while events flow, because the JS SDK judges a link by it.
	for due := time.Now().Add(s.options.Heartbeat); control.Flush() == nil; {
		ctx, cancel := context.WithDeadline(granted.Context(), due)
		var err error
		if batch == nil {
			batch, err = feed.Next(ctx)
		}
		if err == nil && slices.ContainsFunc(batch, f.shows) {
			err = granted.Confirm(ctx, batch)
		}
		waited := ctx.Err() != nil
		cancel()
		switch {
		case errors.Is(err, io.EOF):
			return false
		case r.Context().Err() != nil:
			return true
		case granted.Context().Err() != nil:
			abort(r, granted.Err())
		case err != nil && !waited:
			abort(r, err)
		}
		_ = control.SetWriteDeadline(time.Now().Add(writePatience))
		if err == nil {
			for _, event := range batch {
				if err := f.encode(w, presentEvent(r, event)); err != nil {
					abort(r, err)
				}
			}
			batch = nil
		}
		if !time.Now().Before(due) {
			_, _ = io.WriteString(w, f.heartbeat)
			due = time.Now().Add(s.options.Heartbeat)
		}
	}
	return true
}

// abort cuts the connection, which makes the SDKs reconnect. A clean end would pass for the run's.
func abort(r *http.Request, err error) {
	if r.Context().Err() == nil {
		slog.Warn("cut off a client that follows a run", "path", r.URL.Path, "error", err)
	}
	panic(http.ErrAbortHandler)
}

// follower is a client that has been authorized to follow a run.
type follower struct {
	access.Run
	cancelOnDisconnect bool
}

// followRun is follow for one run, which is cancelled if the client leaves and asked for that.
func (s *Server) followRun(w http.ResponseWriter, r *http.Request, feed *runner.Feed, f format, client follower) {
	defer feed.Close()
	setContentLocation(w, feed.Run)
	if s.follow(w, r, feed, f, s.grant(r, client.Caller, client.Scope(feed.Run))) && client.cancelOnDisconnect {
		s.cancelAbandoned(r, client.Caller, feed.Run)
	}
}

// cancelAbandoned cancels a run whose client has left, unless the server cut it off.
func (s *Server) cancelAbandoned(r *http.Request, caller auth.Caller, run resources.Run) {
	if s.closing.Load() {
		return
	}
	cancellation := resources.Cancellation{Action: resources.CancelInterrupt, Reason: "its client disconnected"}
	err := s.options.Runner.Cancel(context.WithoutCancel(r.Context()), caller, run.ThreadID, run.ID, cancellation, false)
	if kind, _ := fault.Of(err); err != nil && kind == 0 {
		slog.Warn("could not cancel a run whose client disconnected", "run_id", run.ID, "error", err)
	}
}

// lastEventID reads where a client wants to start, or returns otherwise.
func lastEventID(r *http.Request, otherwise int64) (int64, error) {
	switch text := strings.TrimSpace(r.Header.Get("Last-Event-ID")); text {
	case "":
		return otherwise, nil
	case "-", "-1", "0", "0-0":
		return events.Start, nil
	default:
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil || id < 0 {
			return 0, fault.New(fault.Invalid, "Last-Event-ID: expected the id of an event, or -1 for all, got %.60q", text)
		}
		return id, nil
	}
}
