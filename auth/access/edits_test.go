package access_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/google/uuid"
)

const (
	pinned      = `"pinned"`
	theirTenant = `{"context":{"tenant":"theirs"}}`
	// inBothPlaces is what agent reports of a pinned setting: its value in the configurable, and in the context.
	inBothPlaces = `["pinned","pinned"]`
)

var (
	readTenant = doing("setting", "tenant")
	waysToSend = []string{
		`{}`,
		`{"config":{"configurable":{"tenant":"theirs"}}}`,
		`{"config":{"tenant":"theirs"}}`,
		theirTenant,
		`{"config":{"configurable":{"other":1}},"context":{"tenant":"theirs"}}`,
		`{"config":{"configurable":{"tenant":"theirs"}},"context":{"other":1}}`,
	}
)

// editing returns Ada, whose handler for the event makes the edits.
func (s server) editing(t *testing.T, event string, set edits) user {
	return s.as(t, "ada", rules{event: {Set: set}})
}

func TestAHandlersSettingBeatsTheClients(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	assistant := member("assistant_id", s.as(t, "ada", nil).assistant(theirTenant))
	for _, place := range []string{"kwargs.config.configurable.tenant", "kwargs.context.tenant"} {
		ada := s.editing(t, "threads.create_run", edits{place: pinned})
		for _, way := range append([]string{assistant}, waysToSend...) {
			wantAt(t, ada.send("POST /runs/wait", readTenant, way), "result", inBothPlaces)
		}
	}

	t.Run("when it is removed", func(t *testing.T) {
		ada := s.editing(t, "threads.create_run", edits{"kwargs.config.configurable.tenant": ""})
		for _, way := range waysToSend {
			wantAt(t, ada.send("POST /runs/wait", readTenant, way), "result", `[null,null]`)
		}
	})
	t.Run("when the client sends the same value beside another", func(t *testing.T) {
		ada := s.editing(t, "threads.create_run", edits{"kwargs.config.configurable.tenant": pinned})
		const same = `{"config":{"configurable":{"tenant":"pinned"}}}`
		ada.send("POST /runs/wait", readTenant, same, theirTenant).Want(http.StatusUnprocessableEntity)
		ada.with("x-org", "b").send("POST /runs/wait", plainRun, `{"context":{"x-org":"a"}}`).Want(http.StatusUnprocessableEntity)
		wantAt(t, ada.send("POST /runs/wait", readTenant, same, `{"context":{"other":1}}`, assistant), "result", inBothPlaces)
	})
	t.Run("when the client sends a forwarded header", func(t *testing.T) {
		for want, set := range map[string]edits{pinned: {"kwargs.config.configurable.x-org": pinned}, `"theirs"`: nil} {
			ada := s.editing(t, "threads.create_run", set).with("x-org", "theirs")
			wantAt(t, ada.send("POST /runs/wait", doing("setting", "x-org")), "result.0", want)
		}
	})
}

func TestAHandlersSettingHoldsForEveryWayToStartARun(t *testing.T) {
	t.Parallel()
	ada := startCustom(t).editing(t, "threads.create_run", edits{"kwargs.context.tenant": pinned})
	run := join(readTenant, theirTenant)
	batched, commanded, scheduled, patched := ada.thread(), ada.thread(), ada.thread(), ada.thread()
	ada.send("POST /runs/batch", "["+join(run, member("thread_id", idOf(batched)))+"]").OK()
	wantWith(t, ada.command(commanded, "run.start", run).Raw, `"success"`)
	ada.cron(scheduled, run, everySecond)
	ada.send("PATCH "+ada.cron(patched, run, yearly), theirTenant, everySecond).OK()
	for _, thread := range []string{batched, commanded, scheduled, patched} {
		eventually(t, "the run", func() bool { return ada.Get(thread + "/state").Get("values.result").Exists() })
		wantAt(t, ada.Get(thread+"/state"), "values.result", inBothPlaces)
	}
}

func TestEditsToTheOtherMembersOfANewRun(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	set := edits{
		"assistant_id": `"` + s.as(t, "ada", nil).assistant() + `"`, "multitask_strategy": `"interrupt"`, "kwargs.config.recursion_limit": "7",
		"kwargs.input": `{"notes":["edited"]}`, "kwargs.durability": `"exit"`, "kwargs.interrupt_after": `["act"]`, "kwargs.resumable": "true",
	}
	ada := s.editing(t, "threads.create_run", set)
	run := ada.send("POST "+ada.thread()+"/runs", noting("sent"))
	for path, want := range set {
		wantAt(t, run, path, want)
	}

	ada = s.editing(t, "threads.create_run", edits{"after_seconds": "1000000", "prevent_insert_if_inflight": "true"})
	thread := ada.thread()
	ada.send("POST "+thread+"/runs", plainRun).OK()
	ada.send("POST "+thread+"/runs", plainRun).Want(http.StatusConflict)

	ada = s.editing(t, "threads.create_run", edits{"kwargs.temporary": "false"})
	thread, _, _ = strings.Cut(ada.send("POST /runs/wait", noting("kept")).OK().Header.Get("Content-Location"), "/runs")
	wantAt(t, ada.Get(thread), "values.notes", `["kept"]`)
	wantAt(t, ada.Get(ada.cron("", plainRun, yearly)), "on_run_completed", `"keep"`)
}

