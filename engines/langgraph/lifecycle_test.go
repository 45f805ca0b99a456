package langgraph

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines"
)

// lifecycleLog has a line for each event.
type lifecycleLog struct {
	engines.Events
	lines []string
}

func (l *lifecycleLog) Emit(event engines.Event) {
	words := []string{event.Name}
	for _, field := range gjson.GetBytes(event.Data, "[event,tool_call_id,graph_name,error.message]").Array() {
		words = append(words, field.Str)
	}
	l.lines = append(l.lines, strings.Join(words, " "))
}

func (l *lifecycleLog) EmitOnPause(event engines.Event) {
	l.Emit(event)
	l.lines[len(l.lines)-1] += ", held"
}

func TestSubgraphLifecycle(t *testing.T) {
	t.Parallel()
	tracked := newSubgraphs(true)
	for _, step := range []struct {
		namespace, task string
		want            []string
	}{
		{"", `{"name":"a","id":"1"}`, nil},
		{"a:1", `{"name":"deep","id":"2"}`, []string{"lifecycle|a:1 started"}},
		{"a:1", `{"name":"other","id":"3"}`, nil},
		{"a:1|deep:2", `{"name":"x","id":"4"}`, []string{"lifecycle|a:1|deep:2 started"}},
		{"a:1|1", `{"name":"x","id":"5"}`, []string{"lifecycle|a:1|1 started"}},
		{"a:10", `{"name":"x","id":"6"}`, []string{"lifecycle|a:10 started"}},
		{"memory", `{"name":"x","id":"7"}`, []string{"lifecycle|memory started"}},
		{"a:1", `{"name":"deep","id":"2","ended":true}`, []string{"lifecycle|a:1|deep:2 completed"}},
		{"", `{"name":"a","id":"1","ended":true,"paused":true}`, []string{"lifecycle|a:1|1 interrupted, held", "lifecycle|a:1 interrupted, held"}},
		{"", `{"name":"a","id":"10","ended":true,"error":{"error":"E","message":"no"}}`, []string{"lifecycle|a:10 failed no"}},
		{"", `{"name":"memory","id":"8","ended":true,"error":null}`, []string{"lifecycle|memory completed"}},
		{"memory", `{"name":"x","id":"9"}`, []string{"lifecycle|memory started"}},

		// A tool calls two agents. The first fails, and the second only at first.
		{"", `{"name":"tools","id":"1","tool_call_id":"call"}`, nil},
		{"tools:1", `{"graph_ended":true,"error":{"error":"E","message":"caught"}}`, nil},
		{"tools:1", `{"name":"model","id":"2","agent":"helper"}`, []string{"lifecycle|tools:1 started call helper"}},
		{"tools:1|1", `{"name":"model","id":"3","agent":5}`, []string{"lifecycle|tools:1|1 started call"}},
		{"tools:1|1", `{"graph_ended":true,"error":{"error":"E","message":"retried"}}`, nil},
		{"tools:1|1", `{"graph_ended":true,"error":null}`, nil},
		{"tools:1|1|model:3", `{"name":"x","id":"4"}`, []string{"lifecycle|tools:1|1|model:3 started"}},
		{"", `{"name":"tools","id":"1","ended":true}`, []string{
			"lifecycle|tools:1|1|model:3 completed", "lifecycle|tools:1|1 completed call", "lifecycle|tools:1 failed call helper caught",
		}},
	} {
		var log lifecycleLog
		if tracked.onTask(step.namespace, []byte(step.task), &log); !slices.Equal(log.lines, step.want) {
			t.Errorf("%s in %q: got %q, want %q", step.task, step.namespace, log.lines, step.want)
		}
	}
}
