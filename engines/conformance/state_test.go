package conformance

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func (f *fixture) describe(t *testing.T, graphID string, request engines.DescribeRequest) engines.Description {
	t.Helper()
	request.Graph = engines.Graph{ID: graphID, Config: jsonx.Object{"configurable": asJSON(`{}`)}}
	description, err := f.engine.Describe(t.Context(), request, engines.Host{Store: f.services.Hosts.Store})
	must(t, err)
	return description
}

func testDrawing(t *testing.T, f *fixture) {
	nodes := func(depth int) []string {
		ids, err := f.describe(t, "nested", engines.DescribeRequest{Aspect: engines.Drawing, Depth: depth}).NodeIDs()
		must(t, err)
		// The libraries differ on whether they draw an end that no edge names.
		return slices.DeleteFunc(slices.Sorted(slices.Values(ids)), func(id string) bool { return id == "__end__" })
	}
	same(t, "nodes", nodes(0), `["__start__", "inner"]`)
	all := `["__start__", "inner:first", "inner:second", "inner:third"]`
	if f.onOldest("typescript") {
		// That library takes a subgraph's last node for its end.
		all = `["__start__", "inner:first", "inner:second"]`
	}
	same(t, "nodes of all levels", nodes(engines.AllLevels), all)

	drawing := f.describe(t, "steps", engines.DescribeRequest{Aspect: engines.Drawing})
	same(t, "targets of the first node", pick(drawing.JSON, `edges.#(source=="first")#.target`), `["second"]`)
}

func testSchemas(t *testing.T, f *fixture) {
	schemas := f.describe(t, "narrowed", engines.DescribeRequest{Aspect: engines.Schemas}).JSON
	same(t, "input", pick(schemas, "input_schema.properties.@keys"), `["answer", "question", "draft"]`)
	same(t, "state", pick(schemas, "state_schema.properties.@keys"), `["answer", "question", "draft"]`)
	same(t, "output", pick(schemas, "output_schema.properties.@keys"), `["answer"]`)

	if f.onOldest("typescript") {
		// That library keeps nothing of a context that is an Annotation.
		same(t, "context", pick(schemas, "context_schema"), `null`)
	} else {
		same(t, "context", pick(schemas, "context_schema.properties.@keys"), `["answer"]`)
	}

	subgraphs := f.describe(t, "nested", engines.DescribeRequest{Aspect: engines.SubgraphSchemas}).JSON
	same(t, "subgraphs", pick(subgraphs, "@keys"), `["inner"]`)
	same(t, "a subgraph's state", pick(subgraphs, "inner.state_schema.properties.@keys"), `["log"]`)
}

func valuesOf(states []engines.State) []json.RawMessage {
	values := []json.RawMessage{}
	for _, state := range states {
		values = append(values, state.Values)
	}
	return values
}

func testState(t *testing.T, f *fixture) {
	th := f.newThread(t, "nested").acting("ask")
	empty := th.head()
	same(t, "a new thread's checkpoint, time and next", []any{empty.CheckpointID(), empty.CreatedAt, empty.Next}, `["", null, []]`)

	paused := th.run(input(emptyLog)).State
	same(t, "head", th.head(), paused)
	same(t, "thread", paused.Checkpoint.ThreadID, th.id)
	same(t, "tasks", pick(paused.Tasks, "#.[name,state,interrupts.#.value]"), `[["inner", null, ["go on?"]]]`)

	inner := th.state(engines.StateRequest{Subgraphs: true}).Tasks[0].State
	same(t, "the subgraph's state", pick(inner, "[values,next]"), `[{"log": ["first"]}, ["second"]]`)
	named := th.state(engines.StateRequest{At: engines.Coordinates{Namespace: paused.Tasks[0].Checkpoint.Namespace}})
	same(t, "the state in its namespace", named.Checkpoint, inner.Checkpoint)

	th.run(resume(`"yes"`))
	same(t, "an earlier state", pick(th.state(engines.StateRequest{At: engines.Coordinates{ID: paused.CheckpointID()}}), "[values,next]"), `[{"log": []}, ["inner"]]`)
	same(t, "the time of an unknown checkpoint", th.state(engines.StateRequest{At: engines.Coordinates{ID: uuid.NewString()}}).CreatedAt, `null`)
}

func testHistory(t *testing.T, f *fixture) {
	th := f.newThread(t, "steps")
	same(t, "a new thread's history", len(th.history(engines.HistoryQuery{})), 0)
	th.run(input(emptyLog))

	all := th.history(engines.HistoryQuery{})
	if len(all) != 5 {
		t.Fatalf("the history has %d states, want 5", len(all))
	}
	same(t, "newest", all[0], th.head())
	same(t, "logs", pick(all, "#.values.log"), `[["first", "second", "third"], ["first", "second"], ["first"], [], []]`)
	same(t, "next", pick(all, "#.next"), `[[], ["third"], ["second"], ["first"], ["__start__"]]`)
	same(t, "parents", pick(all, "#.parent_checkpoint.checkpoint_id"), pick(all[1:], "#.checkpoint.checkpoint_id"))
	same(t, "with a limit", th.history(engines.HistoryQuery{Limit: 2}), all[:2])
	same(t, "before a checkpoint", th.history(engines.HistoryQuery{Before: all[2].CheckpointID()}), all[3:])
	same(t, "by metadata", th.history(engines.HistoryQuery{Metadata: jsonx.Object{"source": asJSON(`"input"`)}}), all[4:])

	// An iterator that yields again after its consumer has left makes the loop panic.
	request := engines.HistoryRequest{Graph: th.graph(), HistoryQuery: engines.HistoryQuery{Limit: 100}}
	for state, err := range f.engine.History(t.Context(), request, th.reading()) {
		must(t, err)
		same(t, "the first state without values", state.Checkpoint, all[0].Checkpoint)
		break
	}
}

func testUpdate(t *testing.T, f *fixture) {
	as := func(node, entry string) []engines.Update {
		return []engines.Update{{AsNode: &node, Values: asJSON(`{"log": ["` + entry + `"]}`)}}
	}
	th := f.newThread(t, "steps")
	updated, err := th.update(engines.UpdateRequest{Supersteps: [][]engines.Update{as("first", "a"), as("second", "b")}})
	must(t, err)
	same(t, "head", pick(updated.Head, "[values.log,next,metadata.source]"), `[["a", "b"], ["third"], "update"]`)
	same(t, "returned and stored state", updated.Head, th.head())
	same(t, "written", updated.Written.ID, updated.Head.Checkpoint.ID)
	same(t, "result of a run from there", th.run(engines.RunRequest{}).Result(), `{"log": ["a", "b", "third"]}`)

	forked, err := th.update(engines.UpdateRequest{
		At: engines.Coordinates{ID: *updated.Head.ParentCheckpoint.ID}, Supersteps: [][]engines.Update{as("second", "c")},
		Metadata: jsonx.Object{"by": asJSON(`"ada"`)},
	})
	must(t, err)
	fork := `[["a", "c"], "ada"]`
	if f.onOldest("python") {
		// That library also applies the earlier update of the same checkpoint, with any checkpointer.
		fork = `[["a", "b", "c"], "ada"]`
	}
	same(t, "a fork", pick(forked.Head, "[values.log,metadata.by]"), fork)

	_, err = th.update(engines.UpdateRequest{Supersteps: [][]engines.Update{as("nowhere", "d")}})
	if raised := wantException(t, err, "InvalidUpdateError"); !strings.Contains(raised.Message, "nowhere") {
		t.Errorf("the message %q does not name the node", raised.Message)
	}
	same(t, "state after an update that failed", th.head(), forked.Head)
}
