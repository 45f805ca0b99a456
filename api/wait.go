package api

import (
	"io"
	"net/http"

	"github.com/go-chi/chi/v5"
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
)

// resultFormat pads with newlines, which JSON allows, until the run's result follows.
var resultFormat = streaming.Format{ContentType: "application/json", Heartbeat: "\n", ResultOnly: true, Encode: func(out io.Writer, event events.Event) error {
	if event.Closing {
		_, _ = out.Write(event.End().Result) // a failed write shows at the next flush
	}
	return nil
}}

type joinQuery struct {
	CancelOnDisconnect bool `json:"cancel_on_disconnect"`
}

// @Summary Start a stateless run and wait for its result
// @ID waitForStatelessRun
// @Tags Stateless runs
// @x-takes ["Idempotency-Key"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}
// @Success 200 {object} any "The thread's values, with `__interrupt__` if the run paused, or only `__error__` if it failed"
// @x-answer {"messages": [{"type": "human", "content": "Hello"}, {"type": "ai", "content": "Hello, Ada"}]}
// @x-sets ["Content-Location", "Location"]
// @Failure 404 "There is no such assistant"
// @Router /runs/wait [post]

// @Summary Start a run and wait for its result
// @ID waitForRun
// @Tags Runs
// @x-takes ["Idempotency-Key"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}
// @Success 200 {object} any "The thread's values, with `__interrupt__` if the run paused, or only `__error__` if it failed"
// @x-answer {"messages": [{"type": "human", "content": "Hello"}, {"type": "ai", "content": "Hello, Ada"}]}
// @x-sets ["Content-Location", "Location"]
// @Failure 409 "The thread is busy, and `multitask_strategy` is `reject`"
// @Router /threads/{thread_id}/runs/wait [post]
func (s *Server) createAndWait(w http.ResponseWriter, r *http.Request) error {
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	request, admitted, err := s.authorizedRun(r, access.WithOutput)
	if err != nil {
		return err
	}
	feed, err := s.options.Runs.CreateAndFollow(r.Context(), admitted.Caller, request, events.Live)
	if err != nil {
		return err
	}
	s.waitFor(w, r, feed, follower{admitted, request.OnDisconnect == "cancel"})
	return nil
}

// @Summary Wait for a run's result
// @ID joinRun
// @Tags Runs
// @Param query query joinQuery false "query"
// @Success 200 {object} any "The thread's values, with `__interrupt__` if the run paused, or only `__error__` if it failed"
// @x-answer {"messages": [{"type": "human", "content": "Hello"}, {"type": "ai", "content": "Hello, Ada"}]}
// @x-sets ["Content-Location", "Location"]
// @Router /threads/{thread_id}/runs/{run_id}/join [get]
func (s *Server) join(w http.ResponseWriter, r *http.Request) error {
	target, client, err := s.authorizedJoin(r)
	if err != nil {
		return err
	}
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	feed, err := s.options.Runs.Follow(r.Context(), client.Caller, target.Thread, target.Run, events.Live)
	if err != nil {
		return err
	}
	s.waitFor(w, r, feed, client)
	return nil
}

// authorizedJoin decodes and authorizes a request to follow a run that exists.
func (s *Server) authorizedJoin(r *http.Request) (target access.Target, _ follower, err error) {
	if target, err = pathTarget(r); err != nil {
		return target, follower{}, err
	}
	query, err := httpx.Query[joinQuery](r)
	if err != nil {
		return target, follower{}, err
	}
	admitted, err := s.access.JoinRun(r.Context(), callerOf(r), &target, query.CancelOnDisconnect)
	if target.Thread != uuid.Nil && !httpx.HasParameter(r, "thread_id") {
		chi.RouteContext(r.Context()).URLParams.Add("thread_id", target.Thread.String()) // The access log names it.
	}
	return target, follower{admitted, query.CancelOnDisconnect}, err
}

func (s *Server) waitFor(w http.ResponseWriter, r *http.Request, feed *feed.RunFeed, client follower) {
	feed.ResultOnly()
	w.Header().Set("Location", runPath(feed.Run)+"/join")
	s.followRun(w, r, feed, resultFormat, client)
}
