package engines_test

import (
	"encoding/json"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines"
)

func TestParseDocument(t *testing.T) {
	t.Parallel()
	const values = `{"n":12345678901234567890,"text":"\ud800<"}`
	for _, tc := range []struct {
		name, details, checkpoint string
		fails                     bool
	}{
		{"as a worker renders it", `{"next":["ask"],"checkpoint":{"checkpoint_id":"c1"}}`, "c1", false},
		{"with a field of the wrong type", `{"next":7,"checkpoint":{"checkpoint_id":"c1"}}`, "c1", false},
		{"cut short", `{"next":["ask"],"check`, "", true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			state, err := engines.ParseDocument([]byte(values + "\n" + tc.details))
			if (err != nil) != tc.fails || state.CheckpointID() != tc.checkpoint || string(state.Values) != values {
				t.Errorf("got checkpoint %q, values %s and error %v", state.CheckpointID(), state.Values, err)
			}
		})
	}
}

func TestWithTaskErrorsReachesSubgraphsAndLeavesTheOriginal(t *testing.T) {
	t.Parallel()
	state, err := engines.ParseState([]byte("{}"), []byte(`{"tasks":[{"error":"outer","state":{"tasks":[{"error":"inner"},{"error":null}]}}]}`))
	if err != nil {
		t.Fatal(err)
	}
	errorsOf := func(s engines.State) string {
		return gjson.GetBytes(s.Details(), "[tasks.0.error,tasks.0.state.tasks.#.error]").Raw
	}
	hidden := state.WithTaskErrors(func(json.RawMessage) json.RawMessage { return json.RawMessage(`"hidden"`) })
	if got, want := errorsOf(hidden), `["hidden",["hidden",null]]`; got != want {
		t.Errorf("errors = %s, want %s", got, want)
	}
	if got, want := errorsOf(state), `["outer",["inner",null]]`; got != want {
		t.Errorf("the original's errors = %s, want %s", got, want)
	}
}
