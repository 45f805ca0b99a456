package protocol

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// message is one that has started and not yet finished.
type message struct {
	// key is the model's run if the library gives block events, and else the message's id.
	key, id    string
	namespace  []string
	node, task string
	// muted is set for what the library streams of messages that are no model's. Clients get those with the values.
	muted bool

	// The rest is for a message that arrives whole or in chunks.
	chunked bool
	blocks  []*block
	usage   json.RawMessage
}

// block is a content block that is being put together.
type block struct {
	key    string
	fields jsonx.Object
	// grown is the field that deltas append to.
	grown strings.Builder
}

// growth gives, for each type of block that arrives in pieces, the field that grows and its delta's type.
var growth = map[string]struct{ field, delta string }{
	"text":                   {"text", "text-delta"},
	"reasoning":              {"reasoning", "reasoning-delta"},
	"tool_call_chunk":        {"args", "tool-call-delta"},
	"server_tool_call_chunk": {"args", "tool-call-delta"},
}

// message takes [payload, metadata]. The payload is the library's block event, or else
// {"id", "blocks", "usage", "last"}: some of a message, in standard content blocks. A tool's adds "role" and "tool_call_id".
func (r *Recorder) message(namespace []string, pair gjson.Result) {
	payload, metadata := jsonx.Members(rawOf(pair.Get("0"))), pair.Get("1")
	kind, key := payload.Text("event"), metadata.Get("run_id").Str
	if kind == "" {
		key = payload.Text("id")
	}
	at := slices.IndexFunc(r.messages, func(m *message) bool { return m.key == key })
	if at < 0 {
		if kind != "" && kind != "message-start" {
			return
		}
		at = len(r.messages)
		r.startMessage(key, namespace, payload, metadata)
	}
	m := r.messages[at]
	switch kind {
	case "message-start":
	case "":
		r.addChunk(m, payload)
		if string(payload["last"]) == "true" {
			r.endMessages(func(other *message) bool { return other == m }, statusCompleted, reason{})
		}
	case "message-finish", "error":
		r.messages = slices.Delete(r.messages, at, at+1)
		fallthrough
	default:
		r.tell(m, payload)
	}
}

func (r *Recorder) startMessage(key string, namespace []string, payload jsonx.Object, metadata gjson.Result) {
	m := &message{
		key: key, id: cmp.Or(payload.Text("id"), payload.Text("message_id"), key), namespace: namespace,
		node: metadata.Get("langgraph_node").Str, chunked: payload["event"] == nil,
	}
	role := cmp.Or(payload.Text("role"), "ai")
	m.muted = role != "ai" && !m.chunked
	_, m.task = callerOf(strings.Split(metadata.Get("langgraph_checkpoint_ns").Str, "|"))
	r.messages = append(r.messages, m)
	if m.chunked {
		payload = payload.Only([]string{"tool_call_id"})
	}
	// The Python SDK looks for the node here.
	about := jsonx.Merge(jsonx.Members(payload["metadata"]), jsonx.Object{"langgraph_node": jsonx.Encode(m.node)})
	r.tell(m, jsonx.Merge(payload, jsonx.Object{
		"event": jsonx.Encode("message-start"), "id": jsonx.Encode(m.id), "role": jsonx.Encode(role), "metadata": about.JSON(),
	}))
}

// tell emits an event of the message. It adds the message's id, or the events of parallel nodes would be mixed up.
// The Python SDK goes by message_id, and the JS SDK by run_id.
func (r *Recorder) tell(m *message, event jsonx.Object) {
	if !m.muted {
		event["message_id"], event["run_id"] = jsonx.Encode(m.id), jsonx.Encode(m.key)
		r.emit(joinName(modeBlocks, m.namespace), jsonx.Object{"node": jsonx.Encode(m.node), "data": event.JSON()}.JSON())
	}
}

func (r *Recorder) tellOfBlock(m *message, event string, index int, field string, value jsonx.Object) {
	r.tell(m, jsonx.Object{"event": jsonx.Encode("content-block-" + event), "index": jsonx.Encode(index), field: value.JSON()})
}

func (r *Recorder) addChunk(m *message, chunk jsonx.Object) {
	if !jsonx.IsNull(chunk["usage"]) {
		m.usage = chunk["usage"]
	}
	for _, given := range gjson.ParseBytes(chunk["blocks"]).Array() {
		fields := jsonx.Members(rawOf(given))
		grows, piecewise := growth[fields.Text("type")]
		key := fields.Text("type") + string(fields["index"])
		index := slices.IndexFunc(m.blocks, func(b *block) bool { return b.key == key })
		if index < 0 || !piecewise {
			index, m.blocks = len(m.blocks), append(m.blocks, &block{key: key, fields: jsonx.Merge(fields)})
			if piecewise {
				m.blocks[index].fields[grows.field] = jsonx.Encode("")
			}
			r.tellOfBlock(m, "start", index, "content", m.blocks[index].fields)
		}
		for name, value := range fields {
			if !jsonx.IsNull(value) {
				m.blocks[index].fields[name] = value
			}
		}
		if piece := fields.Text(grows.field); piecewise && piece != "" {
			m.blocks[index].grown.WriteString(piece)
			r.tellOfBlock(m, "delta", index, "delta", jsonx.Object{"type": jsonx.Encode(grows.delta), grows.field: fields[grows.field]})
		}
	}
}

// whole returns the block's content for its last event.
func (b *block) whole() jsonx.Object {
	kind, text := b.fields.Text("type"), b.grown.String()
	grows, piecewise := growth[kind]
	if !piecewise {
		return b.fields
	}
	b.fields[grows.field] = jsonx.Encode(text)
	if call, isCall := strings.CutSuffix(kind, "_chunk"); isCall {
		if args := jsonx.AsObject(json.RawMessage(cmp.Or(text, "{}"))); args != nil {
			b.fields["type"], b.fields["args"] = jsonx.Encode(call), jsonx.Encode(args)
		} else {
			b.fields["type"], b.fields["error"] = jsonx.Encode("invalid_tool_call"), jsonx.Encode("the arguments are not a JSON object")
		}
	}
	return b.fields
}

// endMessages ends the open messages that match. One that was put together from chunks is finished if the status is completed. Any other gets an error.
func (r *Recorder) endMessages(which func(*message) bool, status string, why reason) {
	why = cmp.Or(why, serverReason("the model did not finish"))
	for _, m := range r.messages {
		switch {
		case !which(m):
		case status != statusCompleted || !m.chunked:
			r.tell(m, jsonx.Object{"event": jsonx.Encode("error"), "message": jsonx.Encode(why.text), errortext.ClassKey: jsonx.Encode(why.class)})
		default:
			for index, b := range m.blocks {
				r.tellOfBlock(m, "finish", index, "content", b.whole())
			}
			finish := jsonx.Object{"event": jsonx.Encode("message-finish")}
			if m.usage != nil {
				finish["usage"] = m.usage
			}
			r.tell(m, finish)
		}
	}
	r.messages = slices.DeleteFunc(r.messages, which)
}