func TestWhatAHandlerLeavesAloneKeepsItsSpelling(t *testing.T) {
	t.Parallel()
	ada := startCustom(t).editing(t, "threads.create_run", edits{"kwargs.context.tenant": pinned})
	const input = `{"result":{"z":9007199254740993,"a":1.0,"big":123456789012345678901234567890}}`
	wantWith(t, ada.send("POST /runs", plainRun, delayed, `{"input":`+input+`}`).OK().Body, input)
}

func TestAnEditThatCannotTakeEffectFailsTheRequest(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada, other := s.as(t, "ada", nil), `"`+uuid.NewString()+`"`
	thread, assistant, cron := ada.thread(), ada.assistant(), ada.cron("", plainRun, yearly)
	for _, tc := range []struct{ event, member, value, route, body string }{
		{"threads.read", "thread_id", other, "GET " + thread, ""},
		{"threads.update", "thread_id", other, "PATCH " + thread, "{}"},
		{"threads.update", "metadata", `"text"`, "PATCH " + thread, "{}"},
		{"threads.delete", "thread_id", other, "POST /threads/prune", member("thread_ids", []string{idOf(thread)})},
		{"threads.create", "thread_id", "", "POST /threads", "{}"},
		{"threads.create", "thread_id", other, "POST " + thread + "/copy", "{}"},
		{"threads.create", "thread_id", other, "POST " + unusedThread() + "/runs", join(plainRun, `{"if_not_exists":"create"}`)},
		{"threads.create_run", "thread_id", other, "POST " + thread + "/runs", plainRun},
		{"threads.create_run", "run_id", other, "POST /runs", plainRun},
		{"threads.create_run", "status", `"success"`, "POST /runs", plainRun},
		{"assistants.read", "assistant_id", other, "POST /runs", member("assistant_id", assistant)},
		{"assistants.update", "assistant_id", other, "PATCH /assistants/" + assistant, "{}"},
		{"crons.create", "cron_id", other, "POST /runs/crons", join(plainRun, yearly)},
		{"crons.create", "thread_id", other, "POST /runs/crons", join(plainRun, yearly)},
		{"crons.update", "thread_id", other, "PATCH " + cron, "{}"},
	} {
		if status := s.editing(t, tc.event, edits{tc.member: tc.value}).send(tc.route, tc.body).Status; status != http.StatusInternalServerError {
			t.Errorf("%s: status = %d when %s changes %s, want 500", tc.route, status, tc.event, tc.member)
		}
	}
	refusal := s.editing(t, "threads.create_run", edits{"kwargs.durability": `"never"`}).send("POST "+thread+"/runs", plainRun)
	if detail := refusal.Want(http.StatusUnprocessableEntity).Get("detail").Str; !strings.HasPrefix(detail, "durability:") {
		t.Errorf("detail = %q, want it to name durability", detail)
	}
}

// TestOnlyTheLogSaysWhichEditWasRefused is not parallel, because it reads the process's log.
func TestOnlyTheLogSaysWhichEditWasRefused(t *testing.T) {
	log := captureLog(t)
	ada := startCustom(t).editing(t, "threads.read", edits{"thread_id": `"other"`})
	wantWithout(t, ada.Get(unusedThread()).Want(http.StatusInternalServerError).Body, "it changed")
	wantWith(t, log(), "for threads.read it changed thread_id")
}

func TestEditsToMetadataAreStored(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada := s.as(t, "ada", nil)
	thread, assistant, cron := ada.thread(), ada.assistant(), ada.cron("", plainRun, yearly)
	for _, tc := range []struct{ route, body, event, place string }{
		{"POST /threads", "{}", "threads.create", "metadata"},
		{"POST " + thread + "/copy", "{}", "threads.create", "metadata"},
		{"POST /runs", plainRun, "threads.create_run", "metadata"},
		{"POST " + unusedThread() + "/runs", join(plainRun, `{"if_not_exists":"create"}`), "threads.create", "metadata"},
		{"PATCH " + thread, "{}", "threads.update", "metadata"},
		{"POST /assistants", `{"graph_id":"agent"}`, "assistants.create", "metadata"},
		{"PATCH /assistants/" + assistant, "{}", "assistants.update", "metadata"},
		{"POST /runs/crons", join(plainRun, yearly), "crons.create", "metadata"},
		{"POST /runs/crons", join(plainRun, yearly), "crons.create", "payload.metadata"},
		{"PATCH " + cron, "{}", "crons.update", "metadata"},
	} {
		response := s.editing(t, tc.event, edits{tc.place + ".stamp": "1"}).send(tc.route, tc.body, `{"metadata":{"stamp":0,"own":1}}`)
		if response.OK().Get("metadata.stamp").Int() != 1 {
			t.Errorf("%s lost an edit to the %s of %s: %s", tc.route, tc.place, tc.event, response.Body)
		}
	}
	ada = s.editing(t, "threads.create_run", edits{"metadata.stamp": "1"})
	wantAt(t, ada.send("POST /runs/batch", "["+plainRun+","+plainRun+"]"), "#.metadata.stamp", "[1,1]")
}

