// Package threadprotocol serves the thread protocol: commands about one thread and subscriptions to its
// events, over HTTP or a WebSocket. Package execution/protocol defines the messages.
package threadprotocol

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/auth"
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

// Service is the threads and runs that the protocol works on.
// Except for CreateRun, a method that takes a caller needs one who has been authorized to read the thread.
type Service interface {
	Thread(ctx context.Context, caller auth.Caller, id uuid.UUID) (execution.Thread, error)
	// StoredState is the state that the thread's last run or update stored. It needs no graph.
	StoredState(ctx context.Context, thread execution.Thread) (engines.State, error)
	State(ctx context.Context, thread execution.Thread, at engines.Coordinates) (engines.State, error)
	// History gives states without their values, newest first.
	History(ctx context.Context, thread execution.Thread, at engines.Coordinates, before string, limit int) iter.Seq2[engines.State, error]
	HasNamespace(ctx context.Context, thread execution.Thread, namespace string) (bool, error)

	// CreateRun authorizes the run, and creates it.
	CreateRun(ctx context.Context, caller auth.Caller, request resources.NewRun) (resources.Created, error)
	// KeyIsUsed reports whether an earlier request had the same Idempotency-Key.
	KeyIsUsed(ctx context.Context, key *queue.Idempotency) (bool, error)
	// Run gives the thread's latest run if id is uuid.Nil.
	Run(ctx context.Context, caller auth.Caller, thread, id uuid.UUID) (execution.Run, execution.Thread, error)
	ReplayRun(ctx context.Context, thread execution.Thread, run uuid.UUID, each func(events.Event) error) error

	// Subscribe follows a thread, which need not exist yet, with the caller's right to do so. Both must be released.
	Subscribe(ctx context.Context, caller auth.Caller, thread uuid.UUID, after int64) (Feed, *access.Grant, error)
	// AnnounceThread wakes the subscriptions that wait for a thread to exist.
	AnnounceThread(id uuid.UUID)
}

// Feed gives a thread's events.
type Feed interface {
	streaming.Feed
	// Replay gives the earlier events again, from after an id up to where the feed stands.
	Replay(ctx context.Context, after int64, each func(events.Event) error) error
	// Confirm fails if the caller may not read the thread.
	Confirm(ctx context.Context, caller auth.Caller) error
	Close()
}

// Handler has the protocol's routes.
type Handler struct {
	Service Service
	// Identify authenticates a request again, and returns it with its caller.
	Identify func(*http.Request) (*http.Request, error)
	// Closing reports whether the server is about to cut its connections.
	Closing         func() bool
	Heartbeat       time.Duration
	MaxMessageBytes int64
}

// PostCommand answers a command's error in an envelope, with 200. Only an error that is worth a retry gets an HTTP status.
//
// @Summary Send a command
// @ID sendCommand
// @Tags Thread protocol
// @x-takes ["Idempotency-Key"]
// @Param body body protocol.Command true "body"
// @x-example {"id": 1, "method": "run.start", "params": {"assistant_id": "agent", "input": {"messages": [{"role": "user", "content": "Hello"}]}}}
// @Success 200 {object} protocol.Reply "The command's result, or its error"
// @Failure 400 {object} protocol.Reply "The body is not a command"
// @Router /threads/{thread_id}/commands [post]
func (h *Handler) PostCommand(w http.ResponseWriter, r *http.Request) error {
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	raw, err := httpx.ReadBody(r)
	if err != nil && !fault.Is(err, fault.Invalid) {
		return err
	}
	command, err := commandIn(raw, err)
	if err != nil {
		httpx.Write(w, http.StatusBadRequest, jsonx.Encode(errorReply(w, r, raw, err)))
		return nil
	}
	result, err := h.execute(commandCall{r: r, thread: id, Command: command, once: httpx.Idempotency(r, "commands "+id.String(), command.Params.JSON())})
	if err == nil {
		return httpx.Reply(w, jsonx.Encode(successReply(command, result)), nil)
	}
	if codeOf(err) == protocol.UnknownError {
		return err
	}
	return httpx.Reply(w, jsonx.Encode(errorReply(w, r, raw, err)), nil)
}

