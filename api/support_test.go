package api_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const (
	nobody  = "00000000-0000-4000-8000-000000000000"
	nilUUID = "00000000-0000-0000-0000-000000000000"
	// quickRun ends at once, and laterRun stays pending for the whole test.
	quickRun = `{"assistant_id":"agent","input":{"say":"A"}}`
	laterRun = `{"assistant_id":"agent","input":{},"after_seconds":3600}`
)

var graphs = enginetest.Engine{
	"agent": enginetest.Echo,
	"steps": func(ctx context.Context, run *enginetest.Run) error {
		for _, node := range []string{"a", "b", "c"} {
			if err := run.Step(ctx, jsonx.Object{"node": jsonx.Encode(node)}); err != nil {
				return err
			}
		}
		return nil
	},
	"ask": func(ctx context.Context, run *enginetest.Run) error { return run.Pause(ctx, "q1", "sure?") },
	"fail": func(context.Context, *enginetest.Run) error {
		return enginetest.Raise("PermissionError", "paywall \x00")
	},
	// hold takes a step, and then runs until it is cancelled.
	"hold": func(ctx context.Context, run *enginetest.Run) error {
		if err := enginetest.Echo(ctx, run); err != nil {
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	},
}

// client is a checked client with shortcuts for what many tests do. It can also reach its server's database.
type client struct {
	testserver.Client
	t      *testing.T
	server *testserver.Server
}

// start starts a server that has the graphs above, unless options names others.
func start(t *testing.T, options testserver.Options) client {
	t.Helper()
	if options.Graphs == nil {
		options.Graphs = graphs
	}
	return client{server: testserver.Start(t, options)}.in(t)
}

func startDefault(t *testing.T) client {
	t.Helper()
	return start(t, testserver.Options{})
}

// in returns a client of the same server for a subtest.
func (c client) in(t *testing.T) client { return client{c.server.Client(t).Checked(), t, c.server} }

// send takes a route such as "POST /threads".
func (c client) send(route string, body any) testserver.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	return c.Do(method, path, body)
}

func (c client) patch(path string, body any) testserver.Response {
	c.t.Helper()
	return c.Do(http.MethodPatch, path, body)
}

func (c client) delete(path string) {
	c.t.Helper()
	c.Do(http.MethodDelete, path, nil).Want(http.StatusNoContent)
}

// newThread returns the path of a new thread, on which each of the graphs has then run.
func (c client) newThread(body string, graphs ...string) string {
	c.t.Helper()
	thread := "/threads/" + c.Post("/threads", body).OK().Get("thread_id").Str
	for _, graph := range graphs {
		c.Post(thread+"/runs/wait", with(quickRun, "assistant_id", graph)).OK()
	}
	return thread
}

// holdRun returns the path of a run that has taken a step and will not end by itself.
func (c client) holdRun(thread string) string {
	c.t.Helper()
	run := c.Post(thread+"/runs", `{"assistant_id":"hold","input":{"held":true}}`).OK().Get("run_id").Str
	eventually(c.t, "the run's step", func() bool { return c.Get(thread + "/state").Get("values.held").Bool() })
	return thread + "/runs/" + run
}

func (c client) history(thread string) testserver.Response {
	c.t.Helper()
	return c.Get(thread + "/history?limit=1000").OK()
}

// sql runs a statement whose rows, if any, are one text each.
func (c client) sql(query string, args ...any) []string {
	c.t.Helper()
	rows, err := c.server.DB.Query(context.Background(), query, args...)
	if err != nil {
		c.t.Fatal(err)
	}
	texts, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		c.t.Fatal(err)
	}
	return texts
}

// idOf is the last segment of a path.
func idOf(path string) string { return path[strings.LastIndex(path, "/")+1:] }

// with sets one member of a JSON object.
func with(object, key string, value any) string {
	return merge(object, string(jsonx.Object{key: jsonx.Encode(value)}.JSON()))
}

func merge(object, changes string) string {
	return string(jsonx.Merge(jsonx.AsObject([]byte(object)), jsonx.AsObject([]byte(changes))).JSON())
}

// repeated is a JSON array that has the item n times.
func repeated(item string, n int) string { return "[" + strings.Repeat(item+",", n-1) + item + "]" }

// equal compares values by how they print, so that a nil slice equals an empty one.
func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %.2000q", part, text)
		}
	}
}

func lacks(t *testing.T, text, part string) {
	t.Helper()
	if strings.Contains(text, part) {
		t.Errorf("%q is in %.2000q", part, text)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// together sends n requests at once.
func together(n int, send func(i int) testserver.Response) []testserver.Response {
	responses := make([]testserver.Response, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { responses[i] = send(i) })
	}
	wg.Wait()
	return responses
}

// onlyWinner returns the index of the one response that has the status won. All others must have the status lost.
func onlyWinner(t *testing.T, responses []testserver.Response, won, lost int) (winner int) {
	t.Helper()
	statuses := map[int]int{}
	for i, response := range responses {
		statuses[response.Status]++
		if response.Status == won {
			winner = i
		}
	}
	equal(t, "statuses", statuses, map[int]int{won: 1, lost: len(responses) - 1})
	return winner
}

// run runs parallel subtests that share the server.
func (c client) run(tests map[string]func(*testing.T, client)) {
	for name, test := range tests {
		c.t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, c.in(t))
		})
	}
}
