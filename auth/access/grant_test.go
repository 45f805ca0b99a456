package access_test

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

const (
	allChannels = `{"channels":["values","updates","messages","tools","lifecycle","input","checkpoints","tasks","custom"]}`
	// lateNote is written after a caller has lost their right.
	lateNote = "for the new owner"
)

// stream is a response that is expected to be cut off, which testserver's client takes for a failure.
type stream struct {
	t *testing.T
	*http.Response
}

// open takes pairs of a header's name and its value.
func (u user) open(route, body string, header ...string) stream {
	u.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(u.t.Context(), method, u.url+path, strings.NewReader(body))
	must(u.t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + u.Token}, "Content-Type": {"application/json"}}
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	response, err := (&http.Client{Timeout: waitLimit}).Do(request)
	must(u.t, err)
	u.t.Cleanup(func() { response.Body.Close() })
	return stream{u.t, response}
}

// untilCutOff returns what is still sent. A stream that ended in order would tell its client not to resume it.
func (s stream) untilCutOff() string {
	s.t.Helper()
	text, err := io.ReadAll(s.Body)
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		s.t.Errorf("%s (status %d) ended with %v, want it cut off: %s", s.Request.URL.Path, s.StatusCode, err, text)
	}
	return string(text)
}

// following has each kind of stream of a thread.
type following struct {
	streams []stream
	socket  socket
}

// follow opens each kind of stream of a thread, and of a run unless that is "".
func (u user) follow(thread, run string) following {
	u.t.Helper()
	f, ok := u.tryToFollow(thread, run)
	if !ok {
		u.t.Fatal("a stream was refused")
	}
	return f
}

func (u user) tryToFollow(thread, run string) (f following, ok bool) {
	u.t.Helper()
	f.streams = []stream{u.open("GET "+thread+"/stream", "", "Last-Event-ID", "-1"), u.open("POST "+thread+"/stream/events", allChannels)}
	if run != "" {
		f.streams = append(f.streams, u.open("GET "+run+"/stream", ""), u.open("GET "+run+"/join", ""))
	}
	// Credentials that are still good for the socket were good for the other streams too.
	socket, status := dial(u.t, u.url+thread+"/stream/events", http.Header{"Authorization": {"Bearer " + u.Token}})
	if f.socket = socket; status != http.StatusSwitchingProtocols {
		return f, false
	}
	reply, err := socket.tryCommand("subscription.subscribe", allChannels)
	return f, err == nil && reply.Get("type").Str == "success"
}

// untilEnded waits for all the streams to end, and returns the text of each. Only the socket can tell the status.
func (f following) untilEnded(status int) (texts []string) {
	f.socket.t.Helper()
	for _, stream := range f.streams {
		texts = append(texts, stream.untilCutOff())
	}
	return append(texts, f.socket.untilClosed(status))
}

func (f following) wantEndedWithout(status int, hidden string) {
	f.socket.t.Helper()
	wantWithout(f.socket.t, strings.Join(f.untilEnded(status), "\n"), hidden)
}

// TestAStreamEndsWithItsCallersRight has one replica serve the streams, and another run the graph.
func TestAStreamEndsWithItsCallersRight(t *testing.T) {
	t.Parallel()
	home := startCustom(t)
	away := home.beside(t)

	t.Run("a former owner gets none of the new owner's runs", func(t *testing.T) {
		t.Parallel()
		thread := home.as(t, "bob", nil).thread("his own")
		streams := away.as(t, "bob", nil).follow(thread, "")
		home.handOver(t, thread, "alice")
		wantWith(t, home.as(t, "alice", nil).send("POST "+thread+"/runs/wait", noting(lateNote), resumable).OK().Body, lateNote)
		streams.wantEndedWithout(http.StatusNotFound, lateNote)
	})
	t.Run("a former owner does not get the rest of a run", func(t *testing.T) {
		t.Parallel()
		bob, gate := away.as(t, "bob", nil), newGate()
		thread := bob.thread()
		streams := bob.follow(thread, bob.run(thread, gate.run, resumable))
		gate.awaitRun(t)
		home.handOver(t, thread, "alice")
		gate.open()
		streams.wantEndedWithout(http.StatusNotFound, "after the gate")
	})
	t.Run("a stream with nothing to send ends too, and cancels nothing", func(t *testing.T) {
		t.Parallel()
		bob, gate := away.as(t, "bob", nil), newGate()
		thread := bob.thread()
		waiting, streams := bob.open("POST "+thread+"/runs/wait", join(gate.run, `{"on_disconnect":"cancel"}`)), bob.follow(thread, "")
		gate.awaitRun(t)
		home.handOver(t, thread, "alice")
		streams.untilEnded(http.StatusNotFound)
		if text := strings.TrimSpace(waiting.untilCutOff()); text != "" {
			t.Errorf("the wait got %s", text)
		}
		gate.open()
		wantAt(t, home.as(t, "alice", nil).Get(waiting.Header.Get("Location")), "notes", `["after the gate"]`)
	})
	for _, name := range []string{"bob", "root"} {
		t.Run("a stream of "+name+"'s ends with its thread", func(t *testing.T) {
			t.Parallel()
			thread := home.as(t, name, nil).thread()
			streams := away.as(t, name, nil).follow(thread, "")
			home.as(t, name, nil).send("DELETE " + thread).Want(http.StatusNoContent)
			streams.untilEnded(http.StatusNotFound)
		})
	}
	t.Run("a revoked token gets no further run", func(t *testing.T) {
		t.Parallel()
		revoked := away.as(t, "bob", nil)
		thread := revoked.thread()
		streams := revoked.follow(thread, "")
		revoked.Refuse(http.StatusUnauthorized)
		home.as(t, "bob", nil).send("POST "+thread+"/runs/wait", noting(lateNote), resumable).OK()
		streams.wantEndedWithout(http.StatusUnauthorized, lateNote)
	})
}

