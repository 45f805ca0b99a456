package conformance

import (
	"errors"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

// answers is a resume value that names its interrupts.
type answers map[string]string

func questions(state engines.State) string { return pick(state.Interrupts, "#.value") }

// wantNotPending checks that a run is refused for the ids that it names, and leaves the thread as it was.
func (th *thread) wantNotPending(request engines.RunRequest, message string, wrong, pending []string) {
	th.t.Helper()
	before := th.head()
	result := th.attempt(request, nil)
	raised := wantException(th.t, result.err, "UnknownInterruptError")
	same(th.t, "fields", raised.Fields, map[string]any{
		"error": "UnknownInterruptError", "message": message, "reason": "not_pending",
		"interrupt_ids": append([]string{}, wrong...), "pending_ids": append([]string{}, pending...),
	})
	same(th.t, "refused", raised.Refused, true)
	same(th.t, "answers accepted", result.answersAccepted, false)
	same(th.t, "state afterwards", th.head(), before)
}

func notPending(id string) string {
	return "interrupt " + id + " is not pending: it has been answered, or was never asked. No answer was applied"
}

func testPauseAndResume(t *testing.T, f *fixture) {
	th := f.newThread(t, "ask")
	paused := th.run(input(emptyLog, "values", "updates"))
	same(t, "questions", questions(paused.State), `["one?"]`)
	same(t, "next", paused.Next, `["ask"]`)
	// The server announces the root's pause itself, once it is committed.
	wantEvents(t, paused.events, `values {"log": []}`)
	wantEvents(t, paused.held)

	same(t, "questions after one answer", questions(th.run(resume(`"a"`)).State), `["two?"]`)
	same(t, "questions after a run without input", questions(th.run(engines.RunRequest{}).State), `["two?"]`)
	ended := th.run(resume(`{"not an id": "b"}`))
	same(t, "result", ended.Result(), `{"log": ["a", {"not an id": "b"}]}`)
	same(t, "paused", ended.Paused(), false)
}

func testAnswerInSubgraph(t *testing.T, f *fixture) {
	th, request := f.newThread(t, "nested").acting("ask"), input(emptyLog, "updates")
	request.StreamSubgraphs = true
	paused := th.run(request)
	wantEvents(t, paused.events, `updates|inner {"first": {"log": ["first"]}}`)
	wantEvents(t, paused.held, `updates|inner {"__interrupt__": `+string(asJSON(paused.Interrupts))+`}`)

	ended := th.run(resume(answers{interruptID(t, paused.State, "go on?"): "yes"}))
	same(t, "result", ended.Result(), `{"log": ["first", "yes", "third"]}`)
}

func testNamedAnswers(t *testing.T, f *fixture) {
	th := f.newThread(t, "ask_both")
	paused := th.run(input(emptyLog)).State
	left, right := interruptID(t, paused, "left?"), interruptID(t, paused, "right?")

	half := th.run(resume(answers{left: "a"}))
	same(t, "answers accepted", half.answersAccepted, true)
	same(t, "next", half.Next, `["right"]`)
	th.wantNotPending(resume(answers{left: "again", right: "b"}), notPending(left), []string{left}, []string{right})
	same(t, "result", th.run(resume(answers{right: "b"})).Result(), `{"log": ["left a", "right b"]}`)
}

func testRefusedAnswers(t *testing.T, f *fixture) {
	th := f.newThread(t, "ask")
	id, unknown := interruptID(t, th.run(input(emptyLog)).State, "one?"), strings.Repeat("0", 32)
	th.wantNotPending(resume(answers{unknown: "a"}), notPending(unknown), []string{unknown}, []string{id})
	for _, key := range []string{"undefined", id[:12]} {
		message := `no interrupt with the id "` + key + `" is pending: copy ids exactly, and put no other key beside them. No answer was applied`
		th.wantNotPending(resume(answers{key: "a"}), message, []string{key}, []string{id})
	}

	strict := resume(`"a"`)
	strict.StrictResume = true
	if *oldest {
		if raised := wantException(t, th.attempt(strict, nil).err, "ValueError"); !strings.HasPrefix(raised.Message, "strict_resume needs a newer") {
			t.Errorf("the message %q does not name the option", raised.Message)
		}
		return
	}
	th.run(strict)
	same(t, "result", th.run(strict).Result(), `{"log": ["a", "a"]}`)
	th.wantNotPending(strict, "No interrupt is pending", nil, nil)
}

func testAnswerAtOldCheckpoint(t *testing.T, f *fixture) {
	th := f.newThread(t, "steps").acting("ask")
	paused := th.run(input(emptyLog)).State
	id := interruptID(t, paused, "go on?")
	th.settings["checkpoint_id"] = asJSON(paused.Checkpoint.ID)

	// With this durability the task's output is never stored, so only the later checkpoint shows that it has finished.
	request := resume(answers{id: "yes"})
	request.Durability = "exit"
	same(t, "result", th.run(request).Result(), `{"log": ["first", "yes", "third"]}`)
	th.wantNotPending(resume(answers{id: "no"}), notPending(id), []string{id}, nil)
}

func testAnswerAfterSubgraphUpdate(t *testing.T, f *fixture) {
	th := f.newThread(t, "nested").acting("ask")
	paused := th.run(input(emptyLog)).State
	id := interruptID(t, paused, "go on?")
	_, err := th.update(engines.UpdateRequest{
		At:         engines.Coordinates{Namespace: paused.Tasks[0].Checkpoint.Namespace},
		Supersteps: [][]engines.Update{{{AsNode: new("second"), Values: asJSON(`{"log": ["edited"]}`)}}},
	})
	must(t, err)

	th.wantNotPending(resume(answers{id: "yes"}), notPending(id), []string{id}, nil)
	same(t, "result", th.run(engines.RunRequest{}).Result(), `{"log": ["first", "edited", "third"]}`)
}

func testRetryAfterStop(t *testing.T, f *fixture) {
	th, stop := f.newThread(t, "steps").acting("hang"), make(chan struct{})
	request := input(emptyLog, "updates", "custom")
	request.Durability, request.Stop = "sync", stop
	request.WillRetry = func() bool { return true }
	stopped := th.attempt(request, func(event engines.Event) {
		if event.Name == "custom" {
			close(stop)
		}
	})
	if !errors.Is(stopped.err, engines.ErrStopped) {
		t.Fatalf("error = %v, want ErrStopped", stopped.err)
	}
	same(t, "next", th.head().Next, `["second"]`)
	same(t, "failed", th.head().Failed(), false)

	stopped.request.Stop, stopped.request.WillRetry = nil, nil
	retried := th.acting("succeed").run(stopped.request)
	wantEvents(t, retried.events, `custom "working"`, `updates {"second": {"log": ["second"]}}`, `updates {"third": {"log": ["third"]}}`)
	same(t, "result", retried.Result(), wholeLog)
}

// In the next two cases an attempt succeeds, and is retried as if the server had crashed before it recorded that.

func testRetryAtBreakpoint(t *testing.T, f *fixture) {
	for _, durability := range []string{"async", "exit"} {
		for name, request := range map[string]engines.RunRequest{
			"before": {InterruptBefore: asJSON(`["second"]`)},
			"after":  {InterruptAfter: asJSON(`["first"]`)},
		} {
			what, th := "breakpoint "+name+", durability "+durability, f.newThread(t, "steps")
			request.Input, request.Durability = asJSON(emptyLog), durability
			paused := th.run(request)
			same(t, what+": next", paused.Next, `["second"]`)

			retried := th.run(paused.request)
			same(t, what+": values and next after a retry", []any{retried.Values, retried.Next}, []any{paused.Values, paused.Next})
			same(t, what+": result of a new run", th.run(engines.RunRequest{}).Result(), wholeLog)
		}
	}
}

func testRetryOfAnswer(t *testing.T, f *fixture) {
	for _, named := range []bool{false, true} {
		th, request := f.newThread(t, "ask"), resume(`"a"`)
		if paused := th.run(input(emptyLog)); named {
			request = resume(answers{interruptID(t, paused.State, "one?"): "a"})
		}
		answered := th.run(request)
		same(t, "questions after a retry", questions(th.run(answered.request).State), `["two?"]`)
		same(t, "result", th.run(resume(`"b"`)).Result(), `{"log": ["a", "b"]}`)
	}
}
