package conformance

import (
	"strings"
	"testing"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

const wholeLog = `{"log": ["first", "second", "third"]}`

func testStreams(t *testing.T, f *fixture) {
	result := f.newThread(t, "steps").run(input(emptyLog, "values", "updates", "custom"))
	wantEvents(t, result.events,
		`values {"log": []}`,
		`updates {"first": {"log": ["first"]}}`,
		`values {"log": ["first"]}`,
		`custom "working"`,
		`updates {"second": {"log": ["second"]}}`,
		`values {"log": ["first", "second"]}`,
		`updates {"third": {"log": ["third"]}}`,
		`values `+wholeLog)
	same(t, "result", result.Result(), wholeLog)
	same(t, "paused", result.Paused(), false)
	same(t, "timed steps", result.steps, 3)
	if want := f.engine.Code("steps").Fingerprint; want == "" || result.Code != want {
		t.Errorf("the state's code = %q, want the engine's, %q", result.Code, want)
	}
}

func testDurability(t *testing.T, f *fixture) {
	for durability, checkpoints := range map[string]int{"sync": 5, "async": 5, "exit": 1} {
		th, request := f.newThread(t, "steps"), input(emptyLog)
		request.Durability = durability
		same(t, durability+": returned and stored state", th.run(request).State, th.head())
		same(t, durability+": values", th.head().Values, wholeLog)
		same(t, durability+": checkpoints", len(th.history(engines.HistoryQuery{})), checkpoints)
	}
}

func testSubgraphStreams(t *testing.T, f *fixture) {
	request := input(emptyLog, "updates")
	wantEvents(t, f.newThread(t, "nested").run(request).events, `updates {"inner": `+wholeLog+`}`)

	request.StreamSubgraphs = true
	wantEvents(t, f.newThread(t, "nested").run(request).events,
		`updates|inner {"first": {"log": ["first"]}}`,
		`updates|inner {"second": {"log": ["second"]}}`,
		`updates|inner {"third": {"log": ["third"]}}`,
		`updates {"inner": `+wholeLog+`}`)
}

func testLifecycle(t *testing.T, f *fixture) {
	const started = `lifecycle|inner {"event": "started", "namespace": ["inner"]}`
	request := input(emptyLog, "lifecycle")

	wantEvents(t, f.newThread(t, "steps").run(request).events)
	wantEvents(t, f.newThread(t, "nested").run(request).events, started, `lifecycle|inner {"event": "completed", "namespace": ["inner"]}`)

	paused := f.newThread(t, "nested").acting("ask").run(request)
	wantEvents(t, paused.events, started)
	wantEvents(t, paused.held, `lifecycle|inner {"event": "interrupted", "namespace": ["inner"]}`)

	failed := f.newThread(t, "nested").acting("fail").attempt(request, nil)
	same(t, "refused", wantException(t, failed.err, "Boom").Refused, false)
	wantEvents(t, failed.events, started, `lifecycle|inner {"event": "failed", "namespace": ["inner"], "error": {"error": "Boom", "message": "it broke"}}`)
}

func testMessages(t *testing.T, f *fixture) {
	// The libraries' messages have different fields, so only the text and the node are compared.
	stream := func(act, mode string) []engines.Event {
		events := f.newThread(t, "chat").acting(act).run(input(`{"messages": [{"role": "user", "content": "hello"}]}`, mode)).events
		for i, event := range events {
			path := "0.content"
			if event.Name == "messages/metadata" {
				path = "*.metadata.langgraph_node"
			}
			events[i].Data = asJSON(pick(event.Data, path))
		}
		return events
	}
	wantEvents(t, stream("whole", "messages-tuple"), `messages "hi"`)
	wantEvents(t, stream("stream", "messages-tuple"), `messages "h"`, `messages "i"`)

	const asked, announced, answered = `messages/complete "hello"`, `messages/metadata "speak"`, `messages/complete "hi"`
	whole, chunked := []string{announced, answered}, []string{announced, `messages/partial "h"`, `messages/partial "hi"`}
	if f.completesFromState {
		whole, chunked = []string{asked, answered}, append(append([]string{asked}, chunked...), answered)
	}
	wantEvents(t, stream("whole", "messages"), whole...)
	wantEvents(t, stream("stream", "messages"), chunked...)
}

func testOutputSchema(t *testing.T, f *fixture) {
	const asked, output = `{"question": "why"}`, `{"answer": "why!"}`
	const whole = `{"question": "why", "answer": "why!", "draft": "internal"}`

	th := f.newThread(t, "narrowed")
	result := th.run(input(asked, "values", "updates"))
	wantEvents(t, result.events, `updates {"reply": `+output+`}`, `values `+output)
	same(t, "result", result.WithoutInternalKeys().Result(), output)
	same(t, "returned state", result.Values, whole)
	same(t, "state", th.head().Values, whole)
	same(t, "result of a state that is read later", th.head().WithoutInternalKeys().Result(), output)
	same(t, "history", th.history(engines.HistoryQuery{})[0].Values, whole)

	same(t, "values beside the mode events", f.newThread(t, "narrowed").run(input(asked, "values", "events")).last("values"), whole)

	protocol := input(asked, "values")
	protocol.ThreadProtocol = true
	same(t, "values of the thread protocol", f.newThread(t, "narrowed").run(protocol).last("values"), whole)
}

func testException(t *testing.T, f *fixture) {
	th := f.newThread(t, "steps").acting("fail")
	raised := th.fail(input(emptyLog), "Boom")
	same(t, "fields", raised.Fields, `{"error": "Boom", "message": "it broke"}`)
	same(t, "refused", raised.Refused, false)
	if !strings.Contains(raised.Traceback, "second") {
		t.Errorf("the traceback does not name the node's function:\n%s", raised.Traceback)
	}

	head := th.head()
	same(t, "values", head.Values, `{"log": ["first"]}`)
	same(t, "next", head.Next, `["second"]`)
	same(t, "failed", head.Failed(), true)
	same(t, "values after a run without input", th.acting("succeed").run(engines.RunRequest{}).Values, wholeLog)
}

func testRefusedInput(t *testing.T, f *fixture) {
	th := f.newThread(t, "picky")
	before := th.run(input(`{"total": 1}`)).State
	for _, c := range []struct {
		name, class string
		request     engines.RunRequest
	}{
		{"an input", "Boom", input(`{"total": -1}`)},
		{"an update", "Boom", engines.RunRequest{Command: &engines.Command{Resume: asJSON(5), Update: asJSON(`{"total": -1}`)}}},
		{"a goto", "ValueError", engines.RunRequest{Command: &engines.Command{Goto: asJSON(`"nowhere"`)}}},
	} {
		same(t, c.name+" is refused", th.fail(c.request, c.class).Refused, true)
		same(t, "state after "+c.name, th.head(), before)
	}
	same(t, "values after the answer", th.run(resume(2)).Values, `{"total": 3}`)
}

func testStore(t *testing.T, f *fixture) {
	swap := func(text string) string {
		return pick(f.newThread(t, "remember").run(input(map[string]string{"key": "k", "text": text})).Values, "previous")
	}
	same(t, "what the first thread finds", swap("one"), `null`)
	same(t, "what the second thread finds", swap("two"), `"one"`)

	found, err := f.store.Batch(t.Context(), []store.Op{{Kind: store.Get, Namespace: []string{"notes"}, Key: "k"}})
	must(t, err)
	same(t, "what the host's store has", pick(found, "0.item.value"), `{"text": "two"}`)
}

func testListWithoutThread(t *testing.T, f *fixture) {
	marked := jsonx.Object{"listed": asJSON(`"yes"`)}
	var ids []string
	for range 2 {
		th := f.newThread(t, "narrowed")
		th.metadata = marked
		th.run(input(`{"question": "why"}`))
		ids = append(ids, th.id.String())
	}
	older, newer := ids[0], ids[1]
	list := func(limit jsonx.Object) string {
		return pick(f.newThread(t, "saver").run(input(jsonx.Merge(jsonx.Object{"filter": marked.JSON()}, limit))).Values, "found")
	}
	same(t, "without a limit", list(nil), []string{older, older, older, newer, newer, newer})
	same(t, "with a limit of 4", list(jsonx.Object{"limit": asJSON(4)}), []string{older, older, older, newer})
	same(t, "with a limit of 0", list(jsonx.Object{"limit": asJSON(0)}), `[]`)
}

func testPrune(t *testing.T, f *fixture) {
	prune := func(target *thread, strategy string) engines.RunRequest {
		target.run(input(emptyLog))
		return input(map[string]any{"prune": []string{target.id.String()}, "strategy": strategy})
	}
	for strategy, want := range map[string]string{"keep_latest": `[` + wholeLog + `]`, "delete": `[]`, "delete_all": `[]`} {
		target := f.newThread(t, "steps")
		f.newThread(t, "saver").run(prune(target, strategy))
		same(t, "history after "+strategy, valuesOf(target.history(engines.HistoryQuery{})), want)
	}

	target := f.newThread(t, "steps")
	raised := f.newThread(t, "saver").fail(prune(target, "newest"), "ValueError")
	same(t, "message", raised.Fields["message"], `"strategy must be keep_latest or delete, not 'newest'"`)
	same(t, "checkpoints after an unknown strategy", len(target.history(engines.HistoryQuery{})), 5)
}
