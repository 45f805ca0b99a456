package access_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// askingThread returns a thread that waits for an answer, and the parameters of input.respond that give one.
func (u user) askingThread() (thread, answer string) {
	u.t.Helper()
	thread = u.thread()
	id := u.send("POST "+thread+"/runs/wait", doing("ask", "")).OK().Get("__interrupt__.0.id").Str
	return thread, join(member("interrupt_id", id), `{"response":"yes"}`)
}

func TestTheThreadProtocolDoesNotFindAnothersThread(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice, bob := s.as(t, "alice", nil), s.as(t, "bob", nil)
	thread, answer := alice.askingThread()
	socket := bob.socket(thread)
	for method, params := range map[string]string{
		"run.start": `{"assistant_id":"agent","input":"yes"}`, "input.respond": answer,
		"state.get": "{}", "state.listCheckpoints": "{}", "agent.getTree": "{}",
		"state.fork": member("checkpoint_id", alice.Get(thread+"/state").OK().Get("checkpoint_id").Str),
	} {
		for _, reply := range []gjson.Result{bob.command(thread, method, params), socket.command(method, params)} {
			if reply.Get("type").Str != "error" || !strings.Contains(reply.Get("message").Str, "not found") && reply.Get("error").Str != "no_such_interrupt" {
				t.Errorf("%s got %s", method, reply.Raw)
			}
		}
	}
	wantWith(t, socket.command("subscription.subscribe", allChannels).Get("message").Str, "not found")
	socket.wantClosedAtOnce(http.StatusNotFound)
	bob.send("POST "+thread+"/stream/events", allChannels).Want(http.StatusNotFound)
	wantAt(t, alice.Get(thread+"/runs"), "#", "1")
}

func (s socket) wantClosedAtOnce(status int) {
	s.t.Helper()
	if text := s.untilClosed(status); text != "" {
		s.t.Errorf("the socket still sent %s", text)
	}
}

func TestASubscriptionDoesNotFollowAThreadThatAnotherUserMakes(t *testing.T) {
	t.Parallel()
	for _, s := range []server{startBuiltin(t), startCustom(t)} {
		bob, thread := s.as(t, "bob", nil), unusedThread()
		stream := bob.open("POST "+thread+"/stream/events", allChannels)
		socket, _ := dial(t, s.URL+thread+"/stream/events?access_token="+bob.Token, nil)
		wantWith(t, socket.command("subscription.subscribe", allChannels).Raw, `"success"`)

		wantWith(t, s.as(t, "alice", nil).socket(thread).command("run.start", noting(secret)).Raw, `"success"`)
		socket.wantClosedAtOnce(http.StatusNotFound)
		wantWithout(t, stream.untilCutOff(), "data:")
	}
}

func TestASubscriptionThatHasSentARunSendsNoneOfTheNextOwners(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	alice, thread := s.as(t, "alice", nil), unusedThread()
	socket := alice.socket(thread)
	socket.command("subscription.subscribe", allChannels)
	alice.command(thread, "run.start", noting("her own"))
	socket.lifecycleOfRun()

	// A change that is made in the database sends no notification.
	_, err := s.DB.Exec(t.Context(), `UPDATE cairn.threads SET metadata = '{"owner":"bob"}', metadata_index = '{"owner":"bob"}' WHERE thread_id = $1`, idOf(thread))
	must(t, err)
	wantWith(t, s.as(t, "bob", nil).send("POST "+thread+"/runs/wait", noting(lateNote), resumable).OK().Body, lateNote)
	socket.wantClosedAtOnce(http.StatusNotFound)
}

// lifecycleOfRun reads until a run has completed, and returns its statuses.
func (s socket) lifecycleOfRun() (statuses []string) {
	s.t.Helper()
	for !slices.Contains(statuses, "completed") {
		if event := s.next(); event.Get("method").Str == "lifecycle" {
			statuses = append(statuses, event.Get("params.data.event").Str)
		}
	}
	return statuses
}

func TestAHandlerSeesAnAnswerAsACommandHoweverItIsSent(t *testing.T) {
	t.Parallel()
	intern := startCustom(t).as(t, "intern", rules{"threads.create_run": {Status: http.StatusForbidden, If: func(value jsonx.Object) bool {
		return !jsonx.IsNull(jsonx.AsObject(value["kwargs"])["command"])
	}}})
	thread, answer := intern.askingThread()
	for method, params := range map[string]string{"input.respond": answer, "run.start": `{"assistant_id":"agent","input":"yes"}`} {
		if reply := intern.command(thread, method, params); !isJSON(reply, `{"type":"error","id":7,"error":"permission_denied","message":"the handler says no"}`) {
			t.Errorf("%s got %s", method, reply.Raw)
		}
	}
}

func TestARefusedSubscriptionClosesItsSocket(t *testing.T) {
	t.Parallel()
	socket := startCustom(t).as(t, "banned", rules{"*": authtest.Deny}).socket(unusedThread())
	wantWith(t, socket.command("subscription.subscribe", allChannels).Raw, `"error":"permission_denied"`)
	socket.wantClosedAtOnce(http.StatusForbidden)
}

func TestABrowsersSocketIsGoodForAsLongAsItsToken(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	carol := s.as(t, "carol", nil)
	url := s.URL + unusedThread() + "/stream/events?access_token=" + carol.Token
	if _, status := dial(t, url, http.Header{"Origin": {"https://other.example"}}); status != http.StatusForbidden {
		t.Errorf("a handshake from another origin: status = %d, want 403", status)
	}
	socket, _ := dial(t, url, http.Header{"Origin": {"https://app.example"}})
	socket.command("subscription.subscribe", `{"channels":["lifecycle"]}`)
	// The run's first event may overtake the reply, so that is not waited for.
	must(t, socket.conn.Write(t.Context(), websocket.MessageText, []byte(command("run.start", plainRun))))
	if got := socket.lifecycleOfRun(); !slices.Equal(got, []string{"running", "completed"}) {
		t.Errorf("statuses = %q", got)
	}
	carol.Refuse(http.StatusUnauthorized)
	// A periodic check of the token may close the socket first.
	reply, err := socket.tryCommand("run.start", plainRun)
	if reply.Get("error").Str != "permission_denied" && websocket.CloseStatus(err) != 4401 {
		t.Errorf("reply = %s, error = %v, want a refusal", reply.Raw, err)
	}
}
