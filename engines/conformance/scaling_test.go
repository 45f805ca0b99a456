package conformance

import (
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

const five = `{"log": [], "amount": 5}`

func wantAmount(t *testing.T, state engines.State, want int) {
	t.Helper()
	same(t, "amount", pick(state.Values, "amount"), want)
}

func wantMessage(t *testing.T, raised *engines.Exception, want string) {
	t.Helper()
	if !strings.Contains(raised.Message, want) {
		t.Errorf("message = %q, want it to have %q", raised.Message, want)
	}
}

func testUpgradeOfSubgraphWithMemory(t *testing.T, f *fixture) {
	for _, durability := range []string{"async", "exit"} {
		th, paused := f.atSecondQuestion(t, "recalled_1", five)
		th.answer(paused, "two?", "b")
		wantAmount(t, th.on("recalled_2").set(`{"log": ["set"]}`), 500)

		// The old code hands the upgraded amount to a subgraph that has had no function.
		first := th.on("recalled_1").run(engines.RunRequest{Input: asJSON(emptyLog), Durability: durability}).State
		second := th.on("recalled_2").answer(first, "one?", "a").State
		wantAmount(t, th.answer(second, "two?", "b").State, 500)
	}
}

func testUpgradeOfCalledGraph(t *testing.T, f *fixture) {
	for _, family := range []string{"part", "unlisted", "listed_part", "unlisted_part"} {
		t.Run(family, func(t *testing.T) {
			th, paused := f.atSecondQuestion(t, family+"_1", five)
			wantAmount(t, th.on(family+"_2").answer(paused, "two?", "b").State, 500)

			for version, want := range map[string]int{"_1": 500, "_2": 500, "_3": 501} {
				th = f.newThread(t, family+"_1")
				first := th.run(input(five)).State
				second := th.on(family+"_2").answer(first, "one?", "a").State
				wantAmount(t, th.on(family+version).answer(second, "two?", "b").State, want)
			}
		})
	}
}

func testUpgradeOfCalledGraphsOwnValue(t *testing.T, f *fixture) {
	for _, family := range []string{"listed_part", "unlisted_part"} {
		th, paused := f.atSecondQuestion(t, family+"_1", `{"log": ["fee"], "amount": 5}`)
		wantMessage(t, th.on(family+"_2").fail(resume(`"b"`), "UpgradeError"), "'amount'")
		same(t, "the state on the old code", th.on(family+"_1").head(), paused)
		wantAmount(t, th.answer(paused, "two?", "b").State, 6)
		wantAmount(t, th.on(family+"_2").head(), 600)
	}
}

func testUpgradeByUpdateInSubgraph(t *testing.T, f *fixture) {
	for _, version := range []string{"part_1", "part_2"} {
		th := f.newThread(t, "part_1")
		paused := th.run(input(five)).State
		at := engines.Coordinates{Namespace: strings.Trim(pick(paused.Tasks, "0.checkpoint.checkpoint_ns"), `"`)}
		_, err := th.on("part_2").update(engines.UpdateRequest{At: at, Supersteps: [][]engines.Update{{{Values: asJSON(`{"own": "set"}`), AsNode: new("before")}}}})
		must(t, err)
		th.on(version).run(engines.RunRequest{})
		th.run(resume(`"a"`))
		wantAmount(t, th.run(resume(`"b"`)).State, 500)
		wantAmount(t, th.on("part_2").head(), 500)
	}
}

func testUpgradeByUpdateAndBack(t *testing.T, f *fixture) {
	// The function's result lacks the region, so the update mends it within the step.
	th, paused := f.oldOrder(t, "typed_1", `{"amount": 5}`)
	wantAmount(t, th.on("typed_2").set(`{"amount": 777, "region": "eu"}`), 777)
	wantAmount(t, th.on("typed_1").answer(paused, "two?", "b").State, 777)
	same(t, "values", pick(th.on("typed_2").head().Values, "[amount,region]"), `[777, "eu"]`)
}

func testUpgradeOfWriteToLostKey(t *testing.T, f *fixture) {
	// The checkpoint says that `points` has no reducer.
	th, paused := f.atSecondQuestion(t, "scored_2", `{"log": ["write"], "amount": 5, "points": 1}`)
	wantLog(t, th.on("scored_3").answer(paused, "two?", "b").State, "two", "51", "a b 0")

	th, paused = f.atSecondQuestion(t, "scored_2", `{"log": ["write"], "amount": 5, "text": "one"}`)
	wantMessage(t, th.on("scored_3").fail(resume(`"b"`), "UpgradeError"), "'text'")
	same(t, "the state on the old code", th.on("scored_2").head(), paused)

	// Code without state functions records nothing of its keys.
	th, _ = f.atSecondQuestion(t, "order_1", `{"log": [], "euros": 5, "payer": "Bob"}`)
	wantMessage(t, th.on("order_2").fail(resume(`"b"`), "UpgradeError"), "'payer'")
}

func testUpgradeBackWithWriteToNewKey(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "scored_2", `{"log": ["write"], "amount": 5, "points": 1}`)
	th.on("scored_1").answer(paused, "two?", "b")
	same(t, "values", pick(th.on("scored_2").head().Values, "[points,text]"), `[51, "two"]`)

	th, paused = f.atSecondQuestion(t, "scored_2", `{"log": ["write"], "amount": 5, "text": "one"}`)
	wantMessage(t, th.on("scored_1").fail(resume(`"b"`), "UpgradeError"), "'text'")
	th.wantSameQuestions(paused, `["ask"]`)
	same(t, "text", pick(th.on("scored_2").answer(paused, "two?", "b").Values, "text"), `"onetwo"`)

	// New input drops the step in progress on any code.
	th, _ = f.atSecondQuestion(t, "scored_2", `{"log": ["write"], "amount": 5, "text": "one"}`)
	th.on("scored_1").run(input(emptyLog))
	same(t, "text", pick(th.on("scored_2").head().Values, "text"), `"one"`)
}

func testUpgradeOfTypedState(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "typed_1", `{"amount": 5}`)
	th.on("typed_2")
	if f.name == "python" {
		wantMessage(t, th.fail(resume(`"b"`), "UpgradeError"), "'region'")
		wantAmount(t, th.set(`{"region": "eu"}`), 500)
	}
	wantAmount(t, th.answer(paused, "two?", "b").State, 500)
}
