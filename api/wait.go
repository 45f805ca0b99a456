package api

import (
	"io"
	"net/http"

	"github.com/cairn-server/cairn/events"
	"github.com/cairn-server/cairn/runner"
)

// resultFormat pads with newlines, which JSON allows, until the run's result follows.
var resultFormat = format{"application/json", "\n", func(out io.Writer, event events.Event) error {
	if event.Closing {
		_, result := runner.SplitEnd(event.Data)
		_, _ = out.Write(result) // a failed write shows at the next flush
	}
	return nil
}}

type joinQuery struct {
	CancelOnDisconnect bool `json:"cancel_on_disconnect"`
}

func (s *Server) createAndWait(w http.ResponseWriter, r *http.Request) error {
	if err := s.holdStream(r); err != nil {
		return err
	}
	request, err := newRunOf(r)
	if err != nil {
		return err
	}
	feed, err := s.options.Runner.CreateAndFollow(r.Context(), callerOf(r), request, events.Live)
	if err != nil {
		return err
	}
	s.waitFor(w, r, feed, request.OnDisconnect == "cancel")
	return nil
}

func (s *Server) join(w http.ResponseWriter, r *http.Request) error {
	if err := s.holdStream(r); err != nil {
		return err
	}
	thread, id, err := pathRun(r)
	if err != nil {
		return err
	}
	query, err := queryOf[joinQuery](r)
	if err != nil {
		return err
	}
	feed, err := s.options.Runner.Follow(r.Context(), callerOf(r), thread, id, events.Live)
	if err != nil {
		return err
	}
	s.waitFor(w, r, feed, query.CancelOnDisconnect)
	return nil
}

func (s *Server) waitFor(w http.ResponseWriter, r *http.Request, feed *runner.Feed, cancelOnLeaving bool) {
	feed.ResultOnly()
	w.Header().Set("Location", runPath(feed.Run)+"/join")
	s.followRun(w, r, feed, resultFormat, cancelOnLeaving)
}
