package protocol

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const interruptKey = "__interrupt__"

// Translator turns a thread's log into the protocol's events, for one reader.
type Translator struct {
	// missed says that events were lost since the last run's end.
	missed bool
	// inGap says that the last event was a gap, which need not be told twice.
	inGap bool
}

// Translate gives one event or none, except at the end of a run.
func (t *Translator) Translate(logged events.Event) []Event {
	if t.inGap && logged.Name == events.Gap {
		return nil
	}
	t.inGap = logged.Name == events.Gap
	e := Event{Seq: logged.ID, run: logged.Run, at: logged.Time(), data: logged.Data}
	if e.at.IsZero() {
		e.at = time.Now()
	}
	switch e.Method, e.namespace = splitName(logged.Name); e.Method {
	case events.Gap:
		e.Method, t.missed = methodGap, true
	case events.NameEnd:
		defer func() { t.missed = false }()
		return ending(e, logged.End(), t.missed)
	case events.NameMetadata:
		e.Method, e.data = methodLifecycle, rootLifecycle(statusRunning, jsonx.Members(e.data).Text("graph_name")).JSON()
	case events.NameAnswered:
		e.Method, e.data = methodAnswered, jsonx.Object{"interrupt_ids": jsonx.Members(e.data)["answered"]}.JSON()
	case "values":
		e.data = withoutInterrupts(e.data)
	case "updates":
		if e.node, _ = update(e.data); e.node == "" {
			return nil
		}
	case "updates" + bare:
		e.Method = "updates"
		e.node, e.data = update(e.data)
	case modeBlocks:
		parts := gjson.ParseBytes(e.data)
		e.Method, e.node, e.data = "messages", parts.Get("node").Str, rawOf(parts.Get("data"))
	case "tools":
		e.data = toolEvent(e.data)
	case "custom":
		e.name, e.data = custom(e.data)
	case modeExtension, "custom" + bare:
		e.Method, e.name = "custom", gjson.GetBytes(e.data, "name").Str
	case "checkpoints":
		// A run stream's checkpoint event comes after its values, and a protocol client would pair it with the next values. It is dropped.
		if !gjson.GetBytes(e.data, "id").Exists() {
			return nil
		}
	case methodLifecycle:
		e.data = subgraphLifecycle(e.namespace, jsonx.Members(e.data))
	case "tasks":
	default:
		return nil
	}
	if e.data == nil {
		return nil
	}
	return []Event{e}
}

// rawOf is nil for what does not exist.
func rawOf(found gjson.Result) json.RawMessage {
	if !found.Exists() {
		return nil
	}
	return json.RawMessage(found.Raw)
}

// rootLifecycle has the graph's name if a Recorder put that in the run's first or last event.
func rootLifecycle(status string, graphName string) jsonx.Object {
	lifecycle := jsonx.Object{"event": jsonx.Encode(status)}
	if graphName != "" {
		lifecycle["graph_name"] = jsonx.Encode(graphName)
	}
	return lifecycle
}

// subgraphLifecycle takes an event of the stream mode lifecycle.
func subgraphLifecycle(namespace []string, given jsonx.Object) json.RawMessage {
	if len(namespace) == 0 {
		return nil
	}
	node, task := callerOf(namespace)
	event := jsonx.Merge(jsonx.Object{"graph_name": jsonx.Encode(node)}, given)
	delete(event, "tool_call_id")
	if message := jsonx.Members(given["error"])["message"]; message != nil {
		event["error"] = message
	}
	if given.Text("event") != statusStarted {
		return event.JSON()
	}
	if task != "" {
		event["trigger_call_id"] = jsonx.Encode(task)
	}
	if call := given["tool_call_id"]; call != nil {
		event["cause"] = jsonx.Object{"type": jsonx.Encode("toolCall"), "tool_call_id": call}.JSON()
	}
	return event.JSON()
}

