package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// authorizedRun decodes and authorizes a request for a new run.
func (s *Server) authorizedRun(r *http.Request, delivery access.Delivery) (request resources.NewRun, admitted access.Run, err error) {
	if request.ThreadID, err = httpx.PathUUID(r, "thread_id"); err != nil {
		return request, admitted, err
	}
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return request, admitted, err
	}
	request.Once = httpx.Idempotency(r, "runs "+request.ThreadID.String(), raw)
	if err = decode.JSON(raw, &request.RunRequest); err == nil {
		admitted, err = s.access.CreateRun(r.Context(), callerOf(r), &request, delivery)
	}
	return request, admitted, err
}

func runPath(run execution.Run) string {
	return fmt.Sprintf("/threads/%s/runs/%s", run.ThreadID, run.ID)
}

func setContentLocation(w http.ResponseWriter, run execution.Run) {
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
// @Success 200 {object} execution.RunResponse "The run"
// @x-sets ["Content-Location"]
// @Failure 404 "There is no such assistant"
// @Router /runs [post]

// @Summary Start a run in the background
// @ID createRun
// @Tags Runs
// @x-takes ["Idempotency-Key"]
// @Param body body resources.RunRequest true "body"
// @x-example {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}
// @Success 200 {object} execution.RunResponse "The run"
// @x-sets ["Content-Location"]
// @Failure 409 "The thread is busy, and `multitask_strategy` is `reject`"
// @Router /threads/{thread_id}/runs [post]
func (s *Server) createRun(w http.ResponseWriter, r *http.Request) error {
	request, admitted, err := s.authorizedRun(r, access.InBackground)
	if err != nil {
		return err
	}
	created, err := s.options.Runs.Create(r.Context(), admitted.Caller, request)
	if err != nil {
		return err
	}
	setContentLocation(w, created[0].Run)
	return httpx.Reply(w, jsonx.Marshal(presentRun(r, admitted.Shown(created[0].Run, request))), nil)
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
// @Success 200 {array} execution.RunResponse "The runs, in the order given"
// @Failure 404 "There is no such assistant or thread"
// @Router /runs/batch [post]
func (s *Server) createBatch(w http.ResponseWriter, r *http.Request) error {
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return err
	}
	var batch struct {
		Runs []batchedRun `json:"body" minItems:"1" maxItems:"1000"`
	}
	if err := decode.JSON(jsonx.Object{"body": withSnakeCase(raw)}.JSON(), &batch); err != nil {
		return err
	}
	requests, admitted := make([]resources.NewRun, len(batch.Runs)), make([]access.Run, len(batch.Runs))
	for i, item := range batch.Runs {
		requests[i] = resources.NewRun{RunRequest: item.RunRequest, ThreadID: item.ThreadID, Once: httpx.Idempotency(r, fmt.Sprint("batch ", i), raw)}
		if admitted[i], err = s.access.CreateRun(r.Context(), callerOf(r), &requests[i], access.InBackground); err != nil {
			return err
		}
	}
	created, err := s.options.Runs.Create(r.Context(), callerOf(r), requests...)
	runs := make([]execution.RunResponse, len(created))
	for i, c := range created {
		runs[i] = presentRun(r, admitted[i].Shown(c.Run, requests[i]))
	}
	return httpx.Reply(w, jsonx.Marshal(runs), err)
}

// listedRun has more fields than a run, for a list that selects them.
type listedRun struct {
	execution.RunResponse
	// Only with `select`. All runs have the priority 0.
	Priority *int `json:"priority,omitempty"`
	// Only with `select`. True if the run failed because the interrupt that it answered was not pending.
	RefusedResume *bool `json:"refused_resume,omitempty"`
}

// @Summary List a thread's runs
// @ID listRuns
// @Tags Runs
// @Param query query resources.RunSearch false "query"
// @Success 200 {array} listedRun "The runs, newest first"
// @Router /threads/{thread_id}/runs [get]
func (s *Server) listRuns(w http.ResponseWriter, r *http.Request) error {
	thread, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	search, err := httpx.Query[resources.RunSearch](r)
	if err != nil {
		return err
	}
	caller, err := access.ListRuns(r.Context(), callerOf(r), thread, &search)
	if err != nil {
		return err
	}
	found, err := s.options.Runs.List(r.Context(), caller, thread, search)
	if err != nil {
		return err
	}
	present := func(run execution.Run) listedRun {
		listed := listedRun{RunResponse: presentRun(r, run)}
		if len(search.Select) > 0 {
			listed.Priority, listed.RefusedResume = new(0), new(jsonx.AsObject(run.Error).Text("error") == engines.UnknownInterruptError)
		}
		return listed
	}
	return httpx.ReplyList(w, r, found.All, selecting(present, search.Select))
}

// @Summary Get a run
// @ID getRun
// @Tags Runs
// @Success 200 {object} execution.RunResponse "The run"
// @Router /threads/{thread_id}/runs/{run_id} [get]
func (s *Server) getRun(w http.ResponseWriter, r *http.Request) error {
	target, err := pathTarget(r)
	if err != nil {
		return err
	}
	run, _, err := s.options.Runs.Get(r.Context(), callerOf(r), target.Thread, target.Run)
	return httpx.Reply(w, jsonx.Marshal(presentRun(r, run)), err)
}

// @Summary Delete a run
// @ID deleteRun
// @Tags Runs
// @Success 204 "It is deleted"
// @Failure 409 "The run has not ended"
// @Router /threads/{thread_id}/runs/{run_id} [delete]
func (s *Server) deleteRun(w http.ResponseWriter, r *http.Request) error {
	target, err := pathTarget(r)
	if err != nil {
		return err
	}
	return httpx.ReplyEmpty(w, s.options.Runs.Delete(r.Context(), callerOf(r), target.Thread, target.Run))
}

// @Summary Cancel a run
// @ID cancelRun
// @Tags Runs
// @Param query query access.CancelOptions false "query"
// @Success 202 "It is being cancelled"
// @Success 204 "It has ended, with `wait`"
// @Failure 404 "There is no such run, or it has already ended"
// @Router /threads/{thread_id}/runs/{run_id}/cancel [post]
func (s *Server) cancelRun(w http.ResponseWriter, r *http.Request) error {
	target, err := pathTarget(r)
	if err != nil {
		return err
	}
	query, err := httpx.Query[access.CancelOptions](r)
	if err != nil {
		return err
	}
	caller, err := access.CancelRun(r.Context(), callerOf(r), target, &query)
	if err != nil {
		return err
	}
	if err := s.options.Runs.Cancel(r.Context(), caller, target.Thread, target.Run, cancellationOf(query), query.Wait); err != nil || query.Wait {
		return httpx.ReplyEmpty(w, err)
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
// @Param query query access.CancelOptions false "query"
// @Param body body cancelChoice true "body"
// @x-example {"status": "pending"}
// @Success 204 "They are being cancelled"
// @Failure 404 "There is no such thread or run"
// @Router /runs/cancel [post]
func (s *Server) cancelMany(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[access.CancelOptions](r)
	if err != nil {
		return err
	}
	choice, err := httpx.Body[cancelChoice](r)
	if err != nil {
		return err
	}
	caller, err := access.CancelRuns(r.Context(), callerOf(r), choice.ThreadID, &query)
	if err != nil {
		return err
	}
	if query.Wait {
		return fault.New(fault.Invalid, "wait: only the cancel of a single run can wait")
	}
	cancellation := cancellationOf(query)
	if choice.Status == "" {
		cancellation.Runs = choice.RunIDs
		return httpx.ReplyEmpty(w, s.options.Runs.CancelSome(r.Context(), caller, choice.ThreadID, cancellation))
	}
	if choice.Status != "all" {
		cancellation.Status = choice.Status
	}
	return httpx.ReplyEmpty(w, s.options.Runs.CancelEverywhere(r.Context(), caller, cancellation))
}

func cancellationOf(options access.CancelOptions) queue.Cancellation {
	if options.Reason != "" {
		return queue.Cancellation{Action: options.Action, Reason: "taken: a client took over the thread"}
	}
	return queue.Cancellation{Action: options.Action, Reason: "cancelled by a client"}
}

var capital = regexp.MustCompile(`[A-Z]`)

// withSnakeCase gives the members of a list's objects their usual names too. The JS SDK's
// createBatch leaves options in camel case, and interruptBefore must not be dropped in silence.
func withSnakeCase(list json.RawMessage) json.RawMessage {
	var items []json.RawMessage
	if json.Unmarshal(list, &items) != nil {
		return list
	}
	for i, item := range items {
		if members := jsonx.AsObject(item); members != nil {
			renamed := jsonx.Object{}
			for name, value := range members {
				renamed[strings.ToLower(capital.ReplaceAllString(name, "_$0"))] = value
			}
			items[i] = jsonx.Merge(renamed, members).JSON()
		}
	}
	return jsonx.Array(items)
}
