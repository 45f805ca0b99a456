package access_test

import (
	"testing"

	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

// fail returns the path of a run that has failed on the thread, and whose retry stores the user that it works for.
func (u user) fail(thread string) string {
	u.t.Helper()
	return u.send("POST "+thread+"/runs/wait", doing("fail once", "")).Has(`{"__error__.error":"ValueError"}`).Header.Get("Content-Location")
}

func (u user) retry(run string, options ...string) testserver.Response {
	u.t.Helper()
	return u.send("POST /runs/retry", append(options, member("run_ids", []string{idOf(run)}))...).OK()
}

func (u user) joinRetry(thread string, report testserver.Response) testserver.Response {
	u.t.Helper()
	return u.Get(thread + "/runs/" + report.Has(`{"runs.0.outcome":"resent"}`).Get("runs.0.retry_run_id").Str + "/join")
}

func TestRetryWorksForTheSenderUnderBuiltinAuth(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	alice, bob, root := s.as(t, "alice", nil), s.as(t, "bob", nil), s.as(t, "root", nil)
	for _, caller := range []user{alice, root} {
		thread := alice.thread()
		alice.joinRetry(thread, caller.retry(alice.fail(thread))).Has(`{"settings.langgraph_auth_user_id":"alice","user_id":"alice"}`)
	}

	thread := alice.thread()
	run := alice.fail(thread)
	s.handOver(t, thread, "bob")
	alice.retry(run).Has(`{"runs.0.reason":"not_found"}`)
	bob.retry(run).Has(`{"runs.0.reason":"forbidden"}`)
	root.retry(run).Has(`{"runs.0.reason":"forbidden"}`)
}

func TestRetryNeedsTheCredentialsThatTheRunHad(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice, root := s.as(t, "alice", nil), s.as(t, "root", nil)
	thread := alice.thread()
	run := alice.with("x-org", "old").fail(thread)
	wantWith(t, alice.retry(run).Has(`{"runs.0.reason":"credentials_erased"}`).Body, "the header x-org")
	later := s.as(t, "alice", nil).with("x-org", "new")
	alice.joinRetry(thread, later.retry(run)).Has(`{"settings.x-org":"new","settings.langgraph_auth_user.token":"` + later.Token + `"}`)

	run = alice.fail(thread)
	wantWith(t, root.retry(run).Has(`{"runs.0.reason":"credentials_erased"}`).Body, "the user's token")
	result := alice.joinRetry(thread, root.with("x-org", "roots").retry(run, `{"without_credentials":true}`))
	wantWithout(t, result.Has(`{"settings.langgraph_auth_user_id":"alice"}`).Body, "root")
}

func TestHandlersDecideOnEachRetry(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice := s.as(t, "alice", nil)
	thread := alice.thread()
	run := alice.fail(thread)
	for event, reason := range map[string]string{"threads.read": "not_found", "threads.create_run": "forbidden"} {
		s.as(t, "alice", rules{event: authtest.Deny}).retry(run).Has(`{"runs.0.reason":"` + reason + `"}`)
	}
	s.as(t, "alice", rules{"threads.create_run": {Status: 429}}).retry(run).Has(`{"runs.0.reason":"refused"}`)
	s.as(t, "bob", rules{"*": authtest.NoFilter}).retry(run).Has(`{"runs.0.reason":"forbidden"}`)
	s.as(t, "alice", rules{"threads.search": authtest.Deny}).send("POST /runs/retry", `{"graph_id":"agent"}`).Want(403)

	edited := s.as(t, "alice", rules{"threads.create_run": {Set: edits{"kwargs.config.configurable.user_id": `"pinned"`}}})
	alice.joinRetry(thread, edited.retry(run)).Has(`{"user_id":"pinned"}`)
}