func TestIdleStreamsPresentTheirCredentialsAgain(t *testing.T) {
	access.RenewOften(t)
	handlers := &authtest.Handlers{}
	// The stream of a tool call sends its headers only with its first heartbeat.
	s := server{start(t, testserver.Options{Handlers: handlers, Env: map[string]string{"CAIRN_HEARTBEAT_SECONDS": "0.5"}}), handlers}

	t.Run("a revoked token ends them", func(t *testing.T) {
		revoked, gate, toolGate := s.as(t, "bob", nil), newGate(), newGate()
		thread := revoked.thread()
		streams, unsubscribed := revoked.follow(thread, revoked.run(thread, gate.run, resumable)), revoked.socket(unusedThread())
		revoked.assistant(`{"name":"waits"}`)
		call := `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"waits","arguments":` + toolGate.input + `}}`
		tool := revoked.With("Accept", "text/event-stream").Open(http.MethodPost, "/mcp", call)
		toolGate.awaitRun(t)

		revoked.Refuse(http.StatusUnauthorized)
		streams.untilEnded(http.StatusUnauthorized)
		unsubscribed.untilClosed(http.StatusUnauthorized)
		wantWith(t, tool.ReadAll().Body, "the token is not valid")
		gate.open()
	})
	t.Run("an outage of the identity provider does not", func(t *testing.T) {
		bob, gate := s.as(t, "bob", nil), newGate()
		waiting := bob.Open(http.MethodGet, bob.run(bob.thread(), gate.run, resumable)+"/join", nil)
		bob.Refuse(http.StatusServiceUnavailable)
		before := bob.Authentications()
		eventually(t, "the token to be presented twice more", func() bool { return bob.Authentications() >= before+2 })
		gate.open()
		wantWith(t, waiting.ReadAll().Body, "after the gate")
	})
}

func TestStreamsEndWithTheirTokenAndAFreshOneResumesThem(t *testing.T) {
	t.Parallel()
	s := startBuiltin(t)
	// The server accepts a token for this long after it has expired, since clocks differ.
	const skew = 5 * time.Second
	bobFor := func(life time.Duration) user {
		return s.withClaims(t, jwt.MapClaims{"sub": "bob", "exp": time.Now().Add(life - skew).Unix()})
	}
	fresh, gate := bobFor(time.Hour), newGate()
	thread := fresh.thread()
	run := fresh.run(thread, gate.run, resumable)
	gate.awaitRun(t)

	// On a busy machine a token may expire before the streams have been opened, or have sent anything.
	var expiring user
	var lastID string
	for life := 2 * time.Second; lastID == ""; life *= 2 {
		if life > waitLimit {
			t.Fatal("the thread's stream sent no event")
		}
		expiring = bobFor(life)
		if streams, ok := expiring.tryToFollow(thread, run); ok {
			for line := range strings.Lines(streams.untilEnded(http.StatusUnauthorized)[0]) {
				if id, isID := strings.CutPrefix(line, "id: "); isID {
					lastID = strings.TrimSpace(id)
				}
			}
		}
	}
	expiring.Get(run + "/stream").Want(http.StatusUnauthorized)
	gate.open()
	wantAt(t, fresh.Get(run+"/join"), "notes", `["after the gate"]`)

	resumed := fresh.With("Last-Event-ID", lastID).Open(http.MethodGet, thread+"/stream", nil)
	for {
		event, ok := resumed.Next()
		if !ok || strings.Contains(event.Data, "run_done") {
			t.Fatal("the resumed stream lacks the rest of the run")
		}
		if count := strings.Count(event.Data, "after the gate"); count > 0 {
			if count != 1 {
				t.Errorf("the run's note is repeated: %s", event.Data)
			}
			return
		}
	}
}
