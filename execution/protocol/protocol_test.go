package protocol

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/execution/events"
)

const succeeded = `{"status":"success"}` + "\n{}"

// play records an attempt, whose events are "name data", and translates its log.
func play(end string, emitted ...string) (translated []Event) {
	var translator Translator
	id := int64(0)
	recorder := NewRecorder("agent", func(name string, data []byte) {
		id++
		translated = append(translated, translator.Translate(events.Event{ID: id, Name: name, Data: data})...)
	})
	for _, event := range emitted {
		name, data, _ := strings.Cut(event, " ")
		recorder.Record(name, []byte(data))
	}
	closing := recorder.End(events.Event{Data: []byte(end)}.End()).Event(events.LastID(1))
	return append(translated, translator.Translate(closing)...)
}

// pick gives, for each event of a method, what a path finds in its params.
func pick(translated []Event, method, path string) (found []string) {
	for _, e := range translated {
		if value := gjson.GetBytes(e.JSON(), "params."+path); e.Method == method && value.Exists() {
			found = append(found, value.Raw)
		}
	}
	return found
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func chunk(blocks string) string {
	return `messages [{"id":"m","blocks":[` + blocks + `],"last":false},{"langgraph_checkpoint_ns":"model:1"}]`
}

func TestChunksBecomeBlocks(t *testing.T) {
	t.Parallel()
	translated := play(succeeded,
		chunk(`{"type":"reasoning","reasoning":"so "}`), chunk(`{"type":"reasoning","reasoning":"then"},{"type":"image","url":"a"}`),
		chunk(`{"type":"tool_call_chunk","index":0,"id":"a","name":"add","args":"{\"n\":"}`),
		chunk(`{"type":"tool_call_chunk","index":1,"id":"b","name":"add","args":"{"}`),
		chunk(`{"type":"tool_call_chunk","index":0,"id":null,"name":null,"args":"1}"}`),
		`tasks {"id":"1","name":"model","result":{}}`)
	finished := slices.DeleteFunc(translated, func(e Event) bool { return !bytes.Contains(e.data, []byte("-finish")) })
	expect(t, pick(finished, "messages", "data.content"),
		`{"reasoning":"so then","type":"reasoning"}`, `{"type":"image","url":"a"}`,
		`{"args":{"n":1},"id":"a","index":0,"name":"add","type":"tool_call"}`,
		`{"args":"{","error":"the arguments are not a JSON object","id":"b","index":1,"name":"add","type":"invalid_tool_call"}`)
	expect(t, pick(finished, "messages", "data.event")[4:], `"message-finish"`)
}

func TestSubgraphsEndWithTheTaskThatCalledThem(t *testing.T) {
	t.Parallel()
	translated := play(`{"status":"interrupted"}`+"\n{}",
		`tasks|a:1 {"id":"2"}`, `tasks|a:1|1 {"id":"3"}`, `tasks|memory {"id":"4"}`, `tasks|a:5 {"id":"6"}`,
		`tasks {"id":"1","name":"a","result":{}}`, `tasks {"id":"7","name":"memory","result":{},"error":"no"}`)
	expect(t, pick(translated, methodLifecycle, "[namespace,data.event]")[4:],
		`[["a:1","1"],"completed"]`, `[["a:1"],"completed"]`, `[["memory"],"failed"]`, `[["a:5"],"interrupted"]`, `[[],"interrupted"]`)
}

func TestUpdatesThatAreNoObjects(t *testing.T) {
	t.Parallel()
	translated := play(succeeded, `updates {"a":null}`, `updates {"__metadata__":{},"b":[1]}`, `updates {"__interrupt__":[]}`)
	expect(t, pick(translated, "updates", "data"), `{"node":"a","values":{}}`, `{"node":"b","values":{"value":[1]}}`)
}

func TestARefusedResumeSaysWhatIsPending(t *testing.T) {
	t.Parallel()
	translated := play(`{"status":"error"}` + "\n" + `{"__error__":{"error":"E","message":"no","reason":"not_pending","pending_ids":["a"]}}`)
	expect(t, pick(translated, methodLifecycle, "data"),
		`{"error":"no","event":"failed","graph_name":"agent","pending_ids":["a"],"reason":"not_pending"}`)
}

// Graph code chooses names and data, and neither may break an envelope or its line.
func FuzzEnvelopes(f *testing.F) {
	f.Add("custom|a\nb", `{"name":"x","payload":"\n"}`)
	f.Add("tools", `{"event":"on_tool_error","error":{"message":"no"}}`)
	f.Add("tasks|1", `{"result":1,"interrupts":[{"id":"a"}]}`)
	f.Add("messages", `[{"id":"m","blocks":[1,{"type":"text"}],"last":true},null]`)
	f.Add("messages", `[{"event":"message-start"}]`)
	f.Add("values", `{"__interrupt__":[{"id":"a"},2]}`)
	f.Fuzz(func(t *testing.T, name, data string) {
		var compact bytes.Buffer
		if json.Compact(&compact, []byte(data)) != nil || strings.Contains(name, " ") || strings.HasPrefix(name, "end") {
			t.Skip()
		}
		for _, e := range play(`{"status":"success"}`+"\n"+compact.String(), name+" "+compact.String()) {
			if envelope := e.JSON(); !json.Valid(envelope) || bytes.ContainsAny(envelope, "\r\n") {
				t.Errorf("bad envelope %q", envelope)
			}
		}
	})
}
