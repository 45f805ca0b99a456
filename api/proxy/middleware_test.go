package proxy_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/proxy"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// forward passes on a GET, and returns the status and the first part of the answer.
func (w *worker) forward(id int, target string, headers ...[2]string) (status, part string) {
	args := map[string]any{"id": id, "method": "GET", "target": target, "headers": headers}
	step := w.send("forward", string(jsonx.Encode(args)))()
	if step.Blobs == nil {
		return "", ""
	}
	return string(jsonx.AsObject(step.Args)["status"]), string(step.Blobs[0])
}

func behindMiddleware(script func(*worker)) app {
	return app{middleware: []string{"/*"}, script: script}
}

func TestOnlyPathsWithMiddlewareReachTheApp(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		middleware, path       string
		ownRoutesOnly, reaches bool
	}{
		{"/*", "/whoami", false, true},
		{"/whoami/*", "/whoami", false, true},
		{"/:any", "/whoami", false, true},
		{"/*", "/ok", false, true},
		{"/*", "/ready", false, false},
		{"/own/*", "/whoami", false, false},
		{"/*", "/whoami", true, false},
	} {
		a := app{middleware: []string{tc.middleware}, script: func(w *worker) { w.respond("app") }}
		server := serveWith(t, &api.App{Workers: a, Settings: config.App{OwnRoutesOnly: tc.ownRoutesOnly}}, nil)
		if body := server.Client(t).Get(tc.path).Body; (body == "app") != tc.reaches {
			t.Errorf("%+v: got %s", tc, body)
		}
	}
}

func TestWithoutTheMiddlewareNothingIsServed(t *testing.T) {
	t.Parallel()
	crashed := behindMiddleware(func(w *worker) { w.err = &engines.Crash{Status: "killed"} })
	serve(t, crashed).Client(t).Get("/whoami").Refused(503, "^http.app: ")
	for name, script := range map[string]func(*worker){
		"it raises":           func(w *worker) { w.err = &engines.Exception{Class: "KeyError"} },
		"it breaks the path":  func(w *worker) { w.forward(0, "whoami") },
		"it names no request": func(w *worker) { w.send("forward_next", `{"id":7}`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			serve(t, behindMiddleware(script)).Client(t).Get("/whoami").Refused(500, "^internal error")
		})
	}
}

func TestMiddlewareCanPassARequestOnTwice(t *testing.T) {
	t.Parallel()
	server := serve(t, behindMiddleware(func(w *worker) {
		first, _ := w.forward(0, "/threads/nothing/at/all")
		second, _ := w.forward(1, "/whoami")
		w.respond(first + " " + second)
	}))
	if got := server.Client(t).Get("/whoami").OK().Body; got != "404 200" {
		t.Errorf("got %q, want 404 200", got)
	}
}

func TestHeadersOnTheWayBackNameNoUser(t *testing.T) {
	t.Parallel()
	guard, err := auth.NewBuiltin(t.Context(), config.Auth{APIKeys: []config.APIKey{{Subject: "ada", Key: "key"}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	admin := auth.Actor{Admin: true}.Ticket()
	a := behindMiddleware(func(w *worker) {
		status, _ := w.forward(0, "/metrics", [2]string{httpx.ActingForHeader, admin}, [2]string{httpx.LoopbackHeader, ""})
		w.respond(status)
	})
	// With auth first, the request is still Ada's, who is no admin.
	for authFirst, want := range map[bool]string{false: "401", true: "403"} {
		client := serveWith(t, &api.App{Workers: a, Settings: config.App{AuthFirst: authFirst}}, guard).Client(t)
		if got := client.Bearer("key").With(httpx.ActingForHeader, admin).Get("/metrics").OK().Body; got != want {
			t.Errorf("with auth first %t: got %s, want %s", authFirst, got, want)
		}
	}
}

func TestBrokenResponseStaysBrokenBehindMiddleware(t *testing.T) {
	t.Parallel()
	p := &proxy.Proxy{FromRun: func(*http.Request) bool { return false }, App: behindMiddleware(func(w *worker) {
		_, part := w.forward(0, "/")
		w.send("respond", `{"status":200}`)
		w.send("write", `true`, []byte(part))
		w.send("forward_next", `{"id":0}`)
		<-w.ctx.Done()
		w.err = context.Cause(w.ctx)
	})}
	router := chi.NewRouter()
	router.Use(httpx.Observe(httpx.NewLimiter(config.Limits{ClientTimeout: time.Minute}, 0), config.HeaderRules{}))
	router.Get("/", func(w http.ResponseWriter, r *http.Request) {
		_ = p.Pass(w, r, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			_ = http.NewResponseController(w).Flush()
			panic(http.ErrAbortHandler)
		}))
	})
	server := httptest.NewServer(router)
	defer server.Close()
	wantHalf(t, server.URL)
}
