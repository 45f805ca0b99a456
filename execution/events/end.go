package events

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// The names of the events that the server makes. All others come from the graph.
const (
	// NameMetadata is the first event of each attempt.
	NameMetadata = "metadata"
	// NameAnswered lists the interrupts that a run answers. Only a thread's streams show it.
	NameAnswered = "interrupts"
	// NameError comes just before the end of a run that has failed.
	NameError = "error"
	// NameCommand has a command that the graph gave to its parent, which is the client.
	NameCommand = "command"
	// NameEnd closes a run. Event.End reads its data.
	NameEnd = "end"
	// NameRetry closes an attempt that another will follow. No client sees it.
	NameRetry = "retry"
)

// End is the content of a run's last event.
type End struct {
	RunID  uuid.UUID `json:"run_id"`
	Status string    `json:"status"`
	// GraphName and InterruptNamespaces are set only for runs of the thread protocol.
	GraphName           string              `json:"graph_name,omitempty"`
	InterruptNamespaces map[string][]string `json:"interrupt_namespaces,omitempty"`
	// Result is what a client that waits is given.
	Result json.RawMessage `json:"-"`
}

// Summary is the data that a run's stream shows of its end.
func (e End) Summary() json.RawMessage { return jsonx.Encode(e) }

// Data returns the form in which the log keeps it: the summary on one line and the result, which is never parsed, on a second.
func (e End) Data() []byte { return slices.Concat(e.Summary(), []byte("\n"), e.Result) }

// Event returns an event that stands in for one which the log has lost. Its ID may be 0.
func (e End) Event(id int64) Event {
	return Event{ID: id, Run: e.RunID, Name: NameEnd, Data: e.Data(), Closing: true}
}

// IsEnd reports whether the event ends a run.
func (e Event) IsEnd() bool { return e.Closing && e.Name == NameEnd }

// End reads an event for which IsEnd is true.
func (e Event) End() End {
	var end End
	summary, result, _ := bytes.Cut(e.Data, []byte("\n"))
	_ = json.Unmarshal(summary, &end) // End.Data wrote it.
	end.Result = result
	return end
}
