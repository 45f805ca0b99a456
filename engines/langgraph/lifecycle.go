package langgraph

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// taskEventName is the event by which a worker reports a task during a run that streams the mode "lifecycle". No client gets it.
const taskEventName = "task"

// taskEvent is the start or the end of a task.
type taskEvent struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Ended  bool   `json:"ended"`
	Paused bool   `json:"paused"`
	// Error is set if the task failed. It has the members "error" and "error_class".
	Error jsonx.Object `json:"error"`
}

// subgraphs makes the events of the stream mode "lifecycle". A subgraph starts with its first task, and ends with the task that called it.
type subgraphs struct {
	// open has the namespaces of those that have started and not ended, oldest first.
	open []string
}

// onTask takes a task of the graph with that namespace, which is "" for the root.
func (s *subgraphs) onTask(namespace string, data json.RawMessage, to engines.Events) {
	var task taskEvent
	if json.Unmarshal(data, &task) != nil {
		return
	}
	if namespace != "" && !slices.Contains(s.open, namespace) {
		s.open = append(s.open, namespace)
		to.Emit(lifecycleEvent(namespace, "started", nil))
	}
	if !task.Ended {
		return
	}

	emit, outcome := to.Emit, "completed"
	if task.Paused {
		emit, outcome = to.EmitOnPause, "interrupted"
	}
	if task.Error != nil {
		outcome = "failed"
	}
	node := strings.TrimPrefix(namespace+"|"+task.Name, "|")
	// A subgraph with its own memory has no task id in its namespace.
	withID, withoutID := node+":"+task.ID+"|", node+"|"
	s.open = slices.DeleteFunc(s.open, func(inner string) bool {
		ended := strings.HasPrefix(inner+"|", withID) || strings.HasPrefix(inner+"|", withoutID)
		if ended {
			emit(lifecycleEvent(inner, outcome, task.Error))
		}
		return ended
	})
}

func lifecycleEvent(namespace, event string, extras jsonx.Object) engines.Event {
	data := jsonx.Object{"event": jsonx.Encode(event), "namespace": jsonx.Encode(strings.Split(namespace, "|"))}
	return engines.Event{Name: "lifecycle|" + namespace, Data: jsonx.Merge(data, extras).JSON()}
}