func TestAHandlersTTLHoldsHoweverTheThreadIsMade(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada := s.editing(t, "threads.create", edits{"ttl": `{"ttl":90}`})
	original, byRun, imported := s.as(t, "ada", nil).thread("a note"), unusedThread(), unusedThread()
	ada.send("POST "+byRun+"/runs/wait", plainRun, `{"if_not_exists":"create"}`).OK()
	ada.send("POST /threads/import?thread_id="+idOf(imported), ada.Get(original+"/export").OK().Body).OK()
	copied := "/threads/" + ada.send("POST "+original+"/copy").OK().Get("thread_id").Str
	asked := "/threads/" + ada.send("POST /threads", `{"ttl":{"ttl":5}}`).OK().Get("thread_id").Str
	for _, thread := range []string{ada.thread(), byRun, imported, copied, asked} {
		wantAt(t, ada.Get(thread+"?include=ttl"), "ttl.ttl_minutes", "90")
	}
}

func TestEditsToAnAssistant(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada := s.as(t, "ada", rules{
		"assistants.create": {Set: edits{"name": pinned, "config.configurable.tenant": pinned}},
		"assistants.update": {Set: edits{"context.tenant": `"again"`}},
	})
	id := ada.assistant(`{"name":"sent","context":{"tenant":"theirs","model":"large"}}`)
	wantAt(t, ada.Get("/assistants/"+id), "name", pinned)
	wantAt(t, ada.send("POST /runs/wait", readTenant, member("assistant_id", id)), "result", inBothPlaces)

	ada.send("PATCH /assistants/"+id, `{"name":"renamed"}`).OK()
	for setting, want := range map[string]string{"tenant": `["again","again"]`, "model": `["large","large"]`} {
		wantAt(t, ada.send("POST /runs/wait", doing("setting", setting), member("assistant_id", id)), "result", want)
	}

	ada = s.editing(t, "assistants.update", edits{"version": "1"})
	wantAt(t, ada.send("POST /assistants/"+id+"/latest", `{"version":2}`), "version", "1")
	wantAt(t, ada.send("POST /assistants/"+id+"/latest?version=2"), "version", "1")
}

func TestEditsToACron(t *testing.T) {
	t.Parallel()
	ada := startCustom(t).as(t, "ada", rules{
		"crons.create": {Set: edits{"schedule": `"0 0 2 2 *"`, "user_id": `"team"`, "payload.input": `{"notes":["edited"]}`, "payload.context.tenant": pinned}},
		"crons.update": {Set: edits{"payload.context.tenant": `"again"`}},
	})
	cron := ada.cron("", plainRun, yearly, `{"context":{"tenant":"theirs","model":"large"}}`)
	wantAt(t, ada.Get(cron), "[schedule,user_id,payload.input,payload.context]", `["0 0 2 2 *","team",{"notes":["edited"]},{"tenant":"pinned","model":"large"}]`)
	wantAt(t, ada.send("PATCH "+cron, `{"enabled":false}`), "payload.context", `{"tenant":"again","model":"large"}`)
}

func TestEditsToSearchesAndCancels(t *testing.T) {
	t.Parallel()
	ada := startCustom(t).as(t, "ada", rules{"threads.search": {Set: edits{"limit": "1"}}, "threads.update": {Set: edits{"action": `"interrupt"`}}})
	thread, _ := ada.thread("a", "b"), ada.thread()
	for _, route := range []string{"POST /threads/search", "POST /runs/search", "GET " + thread + "/runs"} {
		wantAt(t, ada.send(route), "#", "1")
	}
	run := ada.run(thread, plainRun, delayed)
	ada.send("POST " + run + "/cancel?wait=1&action=rollback").Want(http.StatusNoContent)
	wantAt(t, ada.Get(run), "status", `"interrupted"`)
}

func TestAnEditToTheSearchOfAssistantsNarrowsTheTools(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada := s.editing(t, "assistants.search", edits{"metadata.listed": "true"})
	ada.assistant(`{"name":"shown","metadata":{"listed":true}}`)
	ada.assistant(`{"name":"unlisted"}`)
	wantAt(t, ada.send("POST /mcp", listTools), "result.tools.#.name", `["shown"]`)
}
