package errortext

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// ClassKey is the member of an event that names the exception's class, next to a bare message. It
// is removed before a client sees the event.
const ClassKey = "error_class"

type filter func(json.RawMessage) json.RawMessage

// at applies a filter to a member of an object. A document that does not change keeps its bytes.
func at(key string, apply filter) filter {
	return func(raw json.RawMessage) json.RawMessage {
		members := jsonx.Members(raw)
		if jsonx.IsNull(members[key]) {
			return raw
		}
		filtered := apply(members[key])
		if bytes.Equal(filtered, members[key]) {
			return raw
		}
		members[key] = filtered
		return members.JSON()
	}
}

func each(apply filter) filter {
	return func(raw json.RawMessage) json.RawMessage {
		var items []json.RawMessage
		if json.Unmarshal(raw, &items) != nil {
			return raw
		}
		for i := range items {
			items[i] = apply(items[i])
		}
		return jsonx.Array(items)
	}
}

// mayHaveError is a quick test that lets nearly every document skip parsing.
func mayHaveError(raw []byte) bool {
	return bytes.Count(raw, []byte(`error"`)) > bytes.Count(raw, []byte(`"error":null`))
}

// State filters the tasks of a state or of a checkpoint's event, and those of their subgraphs.
func (v View) State(state json.RawMessage) json.RawMessage {
	if !mayHaveError(state) {
		return state
	}
	return at("tasks", each(func(task json.RawMessage) json.RawMessage {
		return at("state", v.State)(at("error", v.TaskError)(task))
	}))(state)
}

// Result filters what a client that waits for a run is given.
func (v View) Result(result json.RawMessage) json.RawMessage {
	if !bytes.HasPrefix(result, []byte(`{"__error__":`)) {
		return result
	}
	return at("__error__", v.Error)(result)
}

// Event filters the data of any event of a run but its last, which has a Result.
func (v View) Event(name string, data json.RawMessage) json.RawMessage {
	mode, _, _ := strings.Cut(name, "|")
	apply := v.filterOf(mode)
	if apply == nil || !mayHaveError(data) {
		return data
	}
	return apply(data)
}

// filterOf returns the filter for a stream mode, or nil for a mode that carries only
// the graph's own data.
func (v View) filterOf(mode string) filter {
	switch mode {
	case "error":
		return v.Error
	case "tasks", "lifecycle":
		return v.failure("error")
	case "checkpoints":
		return v.State
	case "debug":
		return at("payload", func(payload json.RawMessage) json.RawMessage { return v.State(v.failure("error")(payload)) })
	case "tools":
		return func(data json.RawMessage) json.RawMessage { return v.failure("message")(v.failure("error")(data)) }
	case "messages/blocks":
		return at("data", v.failure("message"))
	case "events":
		return at("data", func(data json.RawMessage) json.RawMessage { return at("chunk", v.chunk)(v.failure("error")(data)) })
	default:
		return nil
	}
}

// failure filters an event's member that is either an {"error", "message"} or a bare message.
func (v View) failure(key string) filter {
	return func(raw json.RawMessage) json.RawMessage {
		event := jsonx.Members(raw)
		if jsonx.IsNull(event[key]) {
			return raw
		}
		if event[key][0] == '"' {
			event[key] = jsonx.Encode(v.text(isPublicClass(event.Text(ClassKey)), event.Text(key)))
		} else {
			event[key] = v.described(event[key], isPublicForTask)
		}
		delete(event, ClassKey)
		return event.JSON()
	}
}

// chunk filters what the mode "events" repeats of the other modes, as [mode, data] or [namespace, mode, data].
func (v View) chunk(raw json.RawMessage) json.RawMessage {
	var parts []json.RawMessage
	if json.Unmarshal(raw, &parts) != nil || len(parts) < 2 {
		return raw
	}
	last := len(parts) - 1
	parts[last] = v.Event(gjson.ParseBytes(parts[last-1]).Str, parts[last])
	return jsonx.Array(parts)
}
