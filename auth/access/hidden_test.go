package access_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// The tests in this file show that nothing of a thread reaches a caller whom threads.read refuses, whatever the other handlers leave open.

var searchRoutes = []string{"POST /threads/search", "POST /runs/search"}

// unfiltered has handlers that return no filter for the events.
func unfiltered(events ...string) rules {
	script := rules{}
	for _, event := range events {
		script[event] = authtest.NoFilter
	}
	return script
}

func TestARunOnAHiddenThreadIsNotFoundAndWritesNothing(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	for name, read := range map[string]rule{"a filter": {}, "false": authtest.Deny, "an exception": {Status: http.StatusUnauthorized}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			alice, bob := s.as(t, "alice", nil), s.as(t, "bob", rules{"threads.create_run": authtest.NoFilter, "threads.read": read})
			thread := alice.thread(secret)
			contents := func() string {
				return alice.Get(thread).OK().Body + alice.Get(thread+"/runs").OK().Body + alice.Get(thread+"/history").OK().Body
			}
			before := contents()
			for _, options := range []string{`{}`, `{"if_not_exists":"create"}`, `{"multitask_strategy":"rollback"}`} {
				for _, route := range []string{"/runs", "/runs/wait", "/runs/stream"} {
					bob.send("POST "+thread+route, noting("bob"), options).Want(http.StatusNotFound)
				}
				bob.send("POST /runs/batch", "["+join(noting("bob"), options, member("thread_id", idOf(thread)))+"]").Want(http.StatusNotFound)
			}
			bob.send("POST "+thread+"/runs/crons", plainRun, yearly).Want(http.StatusNotFound)
			wantWith(t, bob.command(thread, "run.start", plainRun).Raw, `"type":"error"`)
			if after := contents(); after != before {
				t.Errorf("the thread changed from %s to %s", before, after)
			}
		})
	}
}

func TestTheOwnerNeedsNoFilterFromCreateRun(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice, thread, run := s.as(t, "alice", unfiltered("threads.create_run", "threads.create")), unusedThread(), join(noting("a"), `{"if_not_exists":"create"}`)
	for _, notes := range []string{`["a"]`, `["a","a"]`} {
		wantAt(t, alice.send("POST "+thread+"/runs/wait", run), "notes", notes)
	}
	// A caller who can read no thread still gets the output of a run whose thread has only what they put there.
	blind := s.as(t, "alice", rules{"threads.create_run": authtest.NoFilter, "threads.read": authtest.Deny})
	for _, place := range []string{"", unusedThread()} {
		wantAt(t, blind.send("POST "+place+"/runs/wait", run), "notes", `["a"]`)
	}
}

func TestACallerWhoMayOnlyWriteGetsNothingBack(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice, bob := s.as(t, "alice", nil), s.as(t, "bob", rules{"threads.create_run": authtest.Anything, "threads.update": authtest.Anything})
	thread := alice.thread(secret)
	alice.send("PATCH "+thread, `{"metadata":`+member("title", secret)+`}`).OK()
	webhook, _ := newReceiver(t)
	for route, options := range map[string]string{"/runs/wait": "{}", "/runs/stream": "{}", "/runs": webhook} {
		bob.send("POST "+thread+route, plainRun, options).Want(http.StatusNotFound)
	}
	started := bob.send("POST "+thread+"/runs", noting("bob")).OK()
	wantWithout(t, started.Body, secret)
	run := started.Header.Get("Content-Location")
	wantAt(t, alice.Get(run+"/join"), "notes", `["`+secret+`","bob"]`)
	for _, part := range []string{"", "/join", "/stream"} {
		bob.Get(run + part).Want(http.StatusNotFound)
	}
	for key, place := range map[string]string{"seen": thread, "again": thread + "/state"} {
		bob.send("PATCH "+place, `{"metadata":`+member(key, true)+`}`).Want(http.StatusNoContent)
		wantAt(t, alice.Get(thread), "metadata."+key, "true")
	}
	wantWithout(t, bob.send("POST /runs/batch", "["+join(plainRun, member("thread_id", idOf(thread)))+"]").OK().Body, secret)
}

