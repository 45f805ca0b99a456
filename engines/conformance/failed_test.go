package conformance

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
)

// retried returns the request of a new run that continues a failed one.
func (o outcome) retried() engines.RunRequest {
	request := o.request
	request.FirstRunID, request.Continues = cmp.Or(request.FirstRunID, request.RunID), append([]uuid.UUID{request.RunID}, request.Continues...)
	request.RunID, request.Attempt = uuid.Nil, 0
	return request
}

// failing is an attempt in which the graph's node must fail.
func (th *thread) failing(request engines.RunRequest) outcome {
	th.t.Helper()
	result := th.acting("fail").attempt(request, nil)
	_ = wantException(th.t, result.err, "Boom")
	th.acting("")
	return result
}

func (o outcome) streamed(text string) (found string) {
	for _, event := range o.events {
		if line := fmt.Sprintf("%s %s", event.Name, event.Data); strings.HasPrefix(line, text) {
			found = line
		}
	}
	return found
}

func testRetryOfFailedRun(t *testing.T, f *fixture) {
	for _, durability := range []string{"async", "exit"} {
		th, request := f.newThread(t, "nested"), input(`{"log": []}`, "updates")
		request.Durability, request.StreamSubgraphs = durability, true
		mended := th.run(th.failing(request).retried())
		same(t, "result", mended.Result(), `{"log": ["first", "second", "third"]}`)
		if again := mended.streamed("updates|inner"); again == "" || strings.Contains(string(mended.events[0].Data), "first") {
			t.Errorf("%s: the retry's events are %s, want those after the first node", durability, mended.events)
		}
	}
}

func testRetryOfFailedAnswer(t *testing.T, f *fixture) {
	for _, durability := range []string{"async", "exit"} {
		for _, named := range []bool{true, false} {
			t.Run(fmt.Sprint(durability, "/named=", named), func(t *testing.T) {
				th := f.newThread(t, "fragile")
				paused := th.run(input(emptyLog)).State
				calm, one := interruptID(t, paused, "calm?"), interruptID(t, paused, "one?")
				request := resume(answers{calm: "c", one: "a"})
				if !named {
					th.run(resume(answers{calm: "c"}))
					request = resume(`"a"`)
				}
				request.Durability, request.StreamModes = durability, []string{"custom", "updates"}

				failed := th.failing(request)
				if durability == "exit" && f.onOldest("typescript") {
					// That library has not stored the answer that the node failed on, so it asks again.
					same(t, "questions", pick(th.run(failed.retried()).State, "interrupts.#.value"), `["one?"]`)
					th.run(resume(`"a"`))
					same(t, "result", th.run(resume(`"b"`)).Result(), `{"log": ["c", "a", "b"]}`)
					return
				}
				again := th.failing(failed.retried())
				mended := th.run(again.retried())
				same(t, "questions", pick(mended.Tasks, `#(name=="fragile").interrupts.#.value`), `["two?"]`)
				if key := failed.streamed(`custom {"key"`); key == "" || key != mended.streamed(`custom {"key"`) {
					t.Errorf("the task's key changed from %q", key)
				}
				if finished := !named || failed.streamed(`updates {"calm"`) != ""; finished && again.streamed(`custom {"calm"`)+mended.streamed(`custom {"calm"`) != "" {
					t.Error("the finished node ran again")
				}
				same(t, "result", th.run(resume(`"b"`)).Result(), `{"log": ["c", "a", "b"]}`)
			})
		}
	}
}
