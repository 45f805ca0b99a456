package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// threadState is a thread at one checkpoint. It repeats the ids of its checkpoints where older clients read them.
type threadState struct {
	// The graph's state.
	Values json.RawMessage `json:"values" example:"{\"messages\": [{\"type\": \"human\", \"content\": \"Hello\"}]}"`
	// The nodes that run from here.
	Next             []string                    `json:"next" example:"[\"model\"]"`
	Tasks            []task                      `json:"tasks"`
	Interrupts       []jsonx.Encoded[interrupt]  `json:"interrupts"`
	Checkpoint       *engines.Checkpoint         `json:"checkpoint" validate:"required"`
	ParentCheckpoint *engines.Checkpoint         `json:"parent_checkpoint"`
	Metadata         jsonx.Encoded[jsonx.Object] `json:"metadata" example:"{\"source\": \"loop\", \"step\": 0}"`
	// Null while the thread has no checkpoint.
	CreatedAt *string `json:"created_at" format:"date-time"`
	// The same as in `checkpoint`.
	CheckpointID *string `json:"checkpoint_id"`
	// The same as in `parent_checkpoint`.
	ParentCheckpointID *string `json:"parent_checkpoint_id"`
}

// task is a node's work in one step.
type task struct {
	ID         string                           `json:"id"`
	Name       string                           `json:"name" example:"model"`
	Path       jsonx.Encoded[[]json.RawMessage] `json:"path,omitempty" validate:"required" example:"[\"__pregel_pull\", \"model\"]"`
	Error      jsonx.Encoded[*string]           `json:"error"`
	Interrupts []jsonx.Encoded[interrupt]       `json:"interrupts"`
	// What the node returned, if it has.
	Result json.RawMessage `json:"result"`
	// Where the node's subgraph is, if it has one.
	Checkpoint *engines.Checkpoint `json:"checkpoint"`
	// That subgraph's state, with `subgraphs`.
	State *threadState `json:"state"`
}

// interrupt is a call of interrupt() that waits for an answer. The engine encodes it.
type interrupt struct {
	ID    string          `json:"id" example:"5f0c3b6a9d1e4c27b8a0f3d2e1c49a76"`
	Value json.RawMessage `json:"value,omitempty" example:"Refund order 1001?"`
	// The JSON Schema of the answer, if the node gave one.
	ResponseSchema jsonx.Object `json:"response_schema,omitempty" example:"{\"type\": \"boolean\"}"`
}

var stateFields = []string{
	"values", "next", "tasks", "interrupts", "checkpoint", "parent_checkpoint", "checkpoint_id", "parent_checkpoint_id", "metadata", "created_at",
}

type stateSelection struct {
	// Select names fields of a state, or single channels as values.<key>.
	Select []string `json:"select"`
}

// Check implements decode.Checker.
func (s *stateSelection) Check() error {
	for _, field := range s.Select {
		if !slices.Contains(stateFields, field) && !strings.HasPrefix(field, "values.") {
			return fmt.Errorf("select: expected values.<key> or one of %s, got %.60q", strings.Join(stateFields, ", "), field)
		}
	}
	return nil
}

func (s *stateSelection) wantsValues() bool {
	return len(s.Select) == 0 || slices.ContainsFunc(s.Select, func(field string) bool { return strings.HasPrefix(field, "values") })
}

func (s *stateSelection) encode(state threadState) json.RawMessage {
	object := jsonx.ObjectOf(state).Only(s.Select)
	var channels []string
	for _, field := range s.Select {
		if channel, ok := strings.CutPrefix(field, "values."); ok {
			channels = append(channels, channel)
		}
	}
	if _, whole := object["values"]; !whole && len(channels) > 0 {
		object["values"] = jsonx.Members(state.Values).Only(channels).JSON()
	}
	return object.JSON()
}

type stateQuery struct {
	stateSelection
	Subgraphs bool `json:"subgraphs"`
}

// @Summary Get the state at a checkpoint
// @ID getStateAtCheckpointId
// @Tags State
// @Param query query stateQuery false "query"
// @Success 200 {object} threadState "The state"
// @Router /threads/{thread_id}/state/{checkpoint_id} [get]

