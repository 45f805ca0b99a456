package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// on deploys another version of the thread's graph.
func (th *thread) on(graphID string) *thread {
	th.graphID = graphID
	return th
}

// answer resumes a question by the id that it has in a state, which may be from before a deploy.
func (th *thread) answer(asked engines.State, question, text string) outcome {
	th.t.Helper()
	return th.run(resume(answers{interruptID(th.t, asked, question): text}))
}

// atSecondQuestion returns a thread whose node has had the answer "a", and its state.
func (f *fixture) atSecondQuestion(t *testing.T, graphID, given string) (*thread, engines.State) {
	t.Helper()
	th := f.newThread(t, graphID)
	return th, th.answer(th.run(input(given)).State, "one?", "a").State
}

// wantLog takes the entries in any order, since the libraries differ in how they order one step's writes.
func wantLog(t *testing.T, state engines.State, want ...string) {
	t.Helper()
	var got []string
	for _, entry := range gjson.GetBytes(state.Values, "log").Array() {
		got = append(got, entry.Str)
	}
	same(t, "log", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

// wantSameQuestions checks that the head still has a state's checkpoint, tasks and questions.
func (th *thread) wantSameQuestions(before engines.State, next string) {
	th.t.Helper()
	head := th.head()
	same(th.t, "next", th.waitingIn(head), next)
	same(th.t, "checkpoint", head.Checkpoint, before.Checkpoint)
	same(th.t, "questions", head.Interrupts, before.Interrupts)
	same(th.t, "task ids", taskIDs(head), taskIDs(before))
}

// waitingIn returns a state's next. The oldest Python library leaves out a task that has taken an answer.
func (f *fixture) waitingIn(state engines.State) any {
	if f.onOldest("python") && len(state.Next) == 0 {
		return pick(state.Tasks, "#(interrupts.#>0)#.name")
	}
	return state.Next
}

func taskIDs(state engines.State) (ids []string) {
	for _, task := range state.Tasks {
		ids = append(ids, task.ID)
	}
	slices.Sort(ids)
	return ids
}

// A rewritten checkpoint would lose the first answer, and give the second to the first question.
func testRenameBetweenQuestions(t *testing.T, f *fixture) {
	for _, graphID := range []string{"joined_2", "joined_factory"} {
		th, paused := f.atSecondQuestion(t, "joined_1", emptyLog)
		th.on(graphID).wantSameQuestions(paused, `["review"]`)

		answered := th.answer(paused, "two?", "b")
		same(t, "the node's update", pick(answered.last("updates"), "review"), `{"log": ["a b 2"]}`)
		same(t, "record", pick(answered.Metadata, "cairn_upgrades.renamed_nodes"), `{"approve": "review"}`)
		ended := th.answer(answered.State, "last?", "c")
		wantLog(t, ended.State, "early 1", "side 1", "a b 2", "c 2")
		same(t, "paused", ended.Paused(), false)
	}
}

func testRenameChain(t *testing.T, f *fixture) {
	th := f.newThread(t, "joined_1")
	first := th.run(input(emptyLog)).State
	second := th.on("joined_2").answer(first, "one?", "a").State
	th.on("joined_3").wantSameQuestions(second, `["confirm"]`)
	wantLog(t, th.answer(th.answer(second, "two?", "b").State, "last?", "c").State, "early 1", "side 1", "a b 3", "c 3")

	th, paused := f.atSecondQuestion(t, "joined_2", emptyLog)
	th.on("joined_3").wantSameQuestions(paused, `["confirm"]`)
	wantLog(t, th.run(resume(`"b"`)).State, "early 2", "side 2", "a b 3")
}

// The id of a join's target is made from the names of its sources.
func testRenameBeforeJoin(t *testing.T, f *fixture) {
	for from, to := range map[string]string{"1": "3", "2": "3", "3": "1"} {
		th, paused := f.atSecondQuestion(t, "joined_"+from, emptyLog)
		paused = th.answer(paused, "two?", "b").State
		th.on("joined_"+to).wantSameQuestions(paused, `["last"]`)
		wantLog(t, th.answer(paused, "last?", "c").State, "early "+from, "side "+from, "a b "+from, "c "+to)
	}
}

func testRenameOfSends(t *testing.T, f *fixture) {
	th := f.newThread(t, "sent_1")
	paused := th.run(input(emptyLog)).State
	th.on("sent_2").wantSameQuestions(paused, `["job", "job"]`)
	th.answer(paused, "b?", "B")
	third := th.answer(paused, "a?", "A").State
	same(t, "next", third.Next, `["job"]`)
	wantLog(t, th.on("sent_1").answer(third, "c?", "C").State, "A 2", "B 2", "C 1")
}

func testRenameInSubgraph(t *testing.T, f *fixture) {
	for _, way := range []struct{ from, to, outer, inner string }{{"1", "2", "invoices", "confirm"}, {"2", "1", "billing", "ask"}} {
		th, paused := f.atSecondQuestion(t, "nested_"+way.from, emptyLog)
		th.on("nested_"+way.to).wantSameQuestions(paused, `["`+way.outer+`"]`)
		same(t, "the subgraph's address", th.head().Tasks[0].Checkpoint, paused.Tasks[0].Checkpoint)
		within := th.state(engines.StateRequest{Subgraphs: true, RequireNodes: true}).Tasks[0].State
		same(t, "the subgraph's next", th.waitingIn(*within), []string{way.inner})
		named := th.state(engines.StateRequest{At: engines.Coordinates{Namespace: paused.Tasks[0].Checkpoint.Namespace}})
		same(t, "next in its namespace", th.waitingIn(named), []string{way.inner})

		wantLog(t, th.answer(paused, "two?", "b").State, "before "+way.from, "a b "+way.to, "root "+way.to)
	}
}

func testRenameInCalledGraph(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "called_1", emptyLog)
	th.on("called_2").wantSameQuestions(paused, `["invoke"]`)
	wantLog(t, th.answer(paused, "two?", "b").State, "before 1", "a b 2")
}

func testRenameAroundTasks(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "tasks_1", emptyLog)
	th.on("tasks_2").wantSameQuestions(paused, `["settle"]`)
	wantLog(t, th.answer(paused, "two?", "b").State, "charged 1", "a b 2")
}

