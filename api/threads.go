package api

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// threadResponse is a thread with what its last run or update left.
type threadResponse struct {
	ID     uuid.UUID `json:"thread_id"`
	Status string    `json:"status" enums:"idle,busy,interrupted,error"`
	// Why the last run failed.
	Error jsonx.Encoded[*execution.Failure] `json:"error"`
	// A run adds `graph_id` and `assistant_id`.
	Metadata jsonx.Object `json:"metadata" example:"{\"graph_id\": \"agent\", \"user\": \"ada\"}"`
	// Always empty: a run's settings last for that run.
	Config jsonx.Object `json:"config" example:"{}"`
	// Always empty.
	Context jsonx.Object `json:"context" example:"{}"`
	// The graph's state.
	Values json.RawMessage `json:"values" example:"{\"messages\": [{\"type\": \"human\", \"content\": \"Hello\"}]}"`
	// What waits for an answer, by the id of its task.
	Interrupts     map[string][]jsonx.Encoded[interrupt] `json:"interrupts" example:"{}"`
	CreatedAt      jsonx.Timestamp                       `json:"created_at"`
	UpdatedAt      jsonx.Timestamp                       `json:"updated_at"`
	StateUpdatedAt jsonx.Timestamp                       `json:"state_updated_at"`
	// Only with `include=ttl`, and null if no TTL applies.
	TTL jsonx.Encoded[*threadExpiry] `json:"ttl,omitempty" nullable:"true"`
	// Only in a search with `extract`.
	Extracted jsonx.Object `json:"extracted,omitempty" example:"{}"`
}

// threadExpiry is the TTL that applies to a thread.
type threadExpiry struct {
	resources.TTL
	ExpiresAt *jsonx.Timestamp `json:"expires_at"`
}

// presentExpiry returns nil if no TTL applies.
func presentExpiry(expiry resources.Expiry) *threadExpiry {
	if expiry.TTL.Strategy == "" {
		return nil
	}
	return &threadExpiry{TTL: expiry.TTL, ExpiresAt: (*jsonx.Timestamp)(expiry.At)}
}

// stateUnavailable is the class of a thread's error in the answer to a write whose state could not be read back.
const stateUnavailable = "StateUnavailable"

type threadCreation struct {
	resources.NewThread
	// Supersteps seed the state, all or none. They need metadata.graph_id.
	Supersteps []struct {
		Updates []engines.Update `json:"updates" validate:"required" minItems:"1"`
	} `json:"supersteps"`
}

// @Summary Create a thread
// @ID createThread
// @Tags Threads
// @x-takes ["Idempotency-Key"]
// @Param body body threadCreation false "body"
// @x-example {"metadata": {"user": "ada"}}
// @Success 200 {object} threadResponse "The thread"
// @Failure 409 "The id is taken, and `if_exists` is `raise`"
// @Router /threads [post]
func (s *Server) createThread(w http.ResponseWriter, r *http.Request) error {
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return err
	}
	var body threadCreation
	if err := decode.JSON(raw, &body); err != nil {
		return err
	}
	body.Once = httpx.Idempotency(r, "threads", raw)
	supersteps := make([][]engines.Update, len(body.Supersteps))
	for i, superstep := range body.Supersteps {
		supersteps[i] = superstep.Updates
	}
	caller, err := s.access.CreateThread(r.Context(), callerOf(r), &body.NewThread)
	if err != nil {
		return err
	}
	thread, err := s.options.Threads.Create(r.Context(), caller, body.NewThread, supersteps)
	if err != nil {
		return err
	}
	if len(supersteps) > 0 {
		return s.replyThread(w, r, thread)
	}
	// A new thread has no state to read, so a failure here means that it existed and nothing was written.
	found, err := s.options.Threads.WithState(r.Context(), thread)
	return httpx.Reply(w, jsonx.Marshal(presentThread(r, found)), err)
}

// replyThread answers with a thread that the request has made. An error status would suggest that nothing was made,
// and hide the id. So if the state cannot be read back, the thread is sent without it, and its error says why.
func (s *Server) replyThread(w http.ResponseWriter, r *http.Request, thread execution.Thread) error {
	found, err := s.options.Threads.WithState(r.Context(), thread)
	if err != nil {
		_, detail := httpx.Explain(w, r, err)
		found.Error = execution.NewError(stateUnavailable, "the thread is stored, but its state could not be read: "+detail)
	}
	return httpx.Reply(w, jsonx.Marshal(presentThread(r, found)), nil)
}