// ending returns an event for each question that a run waits on, and then one for how it ended, where the JS SDK stops reading.
// They take the seqs just below that of the run's end, which the log leaves free.
func ending(end Event, run events.End, missed bool) (last []Event) {
	outcome := jsonx.Members(run.Result)
	add := func(method string, namespace []string, data json.RawMessage) {
		last = append(last, Event{Method: method, run: end.run, at: end.at, namespace: namespace, data: data})
	}
	interrupts := gjson.ParseBytes(outcome[interruptKey]).Array()
	lifecycle := rootLifecycle(statusOfRun(run.Status, len(interrupts) > 0), run.GraphName)
	if lifecycle.Text("event") == statusFailed {
		// reason, interrupt_ids and pending_ids are there if strict_resume refused the run.
		failure := jsonx.Members(outcome["__error__"])
		lifecycle = jsonx.Merge(lifecycle, failure.Only([]string{"reason", "interrupt_ids", "pending_ids"}), jsonx.Object{"error": failure["message"]})
	} else if missed || run.Status == "rollback" {
		add("values", nil, withoutInterrupts(run.Result))
	}
	for _, interrupt := range interrupts {
		// The JS SDK reads payload, and the Python SDK value.
		id, value := interrupt.Get("id"), rawOf(interrupt.Get("value"))
		request := jsonx.Object{"interrupt_id": rawOf(id), "payload": value, "value": value}
		if schema := rawOf(interrupt.Get("response_schema")); schema != nil {
			request["response_schema"] = schema
		}
		add(methodRequested, run.InterruptNamespaces[id.Str], request.JSON())
	}
	add(methodLifecycle, nil, lifecycle.JSON())
	for i := range last {
		last[i].Seq = end.Seq - int64(len(last)-1-i)
	}
	return last
}

// statusOfRun maps a run's status to the protocol's. A stop at a breakpoint counts as completed: it asks nothing, so the Python SDK would wait for ever.
func statusOfRun(status string, asks bool) string {
	switch {
	case status == "pending":
		return statusStarted
	case status == "running":
		return statusRunning
	case status == "error" || status == "timeout":
		return statusFailed
	case status == "success" && !asks:
		return statusCompleted
	default:
		return statusInterrupted
	}
}

func withoutInterrupts(values json.RawMessage) json.RawMessage {
	if !bytes.Contains(values, []byte(`"`+interruptKey+`"`)) {
		return values
	}
	members := jsonx.Members(values)
	if members[interruptKey] == nil {
		return values
	}
	delete(members, interruptKey)
	return members.JSON()
}

// update reads {node: values}. A pause has no node, and gives nothing.
func update(byNode json.RawMessage) (node string, values json.RawMessage) {
	gjson.ParseBytes(byNode).ForEach(func(key, written gjson.Result) bool {
		if strings.HasPrefix(key.Str, "__") {
			return true
		}
		node, values = key.Str, rawOf(written)
		if written.Type == gjson.Null {
			values = json.RawMessage("{}")
		} else if !written.IsObject() {
			values = jsonx.Object{"value": values}.JSON()
		}
		return false
	})
	return node, values
}

// custom wraps what a node wrote, unless that has a name and a payload already.
func custom(written json.RawMessage) (name string, data json.RawMessage) {
	if members := jsonx.Members(written); members["payload"] != nil && members.Text("name") != "" {
		return members.Text("name"), written
	}
	return "", jsonx.Object{"payload": written}.JSON()
}

// toolEvents gives the protocol's name for each of the run stream's, and that of its one field.
var toolEvents = map[string]struct{ event, from, to string }{
	"on_tool_start": {"tool-started", "input", "input"},
	"on_tool_event": {"tool-output-delta", "data", "delta"},
	"on_tool_end":   {"tool-finished", "output", "output"},
	"on_tool_error": {"tool-error", "error", "message"},
}

func toolEvent(data json.RawMessage) json.RawMessage {
	given := jsonx.Members(data)
	renamed, ok := toolEvents[given.Text("event")]
	if !ok {
		return data
	}
	event := jsonx.Object{"event": jsonx.Encode(renamed.event), "tool_call_id": given["toolCallId"], renamed.to: given[renamed.from]}
	if renamed.to == "input" {
		event["tool_name"] = given["name"]
	} else if message := jsonx.Members(event["message"])["message"]; message != nil {
		event["message"] = message
	}
	return event.JSON()
}
