package protocol

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"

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
)

// Recorder stands between an attempt and the log. It adds events for the start and end of subgraphs,
// turns messages into content blocks, and ends whatever the attempt leaves open.
type Recorder struct {
	graph string
	emit  func(name string, data []byte)

	subgraphs []subgraph
	messages  []*message
	tools     []toolCall
	// callOfTask has the tool call that a task carries out.
	callOfTask map[string]string
	places     map[string][]string
}

type subgraph struct {
	namespace []string
	name      string
}

type toolCall struct {
	namespace []string
	id        string
}

type lifecycle struct {
	Event     string   `json:"event"`
	GraphName string   `json:"graph_name"`
	Namespace []string `json:"namespace"`
	Cause     *cause   `json:"cause,omitempty"`
	Error     string   `json:"error,omitempty"`
	Class     string   `json:"error_class,omitempty"`
}

// reason is why something did not complete. Its class decides who may read its text: see errortext.ClassKey.
type reason struct{ class, text string }

// serverReason is one that anybody may read.
func serverReason(text string) reason { return reason{"RunCancelled", text} }

func reasonOf(described gjson.Result) reason {
	return reason{described.Get("error").Str, described.Get("message").Str}
}

type cause struct {
	Type       string `json:"type"`
	ToolCallID string `json:"tool_call_id"`
}

// NewRecorder returns a recorder for one attempt at a run of graph.
func NewRecorder(graph string, emit func(name string, data []byte)) *Recorder {
	return &Recorder{graph: graph, emit: emit, callOfTask: map[string]string{}, places: map[string][]string{}}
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
	case "tasks":
		if task := jsonx.Members(data); task["result"] == nil {
			r.taskStarted(namespace, task)
		} else {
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
	r.endSubgraphs(func([]string) bool { return true }, status, why)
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

// taskStarted starts a subgraph with its first task.
func (r *Recorder) taskStarted(namespace []string, task jsonx.Object) {
	// Prebuilt agents send each call to a task of its own, in one of these forms.
	for _, id := range gjson.GetManyBytes(task["input"], "tool_call.id", "lg_tool_call.id", `#(type=="tool_call").id`) {
		if id.Str != "" {
			r.callOfTask[task.Text("id")] = id.Str
		}
	}
	if len(namespace) == 0 || slices.ContainsFunc(r.subgraphs, func(s subgraph) bool { return slices.Equal(s.namespace, namespace) }) {
		return
	}
	node, caller := callerOf(namespace)
	agent := gjson.GetBytes(task["metadata"], "lc_agent_name").Str
	started := lifecycle{Event: statusStarted, GraphName: cmp.Or(agent, node), Namespace: namespace}
	if call := r.callOfTask[caller]; call != "" {
		started.Cause = &cause{"toolCall", call}
	}
	r.subgraphs = append(r.subgraphs, subgraph{namespace, started.GraphName})
	r.emit(joinName(methodLifecycle, namespace), jsonx.Encode(started))
}

// taskEnded ends the subgraphs that the task called, and the messages that it left open.
func (r *Recorder) taskEnded(namespace []string, task jsonx.Object) {
	id, name := task.Text("id"), task.Text("name")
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
	delete(r.callOfTask, id)
	r.endMessages(func(m *message) bool { return m.task == id }, status, why)
	r.endSubgraphs(func(inner []string) bool {
		// A subgraph with a checkpointer of its own has no task's id in its namespace.
		return len(inner) > len(namespace) && slices.Equal(inner[:len(namespace)], namespace) &&
			(inner[len(namespace)] == name+":"+id || inner[len(namespace)] == name)
	}, status, why)
}

// endSubgraphs goes from the innermost outwards.
func (r *Recorder) endSubgraphs(which func(namespace []string) bool, status string, why reason) {
	if status != statusFailed {
		why = reason{}
	}
	for _, s := range slices.Backward(r.subgraphs) {
		if which(s.namespace) {
			r.emit(joinName(methodLifecycle, s.namespace), jsonx.Encode(lifecycle{Event: status, GraphName: s.name, Namespace: s.namespace, Error: why.text, Class: why.class}))
		}
	}
	r.subgraphs = slices.DeleteFunc(r.subgraphs, func(s subgraph) bool { return which(s.namespace) })
}
