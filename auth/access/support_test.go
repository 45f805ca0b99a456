package access_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/golang-jwt/jwt/v5"
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/uibundle"
)

func TestMain(m *testing.M) { testserver.Main(m) }

type (
	rule  = authtest.Rule
	rules = authtest.Rules
	edits = map[string]string
)

const (
	// secret is what must not reach a caller who has no right to it.
	secret    = "only-alice-knows"
	jwtSecret = "a-secret-of-at-least-32-characters"
	// waitLimit only keeps a broken test from hanging.
	waitLimit = time.Minute

	// These are parts of request bodies, for join.
	plainRun    = `{"assistant_id":"agent","input":{}}`
	yearly      = `{"schedule":"0 0 1 1 *"}`
	everySecond = `{"schedule":"* * * * * *"}`
	delayed     = `{"after_seconds":1000000}`
	resumable   = `{"stream_mode":["values","custom"],"stream_resumable":true}`
)

// join lays JSON objects over one another.
func join(objects ...string) string {
	var layers []jsonx.Object
	for _, object := range objects {
		if !json.Valid([]byte(object)) {
			panic("not JSON: " + object)
		}
		layers = append(layers, jsonx.AsObject([]byte(object)))
	}
	return string(jsonx.Merge(layers...).JSON())
}

func member(name string, value any) string {
	return string(jsonx.Object{name: jsonx.Encode(value)}.JSON())
}

// noting is a run that adds a note to its thread.
func noting(note string) string {
	return fmt.Sprintf(`{"assistant_id":"agent","input":{"notes":[%q]}}`, note)
}

// doing is a run that takes one of agent's actions.
func doing(action, argument string) string {
	return fmt.Sprintf(`{"assistant_id":"agent","input":{"do":%q,"args":%q}}`, action, argument)
}

// gate holds a run until it is opened. The run then notes "after the gate".
type gate struct {
	// run is the body of a run that waits at the gate, and input is that run's.
	run, input      string
	reached, opened chan struct{}
}

// gates has each gate by the name that a run's input gives.
var gates sync.Map

func newGate() gate {
	name := uuid.NewString()
	run := doing("wait", name)
	g := gate{run, gjson.Get(run, "input").Raw, make(chan struct{}, 1), make(chan struct{})}
	gates.Store(name, g)
	return g
}

func (g gate) open() { close(g.opened) }

func (g gate) awaitRun(t *testing.T) {
	t.Helper()
	select {
	case <-g.reached:
	case <-time.After(waitLimit):
		t.Fatal("no run came to the gate")
	}
}

// agent is a graph that keeps notes, and does what its input says on the way.
func agent(ctx context.Context, run *enginetest.Run) error {
	input, graph := gjson.ParseBytes(run.Request.Input), run.Request.Graph
	notes, _ := gjson.GetBytes(run.State.Values, "notes").Value().([]any)
	added, _ := input.Get("notes").Value().([]any)
	update, argument := jsonx.Object{}, input.Get("args").Str
	switch input.Get("do").Str {
	case "setting":
		configurable := jsonx.Merge(jsonx.AsObject(graph.Config["configurable"]), graph.Actor.Settings)
		update["result"] = jsonx.Encode([]json.RawMessage{configurable[argument], run.Request.Context[argument]})
	case "wait":
		found, _ := gates.Load(argument)
		found.(gate).reached <- struct{}{}
		select {
		case <-found.(gate).opened:
			added = append(added, "after the gate")
		case <-ctx.Done():
			return ctx.Err()
		}
	case "fail once":
		if len(run.Request.Continues) == 0 {
			return enginetest.Raise("ValueError", "a bug")
		}
		update["settings"], update["user_id"] = graph.Actor.Settings.JSON(), jsonx.AsObject(graph.Config["configurable"])["user_id"]
	case "raise":
		return enginetest.Raise("DriverError", "cannot reach postgres://app:hunter2@db.internal/orders")
	}
	if notes = append(notes, added...); notes != nil {
		update["notes"] = jsonx.Encode(notes)
	}
	if err := run.Step(ctx, update); err != nil || input.Get("do").Str != "ask" {
		return err
	}
	return run.Pause(ctx, strings.Repeat("c", 32), "may I?")
}

