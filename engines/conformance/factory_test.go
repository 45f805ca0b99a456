package conformance

import (
	"testing"

	"github.com/cairn-server/cairn/engines"
)

func testFactoryConfig(t *testing.T, f *fixture) {
	th := f.newThread(t, "chosen")
	th.settings["__is_for_execution__"] = asJSON(`false`)
	same(t, "a run's values", th.run(input(emptyLog)).Values, `{"log": ["real, with the checkpointer"]}`)

	drawn, err := f.describe(t, "chosen", engines.DescribeRequest{Aspect: engines.Drawing}).NodeIDs()
	must(t, err)
	same(t, "the drawn node", drawn[:2], `["__start__", "stub"]`)
}

// The factory binds its first config, and so the first call's checkpointer, to a graph that it keeps.
func testKeptGraph(t *testing.T, f *fixture) {
	for range 2 {
		th := f.newThread(t, "kept")
		th.run(input(emptyLog))
		same(t, "the stored values", th.head().Values, `{"log": ["first", "second", "third"]}`)
	}
}

func testUnknownBreakpoint(t *testing.T, f *fixture) {
	request := input(emptyLog)
	request.InterruptBefore, request.InterruptAfter = asJSON(`["missing", "third"]`), asJSON(`["gone"]`)
	same(t, "next", f.newThread(t, "steps").run(request).Next, `["third"]`)
}