func TestEventsWithoutAFilterTakeThatOfARead(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice := s.as(t, "alice", nil)
	bob := s.as(t, "bob", rules{"*": authtest.NoFilter, "threads.read": {}, "assistants.read": {}, "crons.read": {}})
	thread, own := alice.thread(secret), bob.thread("his own")
	assistant, cron := "/assistants/"+alice.assistant(member("name", secret)), alice.cron(thread, noting(secret), yearly)

	for _, place := range []string{thread, thread + "/state", assistant, cron, alice.cron("", plainRun, yearly)} {
		bob.send("PATCH "+place, `{"metadata":{"owner":"bob"}}`).Want(http.StatusNotFound)
	}
	bob.send("POST "+thread+"/state", `{"values":{"notes":["bob"]}}`).Want(http.StatusNotFound)
	bob.Get(thread + "/runs").Want(http.StatusNotFound)
	s.as(t, "bob", rules{"threads.search": authtest.Anything}).Get(thread + "/runs").Want(http.StatusNotFound)
	for _, route := range searchRoutes {
		wantAt(t, bob.send(route), "#.thread_id", `["`+idOf(own)+`"]`)
	}
	wantAt(t, bob.send("POST /runs/crons/search"), "@this", "[]")
	wantAt(t, bob.send("POST /assistants/search"), "#.name", `["agent"]`)
	wantAt(t, bob.send("POST /threads/prune", member("thread_ids", []string{idOf(thread)})), "pruned_count", "0")
	for _, place := range []string{cron, assistant, thread} {
		bob.send("DELETE " + place).Want(http.StatusNotFound)
		alice.Get(place).OK()
	}
}

func TestASearchWithAWiderFilterShowsOnlyWhatCanBeRead(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice, bob := s.as(t, "alice", nil), s.as(t, "bob", rules{"threads.search": {Return: `{"team":"red"}`}, "assistants.search": authtest.Anything})
	own := bob.thread("his own")
	bob.send("PATCH "+own, `{"metadata":{"team":"red"}}`).OK()
	alice.send("PATCH "+alice.thread(secret), `{"metadata":{"team":"red"}}`).OK()
	for _, route := range searchRoutes {
		wantAt(t, bob.send(route), "#.thread_id", `["`+idOf(own)+`"]`)
	}
	alice.assistant(`{"name":"hers"}`)
	wantAt(t, bob.send("POST /mcp", listTools), "result.tools.#.name", `["agent"]`)
}

func TestAHandlerThatDecidesByIDIsAskedAboutThatID(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	thread := s.as(t, "bob", nil).thread(secret)
	var shutOut atomic.Bool
	bob := s.as(t, "bob", rules{"threads.read": {Return: "false", If: func(value jsonx.Object) bool {
		return shutOut.Load() && value.Text("thread_id") == idOf(thread)
	}}})
	webhook, payload := newReceiver(t)
	gate := newGate()
	run := bob.run(thread, gate.run, webhook, resumable)
	gate.awaitRun(t)
	shutOut.Store(true)
	gate.open()
	if values := payload().Get("values"); !isJSON(values, "null") {
		t.Errorf("the webhook has the values %s", values.Raw)
	}
	bob.With("Last-Event-ID", "-1").Get("/runs/" + idOf(run) + "/stream").Want(http.StatusForbidden)
	for _, route := range searchRoutes {
		wantAt(t, bob.send(route), "@this", "[]")
	}
}

func TestASearchThatAHandlerNarrowsByMetadataIsNarrowedOnEveryRoute(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	thread := s.as(t, "alice", nil).thread(secret)
	bob := s.as(t, "bob", rules{"threads.search": {Set: edits{"metadata.owner": `"bob"`}, Return: "null"}, "threads.read": authtest.NoFilter})
	for _, route := range searchRoutes {
		wantAt(t, bob.send(route), "@this", "[]")
	}
	bob.Get(thread + "/runs").Want(http.StatusNotFound)
}

