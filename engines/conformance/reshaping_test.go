package conformance

import (
	"regexp"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

const fiveEuros = `{"log": ["in"], "euros": 5}`

// wantOrder checks the values other than the log.
func wantOrder(t *testing.T, state engines.State, want string) {
	t.Helper()
	same(t, "values", pick(state.Values, "{euros,payer,cents,customer}"), want)
}

func functionsHad(state engines.State) int {
	return len(regexp.MustCompile(`reshaping\.`).FindAllString(pick(state.Metadata, "cairn_upgrades.state"), -1))
}

func testUpgradeInStep(t *testing.T, f *fixture) {
	for _, family := range []string{"order", "delta"} {
		for _, durability := range []string{"async", "exit"} {
			t.Run(family+"/"+durability, func(t *testing.T) {
				th := f.newThread(t, family+"_1")
				run := func(request engines.RunRequest) engines.State {
					request.Durability = durability
					return th.run(request).State
				}
				first := run(input(fiveEuros))
				th.on(family+"_2").wantSameQuestions(first, `["review"]`)
				wantLog(t, th.head(), "IN", "SIDE 1", "cents")

				second := run(resume(answers{interruptID(t, first, "one?"): "a"}))
				wantLog(t, second, "IN", "SIDE 1", "cents")
				ended := run(resume(answers{interruptID(t, second, "two?"): "b"}))
				same(t, "head", th.head().Values, ended.Values)
				same(t, "values", ended.Values, `{"log": ["IN", "SIDE 1", "cents", "a b 2", "then 2"], "cents": 500, "customer": "Ada"}`)
				same(t, "functions had", functionsHad(ended), 1)

				run(input(emptyLog))
				wantLog(t, th.head(), "IN", "SIDE 1", "cents", "a b 2", "then 2", "side 2")
			})
		}
	}
}

func testUpgradeStoresNothingOnRead(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "order_1", fiveEuros)
	wantOrder(t, th.on("order_2").head(), `{"cents": 500, "customer": "Ada"}`)
	_ = th.fail(resume(answers{"0123456789abcdef0123456789abcdef": "b"}), "UnknownInterruptError")
	same(t, "the state on the old code", th.on("order_1").head(), paused)
}

func testUpgradeWithNewInput(t *testing.T, f *fixture) {
	for _, family := range []string{"order", "delta"} {
		th, paused := f.atSecondQuestion(t, family+"_1", fiveEuros)
		th.answer(paused, "two?", "b")
		th.on(family + "_2").run(input(`{"log": ["more"]}`))
		wantLog(t, th.head(), "IN", "SIDE 1", "A B 1", "THEN 1", "cents", "more", "side 2")
	}

	// New input drops the step in progress, with the output of its finished tasks.
	th := f.newThread(t, "order_1")
	first := th.run(input(fiveEuros)).State
	th.on("order_2").answer(first, "one?", "a")
	wantLog(t, th.run(input(emptyLog)).State, "IN", "cents", "side 2")
}

func testUpgradeWithCommandUpdate(t *testing.T, f *fixture) {
	withEntry := func(answer, entry string) engines.RunRequest {
		return engines.RunRequest{Command: &engines.Command{Resume: asJSON(`"` + answer + `"`), Update: asJSON(`{"log": ["` + entry + `"]}`)}}
	}
	th := f.newThread(t, "order_1")
	th.run(input(fiveEuros))
	th.run(withEntry("a", "old"))
	wantLog(t, th.on("order_2").run(withEntry("b", "new")).State, "IN", "OLD", "SIDE 1", "cents", "new", "a b 2", "then 2")
}

func testUpgradeOfNewThread(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "order_2", `{"log": ["in"], "cents": 7}`)
	same(t, "functions had", functionsHad(paused), 1)
	wantLog(t, th.answer(paused, "two?", "b").State, "in", "side 2", "a b 2", "then 2")
	wantOrder(t, th.on("order_3").head(), `{"cents": 8, "customer": "Ada"}`)
}

func testUpgradesInOrder(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "order_1", fiveEuros)
	wantLog(t, th.on("order_3").answer(paused, "two?", "b").State, "IN", "SIDE 1", "cents", "fee", "a b 3", "then 3")

	// Each comes with its own deploy, within one step.
	th = f.newThread(t, "order_1")
	first := th.run(input(fiveEuros)).State
	second := th.on("order_2").answer(first, "one?", "a").State
	ended := th.on("order_3").answer(second, "two?", "b").State
	wantLog(t, ended, "IN", "SIDE 1", "cents", "fee", "a b 3", "then 3")
	wantOrder(t, ended, `{"cents": 501, "customer": "Ada"}`)
	same(t, "functions had", functionsHad(ended), 2)
}

