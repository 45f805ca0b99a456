package threadprotocol

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// commandCall is a command, from a request of its own or from a WebSocket.
type commandCall struct {
	protocol.Command
	r      *http.Request
	thread uuid.UUID
	once   *queue.Idempotency
}

type commandResult struct {
	body any
	meta *protocol.ReplyMeta
}

// startedRun is the result of the commands that start one.
type startedRun struct {
	RunID    uuid.UUID `json:"run_id"`
	ThreadID uuid.UUID `json:"thread_id,omitzero"`
}

// execute carries out any command but those that only a WebSocket has.
func (h *Handler) execute(call commandCall) (result commandResult, err error) {
	switch call.Method {
	case "run.start":
		return h.startRun(call)
	case "input.respond":
		return h.respond(call)
	case "state.fork":
		return h.fork(call)
	case "state.get":
		result.body, err = h.commandState(call)
	case "state.listCheckpoints":
		result.body, err = h.commandCheckpoints(call)
	case "agent.getTree":
		result.body, err = h.commandTree(call)
	case "subscription.subscribe", "subscription.reconnect", "subscription.unsubscribe":
		err = protocol.Errorf(protocol.NotSupported, "%s is for a WebSocket; over HTTP, POST the filter to /threads/%s/stream/events", call.Method, call.thread)
	case "input.inject":
		err = protocol.Errorf(protocol.NotSupported, "input.inject is not supported, because a graph takes no input while it runs: use run.start with a multitask_strategy")
	default:
		err = protocol.Errorf(protocol.UnknownCommand, "there is no command %.60q", call.Method)
	}
	return result, err
}

func paramsOf[T any](params jsonx.Object) (decoded T, err error) {
	return decoded, decode.JSON(params.JSON(), &decoded)
}

// readThread gives the command's thread, if the caller may read it.
func (h *Handler) readThread(call commandCall) (execution.Thread, error) {
	caller, err := access.ReadThread(call.r.Context(), httpx.Caller(call.r.Context()), call.thread)
	if err != nil {
		return execution.Thread{}, err
	}
	return h.Service.Thread(call.r.Context(), caller, call.thread)
}

// pendingInterrupts gives the ids of those that the thread's last run or update left.
func (h *Handler) pendingInterrupts(call commandCall, thread execution.Thread) (ids []string, err error) {
	state, err := h.Service.StoredState(call.r.Context(), thread)
	if err == nil && !thread.StateIsCurrent() && !thread.Claimed && !thread.Busy() {
		// The last run or update could not store the state. If the graph cannot read it either, the run will say why.
		if now, err := h.Service.State(call.r.Context(), thread, engines.Coordinates{}); err == nil {
			state = now
		}
	}
	for _, interrupt := range state.Interrupts {
		ids = append(ids, jsonx.Members(interrupt).Text("id"))
	}
	return ids, err
}

// runRequestOf reads params as the body of a new run, so a command has every option that those routes have.
func runRequestOf(layers ...jsonx.Object) (resources.RunRequest, error) {
	params := jsonx.Merge(layers...)
	if jsonx.IsNull(params["multitask_strategy"]) {
		params["multitask_strategy"] = params["multitaskStrategy"]
	}
	return paramsOf[resources.RunRequest](params)
}

func (h *Handler) startRun(call commandCall) (commandResult, error) {
	request, err := runRequestOf(jsonx.Object{"if_not_exists": jsonx.Encode("create")}, call.Params)
	if err != nil {
		return commandResult{}, err
	}
	thread, err := h.readThread(call)
	if fault.Is(err, fault.NotFound) {
		defer h.Service.AnnounceThread(call.thread)
	} else if err != nil {
		return commandResult{}, err
	}
	// Input answers a pending interrupt, unless it edits an earlier checkpoint or is queued behind a run.
	if !jsonx.IsNull(request.Input) && request.Command == nil && request.Start().ID == "" && !thread.Busy() && thread.Key != 0 {
		pending, err := h.pendingInterrupts(call, thread)
		if err == nil && len(pending) > 0 {
			request.Command, err = answerWith(request.Input, pending)
			request.Input, err = nil, h.unlessRepeated(call, err)
		}
		if err != nil {
			return commandResult{}, err
		}
	}
	return h.createForCommand(call, thread, request)
}

// answerWith makes input the answer to the one pending interrupt, unless it names those that it answers.
func answerWith(input json.RawMessage, pending []string) (*engines.Command, error) {
	command := &engines.Command{Resume: input}
	switch named := command.AnsweredIDs(); {
	case len(named) > 0:
		return command, requirePending(named, pending)
	case len(pending) > 1:
		return nil, fault.New(fault.Invalid, "input: %d interrupts are pending, so expected an object of answers by their ids: %q", len(pending), pending)
	default:
		return &engines.Command{Resume: jsonx.Object{pending[0]: input}.JSON()}, nil
	}
}

