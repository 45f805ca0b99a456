package proxy_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const maxBodyBytes = 300_000

// worker plays the app's side of one call. After the server has refused a request, it sends no more.
type worker struct {
	ctx  context.Context
	call workers.Call
	err  error
}

// send does not wait for an answer.
func (w *worker) send(op workers.Op, args string, blobs ...[]byte) (wait func() workers.Reply) {
	request, wait := workers.ScriptedRequest(op, json.RawMessage(args), blobs...)
	if w.err == nil {
		w.err = w.call.Serve(request)
	}
	if w.err != nil {
		return func() workers.Reply { return workers.Reply{} }
	}
	return wait
}

func (w *worker) respond(body string) {
	w.send("respond", `{"status":200}`)
	w.send("write", `false`, []byte(body))
}

// app is a proxy.App whose routes all run one script.
type app struct {
	routes []workers.AppRoute
	script func(*worker)
	// middleware has the paths that the app has middleware for.
	middleware []string
}

func (a app) Do(ctx context.Context, call workers.Call) (workers.Reply, error) {
	w := &worker{ctx: ctx, call: call}
	a.script(w)
	return workers.Reply{}, w.err
}

func (a app) LoadedFor(string) workers.Loaded {
	return workers.Loaded{App: workers.App{Routes: a.routes, Middleware: a.middleware}}
}

// serve puts the real router in front of the app. Only built-in routes that need no database work.
func serve(t *testing.T, a app) *testserver.Server { return serveWith(t, &api.App{Workers: a}, nil) }

func serveWith(t *testing.T, a *api.App, guard auth.Guard) *testserver.Server {
	server := httptest.NewServer(api.New(api.Options{
		App: a, Guard: guard, Draining: func() bool { return false }, MaxBodyBytes: maxBodyBytes,
		Limits: config.Limits{OpenStreams: 10, BufferedBodyBytes: maxBodyBytes, JSONValues: 1000, ClientTimeout: time.Minute},
	}))
	t.Cleanup(server.Close)
	return &testserver.Server{URL: server.URL}
}

func TestWhichRequestsAreTheApps(t *testing.T) {
	t.Parallel()
	var routes []workers.AppRoute
	if err := json.Unmarshal([]byte(`[
		{"path": "/whoami", "pattern": "^/whoami$", "methods": ["POST"]},
		{"path": "/ok", "pattern": "^/ok$"},
		{"path": "/threads/{id}/title", "pattern": "^/threads/[^/]+/title$"},
		{"path": "/{rest:path}", "pattern": "^/.*$"}
	]`), &routes); err != nil {
		t.Fatal(err)
	}
	c := serve(t, app{routes: routes, script: func(w *worker) { w.respond("app") }}).Client(t)
	for route, isApps := range map[string]bool{
		"GET /hello":           true,
		"GET /":                true,
		"POST /whoami":         true,
		"GET /threads/1/title": true,
		"GET /whoami":          false,
		"GET /ok":              false,
		"GET /threads/1/other": false,
	} {
		method, path, _ := strings.Cut(route, " ")
		if body := c.Do(method, path, nil).Body; (body == "app") != isApps {
			t.Errorf("%s gave %q; want it to be the app's: %t", route, body, isApps)
		}
	}
}

func TestHeadsPassBothWays(t *testing.T) {
	t.Parallel()
	c := serve(t, app{script: func(w *worker) {
		w.send("respond", `{"status":201,"headers":[["set-cookie","a=1"],["set-cookie","b=2"],["x-name","Ã©"]]}`)
		w.send("write", `false`, jsonx.Encode(w.call.Args))
	}}).Client(t)
	response := c.With("X-Name", "é").Do(http.MethodPut, "/a%2Fb?q=1", "body").Want(201)
	testserver.HasJSON(t, response.Body, `{"method":"PUT","path":"/a%2Fb","query":"q=1","has_body":true,"user":null,"headers.#(0==x-name).1":"Ã©"}`)
	header := response.Header
	if got := strings.Join(header["Set-Cookie"], ";"); got != "a=1;b=2" || header.Get("X-Name") != "é" || header["Content-Type"] != nil {
		t.Errorf("headers = %v, want both cookies, the name's own bytes and no guessed type", header)
	}
}

func TestBodiesPassInParts(t *testing.T) {
	t.Parallel()
	c := serve(t, app{script: func(w *worker) {
		var parts [][]byte
		for more := true; more; {
			part := w.send("read", `null`)()
			parts, more = append(parts, part.Blobs...), string(part.Args) == "true"
		}
		w.send("respond", `{"status":200}`)
		for _, part := range parts {
			w.send("write", `true`, part)()
		}
		w.send("write", `false`)
	}}).Client(t)
	for _, size := range []int{0, 10, maxBodyBytes} {
		body := strings.Repeat("0123456789", size/10)
		if got := c.Post("/echo", body).OK().Body; got != body {
			t.Errorf("a body of %d bytes came back as %d other bytes", size, len(got))
		}
	}
	c.Post("/echo", strings.Repeat("x", maxBodyBytes+1)).Refused(413, "HTTP_MAX_REQUEST_BODY_BYTES")
}

