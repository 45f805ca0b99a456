package langgraph

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// taskEventName is the event by which a worker reports a task, during a run that needs its subgraphs' lifecycle. No client gets it.
const taskEventName = "task"

// taskEvent is the start or the end of a task, or the end of the subgraph itself.
type taskEvent struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Ended  bool   `json:"ended"`
	Paused bool   `json:"paused"`
	// GraphEnded comes ahead of the subgraph's last events, so it only says how the subgraph will end.
	GraphEnded bool `json:"graph_ended"`
	// Error has the members "error" and "message", if the task or the subgraph raised.
	Error jsonx.Object `json:"error"`
	// Agent names the task's graph, and ToolCallID the call that the task carries out. The graph's code chooses both.
	Agent      json.RawMessage `json:"agent"`
	ToolCallID json.RawMessage `json:"tool_call_id"`
}

// subgraphs makes the events of the stream mode "lifecycle". A subgraph starts with its first task, and ends with the task that called it.
type subgraphs struct {
	// named adds the names of agents to the events, for the thread protocol.
	named bool
	// aliases, if set, has the new name of a subgraph's node, which is otherwise read from its namespace.
	aliases *aliases
	// open has those that have started and not ended, oldest first.
	open []subgraph
	// calls has the tool call of each task in progress, by the namespace of the subgraphs that it calls.
	calls map[string]json.RawMessage
	// raised has the errors of subgraphs, by namespace. Their callers may catch them.
	raised map[string]jsonx.Object
}

type subgraph struct {
	namespace string
	// about is what each of its events says of it.
	about jsonx.Object
}

func newSubgraphs(named bool) *subgraphs {
	return &subgraphs{named: named, calls: map[string]json.RawMessage{}, raised: map[string]jsonx.Object{}}
}

// onTask takes a task of the graph with that namespace, which is "" for the root.
func (s *subgraphs) onTask(namespace string, data json.RawMessage, to engines.Events) {
	var task taskEvent
	if json.Unmarshal(data, &task) != nil {
		return
	}
	if task.GraphEnded {
		// A node that is retried calls its subgraph again, under the same namespace.
		delete(s.raised, namespace)
		if task.Error != nil {
			s.raised[namespace] = task.Error
		}
		return
	}
	if namespace != "" && !slices.ContainsFunc(s.open, func(g subgraph) bool { return g.namespace == namespace }) {
		to.Emit(s.start(namespace, task).event("started", nil))
	}
	node := strings.TrimPrefix(namespace+"|"+task.Name, "|")
	if task.Ended {
		s.endCalledBy(node, task, to)
	} else if isText(task.ToolCallID) {
		s.calls[node+":"+task.ID] = task.ToolCallID
	}
}

// counter matches the number by which the several subgraphs of one task are told apart.
var counter = regexp.MustCompile(`\|\d+$`)

func (s *subgraphs) start(namespace string, first taskEvent) subgraph {
	about := jsonx.Object{"namespace": jsonx.Encode(strings.Split(namespace, "|"))}
	if call := s.calls[counter.ReplaceAllString(namespace, "")]; call != nil {
		about["tool_call_id"] = call
	}
	if graph, node := splitTask(pathOf(namespace)); s.named && s.aliases != nil && s.aliases.of(graph)[node] != "" {
		about["graph_name"] = jsonx.Encode(s.aliases.of(graph)[node])
	}
	if s.named && isText(first.Agent) {
		about["graph_name"] = first.Agent
	}
	s.open = append(s.open, subgraph{namespace, about})
	return s.open[len(s.open)-1]
}

// endCalledBy goes from the innermost subgraph outwards.
func (s *subgraphs) endCalledBy(node string, task taskEvent, to engines.Events) {
	delete(s.calls, node+":"+task.ID)
	calledBy := func(g subgraph) bool {
		// A subgraph with its own memory has no task id in its namespace.
		return strings.HasPrefix(g.namespace+"|", node+":"+task.ID+"|") || strings.HasPrefix(g.namespace+"|", node+"|")
	}
	for _, g := range slices.Backward(s.open) {
		if !calledBy(g) {
			continue
		}
		switch own := s.raised[g.namespace]; {
		case own != nil:
			to.Emit(g.event("failed", own))
		case task.Error != nil:
			to.Emit(g.event("failed", task.Error))
		case task.Paused:
			to.EmitOnPause(g.event("interrupted", nil))
		default:
			to.Emit(g.event("completed", nil))
		}
		delete(s.raised, g.namespace)
	}
	s.open = slices.DeleteFunc(s.open, calledBy)
}

func (g subgraph) event(status string, failure jsonx.Object) engines.Event {
	data := jsonx.Merge(g.about, jsonx.Object{"event": jsonx.Encode(status)})
	if failure != nil {
		data["error"] = failure.Only([]string{"error", "message"}).JSON()
	}
	return engines.Event{Name: "lifecycle|" + g.namespace, Data: data.JSON()}
}

func isText(value json.RawMessage) bool { return len(value) > len(`""`) && value[0] == '"' }