// @Summary Get the current state
// @ID getState
// @Tags State
// @Param query query stateQuery false "query"
// @Success 200 {object} threadState "The state"
// @Router /threads/{thread_id}/state [get]
func (s *Server) getState(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[stateQuery](r)
	if err != nil {
		return err
	}
	return s.replyState(w, r, engines.Coordinates{ID: httpx.PathText(r, "checkpoint_id")}, query)
}

type stateRequest struct {
	stateQuery
	Checkpoint engines.Coordinates `json:"checkpoint" validate:"required"`
}

// @Summary Get the state at a checkpoint, which may be a subgraph's
// @ID getStateAtCheckpoint
// @Tags State
// @Param query query stateQuery false "query"
// @Param body body stateRequest true "body"
// @x-example {"checkpoint": {"checkpoint_ns": ""}, "subgraphs": true}
// @Success 200 {object} threadState "The state"
// @Router /threads/{thread_id}/state/checkpoint [post]
func (s *Server) getStateAtCheckpoint(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[stateQuery](r)
	if err != nil {
		return err
	}
	body, err := httpx.Body[stateRequest](r)
	if err != nil {
		return err
	}
	body.Subgraphs, body.Select = body.Subgraphs || query.Subgraphs, append(body.Select, query.Select...)
	return s.replyState(w, r, body.Checkpoint, body.stateQuery)
}

func (s *Server) replyState(w http.ResponseWriter, r *http.Request, at engines.Coordinates, query stateQuery) error {
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	state, err := s.options.States.Get(r.Context(), thread, at, query.Subgraphs)
	return httpx.Reply(w, query.encode(presentState(r, state)), err)
}

type stateUpdate struct {
	engines.Update
	Checkpoint   engines.Coordinates `json:"checkpoint"`
	CheckpointID string              `json:"checkpoint_id"`
	// IfCheckpointID refuses the update with 409 unless this is the thread's newest checkpoint.
	// An empty string stands for a thread without checkpoints.
	IfCheckpointID *string `json:"if_checkpoint_id"`
}

// writtenState says where an update was stored. The JS SDK's types promise a config, and older clients read checkpoint_id.
type writtenState struct {
	Checkpoint engines.Checkpoint `json:"checkpoint"`
	// The same as `checkpoint`.
	Configurable engines.Checkpoint `json:"configurable"`
	CheckpointID *string            `json:"checkpoint_id" validate:"required"`
}

// @Summary Update the state
// @Description Applies `values` through the graph's reducers. At an old checkpoint it forks.
// @ID updateState
// @Tags State
// @Param body body stateUpdate true "body"
// @x-example {"values": {"messages": [{"role": "user", "content": "One more thing"}]}}
// @Success 200 {object} writtenState "The new checkpoint"
// @Failure 400 "The thread has no graph"
// @Failure 409 "A run is pending or running on the thread, or `if_checkpoint_id` is not its newest checkpoint"
// @Router /threads/{thread_id}/state [post]
func (s *Server) updateState(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	body, err := httpx.Body[stateUpdate](r)
	if err != nil {
		return err
	}
	at := body.Checkpoint.Over(engines.Coordinates{ID: body.CheckpointID})
	update := resources.StateUpdate{Supersteps: [][]engines.Update{{body.Update}}, Field: "values", At: at, IfCheckpointID: body.IfCheckpointID}
	written, err := s.options.States.Update(r.Context(), callerOf(r), id, update)
	return httpx.Reply(w, jsonx.Encode(writtenState{Checkpoint: written, Configurable: written, CheckpointID: written.ID}), err)
}

// patchState changes only what patchThread does, so it refuses what was meant for updateState.
//
// @Summary Update a thread's metadata or TTL
// @Description The same as `PATCH /threads/{thread_id}`. `values` and `as_node` need POST.
// @ID updateStateMetadata
// @Tags State
// @x-takes ["Prefer"]
// @Param body body resources.ThreadPatch true "body"
// @x-example {"metadata": {"title": "Order 1001"}}
// @Success 200 {object} threadResponse "The thread"
// @Success 204 "It is changed, and the client prefers no body"
// @Router /threads/{thread_id}/state [patch]
func (s *Server) patchState(w http.ResponseWriter, r *http.Request) error {
	return s.applyThreadPatch(w, r, func(raw json.RawMessage) (*access.Body[resources.ThreadPatch], error) {
		fields := jsonx.AsObject(raw)
		for _, name := range []string{"values", "as_node"} {
			if !jsonx.IsNull(fields[name]) {
				return nil, fault.New(fault.Invalid, "%s: PATCH changes only metadata and ttl; use POST to update the state", name)
			}
		}
		return access.Decode[resources.ThreadPatch](raw)
	})
}

