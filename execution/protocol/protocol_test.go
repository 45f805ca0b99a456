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

func TestSubgraphsThatAreLeftOpenEndWithTheRun(t *testing.T) {
	t.Parallel()
	translated := play(`{"status":"error"}`+"\n"+`{"__error__":{"error":"E","message":"no"}}`,
		`lifecycle|a:1 {"event":"started","tool_call_id":"c","graph_name":"helper"}`, `lifecycle|a:1|1 {"event":"started"}`,
		`lifecycle|memory {"event":"started"}`, `lifecycle|memory {"event":"failed","error":{"error":"E","message":"own"}}`)
	expect(t, pick(translated, methodLifecycle, "data"),
		`{"cause":{"tool_call_id":"c","type":"toolCall"},"event":"started","graph_name":"helper","trigger_call_id":"1"}`,
		`{"event":"started","graph_name":"a","trigger_call_id":"1"}`,
		`{"event":"started","graph_name":"memory"}`, `{"error":"own","event":"failed","graph_name":"memory"}`,
		`{"error":"no","event":"failed","graph_name":"a"}`, `{"error":"no","event":"failed","graph_name":"helper"}`,
		`{"error":"no","event":"failed","graph_name":"agent"}`)
}

func TestUpdatesAndCustomEventsWithAndWithoutTheirWrapping(t *testing.T) {
	t.Parallel()
	translated := play(succeeded, `updates {"a":null}`, `updates {"__interrupt__":[]}`,
		`updates/bare {"b":null}`, `updates/bare {"__metadata__":{},"c":[1]}`, `updates/bare {}`,
		`custom {"name":"n"}`, `custom/bare {"name":"n"}`, `custom/bare "text"`)
	expect(t, pick(translated, "updates", "[node,data]"), `["a",{"a":null}]`, `["b",{}]`, `["c",{"value":[1]}]`)
	expect(t, pick(translated, "custom", "data"), `{"payload":{"name":"n"}}`, `{"name":"n"}`, `"text"`)
	named := Filter{Channels: []string{"custom:n"}}
	expect(t, pick(slices.DeleteFunc(translated, func(e Event) bool { return !named.Admits(e) }), "custom", "data"), `{"name":"n"}`)
	expect(t, []string{RunStreamName("custom/bare|a:1"), RunStreamName("custom|a/bare")}, "custom|a:1", "custom|a/bare")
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
