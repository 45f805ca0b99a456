package api

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/events"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/runner"
)

func eventStream(encode func(io.Writer, events.Event) error) format {
	return format{"text/event-stream; charset=utf-8", ": heartbeat\n\n", encode}
}

// Node names reach event names, and must not start a field of their own.
var lineBreaks = strings.NewReplacer("\r", "", "\n", "")

// writeEvent leaves errors to the next flush. data is JSON on one line.
func writeEvent(out io.Writer, id int64, name string, data []byte) {
	_, _ = io.WriteString(out, "event: "+lineBreaks.Replace(name)+"\ndata: ")
	_, _ = out.Write(data)
	tail := "\n\n"
	if id != 0 {
		tail = "\nid: " + strconv.FormatInt(id, 10) + tail
	}
	_, _ = io.WriteString(out, tail)
}

// streamFilter narrows a run's stream.
type streamFilter struct {
	Modes      []string `json:"stream_mode" enums:"values,updates,messages,messages-tuple,custom,tasks,checkpoints,debug,events,tools,lifecycle"`
	Namespaces []string `json:"namespace" query:"whole"`
}

func (f streamFilter) admits(name string) bool {
	kind, namespace, _ := strings.Cut(name, "|")
	mode, _, _ := strings.Cut(kind, "/")
	switch kind {
	case runner.EventAnswered:
		return false
	case "metadata", "error", runner.EventEnd, events.Gap:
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

func (s *Server) createAndStream(w http.ResponseWriter, r *http.Request) error {
	if err := s.holdStream(r); err != nil {
		return err
	}
	request, err := newRunOf(r)
	if err != nil {
		return err
	}
	filter, err := queryOf[streamFilter](r)
	if err != nil {
		return err
	}
	after, err := lastEventID(r, events.Start)
	if err != nil {
		return err
	}
	feed, err := s.options.Runner.CreateAndFollow(r.Context(), callerOf(r), request, after)
	if err != nil {
		return err
	}
	s.streamRun(w, r, feed, filter, request.OnDisconnect == "cancel")
	return nil
}

func (s *Server) joinStream(w http.ResponseWriter, r *http.Request) error {
	if err := s.holdStream(r); err != nil {
		return err
	}
	thread, id, err := pathRun(r)
	if err != nil {
		return err
	}
	query, err := queryOf[struct {
		joinQuery
		streamFilter
	}](r)
	if err != nil {
		return err
	}
	after, err := lastEventID(r, events.Live)
	if err != nil {
		return err
	}
	feed, err := s.options.Runner.Follow(r.Context(), callerOf(r), thread, id, after)
	if err != nil {
		return err
	}
	s.streamRun(w, r, feed, query.streamFilter, query.CancelOnDisconnect)
	return nil
}

func (s *Server) streamRun(w http.ResponseWriter, r *http.Request, feed *runner.Feed, filter streamFilter, cancelOnLeaving bool) {
	// The Python SDK drops its own query when it reconnects.
	location := url.URL{Path: runPath(feed.Run) + "/stream", RawQuery: url.Values{"stream_mode": filter.Modes, "namespace": filter.Namespaces}.Encode()}
	w.Header().Set("Location", location.String())
	s.followRun(w, r, feed, eventStream(func(out io.Writer, event events.Event) error {
		if event.Closing {
			event.Data, _ = runner.SplitEnd(event.Data)
		}
		if filter.admits(event.Name) {
			writeEvent(out, event.ID, event.Name, event.Data)
		}
		return nil
	}), cancelOnLeaving)
}

func (s *Server) streamThread(w http.ResponseWriter, r *http.Request) error {
	if err := s.holdStream(r); err != nil {
		return err
	}
	query, err := queryOf[struct {
		Modes []string `json:"stream_modes" enums:"run_modes,lifecycle,state_update"`
		Mode  []string `json:"stream_mode" enums:"run_modes,lifecycle,state_update"`
	}](r)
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
	feed, err := s.options.Runner.FollowThread(r.Context(), thread, after)
	if err != nil {
		return err
	}
	defer feed.Close()
	modes := slices.Concat(query.Modes, query.Mode)
	w.Header().Set("Location", (&url.URL{Path: "/threads/" + thread.ID.String() + "/stream", RawQuery: url.Values{"stream_modes": modes}.Encode()}).String())
	all := len(modes) == 0 || slices.Contains(modes, "run_modes")
	lifecycle, states := all || slices.Contains(modes, "lifecycle"), slices.Contains(modes, "state_update")
	s.follow(w, r, feed, eventStream(func(out io.Writer, event events.Event) error {
		switch {
		case event.Closing:
			return s.writeRunDone(out, r, thread.ID, event, lifecycle, states)
		case all, event.Name == events.Gap, lifecycle && (event.Name == "metadata" || event.Name == runner.EventAnswered):
			writeEvent(out, event.ID, event.Name, event.Data)
		}
		return nil
	}))
	return nil
}

// writeRunDone gives the closing event's id to the last thing written, so that a client that resumes misses neither.
func (s *Server) writeRunDone(out io.Writer, r *http.Request, thread uuid.UUID, closing events.Event, marker, state bool) error {
	if state {
		after, err := s.options.Runner.StateAfterRun(r.Context(), callerOf(r), thread, closing.Run)
		id := closing.ID
		if marker {
			id = 0
		}
		if err == nil {
			writeEvent(out, id, "state_update", after.Object().JSON())
		} else if !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	if marker {
		writeEvent(out, closing.ID, "metadata", jsonx.Encode(map[string]any{"status": "run_done", "run_id": closing.Run}))
	}
	return nil
}