type historyQuery struct {
	stateSelection
	Limit  int    `json:"limit" default:"10" minimum:"1" maximum:"1000"`
	Before string `json:"before"`
}

// @Summary List past states
// @ID getHistory
// @Tags State
// @Param query query historyQuery false "query"
// @Success 200 {array} threadState "The states, newest first"
// @Router /threads/{thread_id}/history [get]
func (s *Server) getHistory(w http.ResponseWriter, r *http.Request) error {
	query, err := httpx.Query[historyQuery](r)
	if err != nil {
		return err
	}
	return s.replyHistory(w, r, engines.HistoryQuery{Limit: query.Limit, Before: query.Before}, query.stateSelection)
}

type historySearch struct {
	stateSelection
	Limit int `json:"limit" default:"1" minimum:"1" maximum:"1000"`
	// Before is a checkpoint's id, a checkpoint, or a config that names one.
	Before     json.RawMessage     `json:"before" types:"string,object"`
	Metadata   jsonx.Object        `json:"metadata"`
	Checkpoint engines.Coordinates `json:"checkpoint"`
}

// @Summary Search past states
// @ID searchHistory
// @Tags State
// @Param body body historySearch false "body"
// @x-example {"limit": 10, "metadata": {"source": "loop"}}
// @Success 200 {array} threadState "The states, newest first"
// @Router /threads/{thread_id}/history [post]
func (s *Server) searchHistory(w http.ResponseWriter, r *http.Request) error {
	body, err := httpx.Body[historySearch](r)
	if err != nil {
		return err
	}
	before, err := checkpointIDOf(body.Before)
	if err != nil {
		return err
	}
	return s.replyHistory(w, r, engines.HistoryQuery{At: body.Checkpoint, Before: before, Metadata: body.Metadata, Limit: body.Limit}, body.stateSelection)
}

// checkpointIDOf takes an id, a checkpoint or a config, as the SDKs differ.
func checkpointIDOf(before json.RawMessage) (id string, err error) {
	if jsonx.IsNull(before) || json.Unmarshal(before, &id) == nil {
		return id, nil
	}
	var forms struct {
		engines.Coordinates
		Configurable engines.Coordinates `json:"configurable"`
	}
	if decode.JSON(before, &forms) != nil || forms.Over(forms.Configurable).ID == "" {
		return "", fault.New(fault.Invalid, "before: expected a checkpoint's id, or an object with checkpoint_id, got %.60s", before)
	}
	return forms.Over(forms.Configurable).ID, nil
}

func (s *Server) replyHistory(w http.ResponseWriter, r *http.Request, query engines.HistoryQuery, selection stateSelection) error {
	thread, err := s.pathThread(r)
	if err != nil {
		return err
	}
	query.WithValues = selection.wantsValues()
	// The server adds the thread's id to each state's metadata, so the stored ones need not have it.
	if query.Metadata.Text("thread_id") == thread.ID.String() {
		delete(query.Metadata, "thread_id")
	}
	page := func(yield func(json.RawMessage, error) bool) {
		var sent int64
		for state, err := range s.options.States.History(r.Context(), thread, query) {
			encoded := selection.encode(presentState(r, state))
			// The newest state is given whatever its size, so that a client can always page on.
			if limit := s.options.Limits.HistoryBytes; err == nil && limit > 0 && sent > 0 && sent+int64(len(encoded)) > limit {
				return
			}
			sent += int64(len(encoded))
			if !yield(encoded, err) {
				return
			}
		}
	}
	return httpx.ReplyList(w, r, page, func(encoded json.RawMessage) json.RawMessage { return encoded })
}
