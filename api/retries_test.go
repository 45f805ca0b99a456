package api_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// flaky stores its input, and then fails, unless it has been retried as often as the setting `fails` says.
// With the setting `early` it fails before it has stored anything.
func flaky(ctx context.Context, run *enginetest.Run) error {
	settings := jsonx.AsObject(run.Request.Graph.Config["configurable"])
	fails := fmt.Sprint(len(run.Request.Continues)) != string(settings["fails"])
	if fails && settings["early"] != nil {
		return enginetest.Raise("ValueError", "a bug")
	}
	if len(run.Request.Earlier.Checkpoints) == 0 {
		if err := enginetest.Echo(ctx, run); err != nil {
			return err
		}
	}
	if fails {
		return enginetest.Raise("ValueError", "a bug")
	}
	return run.Step(ctx, jsonx.Object{"done": jsonx.Encode(true)})
}

const failsOnce = `{"fails":1}`

func startFlaky(t *testing.T) client {
	t.Helper()
	return start(t, testserver.Options{Graphs: enginetest.Engine{"agent": enginetest.Echo, "flaky": flaky, "other": flaky}})
}

// failedRun returns the path of a new thread, and the id of the run that has failed on it.
func (c client) failedRun(graph, settings string) (thread, run string) {
	c.t.Helper()
	thread = c.newThread(`{}`)
	body := fmt.Sprintf(`{"assistant_id":%q,"input":{"n":1},"metadata":{"m":1},"config":{"configurable":%s}}`, graph, settings)
	failed := c.Post(thread+"/runs/wait", body).Has(`{"__error__.error":"ValueError"}`)
	return thread, idOf(failed.Header.Get("Content-Location"))
}

func (c client) retry(run string) testserver.Response {
	c.t.Helper()
	return c.Post("/runs/retry", `{"run_ids":["`+run+`"]}`).OK()
}

// joinRetry waits for the first retry in a report.
func (c client) joinRetry(report testserver.Response) testserver.Response {
	c.t.Helper()
	return c.Get("/threads/" + report.Get("runs.0.thread_id").Str + "/runs/" + report.Get("runs.0.retry_run_id").Str + "/join")
}

func TestRetryByID(t *testing.T) {
	t.Parallel()
	startFlaky(t).run(map[string]func(*testing.T, client){
		"it goes on from the last checkpoint": func(t *testing.T, c client) {
			thread, run := c.failedRun("flaky", failsOnce)
			c.Post("/runs/retry", `{"dry_run":true,"run_ids":["`+run+`"]}`).Has(`{"runs.0.outcome":"continued","runs.0.retry_run_id":null}`)
			report := c.retry(run).Has(`{"runs.#.outcome":["continued"]}`)
			c.joinRetry(report).Is(`{"n":1,"done":true}`)
			c.history(thread).Has(`{"#":2}`)
			c.Get(thread + "/runs").Has(`{"#.status":["success","error"],"0.metadata.m":1,"0.kwargs.input":null,"0.kwargs.retry.of":"` + run + `"}`)
			c.Get(thread).Has(`{"status":"idle"}`)
			c.retry(run).Has(`{"runs.0.reason":"already_retried","runs.0.retry_run_id":` + report.Get("runs.0.retry_run_id").Raw + `}`)
			c.retry(report.Get("runs.0.retry_run_id").Str).Has(`{"runs.0.reason":"not_failed"}`)
		},
		"a request that was not stored is sent again": func(_ *testing.T, c client) {
			_, run := c.failedRun("flaky", `{"fails":1,"early":true}`)
			c.joinRetry(c.retry(run).Has(`{"runs.0.outcome":"resent"}`)).Is(`{"n":1,"done":true}`)
		},
		"unless it has been erased": func(_ *testing.T, c client) {
			_, run := c.failedRun("flaky", `{"fails":1,"early":true}`)
			c.sql(`UPDATE cairn.runs SET input_erased = true WHERE run_id = $1`, run)
			c.retry(run).Has(`{"runs.0.reason":"input_erased"}`)
		},
		"a retry can be retried": func(_ *testing.T, c client) {
			_, run := c.failedRun("flaky", `{"fails":2}`)
			first := c.retry(run)
			c.joinRetry(first).Has(`{"__error__.error":"ValueError"}`)
			c.joinRetry(c.retry(first.Get("runs.0.retry_run_id").Str)).Is(`{"n":1,"done":true}`)
		},
		"several at once make one run": func(t *testing.T, c client) {
			thread, run := c.failedRun("flaky", failsOnce)
			reports := together(6, func(int) testserver.Response { return c.retry(run) })
			reports = slices.DeleteFunc(reports, func(r testserver.Response) bool { return r.Get("runs.0.reason").Str == "already_retried" })
			equal(t, "the requests that were not told of the retry", len(reports), 1)
			c.Get(thread + "/runs").Has(`{"#":2}`)
		},
		"a thread that has moved on is skipped": func(_ *testing.T, c client) {
			for _, tc := range []struct{ route, body, reason string }{
				{"/runs/wait", quickRun, "thread_moved_on"},
				{"/state", `{"values":{"n":2}}`, "thread_moved_on"},
				{"/runs", with(quickRun, "after_seconds", 3600), "thread_busy"},
			} {
				thread, run := c.failedRun("flaky", failsOnce)
				c.Post(thread+tc.route, tc.body).OK()
				c.retry(run).Has(`{"runs.0.outcome":"skipped","runs.0.reason":"` + tc.reason + `"}`)
			}
		},
		"a deleted run is not found": func(_ *testing.T, c client) {
			thread, run := c.failedRun("flaky", failsOnce)
			c.Do(http.MethodDelete, thread, nil).Want(http.StatusNoContent)
			c.retry(run).Has(`{"runs.0.reason":"not_found","runs.0.thread_id":null}`)
		},
	})
}

func TestRetryBySearch(t *testing.T) {
	t.Parallel()
	c := startFlaky(t)
	_, first := c.failedRun("flaky", failsOnce)
	thread, second := c.failedRun("other", `{"fails":2}`)
	_, third := c.failedRun("flaky", failsOnce)
	failed := c.Get(thread + "/runs/" + second).OK()
	finds := func(search string, want ...string) testserver.Response {
		t.Helper()
		report := c.Post("/runs/retry", with(search, "dry_run", true)).OK()
		equal(t, search, report.Strings("runs.#.run_id"), want)
		return report
	}
	finds(`{"graph_id":"flaky"}`, first, third)
	finds(`{"release":"another"}`)
	finds(`{"failed_after":`+failed.Get("updated_at").Raw+`}`, second, third)
	finds(`{"failed_before":`+failed.Get("updated_at").Raw+`}`, first)
	page := `{"limit":2,"release":` + failed.Get("release").Raw + `}`
	finds(with(page, "cursor", finds(page, first, second).Get("next_cursor").Str), third).Has(`{"next_cursor":null}`)

	c.joinRetry(c.Post("/runs/retry", `{"graph_id":"other"}`)).Has(`{"__error__.error":"ValueError"}`)
	c.Post("/runs/retry", `{"graph_id":"other"}`).Has(`{"runs.#.reason":["already_retried","is_retry"]}`)
	c.Post("/runs/retry", `{"graph_id":"other","include_retries":true}`).Has(`{"runs.#.outcome":["skipped","continued"]}`)
}
