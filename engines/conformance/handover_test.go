package conformance

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

const abc = `{"log": ["a", "b", "c"]}`

// handOver makes an attempt whose server begins to shut down during the node at. If that attempt is handed over, it makes
// the next. It returns the last attempt, and the nodes that ran, with a "|" where the run was handed over.
func (th *thread) handOver(request engines.RunRequest, at string) (last outcome, nodes string) {
	th.t.Helper()
	th.settings["at"] = asJSON(`"` + at + `"`)
	due, ran := make(chan struct{}), []string{}
	note := func(event engines.Event) {
		if strings.HasPrefix(event.Name, "lifecycle") && pick(event.Data, "event") == `"failed"` {
			th.t.Errorf("a subgraph failed: %s", event.Data)
		}
		if !strings.HasPrefix(event.Name, "custom") {
			return
		}
		name := strings.Trim(string(event.Data), `"`)
		if name == at && !slices.Contains(ran, at) {
			close(due)
		}
		ran = append(ran, name)
	}
	if at == "" {
		close(due)
	}
	request.HandOver, request.StreamModes, request.StreamSubgraphs = due, []string{"custom", "lifecycle"}, true
	last = th.attempt(request, note)
	if errors.Is(last.err, engines.ErrHandedOver) {
		ran = append(ran, "|")
		last.request.HandOver = nil
		last = th.attempt(last.request, note)
	}
	return last, strings.Join(ran, " ")
}

func (th *thread) wantHandOver(request engines.RunRequest, at, wantNodes, wantValues string) outcome {
	th.t.Helper()
	what := th.graphID + " " + request.Durability + ", at " + at
	last, nodes := th.handOver(request, at)
	must(th.t, last.err)
	same(th.t, what+": nodes", []string{nodes}, []string{wantNodes})
	same(th.t, what+": values", last.Values, wantValues)
	return last
}

// inSubgraph is what a subgraph runs if it is handed over during its node a. An old library only stops the root.
func inSubgraph() string {
	if *oldest {
		return "a b c"
	}
	return "a | b c"
}

func testHandOverBetweenSteps(t *testing.T, f *fixture) {
	for durability, deep := range map[string]string{"sync": inSubgraph(), "async": inSubgraph(), "exit": "a b c"} {
		request := input(emptyLog)
		request.Durability = durability
		f.newThread(t, "handover_line").wantHandOver(request, "a", "a | b c", abc)
		f.newThread(t, "handover_deep").wantHandOver(request, "a", deep, abc)
	}
}

func testHandOverOfCalledCode(t *testing.T, f *fixture) {
	f.newThread(t, "handover_called").wantHandOver(input(emptyLog), "a", "a b c | d", `{"log": ["a", "b", "c", "d"]}`)
	f.newThread(t, "handover_tasks").wantHandOver(input(emptyLog), "a", "a b c", abc)
}

func testHandOverKeepsUntrackedValues(t *testing.T, f *fixture) {
	if *oldest {
		t.Skip("the oldest JavaScript library has no such channel")
	}
	f.newThread(t, "handover_untracked").wantHandOver(input(emptyLog), "a", "a b c", `{"log": ["a", "b", "c", "kept"]}`)
	f.newThread(t, "handover_around_untracked").wantHandOver(input(emptyLog), "a", "a b c | d", `{"log": ["a", "b", "c", "kept", "d"]}`)
}

func testHandOverBesideQuestion(t *testing.T, f *fixture) {
	th := f.newThread(t, "handover_beside")
	th.settings["asking"] = asJSON(`["side"]`)
	paused := th.wantHandOver(input(emptyLog), "a", inSubgraph(), emptyLog)
	same(t, "questions", questions(paused.State), `["side?"]`)
	same(t, "result", th.run(resume(`"yes"`)).Values, `{"log": ["a", "b", "c", "side yes"]}`)
}

func testHandOverOfAnswer(t *testing.T, f *fixture) {
	for _, c := range []struct {
		graph, durability, nodes string
		named                    bool
	}{
		{"handover_line", "async", "a | b", true},
		{"handover_line", "exit", "a | b", false},
		{"handover_deep", "async", strings.TrimSuffix(inSubgraph(), " c"), false},
		{"handover_deep", "sync", strings.TrimSuffix(inSubgraph(), " c"), true},
	} {
		th, request := f.newThread(t, c.graph), resume(`"yes"`)
		th.settings["asking"] = asJSON(`["a", "c"]`)
		if paused := th.run(input(emptyLog)); c.named {
			request = resume(answers{interruptID(t, paused.State, "a?"): "yes"})
		}
		request.Durability = c.durability
		last, nodes := th.handOver(request, "a")
		must(t, last.err)
		same(t, c.graph+": nodes and questions", []any{nodes, asJSON(questions(last.State))}, []any{c.nodes, []string{"c?"}})
		same(t, c.graph+": result", th.run(resume(`"no"`)).Values, `{"log": ["a yes", "b", "c no"]}`)
	}
}

func testHandOverAtBreakpoint(t *testing.T, f *fixture) {
	for _, c := range []struct{ durability, before, after, nodes string }{
		{"async", `["c"]`, `null`, "a | b"},
		{"exit", `["c"]`, `null`, "a | b"},
		{"async", `null`, `["b"]`, "a | b"},
		{"exit", `null`, `["b"]`, "a b"},
	} {
		th, request := f.newThread(t, "handover_line"), input(emptyLog)
		request.Durability, request.InterruptBefore, request.InterruptAfter = c.durability, asJSON(c.before), asJSON(c.after)
		same(t, "next", th.wantHandOver(request, "a", c.nodes, `{"log": ["a", "b"]}`).Next, `["c"]`)
	}

	// The breakpoint is where the run would be handed over. A run that approves it gets past it, even during a shutdown.
	th, request := f.newThread(t, "handover_line"), input(emptyLog)
	request.InterruptBefore = asJSON(`["b"]`)
	th.wantHandOver(request, "a", "a", `{"log": ["a"]}`)
	request.Input = nil
	last, nodes := th.handOver(request, "")
	must(t, last.err)
	same(t, "after the approval", []any{strings.Replace(nodes, "| ", "", 1), last.Values}, []any{"b c", asJSON(abc)})
}

func testHandOverAtTheEnds(t *testing.T, f *fixture) {
	f.newThread(t, "handover_line").wantHandOver(input(emptyLog), "c", "a b c", abc)

	for _, durability := range []string{"async", "exit"} {
		request := input(emptyLog)
		request.Durability = durability
		last, nodes := f.newThread(t, "handover_line").handOver(request, "")
		must(t, last.err)
		same(t, "asked before the start", []any{strings.Replace(nodes, "| ", "", 1), last.Values}, []any{"a b c", asJSON(abc)})
	}

	if !*oldest {
		last, _ := f.newThread(t, "handover_line").acting("drain").handOver(input(emptyLog), "a")
		same(t, "the graph's own drain", wantException(t, last.err, engines.DrainedError).Fields["message"], `"Graph drained: its own"`)
	}
}
