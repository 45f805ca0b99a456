package api

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// streamFilter narrows a run's stream.
type streamFilter struct {
	// Modes keeps only these of the run's stream modes.
	Modes []string `json:"stream_mode" enums:"values,updates,messages,messages-tuple,custom,tasks,checkpoints,debug,events,tools,lifecycle"`
	// Namespaces keeps only these subgraphs, and what is below them.
	Namespaces []string `json:"namespace" query:"whole"`

	joining bool
}

func (f streamFilter) admits(event events.Event) bool {
	kind, namespace, _ := strings.Cut(event.Name, "|")
	mode, _, _ := strings.Cut(kind, "/")
	switch kind {
	case events.NameAnswered:
		return false
	case events.NameMetadata:
		// The official servers leave it out for a client that joins some modes. A retry's stays, because events are repeated after it.
		return !f.joining || len(f.Modes) == 0 || gjson.GetBytes(event.Data, "attempt").Int() > 1
	case events.NameError, events.NameCommand, events.Gap:
		return true
	}
	if len(f.Modes) > 0 && !slices.Contains(f.Modes, mode) && (mode != "messages" || !slices.Contains(f.Modes, "messages-tuple")) {
		return false
	}
	return len(f.Namespaces) == 0 || slices.ContainsFunc(f.Namespaces, func(wanted string) bool {
		below, within := strings.CutPrefix("|"+namespace+"|", strings.TrimSuffix("|"+wanted, "|")+"|")
		// A subagent's events are not its caller's, but its lifecycle is.
		return within && (mode == "lifecycle" || !strings.Contains("|"+below, "|tools:"))
	})
}

// @Summary Start a stateless run and stream its events
// @ID streamStatelessRun
// @Tags Stateless runs
// @Param query query streamFilter false "query"
// @x-takes ["Idempotency-Key", "Last-Event-ID"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}, "stream_mode": ["updates"]}
// @Produce text/event-stream
// @Success 200 {object} streaming.Event "Server-sent events: `metadata`, those of the stream modes, and `error` if it fails. The comment `: end` closes the stream"
// @x-sets ["Content-Location", "Location"]
// @Failure 404 "There is no such assistant"
// @Router /runs/stream [post]

// @Summary Start a run and stream its events
// @ID streamRun
// @Tags Runs
// @Param query query streamFilter false "query"
// @x-takes ["Idempotency-Key", "Last-Event-ID"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}, "stream_mode": ["updates"]}
// @Produce text/event-stream
// @Success 200 {object} streaming.Event "Server-sent events: `metadata`, those of the stream modes, and `error` if it fails. The comment `: end` closes the stream"
// @x-sets ["Content-Location", "Location"]
// @Failure 409 "The thread is busy, and `multitask_strategy` is `reject`"
// @Router /threads/{thread_id}/runs/stream [post]
func (s *Server) createAndStream(w http.ResponseWriter, r *http.Request) error {
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	request, admitted, err := s.authorizedRun(r, access.WithOutput)
	if err != nil {
		return err
	}
	filter, err := httpx.Query[streamFilter](r)
	if err != nil {
		return err
	}
	after, err := lastEventID(r, events.Start)
	if err != nil {
		return err
	}
	feed, err := s.options.Runs.CreateAndFollow(r.Context(), admitted.Caller, request, after)
	if err != nil {
		return err
	}
	s.streamRun(w, r, feed, filter, follower{admitted, request.OnDisconnect == "cancel"})
	return nil
}

// @Summary Join the stream of a stateless run
// @Description It begins with what happens next, unless `Last-Event-ID` is given. `-1` asks for all that is kept.
// @ID joinStatelessRunStream
// @Tags Stateless runs
// @Param query query joinQuery false "query"
// @Param query query streamFilter false "query"
// @x-takes ["Last-Event-ID"]
// @Produce text/event-stream
// @Success 200 {object} streaming.Event "Server-sent events: `metadata`, those of the stream modes, and `error` if it fails. The comment `: end` closes the stream"
// @x-sets ["Content-Location", "Location"]
// @Router /runs/{run_id}/stream [get]

