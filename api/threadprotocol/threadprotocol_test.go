package threadprotocol_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const maxMessageBytes = 200_000

// ask pauses at q1, and then stores the answers that it is resumed with.
func ask(ctx context.Context, run *enginetest.Run) error {
	if run.Request.Command == nil {
		return run.Pause(ctx, "q1", "sure?")
	}
	return run.Step(ctx, jsonx.Object{"answers": run.Request.Command.Resume})
}

func start(t *testing.T) *testserver.Server {
	return testserver.Start(t, testserver.Options{
		Env:    map[string]string{"CAIRN_HEARTBEAT_SECONDS": "0.05", "HTTP_MAX_REQUEST_BODY_BYTES": fmt.Sprint(maxMessageBytes)},
		Graphs: enginetest.Engine{"agent": enginetest.Echo, "ask": ask},
	})
}

// thread is a client of one thread, which does not exist until a request makes it.
type thread struct {
	testserver.Client
	t             *testing.T
	id, path, url string
}

func newThread(t *testing.T, server *testserver.Server) thread {
	id := uuid.NewString()
	return thread{server.Client(t).Checked(), t, id, "/threads/" + id, server.URL}
}

func (c thread) create() thread {
	c.t.Helper()
	c.Post("/threads", `{"thread_id":"`+c.id+`","metadata":{"graph_id":"agent"}}`).OK()
	return c
}

func (c thread) keyed() thread {
	c.Client = c.With("Idempotency-Key", uuid.NewString())
	return c
}

func command(method, params string) string {
	return fmt.Sprintf(`{"id":7,"method":%q,"params":%s}`, method, params)
}

func (c thread) command(method, params string) testserver.Response {
	c.t.Helper()
	return c.Post(c.path+"/commands", command(method, params)).Has(`{"id":7}`)
}

// finish sends a command, and returns the events of the run that it starts.
func (c thread) finish(method, params string) []gjson.Result {
	c.t.Helper()
	since := c.command(method, params).Has(`{"type":"success"}`).Get("meta.applied_through_seq").Raw
	return untilEnd(c.subscribe(`{"channels":["lifecycle","input"],"since":` + since + `}`))
}

// subscribe returns a function that waits for the next server-sent event.
func (c thread) subscribe(filter string) func() gjson.Result {
	c.t.Helper()
	stream := c.Open(http.MethodPost, c.path+"/stream/events", filter)
	stream.OK()
	return func() gjson.Result {
		event, ok := stream.Next()
		if !ok {
			c.t.Fatal("the stream ended")
		}
		return gjson.Parse(event.Data)
	}
}

// untilEnd reads events up to the end of a run.
func untilEnd(next func() gjson.Result) (events []gjson.Result) {
	for {
		event := next()
		events = append(events, event)
		if event.Get("method").Str == "lifecycle" && event.Get("params.data.event").Str != "running" {
			return events
		}
	}
}

func wantMethods(t *testing.T, events []gjson.Result, want ...string) {
	t.Helper()
	if !slices.EqualFunc(events, want, func(event gjson.Result, method string) bool { return event.Get("method").Str == method }) {
		t.Fatalf("events = %v, want %v", events, want)
	}
}

type socket struct {
	t    *testing.T
	ctx  context.Context
	conn *websocket.Conn
}

func (c thread) dial() socket {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Minute)
	c.t.Cleanup(cancel)
	conn, _, err := websocket.Dial(ctx, c.url+c.path+"/stream/events", nil)
	if err != nil {
		c.t.Fatal(err)
	}
	c.t.Cleanup(func() { _ = conn.CloseNow() })
	return socket{c.t, ctx, conn}
}

func (s socket) next() gjson.Result {
	s.t.Helper()
	_, message, err := s.conn.Read(s.ctx)
	if err != nil {
		s.t.Fatal(err)
	}
	return gjson.ParseBytes(message)
}

// send returns the next message, which is the reply unless events are flowing.
func (s socket) send(message string) string {
	s.t.Helper()
	if err := s.conn.Write(s.ctx, websocket.MessageText, []byte(message)); err != nil {
		s.t.Fatal(err)
	}
	return s.next().Raw
}

