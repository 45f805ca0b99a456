package conformance

import (
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// waitingThread has answered its first question on other code, and waits at its second beside a finished task.
func (f *fixture) waitingThread(t *testing.T, nested bool, changes ...string) (th *thread, answer engines.RunRequest) {
	t.Helper()
	th = f.newThread(t, "mending")
	th.settings["nested"], th.metadata["graph_fingerprint"] = jsonx.Encode(nested), jsonx.Encode("other code")
	th.run(input(`{"count": "three", "note": "first", "tags": 5, "parts": 1}`))
	answer = resume(answers{interruptID(t, th.run(resume(`"one"`)).State, "second?"): "two"})
	answer.StreamModes, answer.StreamSubgraphs = []string{"custom"}, true
	th.settings["changes"], th.metadata = jsonx.Encode(changes), jsonx.Object{}
	return th, answer
}

func (th *thread) mend(at engines.Coordinates, values string) (engines.Updated, error) {
	th.t.Helper()
	return th.update(engines.UpdateRequest{At: at, Supersteps: [][]engines.Update{{{Values: asJSON(values)}}}})
}

// waitingStep reads the thread in every way. It returns the state of the graph that asks, and its namespace.
func (th *thread) waitingStep() (engines.State, engines.Coordinates) {
	th.t.Helper()
	step, at := th.state(engines.StateRequest{Subgraphs: true}), engines.Coordinates{}
	same(th.t, "questions", questions(step), `["second?"]`)
	for _, past := range th.history(engines.HistoryQuery{}) {
		th.state(engines.StateRequest{At: engines.Coordinates{ID: past.CheckpointID()}, Subgraphs: true})
	}
	if inner := step.Tasks[0].State; inner != nil {
		step, at = *inner, engines.Coordinates{Namespace: inner.Checkpoint.Namespace}
		same(th.t, "the subgraph's state", th.state(engines.StateRequest{At: at}).Values, step.Values)
	}
	return step, at
}

func (th *thread) wantUnfit(request engines.RunRequest, key string) {
	th.t.Helper()
	before := th.state(engines.StateRequest{Subgraphs: true})
	if raised := th.fail(request, "UnfitStateError"); !raised.Refused || !strings.Contains(raised.Message, key+": ") {
		th.t.Errorf("the error %q (refused: %t) does not name %s", raised.Message, raised.Refused, key)
	}
	same(th.t, "state after a refused run", th.state(engines.StateRequest{Subgraphs: true}), before)
}

// wantSideSkipped allows for the oldest libraries, which run a subgraph's finished tasks again on any answer.
func wantSideSkipped(t *testing.T, answered outcome, nested bool) {
	t.Helper()
	if !nested || !*oldest {
		wantEvents(t, answered.events)
	}
}

func testMendSchema(t *testing.T, f *fixture) {
	for _, nested := range []bool{false, true} {
		th, answer := f.waitingThread(t, nested, "region", "count")
		th.waitingStep()
		if f.name == "python" {
			th.wantUnfit(answer, "region")
			th.wantUnfit(resume(`"two"`), "count")
			_, err := th.mend(engines.Coordinates{}, `{"region": "eu", "count": "many"}`)
			_ = wantException(t, err, "ValidationError")
			_, err = th.mend(engines.Coordinates{}, `{"regoin": "eu"}`)
			_ = wantException(t, err, "ValueError")
		} else {
			_, err := th.mend(engines.Coordinates{}, `{"region": "eu", "count": "many"}`)
			_ = wantException(t, err, "ValueError")
		}

		before := th.head()
		for _, values := range []string{`{"region": "us"}`, `{"count": 3, "region": "eu"}`} {
			updated, err := th.mend(engines.Coordinates{}, values)
			must(t, err)
			same(t, "checkpoint and questions", []any{updated.Written.ID, updated.Head.Interrupts}, []any{before.Checkpoint.ID, before.Interrupts})
		}
		step, _ := th.waitingStep()
		same(t, "mended values", pick(step.Values, "[region,count,log]"), `["eu", 3, ["side"]]`)
		wantSideSkipped(t, th.run(answer), nested)
		same(t, "result", pick(th.head().Values, "[region,count,log]"), `["eu", 3, ["one two eu 3", "side", "end"]]`)
	}
}

func testMendChannels(t *testing.T, f *fixture) {
	for key, durability := range map[string]string{"note": "sync", "tags": "async", "parts": "exit"} {
		th, answer := f.waitingThread(t, false, key)
		answer.Durability = durability
		step, _ := th.waitingStep()
		same(t, key+": what can be read", pick(step.Values, "[tags,log]"), `[5, ["side"]]`)
		same(t, key+": next", f.waitingIn(step), `["ask"]`)
		th.wantUnfit(answer, key)
		_, err := th.mend(engines.Coordinates{}, `{"`+key+`": ["added"]}`)
		_ = wantException(t, err, "ValueError")

		_, err = th.mend(engines.Coordinates{}, `{"`+key+`": {"__overwrite__": ["new"]}, "remarks": ["mended"]}`)
		must(t, err)
		wantEvents(t, th.run(answer).events)
		same(t, key+": result", pick(th.head().Values, "["+key+",remarks,log]"), `[["new"], ["mended"], ["one two - three", "side", "end"]]`)
	}
}

func testMendSubgraphsOwnValue(t *testing.T, f *fixture) {
	th, answer := f.waitingThread(t, true, "note")
	_, at := th.waitingStep()
	th.wantUnfit(answer, "note")
	_, err := th.mend(at, `{"note": {"__overwrite__": []}}`)
	must(t, err)
	th.settings["changes"] = asJSON(`[]`)
	note := `[]`
	if *oldest {
		// That library runs side again, which sets the note.
		note = `"aside"`
	}
	same(t, "result", pick(th.run(answer).Values, "[note,log]"), `[`+note+`, ["one two - three", "side", "end"]]`)
}

func testMendAtRest(t *testing.T, f *fixture) {
	th, answer := f.waitingThread(t, false)
	th.run(answer)
	th.settings["changes"] = asJSON(`["tags"]`)
	if f.onOldest("typescript") {
		// That library's Topic loads anything, and throws once the input is applied.
		_ = th.fail(input(emptyLog), "TypeError")
	} else {
		th.wantUnfit(input(emptyLog), "tags")
	}
	_, err := th.mend(engines.Coordinates{}, `{"tags": {"__overwrite__": ["five"]}}`)
	must(t, err)
	same(t, "the next turn", pick(th.run(input(`{"tags": "six"}`)).Values, "tags"), `["five", "six"]`)
}

// oldOrder waits at its second question, on code that has had no state function.
func (f *fixture) oldOrder(t *testing.T, graph, values string) (*thread, engines.State) {
	t.Helper()
	th := f.newThread(t, graph)
	th.metadata["graph_fingerprint"] = jsonx.Encode("other code")
	paused := th.answer(th.run(input(values)).State, "one?", "a").State
	th.metadata = jsonx.Object{}
	return th, paused
}

func testMendBeforeUpgrade(t *testing.T, f *fixture) {
	th, paused := f.oldOrder(t, "order_1", `{"log": [], "euros": "lots"}`)
	wantOrder(t, th.on("order_2").set(`{"euros": 3}`), `{"cents": 300, "customer": "Ada"}`)
	wantLog(t, th.answer(paused, "two?", "b").State, "SIDE 1", "cents", "a b 2", "then 2")
}

func testMendAfterUpgrade(t *testing.T, f *fixture) {
	for _, nested := range []bool{false, true} {
		th, answer := f.waitingThread(t, nested, "region")
		mended := th.on("mending_upgraded").set(`{"region": "eu"}`)
		same(t, "mended values", pick(mended.Values, "[region,remarks]"), `["eu", ["upgraded"]]`)
		wantSideSkipped(t, th.run(answer), nested)
		th.restore(mended)
		same(t, "restored values", th.head().Values, mended.Values)
		th.run(answer)
		wantLog(t, th.head(), "side", "one two eu three", "end")
	}
}

// routedThread waits at the task that an edge chose on other code.
func (f *fixture) routedThread(t *testing.T, sends bool, changes ...string) *thread {
	t.Helper()
	th := f.newThread(t, "mending_routed")
	th.settings["sends"], th.metadata["graph_fingerprint"] = jsonx.Encode(sends), jsonx.Encode("other code")
	th.run(input(`{"amount": 9, "count": "nine"}`))
	th.settings["changes"], th.metadata = jsonx.Encode(changes), jsonx.Object{}
	return th
}

func testUpdateOfFittingState(t *testing.T, f *fixture) {
	for sends, next := range map[bool]string{false: `["boss"]`, true: `["pay"]`} {
		th := f.routedThread(t, sends)
		before := th.head()
		same(t, "next", th.set(`{"amount": 900}`).Next, next)
		same(t, "the earlier state", th.state(engines.StateRequest{At: engines.Coordinates{ID: before.CheckpointID()}}).Values, before.Values)
		th.run(engines.RunRequest{})
		wantLog(t, th.run(resume(`"yes"`)).State, "yes 900")
	}

	th, paused := f.oldOrder(t, "shared_1", fiveEuros)
	same(t, "the parent after an upgrade", th.on("shared_2").set(`{"cents": 7}`).ParentCheckpoint.ID, paused.Checkpoint.ID)
}

func testMendOfRoutedStep(t *testing.T, f *fixture) {
	for _, sends := range []bool{false, true} {
		for change, values := range map[string]string{"region": `{"region": "eu", "amount": 900}`, "count": `{"count": 900}`} {
			th := f.routedThread(t, sends, change)
			before := th.head()
			updated, err := th.mend(engines.Coordinates{}, values)
			if f.name == "python" && !sends {
				_ = wantException(t, err, "ValueError")
				same(t, "state after a refused update", th.head(), before)
				updated, err = th.update(engines.UpdateRequest{Supersteps: [][]engines.Update{{{Values: asJSON(values), AsNode: new("plan")}}}})
			}
			// A task that validates no state could go on, so there the update is an ordinary one.
			must(t, err)
			same(t, "next", updated.Head.Next, map[bool]string{false: `["boss"]`, true: `["pay"]`}[sends])
			same(t, "parent", updated.Head.ParentCheckpoint.ID, before.Checkpoint.ID)
		}

		th := f.routedThread(t, sends, "region")
		asked := th.head().Interrupts
		same(t, "questions", th.set(`{"region": "eu"}`).Interrupts, asked)
		wantLog(t, th.run(resume(`"yes"`)).State, "yes 9")

		// Here neither library can go on.
		th = f.routedThread(t, sends)
		th.metadata["graph_fingerprint"] = jsonx.Encode("other code")
		asked = th.run(input(`{"tags": 5}`)).Interrupts
		th.settings["changes"], th.metadata = asJSON(`["tags"]`), jsonx.Object{}
		_, err := th.mend(engines.Coordinates{}, `{"tags": {"__overwrite__": []}, "amount": 900}`)
		_ = wantException(t, err, "ValueError")
		same(t, "questions", th.set(`{"tags": {"__overwrite__": []}}`).Interrupts, asked)
	}

	// The edge chooses the same node for either amount.
	th := f.routedThread(t, false, "region")
	th.set(`{"region": "eu", "amount": 10}`)
	wantLog(t, th.run(resume(`"yes"`)).State, "yes 10")
}

func testReplayOfMend(t *testing.T, f *fixture) {
	for _, graph := range []string{"mending", "mending_upgraded"} {
		th, answer := f.waitingThread(t, false, "region")
		_, err := th.on(graph).mend(engines.Coordinates{}, `{"region": "eu", "log": ["mended"]}`)
		_ = wantException(t, err, "ValueError")
		mended := th.set(`{"region": "eu"}`)
		th.run(answer)
		for paused := th.from(mended).run(engines.RunRequest{}).Paused(); paused; {
			paused = th.run(resume(`"x"`)).Paused()
		}
		same(t, "region and the side's entries", pick(th.head().Values, `[region,log.#(=="side")#]`), `["eu", ["side"]]`)
	}
}

func (th *thread) restore(state engines.State) {
	th.t.Helper()
	th.writing(uuid.New(), 0, func(host engines.Host) {
		_, err := host.Writer.Restore(th.t.Context(), checkpoints.Restore{Reason: checkpoints.RestoreOnRequest, CheckpointID: state.CheckpointID()})
		must(th.t, err)
	})
}

func testRestoreOfMend(t *testing.T, f *fixture) {
	for _, to := range []string{"root", "both", "subgraph"} {
		th, answer := f.waitingThread(t, to != "root", "region")
		_, at := th.waitingStep()
		if to != "subgraph" {
			at = engines.Coordinates{}
		}
		mended, err := th.mend(at, `{"region": "eu"}`)
		must(t, err)
		for range 2 {
			th.restore(mended.Head)
			step, _ := th.waitingStep()
			same(t, to+": the restored head", pick(step.Values, "[region,log]"), `["eu", ["side"]]`)
		}
		if to != "subgraph" {
			th.run(answer)
			th.restore(mended.Head)
			wantLog(t, th.run(answer).State, "side", "one two eu three", "end")
		}
	}
}
