package api

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/runner"
)

// postCommand answers a command's error in an envelope, with 200. Only what is worth trying again has a status of its own.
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
func (s *Server) postCommand(w http.ResponseWriter, r *http.Request) error {
	id, err := pathUUID(r, "thread_id")
	if err != nil {
		return err
	}
	raw, err := readBody(r)
	if err != nil && !fault.Is(err, fault.Invalid) {
		return err
	}
	command, err := commandIn(raw, err)
	if err != nil {
		write(w, http.StatusBadRequest, jsonx.Encode(errorReply(w, r, raw, err)))
		return nil
	}
	result, err := s.carryOut(commandCall{r: r, thread: id, Command: command, once: idempotencyOf(r, "commands "+id.String(), command.Params.JSON())})
	if err == nil {
		return reply(w, jsonx.Encode(successReply(command, result)), nil)
	}
	if codeOf(err) == protocol.UnknownError {
		return err
	}
	return reply(w, jsonx.Encode(errorReply(w, r, raw, err)), nil)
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

// explainToClient is explain for the errors of commands too.
func explainToClient(w http.ResponseWriter, r *http.Request, err error) (status int, detail string) {
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok {
		return refusal.Status, refusal.Detail
	}
	if refusal, ok := errors.AsType[*protocol.Error](err); ok {
		return http.StatusBadRequest, refusal.Message
	}
	return explain(w, r, forClient(r, err))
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
	case kind == fault.Invalid, kind == fault.NotFound, kind == fault.Conflict, kind == fault.Unsuitable:
		return protocol.InvalidArgument
	default:
		return protocol.UnknownError
	}
}

// streamEvents serves one subscription, for as long as the client stays.
//
// @Summary Subscribe to a thread's events
// @Description The stream does not end by itself.
// @ID streamEvents
// @Tags Thread protocol
// @x-takes ["Last-Event-ID"]
// @Param body body protocol.Filter true "body"
// @x-example {"channels": ["values", "messages", "lifecycle"]}
// @Produce text/event-stream
// @Success 200 {object} shapes.Event "Server-sent events, each named after its channel"
// @Router /threads/{thread_id}/stream/events [post]
func (s *Server) streamEvents(w http.ResponseWriter, r *http.Request) error {
	if err := s.holdStream(r); err != nil {
		return err
	}
	filter, err := bodyOf[protocol.Filter](r)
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
	feed, err := s.subscribe(r, callerOf(r), filter)
	if err != nil {
		return err
	}
	defer feed.Close()
	var translator protocol.Translator
	s.follow(w, r, feed, eventStream(func(out io.Writer, logged events.Event) error {
		for _, event := range translator.Translate(logged) {
			if !filter.Admits(event) {
				continue
			}
			if event.Seq != 0 {
				_, _ = io.WriteString(out, "id: "+event.ID()+"\n")
			}
			writeEvent(out, 0, event.Method, event.JSON())
		}
		return nil
	}), s.grant(r, callerOf(r), access.Scope{Thread: feed.ThreadID(), EveryRun: true}))
	return nil
}

func (s *Server) subscribe(r *http.Request, caller auth.Caller, filter protocol.Filter) (*runner.ThreadFeed, error) {
	id, err := pathUUID(r, "thread_id")
	if err != nil {
		return nil, err
	}
	return s.options.Runner.Subscribe(r.Context(), caller, id, filter.Since)
}