// unlessRepeated drops the refusal of an answer whose Idempotency-Key was used: the first command is what made it stale.
func (h *Handler) unlessRepeated(call commandCall, refusal error) error {
	if refusal == nil {
		return nil
	}
	if used, err := h.Service.KeyIsUsed(call.r.Context(), call.once); used || err != nil {
		return err
	}
	return refusal
}

func requirePending(named, pending []string) error {
	for _, id := range named {
		if !slices.Contains(pending, id) {
			return protocol.Errorf(protocol.NoSuchInterrupt, "interrupt %.60q is not pending: it has been answered, or was never asked", id)
		}
	}
	return nil
}

// interruptResponse has no namespace, because an interrupt's id is unique in its thread.
type interruptResponse struct {
	InterruptID string          `json:"interrupt_id"`
	Response    json.RawMessage `json:"response"`
}

// respondParams has either one response or a list of them.
type respondParams struct {
	interruptResponse
	Responses []interruptResponse `json:"responses"`
}

// Check implements decode.Checker.
func (p *respondParams) Check() error {
	if p.InterruptID != "" {
		p.Responses = append(p.Responses, p.interruptResponse)
	}
	if len(p.Responses) == 0 || slices.ContainsFunc(p.Responses, func(r interruptResponse) bool { return r.InterruptID == "" }) {
		return errors.New("interrupt_id: is required, beside response or in each of responses")
	}
	return nil
}

func (h *Handler) respond(call commandCall) (commandResult, error) {
	params, err := paramsOf[respondParams](call.Params)
	if err != nil {
		return commandResult{}, err
	}
	answers := jsonx.Object{}
	for _, response := range params.Responses {
		if _, twice := answers[response.InterruptID]; twice {
			return commandResult{}, fault.New(fault.Invalid, "responses: interrupt %.60q is answered twice", response.InterruptID)
		}
		answers[response.InterruptID] = response.Response
	}
	thread, err := h.readThread(call)
	// A busy thread's questions are not known yet. The answer waits its turn, and its run refuses it if it fits none.
	if !thread.Busy() {
		var pending []string
		if err == nil {
			pending, err = h.pendingInterrupts(call, thread)
		}
		if err == nil || fault.Is(err, fault.NotFound) {
			err = h.unlessRepeated(call, requirePending(slices.Sorted(maps.Keys(answers)), pending))
		}
	}
	if err != nil {
		return commandResult{}, err
	}
	command := jsonx.Merge(call.Params.Only([]string{"update", "goto"}), jsonx.Object{"resume": answers.JSON()})
	request, err := runRequestOf(call.Params, assistantOf(thread), jsonx.Object{"command": command.JSON(), "input": nil})
	if err != nil {
		return commandResult{}, err
	}
	result, err := h.createForCommand(call, thread, request)
	result.body = struct{}{}
	return result, err
}

// assistantOf names the assistant of the thread's last run.
func assistantOf(thread execution.Thread) jsonx.Object {
	if thread.Metadata.Text("assistant_id") == "" {
		return jsonx.Object{"assistant_id": thread.Metadata["graph_id"]}
	}
	return thread.Metadata.Only([]string{"assistant_id"})
}

// fork starts a branch of the same thread.
func (h *Handler) fork(call commandCall) (commandResult, error) {
	if call.Params.Text("checkpoint_id") == "" {
		return commandResult{}, fault.New(fault.Invalid, "checkpoint_id: is required, as a string")
	}
	thread, err := h.readThread(call)
	if err != nil {
		return commandResult{}, err
	}
	request, err := runRequestOf(assistantOf(thread), call.Params)
	if err != nil {
		return commandResult{}, err
	}
	result, err := h.createForCommand(call, thread, request)
	if started, ok := result.body.(startedRun); ok {
		result.body = startedRun{started.RunID, call.thread}
	}
	return result, err
}

// createForCommand takes the thread as it was before, or the zero Thread.
func (h *Handler) createForCommand(call commandCall, before execution.Thread, body resources.RunRequest) (commandResult, error) {
	request := resources.NewRun{RunRequest: body, ThreadID: call.thread, Once: call.once, Protocol: true}
	created, err := h.Service.CreateRun(call.r.Context(), httpx.Caller(call.r.Context()), request)
	if err != nil {
		return commandResult{}, err
	}
	meta := &protocol.ReplyMeta{}
	// A repeated run may have begun before. With 0, clients look for its start themselves.
	if !created.Repeated {
		meta.AppliedThroughSeq = events.LastID(before.Epoch)
	}
	return commandResult{startedRun{RunID: created.Run.ID}, meta}, nil
}
