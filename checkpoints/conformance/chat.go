package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/checkpoints"
)

// chat stores a conversation in the shapes and sizes that LangGraph gives it:
// four messages of about 725 bytes a turn, and a writer for each turn.
type chat struct {
	t     *thread
	s     session
	words []string

	count            int
	packed, rendered []byte
	heads            map[string]string
	state            checkpoints.StateRef
	versions         [4]string
	steps            int
	owner            string
}

func newChat(t *thread) *chat {
	c := &chat{t: t, heads: map[string]string{}, owner: t.newID().String()}
	for range 2000 {
		word := t.noise(2 + t.random.IntN(7))
		for i := range word {
			word[i] = "eeettaaooiinnsshrdlcumwfgypbvk"[word[i]%30]
		}
		c.words = append(c.words, string(word))
	}
	return c
}

// say adds a message, and returns it.
func (c *chat) say() checkpoints.Value {
	var content strings.Builder
	for content.Len() < 490 {
		content.WriteString(c.words[c.t.random.IntN(1+c.t.random.IntN(len(c.words)))] + " ")
	}
	id := c.t.newID()
	message := fmt.Appendf(nil, "\xc8\x02\xd0\x05\x94\xbalangchain_core.messages.ai\xa9AIMessage\x89\xa7content\xda\x01\xea%s"+
		"\xb1additional_kwargs\x80\xb1response_metadata\x80\xa4type\xa2ai\xa4name\xc0\xa2id\xd9$%s"+
		"\xaatool_calls\x90\xb2invalid_tool_calls\x90\xaeusage_metadata\xc0\xb3model_validate_json", &content, id)
	c.count++
	c.packed = append(c.packed, message...)
	c.rendered = fmt.Appendf(c.rendered, `{"content":"%s","additional_kwargs":{},"response_metadata":{},"type":"ai","name":null,`+
		`"id":"%s","tool_calls":[],"invalid_tool_calls":[],"usage_metadata":null},`, &content, id)
	return value([]byte{0x91}, message)
}

func (c *chat) list() checkpoints.Value {
	return value(binary.BigEndian.AppendUint16([]byte{0xdc}, uint16(c.count)), c.packed)
}

// step stores a checkpoint after the namespace's newest.
func (c *chat) step(namespace string, changed channels, unchanged ...string) {
	id := fmt.Sprintf("1f2002c8-%04x-6%s", c.steps, c.t.newID().String()[15:])
	c.steps++
	c.versions[c.steps%4] = fmt.Sprintf("%032d.%.16f", c.steps, c.t.random.Float64())
	v := c.versions
	body := fmt.Appendf(nil, "\x86\xa1v\x04\xa2ts\xd9 2026-03-01T06:29:33.%06d+00:00\xa2id\xd9$%s\xb0channel_versions\x84\xa9__start__\xd93%s"+
		"\xa8messages\xd93%s\xafbranch:to:agent\xd93%s\xafbranch:to:tools\xd93%s\xadversions_seen\x84\xa9__input__\x80\xa9__start__\x81\xa9__start__\xd93%s"+
		"\xa5agent\x81\xafbranch:to:agent\xd93%s\xa5tools\x81\xafbranch:to:tools\xd93%s\xb0updated_channels\x91\xa8messages",
		c.t.random.IntN(1e6), id, v[0], v[1], v[1], v[2], v[3], v[0], v[2])
	metadata := fmt.Appendf(nil, `{"source":"loop","step":%d,"parents":{},"graph_id":"chat","assistant_id":"fe096781-5601-53d2-b2f6-0d3403f7e9ca",`+
		`"thread_id":"%s","run_id":"%s","user_id":"","created_by":"system","run_attempt":1,"langgraph_version":"1.3.6","langgraph_plan":"developer",`+
		`"langgraph_host":"self-hosted","langgraph_api_url":"http://127.0.0.1:8123"}`, c.steps, c.owner, c.s.run)
	c.t.ok(c.s.Put(c.t.Context(), checkpoints.Checkpoint{
		Namespace: namespace, ID: id, ParentID: c.heads[namespace], Body: value(body), Metadata: metadata, Channels: changed,
	}, unchanged))
	c.heads[namespace] = id
}

func (c *chat) task(namespace, channel string, result checkpoints.Value) {
	id, path := c.t.newID().String(), "~__pregel_pull, agent"
	c.s.write(namespace, c.heads[namespace],
		checkpoints.Write{TaskID: id, TaskPath: path, Channel: channel, Value: result},
		checkpoints.Write{TaskID: id, TaskPath: path, Index: 1, Channel: "branch:to:tools", Value: checkpoints.Value{Type: "null"}})
}

func (c *chat) turns(count int, turn func()) {
	for range count {
		c.s = c.t.begin()
		c.t.get(c.s, "", "")
		turn()
		c.state = c.s.render(slices.Concat([]byte(`{"values":{"messages":[`), c.rendered, []byte(`]},"checkpoint_id":"`+c.heads[""]+`"}`)), c.state)
		c.s.end()
	}
}

func (c *chat) plainTurn() {
	var unchanged []string
	if c.count > 0 {
		unchanged = []string{"messages"}
	}
	message := c.say()
	c.step("", channels{"__start__": message}, unchanged...)
	for i := range 4 {
		if i > 0 {
			message = c.say()
		}
		c.task("", "messages", message)
		c.step("", channels{"messages": c.list()})
	}
}

// sendTurn has its messages in a DeltaChannel, so they are whole only inside Sends.
func (c *chat) sendTurn() {
	c.step("", nil)
	for range 4 {
		c.task("", "messages", c.say())
	}
	send := value([]byte("Send tools"), c.list().Data)
	c.task("", "__pregel_tasks", send)
	c.step("", channels{"__pregel_tasks": value(bytes.Repeat(send.Data, 1+c.count/4%3))})
	c.step("", nil)
}

// subgraphTurn gives all messages to a new namespace, and keeps none in the root's channels.
func (c *chat) subgraphTurn() {
	c.step("", nil)
	namespace := "agent:" + c.t.newID().String()
	c.t.get(c.s, namespace, "")
	c.step(namespace, channels{"__start__": value([]byte("\x81\xa8messages"), c.list().Data)})
	for range 4 {
		c.task(namespace, "messages", c.say())
		c.step(namespace, channels{"messages": c.list()})
	}
	c.task("", "messages", c.list())
	c.step("", nil)
}
