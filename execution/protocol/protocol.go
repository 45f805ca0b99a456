// Package protocol is the thread protocol that the SDKs' threads.stream speaks: its
// envelopes and filters, and the translation of a thread's log into its events.
//
// The log has one form for all runs. What needs a memory of the run so far is worked
// out once, by a Recorder, and only for runs that a command started. A Translator does
// the rest an event at a time, so every replica and every replay gives the same result.
package protocol

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Command is a client's request.
type Command struct {
	ID     int64        `json:"id" validate:"required" minimum:"0" maximum:"9007199254740991"`
	Method string       `json:"method" validate:"required"`
	Params jsonx.Object `json:"params"`
}

// Reply answers a command, with either Result or Error.
type Reply struct {
	Type string `json:"type" enums:"success,error"`
	// ID is null if the command had none.
	ID      *int64          `json:"id"`
	Result  json.RawMessage `json:"result,omitempty"`
	Meta    *ReplyMeta      `json:"meta,omitempty"`
	Error   Code            `json:"error,omitempty"`
	Message string          `json:"message,omitempty"`
}

// ReplyMeta comes with a command that started a run.
type ReplyMeta struct {
	// AppliedThroughSeq is below the seq of all the run's events, and not below that of any earlier run's.
	AppliedThroughSeq int64 `json:"applied_through_seq"`
}

// Code is the class of a command's error.
type Code string

// The codes of errors.
const (
	InvalidArgument    Code = "invalid_argument"
	UnknownCommand     Code = "unknown_command"
	UnknownError       Code = "unknown_error"
	NotSupported       Code = "not_supported"
	PermissionDenied   Code = "permission_denied"
	NoSuchRun          Code = "no_such_run"
	NoSuchSubscription Code = "no_such_subscription"
	NoSuchNamespace    Code = "no_such_namespace"
	NoSuchInterrupt    Code = "no_such_interrupt"
	NoSuchCheckpoint   Code = "no_such_checkpoint"
)

// Error is the refusal of a command.
type Error struct {
	Code    Code
	Message string
}

func (e *Error) Error() string { return e.Message }

// Errorf formats an Error.
func Errorf(code Code, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

// The methods of events that the server makes.
const (
	methodLifecycle = "lifecycle"
	methodRequested = "input.requested"
	methodAnswered  = "input.answered"
	methodGap       = "gap"
)

// The statuses in lifecycle events.
const (
	statusStarted     = "started"
	statusRunning     = "running"
	statusCompleted   = "completed"
	statusFailed      = "failed"
	statusInterrupted = "interrupted"
)

// Event is one event of the protocol.
type Event struct {
	// Seq is 0 for a gap.
	Seq    int64
	Method string

	run       uuid.UUID
	at        time.Time
	namespace []string
	node      string
	// name is that of a custom event, if it has one.
	name string
	data json.RawMessage
}

// ID is unique in the thread. The JS SDK reads a root lifecycle event's run from it.
func (e Event) ID() string {
	seq := strconv.FormatInt(e.Seq, 10)
	if e.Method == methodLifecycle && len(e.namespace) == 0 {
		return "synth:" + e.run.String() + ":" + seq
	}
	return seq
}

// SeqOf returns the seq in an event's ID.
func SeqOf(id string) (seq int64, ok bool) {
	seq, err := strconv.ParseInt(id[strings.LastIndexByte(id, ':')+1:], 10, 64)
	return seq, err == nil && seq >= 0
}

// JSON is the event's envelope, on one line. The data is copied in as the worker encoded it.
func (e Event) JSON() []byte {
	out := append(make([]byte, 0, len(e.data)+256), `{"type":"event",`...)
	if e.Seq != 0 {
		out = fmt.Appendf(out, `"event_id":"%s","seq":%d,`, e.ID(), e.Seq)
	}
	out = fmt.Appendf(out, `"method":"%s","params":{"namespace":%s,"timestamp":%d,`, e.Method, encodeNamespace(e.namespace), e.at.UnixMilli())
	if e.node != "" {
		out = fmt.Appendf(out, `"node":%s,`, jsonx.Encode(e.node))
	}
	return append(append(append(out, `"data":`...), e.data...), "}}"...)
}

func encodeNamespace(namespace []string) json.RawMessage {
	if len(namespace) == 0 {
		return json.RawMessage("[]")
	}
	return jsonx.Encode(namespace)
}

// splitName takes apart the name of an event in the log, such as "values|inner:1".
func splitName(name string) (mode string, namespace []string) {
	parts := strings.Split(name, "|")
	return parts[0], parts[1:]
}

func joinName(mode string, namespace []string) string {
	return strings.Join(append([]string{mode}, namespace...), "|")
}

// nodeOf is the name in a namespace's segment, which is "node:task id" or just a node.
func nodeOf(segment string) string {
	node, _, _ := strings.Cut(segment, ":")
	return node
}

// callerOf returns the namespace of the task that called a subgraph. It drops the number by which a task's several subgraphs are told apart.
func callerOf(namespace []string) (node, task string) {
	last := len(namespace) - 1
	if _, err := strconv.Atoi(namespace[last]); err == nil && last > 0 {
		last--
	}
	node, task, _ = strings.Cut(namespace[last], ":")
	return node, task
}
