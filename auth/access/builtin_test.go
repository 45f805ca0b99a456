package access_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func TestNobodyCanGiveAResourceAway(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	alice, bob := s.as(t, "alice", nil), s.as(t, "bob", nil)
	const gift = `{"metadata":{"owner":"bob","created_by":"system","gift":true}}`
	thread := "/threads/" + alice.send("POST /threads", gift).OK().Get("thread_id").Str
	alice.send("PATCH "+thread, gift).OK()
	alice.send("POST " + thread + "/copy").OK()
	alice.send("PATCH /assistants/"+alice.assistant(gift), `{"metadata":{"owner":null}}`).OK()
	alice.send("PATCH "+alice.cron("", plainRun, yearly, gift), gift).OK()
	alice.send("POST "+unusedThread()+"/runs/wait", plainRun, gift, `{"if_not_exists":"create"}`).OK()
	alice.send("POST /runs/wait", plainRun, gift, `{"on_completion":"keep"}`).OK()

	for kind, count := range map[string]string{"/threads": "4", "/assistants": "1", "/runs/crons": "1"} {
		wantAt(t, bob.send("POST "+kind+"/count", `{"metadata":{"gift":true}}`), "@this", "0")
		wantAt(t, alice.send("POST "+kind+"/count", `{"metadata":{"gift":true,"owner":"alice"}}`), "@this", count)
	}
}

func TestDefaultAssistantsAreForAllAndChangedByAdmins(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	alice := s.as(t, "alice", nil)
	id := alice.Get("/assistants/agent").OK().Get("assistant_id").Str
	wantAt(t, alice.send("POST /assistants/search", `{"metadata":{"created_by":"system"}}`), "#.graph_id", `["agent"]`)
	for _, name := range []string{"agent", id, strings.ToUpper(id)} {
		alice.send("PATCH /assistants/"+name, `{"name":"mine"}`).Want(http.StatusForbidden)
		alice.send("POST /assistants/"+name+"/latest", `{"version":1}`).Want(http.StatusForbidden)
		alice.send("DELETE /assistants/" + name).Want(http.StatusForbidden)
	}
	edited := s.as(t, "root", nil).send("PATCH /assistants/agent", `{"metadata":{"note":"edited"}}`)
	wantAt(t, edited, "metadata", `{"created_by":"system","note":"edited"}`)
	wantAt(t, alice.Get("/assistants/agent"), "version", "2")
}

func TestAnAdminOwnsWhatTheyMakeUnlessTheyNameAnother(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	alice, root := s.as(t, "alice", nil), s.as(t, "root", nil)
	wantAt(t, root.send("POST /threads"), "metadata.owner", `"root"`)
	thread := "/threads/" + root.send("POST /threads", `{"metadata":{"owner":"alice"}}`).OK().Get("thread_id").Str
	wantAt(t, root.send("PATCH "+thread, `{"metadata":{"seen":true}}`), "metadata.owner", `"alice"`)
	wantAt(t, root.send("PATCH "+alice.cron(thread, plainRun, yearly), `{"input":{"a":1}}`), "metadata.owner", `"alice"`)
	wantAt(t, root.send("PATCH "+alice.cron("", plainRun, yearly), `{"input":{"a":1}}`), "metadata.owner", `"alice"`)

	s.handOver(t, thread, "bob")
	wantAt(t, s.as(t, "bob", nil).Get(thread), "metadata.seen", "true")
	alice.Get(thread).Want(http.StatusNotFound)
}

func TestAnIdempotencyKeyGivesNothingOfAnOwnersFormerThread(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	alice := s.as(t, "alice", nil)
	for _, route := range []string{"/runs", "/runs/wait", "/runs/stream"} {
		thread, alice := alice.thread(), alice.with("Idempotency-Key", "once")
		alice.send("POST "+thread+route, plainRun).OK()
		alice.send("POST "+thread+route, plainRun).OK()
		s.handOver(t, thread, "bob")
		alice.send("POST "+thread+route, plainRun).Want(http.StatusNotFound)
	}
}

func TestWhoMayNameAUserID(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	bob := s.as(t, "bob", nil)
	thread, assistant, cron := bob.thread(), bob.assistant(), bob.cron("", plainRun, yearly)
	const namingAlice = `{"config":{"configurable":{"user_id":"alice"}}}`
	for _, settings := range []string{namingAlice, `{"config":{"user_id":"alice"}}`, `{"context":{"user_id":"alice"}}`, `{"context":{"user_id":["alice"]}}`} {
		run := join(plainRun, settings)
		for route, body := range map[string]string{
			"POST /runs/wait": run, "POST " + thread + "/runs": run, "POST /runs/batch": "[" + run + "]",
			"POST /runs/crons": join(run, yearly), "PATCH " + cron: settings,
			"POST /assistants": join(`{"graph_id":"agent"}`, settings), "PATCH /assistants/" + assistant: settings,
		} {
			wantWith(t, bob.send(route, body).Want(http.StatusForbidden).Body, "cairn:act-as")
		}
		wantWith(t, bob.send("POST "+thread+"/commands", command("run.start", run)).OK().Has(`{"error":"permission_denied"}`).Body, "cairn:act-as")
	}
	bob.with("user_id", "alice").send("POST "+thread+"/runs", plainRun).Want(http.StatusForbidden)
	wantAt(t, bob.Get(thread+"/runs"), "@this", "[]")

	readUserID := doing("setting", "user_id")
	backend := s.withClaims(t, jwt.MapClaims{"sub": "backend", "exp": time.Now().Add(time.Hour).Unix(), "permissions": []string{"cairn:act-as"}})
	for _, caller := range []user{s.as(t, "root", nil), backend} {
		wantAt(t, caller.send("POST /runs/wait", readUserID, namingAlice), "result.0", `"alice"`)
	}
	wantAt(t, bob.send("POST /runs/wait", readUserID, `{"context":{"user_id":"bob"}}`), "result.0", `"bob"`)
}

func TestACronWorksForItsPresentOwnerAndOnlyOnThatOnesThread(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	alice, bob := s.as(t, "alice", nil), s.as(t, "bob", nil)
	thread := alice.thread()
	cron := alice.cron(thread, doing("setting", "langgraph_auth_user"), everySecond, `{"enabled":false}`)
	s.handOver(t, thread, "bob")
	alice.send("PATCH "+cron, `{"enabled":true}`).OK()
	eventually(t, "a skip", func() bool { return strings.Contains(alice.Get(cron).Get("last_skip.reason").Str, "not found") })
	wantAt(t, bob.Get(thread+"/runs"), "@this", "[]")

	s.handOver(t, cron, "bob")
	eventually(t, "a run", func() bool { return bob.Get(thread).Get("values.result").Exists() })
	wantAt(t, bob.Get(thread), "values.result.0", `{"identity":"bob","display_name":"bob","is_authenticated":true,"permissions":[]}`)
}