func testRenameOfSubgraphWithMemory(t *testing.T, f *fixture) {
	th := f.newThread(t, "memory_1")
	for _, graphID := range []string{"memory_1", "memory_2", "memory_2", "memory_1", "memory_2"} {
		th.on(graphID).run(input(emptyLog))
	}
	wantLog(t, th.head(), "call 1", "call 2", "call 3", "call 4", "call 5")
}

func testRenameAtBreakpoints(t *testing.T, f *fixture) {
	th := f.newThread(t, "stops_1")
	paused := th.run(input(emptyLog)).State
	th.on("stops_2").wantSameQuestions(paused, `["first"]`)
	same(t, "next after the breakpoint", th.run(engines.RunRequest{}).Next, `["third"]`)
	wantLog(t, th.run(engines.RunRequest{}).State, "first 2", "second 2", "third 2")

	// A breakpoint and an update name the waiting node as the new code does.
	th = f.newThread(t, "stops_1")
	th.run(input(emptyLog))
	same(t, "next after a run's own", th.on("stops_2").run(engines.RunRequest{InterruptAfter: asJSON(`["first"]`)}).Next, `["second"]`)
	th = f.newThread(t, "stops_1")
	th.run(input(emptyLog))
	updated, err := th.on("stops_2").update(engines.UpdateRequest{Supersteps: [][]engines.Update{{{AsNode: new("first"), Values: asJSON(emptyLog)}}}})
	must(t, err)
	same(t, "next after an update", updated.Head.Next, `["second"]`)
}