// @Summary Search threads
// @ID searchThreads
// @Tags Threads
// @Param body body resources.ThreadSearch false "body"
// @x-example {"metadata": {"user": "ada"}, "status": "idle", "limit": 10}
// @Success 200 {array} threadResponse "A page of threads"
// @x-sets ["X-Pagination-Next", "X-Pagination-Total"]
// @Router /threads/search [post]
func (s *Server) searchThreads(w http.ResponseWriter, r *http.Request) error {
	search, caller, err := authorizedSearch[resources.ThreadSearch](r, auth.ThreadsSearch)
	if err != nil {
		return err
	}
	found, err := s.options.Threads.Search(r.Context(), caller, search)
	if err != nil {
		return err
	}
	httpx.SetPagination(w, search.Page, found.Count, found.More)
	readable := access.OnlyReadable(r.Context(), s.access, caller, found.All, func(thread resources.ThreadWithState) uuid.UUID { return thread.ID })
	fields := search.Select
	if len(fields) > 0 {
		fields = append(slices.Clip(fields), "extracted")
	}
	return httpx.ReplyList(w, r, readable, selecting(func(thread resources.ThreadWithState) threadResponse {
		response := presentThread(r, thread)
		if len(search.Extract) > 0 {
			response.Extracted = search.Extracted(jsonx.ObjectOf(response))
		}
		return response
	}, fields))
}

// @Summary Count threads
// @ID countThreads
// @Tags Threads
// @Param body body resources.ThreadFilter false "body"
// @x-example {"status": "interrupted"}
// @Success 200 {integer} integer "How many match"
// @Router /threads/count [post]
func (s *Server) countThreads(w http.ResponseWriter, r *http.Request) error {
	filter, caller, err := authorizedSearch[resources.ThreadFilter](r, auth.ThreadsSearch)
	if err != nil {
		return err
	}
	count, err := s.options.Threads.Count(r.Context(), caller, filter)
	return httpx.Reply(w, jsonx.Encode(count), err)
}

type threadQuery struct {
	Include []string `json:"include" enums:"ttl"`
}

// @Summary Get a thread
// @ID getThread
// @Tags Threads
// @Param query query threadQuery false "query"
// @Success 200 {object} threadResponse "The thread"
// @Router /threads/{thread_id} [get]
func (s *Server) getThread(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[threadQuery](r)
	if err != nil {
		return err
	}
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	found, err := s.options.Threads.WithState(r.Context(), thread)
	if err != nil || len(query.Include) == 0 {
		return httpx.Reply(w, jsonx.Marshal(presentThread(r, found)), err)
	}
	expiry, err := s.options.Threads.Expiry(r.Context(), thread)
	response := presentThread(r, found)
	response.TTL = jsonx.Encode(presentExpiry(expiry))
	return httpx.Reply(w, jsonx.Marshal(response), err)
}

// @Summary Update a thread's metadata or TTL
// @ID updateThread
// @Tags Threads
// @x-takes ["Prefer"]
// @Param body body resources.ThreadPatch true "body"
// @x-example {"metadata": {"title": "Order 1001"}}
// @Success 200 {object} threadResponse "The thread"
// @Success 204 "It is changed, and the client prefers no body"
// @Router /threads/{thread_id} [patch]
func (s *Server) patchThread(w http.ResponseWriter, r *http.Request) error {
	return s.applyThreadPatch(w, r, access.Decode[resources.ThreadPatch])
}

func (s *Server) applyThreadPatch(w http.ResponseWriter, r *http.Request, parse func(json.RawMessage) (*access.Body[resources.ThreadPatch], error)) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return err
	}
	patch, err := parse(raw)
	if err != nil {
		return err
	}
	caller, writeOnly, err := s.access.PatchThread(r.Context(), callerOf(r), id, patch)
	if err != nil {
		return err
	}
	if writeOnly || strings.Contains(r.Header.Get("Prefer"), "return=minimal") {
		_, err := s.options.Threads.Patch(r.Context(), caller, id, patch.Value)
		return httpx.ReplyEmpty(w, err)
	}
	found, err := s.options.Threads.Update(r.Context(), caller, id, patch.Value)
	if err != nil {
		return err
	}
	return httpx.Reply(w, jsonx.Marshal(presentThread(r, found)), nil)
}

// @Summary Delete a thread
// @Description Removes its runs, checkpoints and crons too.
// @ID deleteThread
// @Tags Threads
// @Success 204 "It is deleted"
// @Router /threads/{thread_id} [delete]
func (s *Server) deleteThread(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	return httpx.ReplyEmpty(w, s.options.Threads.Delete(r.Context(), callerOf(r), id))
}

func (s *Server) pathThread(r *http.Request) (execution.Thread, error) {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return execution.Thread{}, err
	}
	return s.options.Threads.Get(r.Context(), callerOf(r), id)
}
