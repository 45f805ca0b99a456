package conformance

import (
	"regexp"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

// shownValues is how clients see the objects of each language's graph "values".
var shownValues = map[string]struct{ stored, streamed string }{
	"python": {
		stored: `{
			"send": {"node": "node", "args": {"n": 1}},
			"command": {"graph": null, "update": {"n": 1}, "resume": null, "goto": [{"node": "node", "args": 1}]},
			"interrupt": {"value": "why?", "id": "i"},
			"document": {"id": null, "metadata": {"page": 1}, "page_content": "text", "type": "Document"},
			"item": {"namespace": ["a"], "key": "k", "value": {"n": 1}, "created_at": "2030-01-31T12:00:00+00:00", "updated_at": "2030-01-31T12:00:00+00:00"},
			"model": {"lines": [{"price": 1.5}], "token": null},
			"old_model": {"day": "2030-01-31"},
			"enum": 0.5,
			"collections": [[1], [2], [3], {"x": 4}],
			"texts": ["/a", "00000000-0000-0000-0000-000000000001", "/w=="],
			"times": ["2030-01-31T12:00:00+00:00", 1.5],
			"array": [[0, 2], [1, 3]]
		}`,
		streamed: `{
			"error": {"error": "KeyError", "message": "'k'"},
			"overwrite": {"value": [1], "type": "__overwrite__"},
			"numbers": [null, "1E+400", 0.5, "1j"],
			"collections": [[1], [2], {"a": 3}],
			"subclass": "2030-01-31T00:00:00",
			"own_method": {"rows": 2},
			"secret": {"lines": [], "token": "**********"},
			"no_data": [null, null, null]
		}`,
	},
	"typescript": {
		stored: `{
			"document": {"pageContent": "text", "metadata": {"page": 1}},
			"collections": [[1], {"a": [2]}],
			"texts": ["1970-01-01T00:00:00.000Z", "https://example.com/", "/w=="],
			"error": {"error": "Error", "message": "it broke"}
		}`,
		streamed: `{
			"send": {"lg_name": "Send", "node": "node", "args": {"n": 1}},
			"command": {"lg_name": "Command", "update": {"n": 1}, "goto": [{"lg_name": "Send", "node": "node", "args": 1}]},
			"overwrite": {"__overwrite__": [1]},
			"numbers": [1, "18446744073709551616", null, [0.5]],
			"bytes": ["/w==", "/w=="],
			"query": {"a": "1"},
			"error": {"error": "TypeError", "message": "it broke"}
		}`,
	},
}

func testValues(t *testing.T, f *fixture) {
	want := shownValues[f.name]
	if *oldest {
		want.streamed = regexp.MustCompile(`"overwrite": .*,`).ReplaceAllString(want.streamed, `"overwrite": null,`)
	}
	kept := want.stored
	if f.onOldest("typescript") {
		// That library's serializer gives bytes back as an object.
		kept = strings.Replace(kept, `"/w=="`, `{"0": 255}`, 1)
	}
	th := f.newThread(t, "values")
	run := th.run(input(`{}`, "custom", "updates", "values", "checkpoints"))
	same(t, "the custom event", run.last("custom"), want.streamed)

	for view, got := range map[string]string{
		"the update":           pick(run.last("updates"), "hold.held"),
		"the values event":     pick(run.last("values"), "held"),
		"the checkpoint event": pick(run.last("checkpoints"), "values.held"),
	} {
		same(t, view, got, want.stored)
	}
	history := th.history(engines.HistoryQuery{})
	for view, got := range map[string]string{
		"the run's result":  pick(run.Values, "held"),
		"the interrupt":     pick(run.Interrupts, "0.value"),
		"the state":         pick(th.head().Values, "held"),
		"the history":       pick(history[0].Values, "held"),
		"the task's result": pick(history[1].Tasks, "0.result.held"),
	} {
		same(t, view, got, kept)
	}
}