// @Summary Join the stream of a run
// @Description It begins with what happens next, unless `Last-Event-ID` is given. `-1` asks for all that is kept.
// @ID joinRunStream
// @Tags Runs
// @Param query query joinQuery false "query"
// @Param query query streamFilter false "query"
// @x-takes ["Last-Event-ID"]
// @Produce text/event-stream
// @Success 200 {object} streaming.Event "Server-sent events: `metadata`, those of the stream modes, and `error` if it fails. The comment `: end` closes the stream"
// @x-sets ["Content-Location", "Location"]
// @Router /threads/{thread_id}/runs/{run_id}/stream [get]
func (s *Server) joinStream(w http.ResponseWriter, r *http.Request) error {
	target, client, err := s.authorizedJoin(r)
	if err != nil {
		return err
	}
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	filter, err := httpx.Query[streamFilter](r)
	if err != nil {
		return err
	}
	after, err := lastEventID(r, events.Live)
	if err != nil {
		return err
	}
	feed, err := s.options.Runs.Follow(r.Context(), client.Caller, target.Thread, target.Run, after)
	if err != nil {
		return err
	}
	filter.joining = true
	s.streamRun(w, r, feed, filter, client)
	return nil
}

func (s *Server) streamRun(w http.ResponseWriter, r *http.Request, feed *feed.RunFeed, filter streamFilter, client follower) {
	// The Python SDK drops its own query when it reconnects.
	location := url.URL{Path: runPath(feed.Run) + "/stream", RawQuery: url.Values{"stream_mode": filter.Modes, "namespace": filter.Namespaces}.Encode()}
	w.Header().Set("Location", location.String())
	s.followRun(w, r, feed, streaming.RunStream(func(out io.Writer, event events.Event) error {
		switch {
		case event.Closing:
			streaming.WriteEnd(out, event.End())
		case filter.admits(event):
			streaming.WriteEvent(out, event.ID, event.Name, event.Data)
		}
		return nil
	}), client)
}

type threadStreamQuery struct {
	Modes []string `json:"stream_modes" enums:"run_modes,lifecycle,state_update"`
	Mode  []string `json:"stream_mode" enums:"run_modes,lifecycle,state_update"`
}

// @Summary Stream the events of each of a thread's runs
// @Description The stream does not end by itself.
// @ID streamThread
// @Tags Threads
// @Param query query threadStreamQuery false "query"
// @x-takes ["Last-Event-ID"]
// @Produce text/event-stream
// @Success 200 {object} streaming.Event "Server-sent events"
// @x-sets ["Location"]
// @Router /threads/{thread_id}/stream [get]
func (s *Server) streamThread(w http.ResponseWriter, r *http.Request) error {
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	query, err := httpx.Query[threadStreamQuery](r)
	if err != nil {
		return err
	}
	after, err := lastEventID(r, events.Live)
	if err != nil {
		return err
	}
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	feed, err := s.options.Feeds.FollowLog(r.Context(), thread, after)
	if err != nil {
		return err
	}
	defer feed.Close()
	modes := slices.Concat(query.Modes, query.Mode)
	w.Header().Set("Location", (&url.URL{Path: "/threads/" + thread.ID.String() + "/stream", RawQuery: url.Values{"stream_modes": modes}.Encode()}).String())
	all := len(modes) == 0 || slices.Contains(modes, "run_modes")
	lifecycle, states := all || slices.Contains(modes, "lifecycle"), slices.Contains(modes, "state_update")
	streaming.Follow(w, r, feed, streaming.EventStream(func(out io.Writer, event events.Event) error {
		switch {
		case event.Closing:
			return s.writeRunDone(out, r, thread.ID, event, lifecycle, states)
		case all, event.Name == events.Gap, lifecycle && (event.Name == "metadata" || event.Name == events.NameAnswered):
			streaming.WriteEvent(out, event.ID, event.Name, event.Data)
		}
		return nil
	}), s.options.Heartbeat, s.grant(r.Context(), callerOf(r), access.Scope{Thread: thread.ID, Key: thread.Key, EveryRun: true}))
	return nil
}

// runDone is the data of the event that marks the end of a run in a thread's stream.
type runDone struct {
	RunID  uuid.UUID `json:"run_id"`
	Status string    `json:"status"`
}

// writeRunDone gives the closing event's id to the last thing written, so that a client that resumes misses neither.
func (s *Server) writeRunDone(out io.Writer, r *http.Request, thread uuid.UUID, closing events.Event, marker, state bool) error {
	if state {
		after, err := s.options.States.AfterRunID(r.Context(), callerOf(r), thread, closing.Run)
		id := closing.ID
		if marker {
			id = 0
		}
		if err == nil {
			if after.IsZero() {
				after = engines.EmptyState(thread) // The thread's first run was rolled back.
			}
			streaming.WriteEvent(out, id, "state_update", streaming.OneLine(jsonx.Marshal(presentState(r, after))))
		} else if !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	if marker {
		streaming.WriteEvent(out, closing.ID, "metadata", jsonx.Encode(runDone{RunID: closing.Run, Status: "run_done"}))
	}
	return nil
}
