package langgraph

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// aliases has the renamed nodes that a worker runs under their old names during one call, so that their tasks keep their ids.
// Clients are shown the new names. Namespaces are addresses, and stay as they are.
type aliases struct {
	mu sync.RWMutex
	// byGraph has the aliases of each graph, by its path. Its maps are not changed once they are in it.
	byGraph map[string]renames
}

// renames maps the old names of one graph's nodes to their new ones.
type renames map[string]string

// splitTask takes a namespace that ends in a node, and returns the path of that node's graph, and its name.
func splitTask(namespace string) (graph, node string) {
	last := strings.LastIndexByte(namespace, '|')
	node, _, _ = strings.Cut(namespace[last+1:], ":")
	return pathOf(namespace[:max(last, 0)]), node
}

// pathOf drops a namespace's task ids, and the numbers by which a task's several subgraphs are told apart.
func pathOf(namespace string) string {
	var nodes []string
	for segment := range strings.SplitSeq(namespace, "|") {
		if node, _, _ := strings.Cut(segment, ":"); strings.Trim(segment, "0123456789") != "" {
			nodes = append(nodes, node)
		}
	}
	return strings.Join(nodes, "|")
}

// add takes a worker's report, in which each old name follows its graph's namespace.
func (a *aliases) add(report json.RawMessage) error {
	var names map[string]string
	if err := json.Unmarshal(report, &names); err != nil {
		return fmt.Errorf("read a worker's %s: %w", opAliases, err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.byGraph == nil {
		a.byGraph = map[string]renames{}
	}
	for place, name := range names {
		graph, old := splitTask(place)
		added := renames{}
		maps.Copy(added, a.byGraph[graph])
		added[old] = name
		a.byGraph[graph] = added
	}
	return nil
}

func (a *aliases) none() bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return len(a.byGraph) == 0
}

func (a *aliases) of(graph string) renames {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.byGraph[graph]
}

// state renames the tasks of a state, and of its subgraphs' states.
func (a *aliases) state(state engines.State) engines.State {
	if a.none() || state.Checkpoint == nil {
		return state
	}
	names := a.of(pathOf(state.Checkpoint.Namespace))
	state.Next, state.Tasks = slices.Clone(state.Next), slices.Clone(state.Tasks)
	for i, node := range state.Next {
		state.Next[i] = cmp.Or(names[node], node)
	}
	for i := range state.Tasks {
		task := &state.Tasks[i]
		task.Name, task.Path = cmp.Or(names[task.Name], task.Name), names.in(task.Path)
		if task.State != nil {
			task.State = new(a.state(*task.State))
		}
	}
	return state
}

// event renames the nodes where the libraries name them. What the project's code put in an event is left alone.
func (a *aliases) event(event engines.Event) engines.Event {
	if a.none() {
		return event
	}
	mode, namespace, _ := strings.Cut(event.Name, "|")
	switch names := a.of(pathOf(namespace)); strings.TrimSuffix(mode, "/bare") {
	case "updates":
		event.Data = names.inKeys(event.Data)
	case "tasks", "checkpoints":
		event.Data = a.step(names, event.Data)
	case "debug":
		event.Data = editMembers(event.Data, func(data jsonx.Object) {
			edit(data, "payload", func(step json.RawMessage) json.RawMessage { return a.step(names, step) })
		})
	case "messages":
		var pair []json.RawMessage
		if json.Unmarshal(event.Data, &pair) == nil && len(pair) == 2 {
			event.Data = jsonx.Array([]json.RawMessage{pair[0], a.metadata(pair[1])})
		}
	case "messages/metadata":
		event.Data = editMembers(event.Data, func(byMessage jsonx.Object) {
			for id, about := range byMessage {
				byMessage[id] = editMembers(about, func(about jsonx.Object) { edit(about, "metadata", a.metadata) })
			}
		})
	case "events":
		event.Data = editMembers(event.Data, a.callbackEvent)
	}
	return event
}

// step takes a task, or a checkpoint with its tasks.
func (a *aliases) step(names renames, data json.RawMessage) json.RawMessage {
	if names == nil {
		return data
	}
	return editMembers(data, func(step jsonx.Object) {
		for _, key := range []string{"name", "next", "path", "triggers"} {
			edit(step, key, names.in)
		}
		edit(step, "metadata", a.metadata)
		edit(step, "tasks", func(tasks json.RawMessage) json.RawMessage {
			return editItems(tasks, func(task json.RawMessage) json.RawMessage { return a.step(names, task) })
		})
	})
}

// metadata takes that of a task. It names the task's namespace, which an event's name may not.
func (a *aliases) metadata(data json.RawMessage) json.RawMessage {
	graph, _ := splitTask(gjson.GetBytes(data, "langgraph_checkpoint_ns").Str)
	names := a.of(graph)
	if names == nil {
		return data
	}
	return editMembers(data, func(metadata jsonx.Object) {
		for _, key := range []string{"langgraph_node", "langgraph_path", "langgraph_triggers"} {
			edit(metadata, key, names.in)
		}
	})
}

// callbackEvent takes an event of the stream mode "events". A node's own events have its name.
func (a *aliases) callbackEvent(event jsonx.Object) {
	node := gjson.GetBytes(event["metadata"], "langgraph_node").Str
	edit(event, "metadata", a.metadata)
	if node != "" && event.Text("name") == node && strings.HasPrefix(event.Text("event"), "on_chain_") {
		event["name"] = jsonx.Members(event["metadata"])["langgraph_node"]
	}
}

// in renames a node or its trigger, or those in a list.
func (r renames) in(data json.RawMessage) json.RawMessage {
	value := gjson.ParseBytes(data)
	if value.IsArray() {
		return editItems(data, r.in)
	}
	old := strings.TrimPrefix(value.Str, triggerPrefix)
	if name, renamed := r[old]; renamed {
		return jsonx.Encode(strings.TrimSuffix(value.Str, old) + name)
	}
	return data
}

func (r renames) inKeys(data json.RawMessage) json.RawMessage {
	if r == nil {
		return data
	}
	return editMembers(data, func(byNode jsonx.Object) {
		for old, name := range r {
			if value, found := byNode[old]; found {
				delete(byNode, old)
				byNode[name] = value
			}
		}
	})
}

// editMembers and editItems return a value of another type as it is.
func editMembers(data json.RawMessage, change func(jsonx.Object)) json.RawMessage {
	members := jsonx.Members(data)
	if members == nil {
		return data
	}
	change(members)
	return members.JSON()
}

func editItems(data json.RawMessage, change func(json.RawMessage) json.RawMessage) json.RawMessage {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) != nil || len(items) == 0 {
		return data
	}
	for i, item := range items {
		items[i] = change(item)
	}
	return jsonx.Array(items)
}

func edit(object jsonx.Object, key string, change func(json.RawMessage) json.RawMessage) {
	if value, found := object[key]; found {
		object[key] = change(value)
	}
}