func commandIn(raw json.RawMessage, readErr error) (command protocol.Command, err error) {
	if readErr != nil {
		return command, readErr
	}
	return command, decode.JSON(raw, &command)
}

func successReply(command protocol.Command, result commandResult) protocol.Reply {
	return protocol.Reply{Type: "success", ID: &command.ID, Result: jsonx.Encode(result.body), Meta: result.meta}
}

// errorReply names the command's id if that much can be read of it.
func errorReply(w http.ResponseWriter, r *http.Request, command json.RawMessage, err error) protocol.Reply {
	answer := protocol.Reply{Type: "error", Error: codeOf(err)}
	if json.Unmarshal(jsonx.AsObject(command)["id"], &answer.ID) != nil {
		answer.ID = nil
	}
	_, answer.Message = explainToClient(w, r, err)
	return answer
}

// explainToClient is httpx.Explain for the errors of commands too.
func explainToClient(w http.ResponseWriter, r *http.Request, err error) (status int, detail string) {
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok {
		return refusal.Status, refusal.Detail
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return http.StatusBadRequest, refusal.Message
	}
	return httpx.Explain(w, r, httpx.ForClient(r.Context(), err))
}

func codeOf(err error) protocol.Code {
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return refusal.Code
	}
	if _, ok := errors.AsType[*auth.Refusal](err); ok {
		return protocol.PermissionDenied
	}
	switch kind, detail := fault.Of(err); {
	case kind == fault.NotFound && strings.HasPrefix(detail, "checkpoint "):
		return protocol.NoSuchCheckpoint
	case kind == fault.Forbidden:
		return protocol.PermissionDenied
	case kind == fault.Invalid, kind == fault.NotFound, kind == fault.Conflict, kind == fault.Unsuitable:
		return protocol.InvalidArgument
	default:
		return protocol.UnknownError
	}
}

// StreamEvents serves one subscription, for as long as the client stays. The caller must have been authorized to read the thread.
//
// @Summary Subscribe to a thread's events
// @Description The stream does not end by itself.
// @ID streamEvents
// @Tags Thread protocol
// @x-takes ["Last-Event-ID"]
// @Param body body protocol.Filter true "body"
// @x-example {"channels": ["values", "messages", "lifecycle"]}
// @Produce text/event-stream
// @Success 200 {object} streaming.Event "Server-sent events, each named after its channel"
// @Router /threads/{thread_id}/stream/events [post]
func (h *Handler) StreamEvents(w http.ResponseWriter, r *http.Request) error {
	if err := httpx.HoldStream(r); err != nil {
		return err
	}
	filter, err := httpx.Body[protocol.Filter](r)
	if err != nil {
		return err
	}
	if last := r.Header.Get("Last-Event-ID"); last != "" {
		seq, ok := protocol.SeqOf(last)
		if !ok {
			return fault.New(fault.Invalid, "Last-Event-ID: expected the id of an event, got %.60q", last)
		}
		filter.Since = max(filter.Since, seq)
	}
	id, err := httpx.PathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	feed, granted, err := h.Service.Subscribe(r.Context(), httpx.Caller(r.Context()), id, filter.Since)
	if err != nil {
		return err
	}
	defer feed.Close()
	var translator protocol.Translator
	streaming.Follow(w, r, feed, streaming.EventStream(func(out io.Writer, logged events.Event) error {
		for _, event := range translator.Translate(logged) {
			if !filter.Admits(event) {
				continue
			}
			if event.Seq != 0 {
				_, _ = io.WriteString(out, "id: "+event.ID()+"\n")
			}
			streaming.WriteEvent(out, 0, event.Method, event.JSON())
		}
		return nil
	}), h.Heartbeat, granted)
	return nil
}
