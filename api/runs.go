package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

func (s *Server) runRoutes(on routes) {
	for _, prefix := range []string{"", "/threads/{thread_id}"} {
		on(http.MethodPost, prefix+"/runs", s.createRun)
		on(http.MethodPost, prefix+"/runs/stream", s.createAndStream)
		on(http.MethodPost, prefix+"/runs/wait", s.createAndWait)
		on(http.MethodGet, prefix+"/runs/{run_id}/stream", s.joinStream)
	}
	on(http.MethodPost, "/runs/batch", s.createBatch)
	on(http.MethodPost, "/runs/cancel", s.cancelMany)
	on(http.MethodGet, "/threads/{thread_id}/runs", s.listRuns)
	on(http.MethodGet, "/threads/{thread_id}/runs/{run_id}", s.getRun)
	on(http.MethodDelete, "/threads/{thread_id}/runs/{run_id}", s.deleteRun)
	on(http.MethodGet, "/threads/{thread_id}/runs/{run_id}/join", s.join)
	on(http.MethodPost, "/threads/{thread_id}/runs/{run_id}/cancel", s.cancelRun)
}

func newRunOf(r *http.Request, delivery runDelivery) (request resources.NewRun, err error) {
	if request.ThreadID, err = pathUUID(r, "thread_id"); err != nil {
		return request, err
	}
	raw, err := readBody(r)
	if err != nil {
		return request, err
	}
	request.Once = idempotencyOf(r, "runs "+request.ThreadID.String(), raw)
	if err = decode.JSON(raw, &request.RunRequest); err == nil {
		err = admitRun(r, &request, delivery)
	}
	return request, err
}

// pathRun returns the ids of the run and its thread. The latter is uuid.Nil on routes without one.
func pathRun(r *http.Request) (thread, run uuid.UUID, err error) {
	if thread, err = pathUUID(r, "thread_id"); err == nil {
		run, err = pathUUID(r, "run_id")
	}
	return thread, run, err
}

func runPath(run resources.Run) string {
	return fmt.Sprintf("/threads/%s/runs/%s", run.ThreadID, run.ID)
}

func setContentLocation(w http.ResponseWriter, run resources.Run) {
	location := runPath(run)
	if run.Kwargs.Temporary {
		location = "/runs/" + run.ID.String()
	}
	w.Header().Set("Content-Location", location)
}

// @Summary Start a stateless run in the background
// @ID createStatelessRun
// @Tags Stateless runs
// @x-takes ["Idempotency-Key"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}
// @Success 200 {object} shapes.Run "The run"
// @x-sets ["Content-Location"]
// @Failure 404 "There is no such assistant"
// @Router /runs [post]

// @Summary Start a run in the background
// @ID createRun
// @Tags Runs
// @x-takes ["Idempotency-Key"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}
// @Success 200 {object} shapes.Run "The run"
// @x-sets ["Content-Location"]
// @Failure 409 "The thread is busy, and `multitask_strategy` is `reject`"
// @Router /threads/{thread_id}/runs [post]
func (s *Server) createRun(w http.ResponseWriter, r *http.Request) error {
	request, err := newRunOf(r, inBackground)
	if err != nil {
		return err
	}
	created, err := s.options.Runner.CreateRuns(r.Context(), callerOf(r), request)
	if err != nil {
		return err
	}
	setContentLocation(w, created[0].Run)
	return reply(w, presentRun(r, visitOf(r).run.shown(created[0].Run, request)).Object().JSON(), nil)
}

type batchedRun struct {
	resources.RunRequest
	// ThreadID is left out for a stateless run.
	ThreadID uuid.UUID `json:"thread_id"`
}

// @Summary Start many runs
// @Description Starts from 1 to 1,000 runs, all or none.
// @ID createRunBatch
// @Tags Stateless runs
// @x-takes ["Idempotency-Key"]
// @Param body body []batchedRun true "body"
// @x-example [{"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}]
// @Success 200 {array} shapes.Run "The runs, in the order given"
// @Failure 404 "There is no such assistant or thread"
// @Router /runs/batch [post]
func (s *Server) createBatch(w http.ResponseWriter, r *http.Request) error {
	raw, err := readBody(r)
	if err != nil {
		return err
	}
	var batch struct {
		Runs []batchedRun `json:"body" minItems:"1" maxItems:"1000"`
	}
	if err := decode.JSON(jsonx.Object{"body": withSnakeCase(raw)}.JSON(), &batch); err != nil {
		return err
	}
	requests, admitted := make([]resources.NewRun, len(batch.Runs)), make([]runAccess, len(batch.Runs))
	for i, item := range batch.Runs {
		requests[i] = resources.NewRun{RunRequest: item.RunRequest, ThreadID: item.ThreadID, Once: idempotencyOf(r, fmt.Sprint("batch ", i), raw)}
		if admitted[i], err = s.authorizeRun(r, &requests[i], inBackground); err != nil {
			return err
		}
	}
	created, err := s.options.Runner.CreateRuns(r.Context(), callerOf(r), requests...)
	runs := make([]json.RawMessage, len(created))
	for i, c := range created {
		runs[i] = presentRun(r, admitted[i].shown(c.Run, requests[i])).Object().JSON()
	}
	return reply(w, jsonx.Array(runs), err)
}