func (s socket) wantClose(code websocket.StatusCode) {
	s.t.Helper()
	if _, message, err := s.conn.Read(s.ctx); websocket.CloseStatus(err) != code {
		s.t.Errorf("got %q and %v, want the close code %d", message, err, code)
	}
}

func TestBadCommandIsRefusedAlikeOnBothTransports(t *testing.T) {
	t.Parallel()
	c := newThread(t, start(t)).create()
	socket := c.dial()
	for _, tc := range []struct{ method, params, code, words string }{
		{"run.begin", `{}`, "unknown_command", "run.begin"},
		{"run.start", `{}`, "invalid_argument", "assistant_id: is required"},
		{"run.start", `{"assistant_id":"absent"}`, "invalid_argument", "absent"},
		{"run.start", `{"assistant_id":"agent","durability":1}`, "invalid_argument", "durability"},
		{"input.respond", `{"response":1}`, "invalid_argument", "interrupt_id"},
		{"input.respond", `{"interrupt_id":{"$ne":null}}`, "invalid_argument", "interrupt_id"},
		{"input.respond", `{"responses":[{"interrupt_id":"a"},{"interrupt_id":"a"}]}`, "invalid_argument", "twice"},
		{"input.respond", `{"interrupt_id":"a","response":1}`, "no_such_interrupt", "not pending"},
		{"input.inject", `{}`, "not_supported", "run.start"},
		{"state.get", `{"namespace":["absent\u0000"]}`, "no_such_namespace", "absent"},
		{"state.listCheckpoints", `{"limit":0}`, "invalid_argument", "limit"},
		{"state.fork", `{}`, "invalid_argument", "checkpoint_id"},
		{"state.fork", `{"checkpoint_id":"absent"}`, "no_such_checkpoint", "absent"},
		{"agent.getTree", `{}`, "no_such_run", "no run"},
		{"agent.getTree", `{"run_id":"00000000-0000-0000-0000-000000000001"}`, "no_such_run", "not found"},
	} {
		refused := c.command(tc.method, tc.params).Has(`{"type":"error","error":"` + tc.code + `"}`)
		if !strings.Contains(refused.Get("message").Str, tc.words) {
			t.Errorf("%s %s gave %s, want %q", tc.method, tc.params, refused.Body, tc.words)
		}
		refused.Is(socket.send(command(tc.method, tc.params)))
	}
	c.Get(c.path + "/runs").Is(`[]`)
}

func TestWhatIsNoCommand(t *testing.T) {
	t.Parallel()
	c := newThread(t, start(t))
	socket := c.dial()
	for text, id := range map[string]string{`{`: "null", `[]`: "null", `{"id": -1, "method": "a"}`: "-1", `{"id": 3, "method": 4}`: "3"} {
		refused := c.Post(c.path+"/commands", text).Want(400)
		testserver.HasJSON(t, refused.Body, `{"id":`+id+`,"error":"invalid_argument","@this":`+socket.send(text)+`}`)
	}
	_ = socket.conn.Write(socket.ctx, websocket.MessageText, []byte(strings.Repeat(" ", maxMessageBytes+1)))
	socket.wantClose(websocket.StatusMessageTooBig)
	c.command("subscription.subscribe", `{"channels":["values"]}`).Has(`{"error":"not_supported"}`)
	c.command("subscription.reconnect", `{"channels":["values"],"since":0}`).Has(`{"error":"not_supported"}`)
	c.Get(c.path + "/stream/events").Want(426)
}

func TestBadFilterIsRefused(t *testing.T) {
	t.Parallel()
	c := newThread(t, start(t)).create()
	socket := c.dial()
	for filter, field := range map[string]string{
		`{"channels":[]}`:                               "channels",
		`{"channels":["custom:"]}`:                      "channels",
		`{"channels":["values"],"namespaces":["a"]}`:    "namespaces",
		`{"channels":["values"],"depth":-1}`:            "depth",
		`{"channels":["values"],"since":1099511627776}`: "since",
	} {
		refused := c.Post(c.path+"/stream/events", filter)
		refused.Refused(422, "^"+field)
		testserver.HasJSON(t, socket.send(command("subscription.subscribe", filter)), `{"message":`+refused.Get("detail").Raw+`}`)
	}
	c.With("Last-Event-ID", "nope").Post(c.path+"/stream/events", `{"channels":["values"]}`).Refused(422, "^Last-Event-ID")
}

