package protocol

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// What only a recorded run has in the log.
const (
	// modeBlocks is an event of the messages channel, as {"node", "data"}.
	modeBlocks = "messages/blocks"
	// modeExtension is {"name", "payload"} from one of the graph's stream transformers.
	modeExtension = "extension"
	// bare follows a mode whose data the thread protocol gives without a wrapping. The official servers differ there by language.
	bare = "/bare"
)

// RunStreamName is the name that an event of the log has outside the thread protocol.
func RunStreamName(name string) string {
	mode, _, _ := strings.Cut(name, "|")
	return strings.TrimSuffix(mode, bare) + name[len(mode):]
}

// Recorder stands between an attempt and the log. It turns messages into content blocks,
// and ends whatever the attempt leaves open.
type Recorder struct {
	graph string
	emit  func(name string, data []byte)

	subgraphs []subgraph
	messages  []*message
	tools     []toolCall
	places    map[string][]string
}

type subgraph struct {
	namespace []string
	// started is the data of its first event.
	started jsonx.Object
}

type toolCall struct {
	namespace []string
	id        string
}

// reason is why something did not complete. Its class decides who may read its text: see errortext.ClassKey.
type reason struct{ class, text string }

// serverReason is one that anybody may read.
func serverReason(text string) reason { return reason{"RunCancelled", text} }

func reasonOf(described gjson.Result) reason {
	return reason{described.Get("error").Str, described.Get("message").Str}
}

// NewRecorder returns a recorder for one attempt at a run of graph.
func NewRecorder(graph string, emit func(name string, data []byte)) *Recorder {
	return &Recorder{graph: graph, emit: emit, places: map[string][]string{}}
}

// Record passes an event on, with whatever follows from it.
func (r *Recorder) Record(name string, data []byte) {
	switch mode, namespace := splitName(name); mode {
	case events.NameMetadata:
		data = r.named(data).JSON()
	case "messages":
		r.message(namespace, gjson.ParseBytes(data))
		return
	case "tools":
		r.tool(namespace, gjson.ParseBytes(toolEvent(data)))
	case methodLifecycle:
		r.subgraph(namespace, jsonx.Members(data))
	case "tasks":
		if task := jsonx.Members(data); task["result"] != nil {
			r.taskEnded(namespace, task)
		}
	}
	r.emit(name, data)
}

// End closes whatever the run has left open, and returns its last event with what the protocol adds to that.
func (r *Recorder) End(end events.End) events.End {
	status, why := statusOfRun(end.Status, false), serverReason("the run was stopped")
	if status == statusFailed {
		why = reasonOf(gjson.GetBytes(end.Result, "__error__"))
	}
	r.closeAll(status, why)
	end.GraphName, end.InterruptNamespaces = r.graph, r.places
	return end
}

// Retry closes whatever the attempt has left open, when another is to follow.
func (r *Recorder) Retry() {
	r.closeAll(statusOfRun("", false), serverReason("the run is to be retried"))
}

func (r *Recorder) closeAll(status string, why reason) {
	r.endMessages(func(*message) bool { return true }, status, why)
	// A tool that waits for a person is started again, under its id, by the run that answers.
	if status != statusCompleted {
		for _, call := range r.tools {
			event := map[string]string{"event": "tool-error", "tool_call_id": call.id, "message": why.text}
			// Without a class, an exception's text is for admins, as in a tool's own events.
			if status != statusFailed {
				event[errortext.ClassKey] = why.class
			}
			r.emit(joinName("tools", call.namespace), jsonx.Encode(event))
		}
	}
	for _, s := range slices.Backward(r.subgraphs) {
		ended := jsonx.Merge(s.started, jsonx.Object{"event": jsonx.Encode(status)})
		if status == statusFailed {
			ended["error"] = execution.NewError(why.class, why.text)
		}
		r.emit(joinName(methodLifecycle, s.namespace), ended.JSON())
	}
}

func (r *Recorder) named(data []byte) jsonx.Object {
	return jsonx.Merge(jsonx.Members(data), jsonx.Object{"graph_name": jsonx.Encode(r.graph)})
}

func (r *Recorder) tool(namespace []string, event gjson.Result) {
	id := event.Get("tool_call_id").Str
	switch event.Get("event").Str {
	case "tool-started":
		r.tools = append(r.tools, toolCall{namespace, id})
	case "tool-finished", "tool-error":
		r.tools = slices.DeleteFunc(r.tools, func(call toolCall) bool { return call.id == id })
	}
}

func (r *Recorder) subgraph(namespace []string, event jsonx.Object) {
	r.subgraphs = slices.DeleteFunc(r.subgraphs, func(s subgraph) bool { return slices.Equal(s.namespace, namespace) })
	if event.Text("event") == statusStarted {
		r.subgraphs = append(r.subgraphs, subgraph{namespace, event})
	}
}

// taskEnded ends the messages that the task left open.
func (r *Recorder) taskEnded(namespace []string, task jsonx.Object) {
	status, why := statusCompleted, reason{}
	for _, interrupt := range gjson.GetBytes(task["interrupts"], "#.id").Array() {
		status, why = statusInterrupted, serverReason("the run has paused")
		// The task that called interrupt() reports it before its callers do, so the first namespace is the right one.
		if _, known := r.places[interrupt.Str]; !known {
			r.places[interrupt.Str] = namespace
		}
	}
	if failure := gjson.ParseBytes(task["error"]); failure.Type != gjson.Null && status == statusCompleted {
		status, why = statusFailed, cmp.Or(reasonOf(failure), reason{task.Text(errortext.ClassKey), failure.String()})
	}
	id := task.Text("id")
	r.endMessages(func(m *message) bool { return m.task == id }, status, why)
}