// @Summary List a thread's runs
// @ID listRuns
// @Tags Runs
// @Param query query resources.RunSearch false "query"
// @Success 200 {array} shapes.Run "The runs, newest first"
// @Router /threads/{thread_id}/runs [get]
func (s *Server) listRuns(w http.ResponseWriter, r *http.Request) error {
	thread, err := pathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	search, err := queryOf[resources.RunSearch](r)
	if err != nil {
		return err
	}
	found, err := s.options.Runs.List(r.Context(), callerOf(r), thread, search)
	if err != nil {
		return err
	}
	encode := selecting[resources.Run](search.Select)
	return replyList(w, r, found.All, func(run resources.Run) json.RawMessage { return encode(presentRun(r, run)) })
}

// @Summary Get a run
// @ID getRun
// @Tags Runs
// @Success 200 {object} shapes.Run "The run"
// @Router /threads/{thread_id}/runs/{run_id} [get]
func (s *Server) getRun(w http.ResponseWriter, r *http.Request) error {
	thread, id, err := pathRun(r)
	if err != nil {
		return err
	}
	run, _, err := s.options.Runs.Get(r.Context(), callerOf(r), thread, id)
	return reply(w, presentRun(r, run).Object().JSON(), err)
}

// @Summary Delete a run
// @ID deleteRun
// @Tags Runs
// @Success 204 "It is deleted"
// @Failure 409 "The run has not ended"
// @Router /threads/{thread_id}/runs/{run_id} [delete]
func (s *Server) deleteRun(w http.ResponseWriter, r *http.Request) error {
	thread, id, err := pathRun(r)
	if err != nil {
		return err
	}
	return replyEmpty(w, s.options.Runner.DeleteRun(r.Context(), callerOf(r), thread, id))
}

type cancelQuery struct {
	Wait   bool   `json:"wait"`
	Action string `json:"action" default:"interrupt" enums:"interrupt,rollback"`
	Reason string `json:"reason" enums:"taken"`
}

// Check implements decode.Checker.
func (q *cancelQuery) Check() error {
	if q.Reason != "" && q.Action != resources.CancelInterrupt {
		return errors.New("reason: it goes only with the action interrupt")
	}
	return nil
}

func (q *cancelQuery) cancellation() resources.Cancellation {
	if q.Reason != "" {
		return resources.Cancellation{Action: q.Action, Reason: "taken: a client took over the thread"}
	}
	return resources.Cancellation{Action: q.Action, Reason: "cancelled by a client"}
}

// @Summary Cancel a run
// @ID cancelRun
// @Tags Runs
// @Param query query cancelQuery false "query"
// @Success 202 "It is being cancelled"
// @Success 204 "It has ended, with `wait`"
// @Router /threads/{thread_id}/runs/{run_id}/cancel [post]
func (s *Server) cancelRun(w http.ResponseWriter, r *http.Request) error {
	thread, id, err := pathRun(r)
	if err != nil {
		return err
	}
	query, err := queryOf[cancelQuery](r)
	if err != nil {
		return err
	}
	if err := s.options.Runner.Cancel(r.Context(), callerOf(r), thread, id, query.cancellation(), query.Wait); err != nil || query.Wait {
		return replyEmpty(w, err)
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

type cancelChoice struct {
	Status   string      `json:"status" enums:"pending,running,all"`
	ThreadID uuid.UUID   `json:"thread_id"`
	RunIDs   []uuid.UUID `json:"run_ids"`
}

// Check implements decode.Checker.
func (c *cancelChoice) Check() error {
	byID, anyID := c.ThreadID != uuid.Nil && len(c.RunIDs) > 0, c.ThreadID != uuid.Nil || len(c.RunIDs) > 0
	if c.Status == "" && !byID || c.Status != "" && anyID {
		return errors.New("body: expected either status, or both thread_id and run_ids")
	}
	return nil
}

// @Summary Cancel many runs
// @Description Takes either `status`, or both `thread_id` and `run_ids`. It cannot `wait`.
// @ID cancelRuns
// @Tags Runs
// @Param query query cancelQuery false "query"
// @Param body body cancelChoice true "body"
// @x-example {"status": "pending"}
// @Success 204 "They are being cancelled"
// @Failure 404 "There is no such thread or run"
// @Router /runs/cancel [post]
func (s *Server) cancelMany(w http.ResponseWriter, r *http.Request) error {
	query, err := queryOf[cancelQuery](r)
	if err != nil {
		return err
	}
	choice, err := bodyOf[cancelChoice](r)
	if err != nil {
		return err
	}
	if query.Wait {
		return fault.New(fault.Invalid, "wait: only the cancel of a single run can wait")
	}
	cancellation := query.cancellation()
	if choice.Status == "" {
		cancellation.Runs = choice.RunIDs
		return replyEmpty(w, s.options.Runner.CancelSome(r.Context(), callerOf(r), choice.ThreadID, cancellation))
	}
	if choice.Status != "all" {
		cancellation.Status = choice.Status
	}
	return replyEmpty(w, s.options.Runs.CancelEverywhere(r.Context(), callerOf(r), cancellation))
}