func testRenameBackAndForward(t *testing.T, f *fixture) {
	th := f.newThread(t, "joined_3")
	first := th.run(input(emptyLog)).State
	th.on("joined_1").wantSameQuestions(first, `["approve"]`)
	second := th.answer(first, "one?", "a").State
	th.on("joined_2").wantSameQuestions(second, `["review"]`)
	last := th.answer(second, "two?", "b").State
	wantLog(t, th.on("joined_3").answer(last, "last?", "c").State, "early 3", "side 3", "a b 2", "c 3")
}

func testRenameWithNewInput(t *testing.T, f *fixture) {
	th, _ := f.atSecondQuestion(t, "joined_1", emptyLog)
	again := th.on("joined_2").run(input(emptyLog))
	same(t, "next and questions", pick(again.State, "[next,interrupts.#.value]"), `[["review"], ["one?"]]`)
}

func testRenameInHistory(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "joined_1", emptyLog)
	same(t, "the head's next", slices.Sorted(slices.Values(th.on("joined_2").history(engines.HistoryQuery{})[0].Next)), `["review", "side"]`)
	th.answer(paused, "two?", "b")
	old := th.history(engines.HistoryQuery{})[1]
	same(t, "the old checkpoint", old.Checkpoint, paused.Checkpoint)
	result := `{"log": ["a b 2"]}`
	if f.onOldest("typescript") {
		result = `null` // That library gives no result to a task that has asked.
	}
	same(t, "its task", pick(old.Tasks, `#(name=="approve").[name,result]`), `["approve", `+result+`]`)

	fork := th.from(old).run(engines.RunRequest{})
	if !slices.Contains(fork.Next, "review") && !slices.Contains(fork.Next, "last") {
		t.Errorf("a fork from the old checkpoint waits at %q", fork.Next)
	}
}

// from returns the thread for a run that starts at a state's checkpoint.
func (th *thread) from(state engines.State) *thread {
	forked := *th
	forked.settings = jsonx.Merge(th.settings, jsonx.Object{"checkpoint_id": jsonx.Encode(state.CheckpointID())})
	return &forked
}

func testUndeclaredRename(t *testing.T, f *fixture) {
	th, paused := f.atSecondQuestion(t, "joined_1", emptyLog)
	raised := th.on("joined_undeclared").fail(resume(`"b"`), "MissingNodeError")
	if want := `"renamed_nodes": {"approve": "<its new name>"}`; !strings.Contains(raised.Message, want) {
		t.Errorf("message = %q, want it to show %s", raised.Message, want)
	}
	wantLog(t, th.on("joined_2").answer(paused, "two?", "b").State, "early 1", "side 1", "a b 2")
}

func testRenamesAreNotDrawn(t *testing.T, f *fixture) {
	drawn, err := f.describe(t, "joined_2", engines.DescribeRequest{Aspect: engines.Drawing}).NodeIDs()
	must(t, err)
	drawn = slices.DeleteFunc(drawn, func(node string) bool { return node == "__end__" })
	same(t, "nodes", slices.Sorted(slices.Values(drawn)), `["__start__", "early", "last", "review", "side", "split"]`)
}

func testUndeclaredRenameOfFinishedNode(t *testing.T, f *fixture) {
	th, _ := f.atSecondQuestion(t, "joined_1", emptyLog)
	wantMessage(t, th.on("joined_aside").fail(resume(`"b"`), "MissingNodeError"), "holds the result of node 'side'")
}

func testRenameOfTwoWaitingNodes(t *testing.T, f *fixture) {
	th := f.newThread(t, "merged_1")
	paused := th.run(input(emptyLog)).State
	both := resume(answers{interruptID(t, paused, "a?"): "a", interruptID(t, paused, "b?"): "b"})
	if th.on("merged_2"); f.name == "python" {
		wantMessage(t, th.fail(both, "MissingNodeError"), "merged into 'c'")
		th.on("merged_1")
	}
	wantLog(t, th.run(both).State, "a", "b")
}
