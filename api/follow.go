package api

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
)

// follower is a client that has been authorized to follow a run.
type follower struct {
	access.Run
	cancelOnDisconnect bool
}

// followRun sends a run's events. If the client leaves, and asked for that, it cancels the run.
func (s *Server) followRun(w http.ResponseWriter, r *http.Request, feed *feed.RunFeed, f streaming.Format, client follower) {
	defer feed.Close()
	setContentLocation(w, feed.Run)
	if streaming.Follow(w, r, feed, f, s.options.Heartbeat, s.grant(r.Context(), client.Caller, client.Scope(feed.Run))) && client.cancelOnDisconnect {
		s.cancelAbandoned(r.Context(), client.Caller, feed.Run)
	}
}

// cancelAbandoned cancels a run whose client has left, unless the server cut it off, or the process of the app's middleware did by dying.
func (s *Server) cancelAbandoned(ctx context.Context, caller auth.Caller, run execution.Run) {
	if _, crashed := errors.AsType[*engines.Crash](context.Cause(ctx)); crashed || s.closing.Load() {
		return
	}
	cancellation := queue.Cancellation{Action: queue.CancelInterrupt, Reason: "its client disconnected"}
	err := s.options.Runs.Cancel(context.WithoutCancel(ctx), caller, run.ThreadID, run.ID, cancellation, false)
	if kind, _ := fault.Of(err); err != nil && kind == 0 {
		slog.Warn("could not cancel a run whose client disconnected", "run_id", run.ID, "error", err)
	}
}

// lastEventID reads where a client wants to start, or returns fallback.
func lastEventID(r *http.Request, fallback int64) (int64, error) {
	switch text := strings.TrimSpace(r.Header.Get("Last-Event-ID")); text {
	case "":
		return fallback, nil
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