func TestACreateDoesNotHandOutWhatAReadWouldNot(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	for kind, key := range map[string]string{"threads": "thread_id", "assistants": "assistant_id"} {
		body := join(member(key, uuid.New()), `{"graph_id":"agent","if_exists":"do_nothing"}`)
		blind := s.as(t, "ada", rules{"*": authtest.NoFilter, kind + ".read": {Return: `{"owner":"eve"}`}})
		blind.send("POST /"+kind, body).OK()
		blind.send("POST /"+kind, body).Want(http.StatusConflict)
		s.as(t, "ada", rules{"*": authtest.NoFilter}).send("POST /"+kind, body).OK()
	}
}

func TestARepeatedKeyShowsNothingOfAThreadThatHasChangedHands(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	bob := s.as(t, "bob", unfiltered("threads.create", "threads.create_run"))
	for route, body := range map[string]string{"/threads": "{}", "/runs/wait": join(plainRun, `{"on_completion":"keep"}`), bob.thread() + "/runs/wait": plainRun} {
		bob := bob.with("Idempotency-Key", uuid.NewString())
		first := bob.send("POST "+route, body).OK()
		wantAt(t, bob.send("POST "+route, body), "@this", first.Body)
		thread, _, _ := strings.Cut(first.Header.Get("Content-Location"), "/runs")
		if route == "/threads" {
			thread = "/threads/" + first.Get("thread_id").Str
		}
		s.handOver(t, thread, "alice")
		bob.send("POST "+route, body).Want(http.StatusNotFound)
	}
}

func TestAWebhookHasNothingOfAThreadThatHasChangedHands(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	bob := s.as(t, "bob", unfiltered("threads.create_run"))
	for owner, values := range map[string]string{"alice": "null", "bob": `{"notes":["after the gate"]}`} {
		for _, place := range []string{"", bob.thread()} {
			webhook, payload := newReceiver(t)
			gate := newGate()
			run := bob.run(place, gate.run, webhook, `{"on_completion":"keep"}`)
			gate.awaitRun(t)
			thread, _, _ := strings.Cut(run, "/runs")
			s.handOver(t, thread, owner)
			gate.open()
			if got := payload().Get("[status,values]"); !isJSON(got, `["success",`+values+`]`) {
				t.Errorf("the webhook of a thread of %s's has %s, want the values %s", owner, got.Raw, values)
			}
		}
	}
}

func TestAQueuedRunStartsOnlyIfItsCreatorMayStillReadTheThread(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	bob, root := s.as(t, "bob", nil), s.as(t, "root", nil)
	for owner, want := range map[string]struct{ failure, notes string }{"bob": {"", `["earlier","queued"]`}, "alice": {"RunGone", `["earlier"]`}} {
		thread := bob.thread("earlier")
		run := bob.run(thread, noting("queued"), delayed)
		s.handOver(t, thread, owner)
		_, err := s.DB.Exec(t.Context(), `UPDATE cairn.runs SET due_at = now() WHERE run_id = $1`, idOf(run))
		must(t, err)
		if failure := root.Get(run + "/join").OK().Get("__error__.error").Str; failure != want.failure {
			t.Errorf("on a thread of %s's the run failed with %q, want %q", owner, failure, want.failure)
		}
		wantAt(t, root.Get(thread), "[status,values.notes]", `["idle",`+want.notes+`]`)
	}
}

func TestACronStopsRunningOnAThreadThatHasChangedHands(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	bob := s.as(t, "bob", unfiltered("threads.create_run"))
	thread := bob.thread()
	cron := bob.cron(thread, plainRun, everySecond)
	eventually(t, "the cron's first run", func() bool { return bob.Get(cron).Get("last_run_date").Str != "" })
	s.handOver(t, thread, "alice")
	eventually(t, "a skip", func() bool { return strings.Contains(bob.Get(cron).Get("last_skip.reason").Str, "not found") })
	bob.send("DELETE " + cron).Want(http.StatusNoContent)
}
