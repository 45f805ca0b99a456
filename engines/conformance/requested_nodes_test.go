package conformance

import (
	"testing"

	"github.com/cairn-server/cairn/engines"
)

// A run may have been queued for other code, or handed over by it.
func testRenameInRequests(t *testing.T, f *fixture) {
	th := f.newThread(t, "joined_3")
	request := input(emptyLog)
	request.InterruptBefore = asJSON(`["side"]`)
	same(t, "questions before a breakpoint with an old name", len(th.run(request).Interrupts), 0)

	th = f.newThread(t, "stops_1")
	th.run(input(emptyLog))
	same(t, "next after one with an old name", th.on("stops_2").run(engines.RunRequest{InterruptAfter: asJSON(`["a"]`)}).Next, `["second"]`)

	th = f.newThread(t, "stops_2")
	th.run(input(emptyLog))
	same(t, "next after one with a later name", th.on("stops_1").run(engines.RunRequest{InterruptAfter: asJSON(`["first"]`)}).Next, `["b"]`)

	th = f.newThread(t, "stops_1")
	th.run(input(emptyLog))
	th.run(engines.RunRequest{})
	th.run(engines.RunRequest{})
	went := th.on("stops_2").run(engines.RunRequest{Command: &engines.Command{Goto: asJSON(`"b"`)}})
	wantLog(t, went.State, "first 1", "second 1", "third 1", "second 2")
}
