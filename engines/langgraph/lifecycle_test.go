package langgraph

import (
	"slices"
	"testing"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// lifecycleLog has a line for each event.
type lifecycleLog struct {
	engines.Events
	lines []string
}

func (l *lifecycleLog) Emit(event engines.Event) {
	l.lines = append(l.lines, event.Name+" "+jsonx.AsObject(event.Data).Text("event"))
}

func (l *lifecycleLog) EmitOnPause(event engines.Event) {
	l.Emit(event)
	l.lines[len(l.lines)-1] += ", held"
}

func TestSubgraphLifecycle(t *testing.T) {
	t.Parallel()
	var tracked subgraphs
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
		{"", `{"name":"a","id":"1","ended":true,"paused":true}`, []string{"lifecycle|a:1 interrupted, held", "lifecycle|a:1|1 interrupted, held"}},
		{"", `{"name":"a","id":"10","ended":true,"error":{"error":"no"}}`, []string{"lifecycle|a:10 failed"}},
		{"", `{"name":"memory","id":"8","ended":true,"error":null}`, []string{"lifecycle|memory completed"}},
		{"memory", `{"name":"x","id":"9"}`, []string{"lifecycle|memory started"}},
	} {
		var log lifecycleLog
		if tracked.onTask(step.namespace, []byte(step.task), &log); !slices.Equal(log.lines, step.want) {
			t.Errorf("%s in %q: got %q, want %q", step.task, step.namespace, log.lines, step.want)
		}
	}
}