// server is a replica that has the graph agent.
type server struct {
	*testserver.Server
	// handlers is nil under built-in auth.
	handlers *authtest.Handlers
}

func start(t *testing.T, options testserver.Options) *testserver.Server {
	t.Helper()
	options.Graphs = enginetest.Engine{"agent": agent}
	options.Config = map[string]any{
		"http":     json.RawMessage(`{"configurable_headers":{"includes":["x-org","user_id"]},"cors":{"allow_origins":["https://app.example"]}}`),
		"webhooks": json.RawMessage(`{"url":{"disable_loopback":false}}`),
	}
	started := testserver.Start(t, options)
	ui := &config.Project{UI: config.UI{Entries: []config.UIEntry{{Namespace: "inner"}}}}
	started.UI.Build(ui, func(context.Context, *config.Project, config.UIEntry) (uibundle.Bundle, error) {
		return uibundle.Bundle{Files: map[string][]byte{"start.js": nil}}, nil
	})
	return started
}

func startCustom(t *testing.T) server {
	t.Helper()
	handlers := &authtest.Handlers{}
	return server{start(t, testserver.Options{Handlers: handlers}), handlers}
}

func keyOf(name string) string { return name + "-key-0123456789abcdef" }

// startBuiltin knows alice, bob and the admin root by their API keys, and anybody by a token.
func startBuiltin(t *testing.T) server {
	t.Helper()
	return server{Server: start(t, testserver.Options{Env: map[string]string{
		"CAIRN_API_KEYS":       "alice:" + keyOf("alice") + ",bob:" + keyOf("bob"),
		"CAIRN_ADMIN_API_KEYS": "root:" + keyOf("root"),
		"CAIRN_JWT_SECRET":     jwtSecret,
	}})}
}

// beside starts a second replica, which executes no runs.
func (s server) beside(t *testing.T) server {
	t.Helper()
	return server{start(t, testserver.Options{Handlers: s.handlers, Database: s.DB, APIOnly: true}), s.handlers}
}

// user is a client with credentials.
type user struct {
	testserver.Client
	// User has only a name and a token under built-in auth.
	*authtest.User
	t   *testing.T
	url string
}

func (s server) as(t *testing.T, name string, script rules) user {
	if s.handlers == nil {
		return s.holding(t, &authtest.User{Name: name, Token: keyOf(name)})
	}
	return s.holding(t, s.handlers.User(name, script))
}

func (s server) holding(t *testing.T, holder *authtest.User) user {
	return user{s.Client(t).Bearer(holder.Token), holder, t, s.URL}
}

func (s server) withClaims(t *testing.T, claims jwt.MapClaims) user {
	t.Helper()
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(jwtSecret))
	must(t, err)
	return s.holding(t, &authtest.User{Token: token})
}

func (u user) with(header, value string) user {
	u.Client = u.With(header, value)
	return u
}

// send takes a method and a path, and the parts of a body.
func (u user) send(route string, body ...string) testserver.Response {
	u.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	if len(body) == 1 {
		return u.Do(method, path, body[0])
	}
	return u.Do(method, path, join(body...))
}

// thread returns the path of a new thread, which has had a run for each note.
func (u user) thread(notes ...string) string {
	u.t.Helper()
	path := "/threads/" + u.send("POST /threads").OK().Get("thread_id").Str
	for _, note := range notes {
		u.send("POST "+path+"/runs/wait", noting(note)).OK()
	}
	return path
}

// run returns the path of a new run in the background.
func (u user) run(thread string, body ...string) string {
	u.t.Helper()
	return u.send("POST "+thread+"/runs", body...).OK().Header.Get("Content-Location")
}

// assistant returns the id of a new assistant.
func (u user) assistant(body ...string) string {
	u.t.Helper()
	return u.send("POST /assistants", append(body, `{"graph_id":"agent"}`)...).OK().Get("assistant_id").Str
}

// cron returns the path of a new cron, which is stateless if thread is "".
func (u user) cron(thread string, body ...string) string {
	u.t.Helper()
	return "/runs/crons/" + u.send("POST "+thread+"/runs/crons", body...).OK().Get("cron_id").Str
}

