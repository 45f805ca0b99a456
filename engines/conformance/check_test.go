package conformance

import (
	"bytes"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cairn-server/cairn/engines"
)

// libraryWarnings has the logged lines in which a worker says that a private name of its library does not work.
var libraryWarnings sync.Map

type warningRecorder struct{}

func (warningRecorder) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("Cairn relies on")) {
		libraryWarnings.Store(string(line), true)
	}
	return len(line), nil
}

func init() { log.SetOutput(io.MultiWriter(os.Stderr, warningRecorder{})) }

func testLibraryPassesItsChecks(t *testing.T, f *fixture) {
	f.newThread(t, "steps").run(input(emptyLog))
	for line := range libraryWarnings.Range {
		// docs/graphs.md names this limit of the oldest library.
		if !*oldest || !strings.Contains(line.(string), "an Annotation has no schema") {
			t.Error(line)
		}
	}
}

func (th *thread) check() engines.Checked {
	th.t.Helper()
	checked, err := th.engine.(engines.Checker).CheckThread(th.t.Context(), th.graph(), th.reading())
	must(th.t, err)
	return checked
}

// wantFindings takes each finding as its cause, a space and its name.
func wantFindings(t *testing.T, findings []engines.Finding, want ...string) {
	t.Helper()
	var got []string
	for _, found := range findings {
		got = append(got, string(found.Cause)+" "+found.Name)
	}
	same(t, "findings", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

func only(cause engines.Cause, checked engines.Checked) []engines.Finding {
	return slices.DeleteFunc(slices.Clone(checked.Findings), func(found engines.Finding) bool { return found.Cause != cause })
}

const payment = `{"euros": 1, "__memo": "m", "scratch": "s"}`

func testCheckOfUnchangedCode(t *testing.T, f *fixture) {
	for _, graphID := range []string{"payment_1", "joined_2", "sent_1", "nested_2", "called_1", "tasks_1", "memory_1", "delta_1"} {
		th := f.newThread(t, graphID)
		state := th.run(input(`{"log": [], "euros": 1, "scratch": "s"}`)).State
		wantFindings(t, th.check().Findings)
		for _, question := range []string{"pay?", "one?", "two?", "last?", "a?", "b?", "c?"} {
			if strings.Contains(questions(state), `"`+question+`"`) {
				state = th.answer(state, question, "yes").State
				wantFindings(t, th.check().Findings)
			}
		}
		same(t, graphID+" is paused", state.Paused(), false)
	}
}

func testCheckOfLongText(t *testing.T, f *fixture) {
	th := f.newThread(t, "payment_1")
	th.run(input(map[string]string{"__memo": strings.Repeat("x", 20<<20)}))
	wantFindings(t, th.check().Findings)
}

func testCheckOfBreakpoints(t *testing.T, f *fixture) {
	th := f.newThread(t, "stops_2")
	try := func(before, after string, renamed map[string]string) []engines.Finding {
		planned := engines.PlannedRun{Graph: th.graph(), InterruptBefore: asJSON(before), InterruptAfter: asJSON(after), RenamedNodes: renamed}
		found, err := f.engine.(engines.Checker).CheckRequest(t.Context(), planned, th.reading())
		must(t, err)
		return found
	}
	wantFindings(t, try(`["a", "third"]`, `["b", "__end__"]`, nil), "lost_breakpoint a", "lost_breakpoint b")
	wantFindings(t, try(`["a"]`, `["b"]`, map[string]string{"a": "first", "b": "in_a_subgraph"}), "lost_breakpoint b")
	wantFindings(t, try(`"*"`, `null`, nil))
}

// Code that lacks a function of the thread's may be older, or may have retired the function.
func testCheckOfCarriedKeys(t *testing.T, f *fixture) {
	th := f.newThread(t, "order_2")
	th.run(input(`{"log": [], "cents": 5}`))
	wantFindings(t, th.on("order_1").check().Findings, "carried_key cents", "carried_key customer")
}

func testCheckOfFinishedNode(t *testing.T, f *fixture) {
	th := f.newThread(t, "joined_1")
	th.run(input(emptyLog))
	waiting := map[string]bool{}
	for _, found := range only(engines.MissingNode, th.on("steps").check()) {
		waiting[found.Name] = found.Detail == "the thread waits at it"
	}
	same(t, "waits at approve and at side", []bool{waiting["approve"], waiting["side"]}, `[true, false]`)
}

func testCheckOfDeferredNode(t *testing.T, f *fixture) {
	th := f.newThread(t, "payment_1")
	th.run(input(payment))
	wantFindings(t, only(engines.MissingNode, th.on("payment_2").check()), "missing_node approve")
}

func testCheckOfWrongRename(t *testing.T, f *fixture) {
	th := f.newThread(t, "payment_1")
	th.run(input(payment))
	checked := th.on("payment_misnamed").check()
	wantFindings(t, only(engines.DoubtfulRename, checked), "doubtful_rename approve")
	same(t, "renamed", checked.Renamed, []engines.Rename{{Old: "approve", New: "pay"}})

	th.on("payment_1").run(resume(`"yes"`))
	if distinct := th.on("payment_misnamed").check().Distinct[""]; !slices.Contains(distinct, "approve") || !slices.Contains(distinct, "pay") {
		t.Errorf("the distinct nodes are %q", distinct)
	}

	for _, graphID := range []string{"joined", "sent", "nested", "called", "stops"} {
		th = f.newThread(t, graphID+"_1")
		th.run(input(emptyLog))
		wantFindings(t, th.on(graphID+"_2").check().Findings)
	}
}

func testCheckOfKeys(t *testing.T, f *fixture) {
	th := f.newThread(t, "payment_1")
	th.run(input(payment))
	th.run(resume(`"yes"`))
	// Only the Python library requires a key.
	required := map[string]string{"python": "refused_state cents", "typescript": "unset_key cents"}[f.name]
	wantFindings(t, th.on("payment_2").check().Findings, "dropped_key __memo", required)
}
