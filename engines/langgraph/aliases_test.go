package langgraph

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

// In the root, approve is now review. In the subgraph billing, ask is now confirm, and the root has an ask of its own.
func testAliases(t *testing.T) *aliases {
	t.Helper()
	var a aliases
	for _, report := range []string{`{"approve": "review"}`, `{"billing:7|1|ask": "confirm"}`} {
		if err := a.add(json.RawMessage(report)); err != nil {
			t.Fatal(err)
		}
	}
	return &a
}

func TestEventsHaveTheNewNames(t *testing.T) {
	t.Parallel()
	a := testAliases(t)
	// Each event is written once, with "old>new" where it is to change.
	sent := strings.NewReplacer("approve>review", "approve", "ask>confirm", "ask")
	shown := strings.NewReplacer("approve>review", "review", "ask>confirm", "confirm")
	const inBilling = `{"langgraph_checkpoint_ns":"billing:7|ask:8","langgraph_node":"ask>confirm","langgraph_path":["__pregel_pull","ask>confirm"]}`
	for _, line := range []string{
		`updates {"approve>review":{"approve":"approve"}}`,
		`updates {"ask":null}`,
		`updates/bare|billing:9 {"ask>confirm":null}`,
		`updates|other:9 {"approve":null}`,
		`values {"approve":true,"name":"approve"}`,
		`custom {"name":"approve"}`,
		`tasks {"input":{"name":"approve"},"name":"approve>review","triggers":["branch:to:approve>review"]}`,
		`checkpoints {"next":["ask","approve>review"],"tasks":[{"name":"approve>review"}],"values":{"next":["approve"]}}`,
		`debug|billing:7 {"payload":{"name":"ask>confirm"},"type":"task"}`,
		`messages [{"content":"ask"},` + inBilling + `]`,
		`messages [{},{"langgraph_checkpoint_ns":"ask:8","langgraph_node":"ask"}]`,
		`messages/metadata {"1":{"metadata":` + inBilling + `}}`,
		`events {"event":"on_chain_start","metadata":` + inBilling + `,"name":"ask>confirm"}`,
		`events {"event":"on_tool_start","metadata":` + inBilling + `,"name":"ask"}`,
		`updates null`,
	} {
		name, data, _ := strings.Cut(line, " ")
		got := a.event(engines.Event{Name: name, Data: json.RawMessage(sent.Replace(data))})
		if want := shown.Replace(data); got.Name != name || string(got.Data) != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got.Data, want)
		}
	}
}

func TestStatesHaveTheNewNames(t *testing.T) {
	t.Parallel()
	inner := engines.State{Checkpoint: &engines.Checkpoint{Namespace: "billing:7"}, Next: []string{"ask", "approve"}}
	state := testAliases(t).state(engines.State{
		Checkpoint: &engines.Checkpoint{}, Next: []string{"approve", "ask", "billing"},
		Tasks: []engines.Task{{Name: "approve", Path: json.RawMessage(`["__pregel_pull","approve"]`)}, {Name: "billing", State: &inner}},
	})
	got := slices.Concat(state.Next, []string{state.Tasks[0].Name, string(state.Tasks[0].Path)}, state.Tasks[1].State.Next)
	if want := []string{"review", "ask", "billing", "review", `["__pregel_pull","review"]`, "confirm", "approve"}; !slices.Equal(got, want) {
		t.Errorf("names = %q, want %q", got, want)
	}
}