// handOver has an admin give a thread or a cron another owner.
func (s server) handOver(t *testing.T, path, owner string) {
	t.Helper()
	s.as(t, "root", nil).send("PATCH "+path, `{"metadata":`+member("owner", owner)+`}`).OK()
}

func command(method, params string) string {
	return fmt.Sprintf(`{"id":7,"method":%q,"params":%s}`, method, params)
}

func (u user) command(thread, method, params string) gjson.Result {
	u.t.Helper()
	return gjson.Parse(u.send("POST "+thread+"/commands", command(method, params)).OK().Body)
}

// socket is a WebSocket of the thread protocol.
type socket struct {
	t    *testing.T
	conn *websocket.Conn
}

// dial returns the status of the handshake, and a socket if that succeeded.
func dial(t *testing.T, url string, header http.Header) (socket, int) {
	t.Helper()
	conn, response, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPHeader: header})
	if response == nil {
		t.Fatal(err)
	}
	if conn != nil {
		t.Cleanup(func() { _ = conn.CloseNow() })
	}
	return socket{t, conn}, response.StatusCode
}

func (u user) socket(thread string) socket {
	u.t.Helper()
	s, status := dial(u.t, u.url+thread+"/stream/events", http.Header{"Authorization": {"Bearer " + u.Token}})
	if status != http.StatusSwitchingProtocols {
		u.t.Fatalf("the handshake got %d", status)
	}
	return s
}

func (s socket) read() (gjson.Result, error) {
	ctx, cancel := context.WithTimeout(s.t.Context(), waitLimit)
	defer cancel()
	_, message, err := s.conn.Read(ctx)
	return gjson.ParseBytes(message), err
}

func (s socket) next() gjson.Result {
	s.t.Helper()
	message, err := s.read()
	must(s.t, err)
	return message
}

// tryCommand returns the reply, and drops the events that come before it.
func (s socket) tryCommand(method, params string) (message gjson.Result, err error) {
	err = s.conn.Write(s.t.Context(), websocket.MessageText, []byte(command(method, params)))
	for err == nil && !message.Get("id").Exists() {
		message, err = s.read()
	}
	return message, err
}

func (s socket) command(method, params string) gjson.Result {
	s.t.Helper()
	reply, err := s.tryCommand(method, params)
	must(s.t, err)
	return reply
}

// untilClosed returns what is still sent. The socket must then be closed with 4000 plus the HTTP status.
func (s socket) untilClosed(status int) (text string) {
	s.t.Helper()
	for {
		message, err := s.read()
		if err != nil {
			if int(websocket.CloseStatus(err)) != 4000+status {
				s.t.Errorf("the socket ended with %v, want the code %d", err, 4000+status)
			}
			return text
		}
		text += message.Raw
	}
}

// newReceiver returns the member of a run that names a webhook, and a function that waits for what is sent there.
func newReceiver(t *testing.T) (webhook string, payload func() gjson.Result) {
	received := make(chan []byte, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- body
	}))
	t.Cleanup(receiver.Close)
	return member("webhook", receiver.URL), func() gjson.Result {
		t.Helper()
		select {
		case body := <-received:
			return gjson.ParseBytes(body)
		case <-time.After(waitLimit):
			t.Fatal("no webhook came")
			return gjson.Result{}
		}
	}
}

func idOf(path string) string { return path[strings.LastIndex(path, "/")+1:] }

func unusedThread() string { return "/threads/" + uuid.NewString() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func isJSON(got gjson.Result, want string) bool {
	return got.Exists() && reflect.DeepEqual(got.Value(), gjson.Parse(want).Value())
}

// wantAt checks the JSON at a gjson path of a response.
func wantAt(t *testing.T, response testserver.Response, path, want string) {
	t.Helper()
	if got := response.OK().Get(path); !isJSON(got, want) {
		t.Errorf("%s = %s, want %s", path, got.Raw, want)
	}
}

func wantWithout(t *testing.T, text, hidden string) {
	t.Helper()
	if strings.Contains(text, hidden) {
		t.Errorf("%q shows in %s", hidden, text)
	}
}

func wantWith(t *testing.T, text, shown string) {
	t.Helper()
	if !strings.Contains(text, shown) {
		t.Errorf("%q is missing from %s", shown, text)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