func TestIdempotencyKeyStartsOneRun(t *testing.T) {
	t.Parallel()
	const params = `{"assistant_id":"agent","input":{}}`
	c := newThread(t, start(t)).keyed()
	first := c.command("run.start", params).Has(`{"type":"success"}`)
	c.command("run.start", params).Has(`{"type":"success","result.run_id":` + first.Get("result.run_id").Raw + `}`)
}

func TestInterruptIsAnsweredOnce(t *testing.T) {
	t.Parallel()
	const answer = `{"interrupt_id":"q1","response":"yes"}`
	c := newThread(t, start(t))
	events := c.finish("run.start", `{"assistant_id":"ask","input":{}}`)
	wantMethods(t, events, "lifecycle", "input.requested", "lifecycle")
	testserver.HasJSON(t, events[1].Raw, `{"params.data.interrupt_id":"q1","params.data.payload":"sure?"}`)
	c.command("agent.getTree", `{}`).Has(`{"result.tree":{"namespace":[],"status":"interrupted","graph_name":"ask"}}`)

	keyed := c.keyed()
	keyed.finish("input.respond", answer)
	keyed.command("input.respond", answer).Has(`{"type":"success"}`)
	keyed.command("input.respond", `{"interrupt_id":"q1","response":"no"}`).Has(`{"error":"invalid_argument"}`)
	c.command("input.respond", answer).Has(`{"error":"no_such_interrupt"}`)
	c.Get(c.path + "/runs").Has(`{"#":2}`)
	c.command("state.get", `{}`).Has(`{"result.values":{"answers":{"q1":"yes"}}}`)

	// Input answers what is pending.
	c.finish("run.start", `{"assistant_id":"ask","input":{}}`)
	c.finish("run.start", `{"assistant_id":"ask","input":"again"}`)
	c.command("state.get", `{}`).Has(`{"result.values":{"answers":{"q1":"again"}}}`)
}

func TestAnswerWaitsForTheRunThatAsks(t *testing.T) {
	t.Parallel()
	gate := make(chan struct{})
	c := newThread(t, testserver.Start(t, testserver.Options{Graphs: enginetest.Engine{
		"ask": func(ctx context.Context, run *enginetest.Run) error {
			select {
			case <-gate:
			case <-ctx.Done():
			}
			return ask(ctx, run)
		},
	}}))
	c.command("run.start", `{"assistant_id":"ask","input":{}}`).Has(`{"type":"success"}`)
	c.command("input.respond", `{"interrupt_id":"q1","response":"early"}`).Has(`{"type":"success"}`)
	runs := c.Get(c.path + "/runs").Has(`{"#":2,"0.status":"pending"}`)
	close(gate)
	c.Get(c.path + "/runs/" + runs.Get("0.run_id").Str + "/join").Is(`{"answers":{"q1":"early"}}`)
}

func TestSocketOfNoThreadIdIsClosed(t *testing.T) {
	t.Parallel()
	c := newThread(t, start(t))
	c.path = "/threads/nope"
	c.dial().wantClose(4422)
	c.Get(c.path+"/stream/events").Refused(422, "thread_id")
}

func TestStateCheckpointsAndForks(t *testing.T) {
	t.Parallel()
	c := newThread(t, start(t))
	c.finish("run.start", `{"assistant_id":"agent","input":{"a":1}}`)
	c.finish("run.start", `{"assistant_id":"agent","input":{"b":2}}`)
	head := c.command("state.get", `{"keys":["b","absent"]}`).Has(`{"result.values":{"b":2},"result.checkpoint.ns":""}`).Get("result.checkpoint.id").Raw
	first := c.command("state.listCheckpoints", `{}`).Has(`{"result.checkpoints.#.step":[1,0],"result.checkpoints.0.id":` + head + `}`).Get("result.checkpoints.1")
	c.command("state.listCheckpoints", `{"limit":1,"before":`+head+`}`).Has(`{"result.checkpoints":[` + first.Raw + `]}`)

	forked := c.command("state.fork", `{"checkpoint_id":`+first.Get("id").Raw+`,"input":{"c":3}}`).Has(`{"result.thread_id":"` + c.id + `"}`)
	c.Get(c.path + "/runs/" + forked.Get("result.run_id").Str + "/join").Is(`{"a":1,"c":3}`)
}

