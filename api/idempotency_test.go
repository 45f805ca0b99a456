package api_test

import (
	"context"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

// keyed returns a client that sends the same new Idempotency-Key each time.
func (c client) keyed() testserver.Client { return c.With("Idempotency-Key", uuid.NewString()) }

func TestRepeatedRequestGivesTheFirstRun(t *testing.T) {
	t.Parallel()
	for _, route := range runRoutes {
		t.Run(route, func(t *testing.T) {
			t.Parallel()
			var executions atomic.Int32
			c := start(t, testserver.Options{Graphs: enginetest.Engine{"agent": func(ctx context.Context, run *enginetest.Run) error {
				executions.Add(1)
				return enginetest.Echo(ctx, run)
			}}})
			thread, once := c.newThread(""), c.keyed()
			path := strings.Replace(strings.TrimPrefix(route, "POST "), "/threads/{thread_id}", thread, 1)
			send := func(int) testserver.Response { return once.Post(path, quickRun) }

			responses := append(together(8, send), send(0))
			location := responses[0].Header.Get("Content-Location")
			run, answer := idOf(location), `{"say":"A"}`
			if strings.HasSuffix(path, "/runs") {
				answer = run
			}
			for _, response := range responses {
				equal(t, "Content-Location", response.OK().Header.Get("Content-Location"), location)
				contains(t, response.Body, answer)
			}
			if strings.HasPrefix(path, thread) {
				c.Get(location + "/join").OK()
				equal(t, "the runs", c.Get(thread+"/runs").Strings("#.run_id"), []string{run})
			} else {
				eventually(t, "the run to leave nothing", func() bool {
					return len(c.sql(`SELECT 'run' FROM cairn.runs UNION ALL SELECT 'record' FROM cairn.checkpoint_records
						UNION ALL SELECT 'thread' FROM cairn.threads WHERE thread_id <> $1`, idOf(thread))) == 0
				})
				equal(t, "a late Content-Location", send(0).Header.Get("Content-Location"), location)
			}
			equal(t, "executions", executions.Load(), 1)
			once.Post(path, with(quickRun, "input", map[string]string{"say": "B"})).Refused(422, "Idempotency-Key")
		})
	}
}

func TestIdempotencyKeys(t *testing.T) {
	t.Parallel()
	shared := startDefault(t)
	shared.run(map[string]func(*testing.T, client){
		"a batch gives the first runs": func(t *testing.T, c client) {
			once := c.keyed()
			send := func(int) testserver.Response { return once.Post("/runs/batch", repeated(quickRun, 2)) }
			responses := append(together(4, send), send(0))
			runs := responses[0].Strings("#.run_id")
			if len(runs) != 2 || runs[0] == runs[1] {
				t.Fatalf("runs = %v, want two", runs)
			}
			for _, response := range responses {
				equal(t, "the runs", response.OK().Strings("#.run_id"), runs)
			}
			once.Post("/runs/batch", repeated(quickRun, 1)).Want(422)
		},
		"a thread is made once": func(t *testing.T, c client) {
			const body = `{"metadata":{"made":"once"}}`
			once := c.keyed()
			responses := together(5, func(int) testserver.Response { return once.Post("/threads", body) })
			for _, response := range responses {
				equal(t, "thread_id", response.OK().Get("thread_id").Str, responses[0].Get("thread_id").Str)
			}
			c.Post("/threads/count", body).Is(`1`)
			once.Post("/threads", `{}`).Want(422)
		},
		"a refused request does not use up its key": func(t *testing.T, c client) {
			thread, once, body := c.newThread(""), c.keyed(), with(quickRun, "multitask_strategy", "reject")
			held := c.holdRun(thread)
			once.Post(thread+"/runs/wait", body).Want(409)
			c.Post(held+"/cancel?wait=true", nil).Want(204)
			once.Post(thread+"/runs/wait", body).Is(`{"held":true,"say":"A"}`)
		},
		"a cancelled stateless run is not revived": func(t *testing.T, c client) {
			once := c.keyed()
			run := once.Post("/runs", laterRun).OK()
			c.Post("/threads/"+run.Get("thread_id").Str+"/runs/"+run.Get("run_id").Str+"/cancel", nil).Want(202)
			once.Post("/runs", laterRun).Has(`{"status":"interrupted","run_id":` + run.Get("run_id").Raw + `}`)
		},
		"a stateless run that was replaced is answered": func(t *testing.T, c client) {
			once := c.keyed()
			run := once.Post("/runs", laterRun).OK()
			c.Post("/threads/"+run.Get("thread_id").Str+"/runs/wait", with(quickRun, "multitask_strategy", "interrupt")).OK()
			contains(t, once.Post("/runs/wait", laterRun).Header.Get("Content-Location"), run.Get("run_id").Str)
		},
		"a stream that joins late gets the final values": func(t *testing.T, c client) {
			const body = `{"assistant_id":"hold","input":{"held":true}}`
			thread, once := c.newThread(""), c.keyed()
			run := once.Post(thread+"/runs", body).OK().Get("run_id").Str
			eventually(t, "the run's step", func() bool { return c.Get(thread + "/state").Get("values.held").Bool() })
			repeat := once.Open(http.MethodPost, thread+"/runs/stream", body)
			c.Post(thread+"/runs/"+run+"/cancel", nil).Want(202)
			contains(t, repeat.ReadAll().Body, `{"held":true}`)
		},
	})
}