func testUpgradeBackAndForward(t *testing.T, f *fixture) {
	th := f.newThread(t, "order_1")
	first := th.run(input(fiveEuros)).State
	second := th.on("order_2").answer(first, "one?", "a").State
	th.on("order_1").wantSameQuestions(second, `["approve"]`)
	th.answer(second, "two?", "b")
	th.run(input(emptyLog))

	head := th.on("order_2").head()
	wantLog(t, head, "IN", "SIDE 1", "cents", "a b 1", "then 1", "side 1")
	wantOrder(t, head, `{"cents": 500, "customer": "Ada"}`)
}

func testUpgradeOfSubgraph(t *testing.T, f *fixture) {
	for _, family := range []string{"shared", "partly"} {
		th := f.newThread(t, family+"_1")
		first := th.run(input(fiveEuros)).State
		second := th.on(family+"_2").answer(first, "one?", "a").State
		ended := th.answer(second, "two?", "b").State
		// A subgraph hands its whole log back, and the root's reducer adds that.
		wantLog(t, ended, "IN", "cents", "IN", "cents", "a b 2")
		wantOrder(t, ended, `{"cents": 500, "customer": "nobody"}`)
	}

	th, paused := f.atSecondQuestion(t, "diverged_1", fiveEuros)
	_ = th.on("diverged_2").fail(resume(`"b"`), "UpgradeError")
	same(t, "the state on the old code", th.on("diverged_1").head(), paused)
}

func testUpgradeThatFails(t *testing.T, f *fixture) {
	for _, euros := range []string{`"lots"`, `"nothing"`} {
		th, paused := f.atSecondQuestion(t, "order_1", `{"log": [], "euros": `+euros+`}`)
		for _, request := range []engines.RunRequest{resume(`"b"`), input(emptyLog), {}} {
			raised := th.on("order_2").fail(request, "UpgradeError")
			if want := `^upgrade reshaping\.\w+:\w+ failed on thread ` + th.id.String() + `: TypeError: .`; !regexp.MustCompile(want).MatchString(raised.Message) {
				t.Errorf("message = %q, want it to match %s", raised.Message, want)
			}
			same(t, "refused", raised.Refused, true)
		}
		same(t, "the stored value", pick(th.head().Values, "euros"), euros)
		th.wantSameQuestions(paused, `["review"]`)
		_, err := f.engine.State(t.Context(), engines.StateRequest{Graph: th.graph(), RequireNodes: true}, th.reading())
		_ = wantException(t, err, "UpgradeError")
		same(t, "the state on the old code", th.on("order_1").head(), paused)
	}
}

func (th *thread) set(values string) engines.State {
	th.t.Helper()
	updated, err := th.update(engines.UpdateRequest{Supersteps: [][]engines.Update{{{Values: asJSON(values)}}}})
	must(th.t, err)
	return updated.Head
}

func testUpgradeAfterMending(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "order_1", `{"log": [], "euros": "lots"}`)
	th.answer(paused, "two?", "b")
	wantOrder(t, th.on("order_2").set(`{"euros": 3}`), `{"cents": 300, "customer": "Ada"}`)
	wantLog(t, th.run(input(emptyLog)).State, "SIDE 1", "A B 1", "THEN 1", "cents", "side 2")
}

func testUpgradeByUpdate(t *testing.T, f *fixture) {
	for _, family := range []string{"order", "delta"} {
		th, paused := f.atSecondQuestion(t, family+"_1", fiveEuros)
		th.answer(paused, "two?", "b")
		updated := th.on(family + "_2").set(`{"log": ["set"], "cents": 7}`)
		wantLog(t, updated, "IN", "SIDE 1", "A B 1", "THEN 1", "cents", "set")
		wantOrder(t, updated, `{"cents": 7, "customer": "Ada"}`)
		same(t, "functions had", functionsHad(updated), 1)
	}
}

func testUpgradeInHistory(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "order_1", fiveEuros)
	before := th.history(engines.HistoryQuery{})
	wantOrder(t, th.on("order_2").history(engines.HistoryQuery{})[0], `{"cents": 500, "customer": "Ada"}`)
	th.answer(paused, "two?", "b")

	after := th.history(engines.HistoryQuery{})
	same(t, "the old states", valuesOf(after[len(after)-len(before):]), valuesOf(before))
	same(t, "an old state by its id", th.state(engines.StateRequest{At: engines.Coordinates{ID: paused.CheckpointID()}}).Values, before[0].Values)
}

func testUpgradeInFork(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "order_1", fiveEuros)
	history := th.history(engines.HistoryQuery{})
	th.on("order_2").answer(paused, "two?", "b")

	// The first checkpoint holds only the input. From either, the finished task runs again.
	for _, old := range history {
		for request := (engines.RunRequest{}); ; request = resume(`"x"`) {
			at := th
			if request.Command == nil {
				at = th.from(old)
			}
			if !at.run(request).Paused() {
				break
			}
		}
		head := th.head()
		wantOrder(t, head, `{"cents": 500, "customer": "Ada"}`)
		same(t, "the log's start", pick(head.Values, "[log.0,log.1,log.#]"), `["IN", "cents", 5]`)
	}
}