func TestSubscriptionBeginsBeforeItsThreadAndResumes(t *testing.T) {
	t.Parallel()
	const filter = `{"channels":["lifecycle","values"]}`
	c := newThread(t, start(t))
	early := c.subscribe(filter)
	c.command("run.start", `{"assistant_id":"agent","input":{"a":1}}`)
	events := untilEnd(early)
	wantMethods(t, events, "lifecycle", "values", "lifecycle")

	c.Client = c.With("Last-Event-ID", events[0].Get("event_id").Str)
	if rest := untilEnd(c.subscribe(filter)); fmt.Sprint(rest) != fmt.Sprint(events[1:]) {
		t.Errorf("resumed with %v, want %v", rest, events[1:])
	}
}

func TestSocketsSubscriptionsComeAndGo(t *testing.T) {
	t.Parallel()
	const success, run = `{"type":"success"}`, `{"assistant_id":"agent","input":{"a":1}}`
	c := newThread(t, start(t))
	socket := c.dial()
	socket.send(command("subscription.subscribe", `{"channels":["lifecycle"]}`))
	overlapping := gjson.Get(socket.send(command("subscription.subscribe", `{"channels":["lifecycle","values"]}`)), "result").Raw
	testserver.HasJSON(t, socket.send(command("run.start", run)), success)
	wantMethods(t, untilEnd(socket.next), "lifecycle", "values", "lifecycle")

	testserver.HasJSON(t, socket.send(command("subscription.unsubscribe", overlapping)), `{"result":{}}`)
	testserver.HasJSON(t, socket.send(command("subscription.unsubscribe", overlapping)), `{"error":"no_such_subscription"}`)
	// A new subscription is replayed what it has missed, and the others get nothing twice.
	testserver.HasJSON(t, socket.send(command("subscription.subscribe", `{"channels":["updates"]}`)), success)
	testserver.HasJSON(t, socket.next().Raw, `{"method":"updates"}`)
	c.command("run.start", run)
	wantMethods(t, untilEnd(socket.next), "lifecycle", "updates", "lifecycle")

	c.Do(http.MethodDelete, c.path, nil).Want(204)
	socket.wantClose(4404)
}

func TestReconnectResumesASubscriptionUnderItsId(t *testing.T) {
	t.Parallel()
	const run = `{"assistant_id":"agent","input":{"a":1}}`
	c := newThread(t, start(t))
	c.finish("run.start", run)
	events := untilEnd(c.subscribe(`{"channels":["lifecycle","values"]}`))
	socket := c.dial()
	reconnect := func(params string) string { return socket.send(command("subscription.reconnect", params)) }
	testserver.HasJSON(t, reconnect(`{"channels":["values"]}`), `{"error":"invalid_argument","message":"since: is required"}`)
	testserver.HasJSON(t, reconnect(`{"since":0}`), `{"error":"invalid_argument","message":"channels: is required"}`)

	resumed := reconnect(`{"subscription_id":"mine","channels":["lifecycle","values"],"since":` + events[0].Get("seq").Raw + `}`)
	testserver.HasJSON(t, resumed, `{"result":{"subscription_id":"mine"}}`)
	if rest := untilEnd(socket.next); fmt.Sprint(rest) != fmt.Sprint(events[1:]) {
		t.Errorf("resumed with %v, want %v", rest, events[1:])
	}

	replaced := reconnect(`{"subscription_id":"mine","channels":["lifecycle"],"since":` + events[2].Get("seq").Raw + `}`)
	testserver.HasJSON(t, replaced, `{"type":"success"}`)
	c.command("run.start", run)
	wantMethods(t, untilEnd(socket.next), "lifecycle", "lifecycle")
}