func TestAppsMistakeIsHiddenFromTheClient(t *testing.T) {
	t.Parallel()
	const hidden = "^internal error; the server's log has it under request [-0-9a-f]+$"
	for name, tc := range map[string]struct {
		script func(*worker)
		status int
		detail string
	}{
		"no response":        {func(*worker) {}, 500, hidden},
		"a wrong status":     {func(w *worker) { w.send("respond", `{"status":42}`) }, 500, hidden},
		"an unknown request": {func(w *worker) { w.send("accept", `{}`) }, 500, hidden},
		"an exception":       {func(w *worker) { w.err = &engines.Exception{Class: "KeyError", Message: "secret"} }, 500, hidden},
		"a crash":            {func(w *worker) { w.err = &engines.Crash{Status: "killed"} }, 503, "^http.app: the worker process ended"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			serve(t, app{script: tc.script}).Client(t).Get("/hello").Refused(tc.status, tc.detail)
		})
	}
}

func TestUnfinishedResponseIsCutOff(t *testing.T) {
	t.Parallel()
	server := serve(t, app{script: func(w *worker) {
		w.send("respond", `{"status":200}`)
		w.send("write", `true`, []byte("half"))
	}})
	wantHalf(t, server.URL+"/hello")
}

func wantHalf(t *testing.T, url string) {
	t.Helper()
	response, err := http.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); string(body) != "half" || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %q and %v, want half of the body and a broken connection", body, err)
	}
}

func dial(t *testing.T, script func(*worker)) (*websocket.Conn, *http.Response) {
	t.Helper()
	conn, response, err := websocket.Dial(t.Context(), serve(t, app{script: script}).URL+"/socket", &websocket.DialOptions{Subprotocols: []string{"chat"}})
	if response == nil {
		t.Fatal(err)
	}
	if conn != nil {
		t.Cleanup(func() { _ = conn.CloseNow() })
	}
	return conn, response
}

func TestWebSocketCarriesMessages(t *testing.T) {
	t.Parallel()
	last := make(chan string, 1)
	conn, response := dial(t, func(w *worker) {
		w.send("accept", `{"subprotocol":"chat","headers":[["x-room","1"]]}`)
		message := w.send("receive", `{}`)()
		for ; message.Blobs != nil; message = w.send("receive", `{}`)() {
			w.send("send", string(message.Args), message.Blobs...)
		}
		last <- string(message.Args)
	})
	if conn.Subprotocol() != "chat" || response.Header.Get("X-Room") != "1" {
		t.Errorf("headers = %v, want the app's subprotocol and header", response.Header)
	}
	for _, kind := range []websocket.MessageType{websocket.MessageText, websocket.MessageBinary} {
		if err := conn.Write(t.Context(), kind, []byte("hi")); err != nil {
			t.Fatal(err)
		}
		if got, message, err := conn.Read(t.Context()); err != nil || got != kind || string(message) != "hi" {
			t.Errorf("got %v %q (%v), want the %v back", got, message, err, kind)
		}
	}
	_ = conn.CloseNow()
	testserver.HasJSON(t, <-last, `{"code":1006}`)
}

func TestHowAWebSocketEnds(t *testing.T) {
	t.Parallel()
	accept := func(w *worker) { w.send("accept", `{}`) }
	for name, tc := range map[string]struct {
		script func(*worker)
		// want is the HTTP status if the socket does not open, and otherwise its close code.
		want int
	}{
		"the app refuses it":         {func(w *worker) { w.send("close", `{}`) }, 403},
		"the app sends too early":    {func(w *worker) { w.send("send", `{}`) }, 500},
		"the app sends nonsense":     {func(w *worker) { w.send("accept", `[]`) }, 500},
		"the app returns":            {accept, 1000},
		"the app raises":             {func(w *worker) { accept(w); w.err = &engines.Exception{Class: "KeyError"} }, 1011},
		"the app closes with a code": {func(w *worker) { accept(w); w.send("close", `{"code":4001,"reason":"`+strings.Repeat("é", 100)+`"}`) }, 4001},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conn, response := dial(t, tc.script)
			got := response.StatusCode
			if conn != nil {
				_, _, err := conn.Read(t.Context())
				got = int(websocket.CloseStatus(err))
			}
			if got != tc.want {
				t.Errorf("got %d, want %d", got, tc.want)
			}
		})
	}
}
