package api_test

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/testdb"
)

func (c client) ttlOf(thread string) testserver.Response {
	c.t.Helper()
	return c.Get(thread + "?include=ttl").OK()
}

func TestTTLRequests(t *testing.T) {
	t.Parallel()
	clock := func(ttl string, restarts bool) func(*testing.T, client) {
		return func(t *testing.T, c client) {
			body := `{"ttl":` + with(ttl, "ttl", 60) + `}`
			thread := c.newThread(body)
			for _, tc := range []struct {
				route, body string
				counts      bool
			}{
				{"POST " + thread + "/runs/wait", quickRun, restarts},
				{"POST " + thread + "/state", `{"values":{"say":"b"}}`, restarts},
				{"PATCH " + thread, `{"metadata":{"a":1}}`, false},
				{"POST /threads/prune", `{"thread_ids":["` + idOf(thread) + `"],"strategy":"keep_latest"}`, false},
				{"POST /threads", `{"thread_id":"` + idOf(thread) + `","if_exists":"do_nothing","ttl":{"ttl":120}}`, false},
				{"PATCH " + thread, body, true},
			} {
				before := c.ttlOf(thread).Get("ttl.expires_at").Time()
				c.send(tc.route, tc.body).OK()
				moved := c.ttlOf(thread).Get("ttl.expires_at").Time().Sub(before)
				if moved < 0 || moved > 0 != tc.counts {
					t.Errorf("%s %s moved the expiry by %s", tc.route, tc.body, moved)
				}
			}
		}
	}
	startDefault(t).run(map[string]func(*testing.T, client){
		"activity does not restart the clock":      clock(`{}`, false),
		"activity restarts it if asked":            clock(`{"refresh_on_activity":true}`, true),
		"activity restarts the clock of a pruning": clock(`{"strategy":"keep_latest"}`, true),
		"it is shown only when asked for, and can be sent back": func(t *testing.T, c client) {
			thread := c.newThread(`{"ttl":{"ttl":1.5,"strategy":"delete"}}`)
			lacks(t, c.Get(thread).OK().Body, `"ttl"`)
			shown := c.ttlOf(thread)
			shown.Has(`{"ttl":{"strategy":"delete","ttl_minutes":1.5,"refresh_on_activity":false,"expires_at":` + shown.Get("ttl.expires_at").Raw + `}}`)
			equal(t, "the lifetime", shown.Get("ttl.expires_at").Time().Sub(shown.Get("created_at").Time()), 90*time.Second)
			c.ttlOf(c.newThread("")).Has(`{"ttl":null}`)
			c.Get(thread + "?include=runs").Want(422)

			c.patch(thread, `{"ttl":`+with(shown.Get("ttl").Raw, "ttl_minutes", 90)+`}`).OK()
			c.ttlOf(thread).Has(`{"ttl.ttl_minutes":90}`)
		},
		"a bad one changes nothing": func(t *testing.T, c client) {
			thread := c.newThread("")
			for ttl, field := range map[string]string{
				`{"ttl":0}`:                    "ttl",
				`{"ttl":-1}`:                   "ttl",
				`{"ttl":1e30}`:                 "ttl",
				`{"ttl":"soon"}`:               "ttl",
				`{"strategy":"delete"}`:        "ttl",
				`{"ttl":1,"strategy":"shred"}`: "strategy",
				`{"ttl":1,"keep_last":2}`:      "keep_last",
				`{"ttl":1,"enabled":false}`:    "enabled",

				`{"ttl":1,"strategy":"keep_latest","keep_last":0}`:               "keep_last",
				`{"ttl":1,"strategy":"keep_latest","refresh_on_activity":false}`: "refresh_on_activity",
			} {
				c.Post("/threads", `{"thread_id":"`+nobody+`","ttl":`+ttl+`}`).Refused(422, `^ttl\.`+field+":")
				c.patch(thread, `{"metadata":{"a":1},"ttl":`+ttl+`}`).Refused(422, `^ttl\.`+field+":")
			}
			c.Get("/threads/" + nobody).Want(404)
			c.Get(thread).Has(`{"metadata":{}}`)
		},
	})
}

func TestThreadDoesNotExpireUnderARun(t *testing.T) {
	t.Parallel()
	const soon = `{"ttl":{"ttl":0.001}}`
	c := start(t, testserver.Options{Config: map[string]any{"checkpointer": map[string]any{"ttl": map[string]any{"sweep_interval_minutes": 0.002}}}})
	running, waiting := c.newThread(""), c.newThread("")
	runs := []string{c.holdRun(running), waiting + "/runs/" + c.Post(waiting+"/runs", laterRun).OK().Get("run_id").Str}
	c.patch(running, soon).OK()
	c.patch(waiting, soon).OK()
	// Once a thread that was due later has gone, a sweep has passed over the two.
	canary := c.newThread(soon)
	eventually(t, "a sweep", func() bool { return c.Get(canary).Status == 404 })
	c.Get(running).OK()
	c.Get(waiting).OK()
	for _, run := range runs {
		c.Post(run+"/cancel", nil).Want(202)
	}
	eventually(t, "both to expire", func() bool { return c.Get(running).Status == 404 && c.Get(waiting).Status == 404 })
}

// This test is not parallel, because the log belongs to the process.
func TestReplicasShareOneSweepLimit(t *testing.T) {
	config := map[string]any{"checkpointer": map[string]any{"ttl": map[string]any{"sweep_limit": 250, "sweep_interval_minutes": 60}}}
	// The sweep that a first start makes would race with those that this test asks for.
	database := testdb.New(t)
	if _, err := database.Exec(t.Context(), `UPDATE cairn.retention SET swept_at = now()`); err != nil {
		t.Fatal(err)
	}
	log, c := captureLog(t), start(t, testserver.Options{Config: config, Database: database})
	start(t, testserver.Options{Config: config, Database: c.server.DB, APIOnly: true})
	c.sql(`INSERT INTO cairn.threads (thread_id, metadata, metadata_index, ttl, expires_at)
		SELECT gen_random_uuid(), '{}', '{}', '{"strategy": "delete", "ttl_minutes": 1}', now() FROM generate_series(1, 600)`)
	for earlier, left := range []string{"350", "100", "0"} {
		c.sql(`UPDATE cairn.retention SET swept_at = '-infinity'`)
		eventually(t, "a sweep", func() bool { return strings.Count(log.String(), "swept expired threads") > earlier })
		c.Post("/threads/count", nil).Is(left)
	}
}

func TestPruneAndCopy(t *testing.T) {
	t.Parallel()
	sparesBusy := func(strategy string, idleStatus int) func(*testing.T, client) {
		return func(t *testing.T, c client) {
			idle, empty, busy, other := c.newThread("", "steps"), c.newThread(""), c.newThread(""), c.newThread("", "steps")
			run := c.holdRun(busy)
			c.Post("/threads/prune", map[string]any{"strategy": strategy, "thread_ids": []string{idOf(idle), idOf(idle), idOf(empty), idOf(busy), nobody}}).
				Is(`{"pruned_count":2,"busy_thread_ids":["` + idOf(busy) + `"]}`)
			c.Get(run).Has(`{"status":"running"}`)
			c.Get(idle).Want(idleStatus)
			c.Post("/threads/prune", with(`{"thread_ids":[]}`, "strategy", strategy)).Is(`{"pruned_count":0}`)
			c.history(other).Has(`{"#":3}`)
		}
	}
	startDefault(t).run(map[string]func(*testing.T, client){
		"delete spares busy threads":      sparesBusy("delete", 404),
		"keep_latest spares busy threads": sparesBusy("keep_latest", 200),
		"a strategy in the query is honoured": func(t *testing.T, c client) {
			thread := c.newThread("", "steps")
			c.Post("/threads/prune?strategy=keep_latest", `{"thread_ids":["`+idOf(thread)+`"]}`).Is(`{"pruned_count":1}`)
			c.history(thread).Has(`{"#":1}`)
		},
		"a bad prune is refused": func(t *testing.T, c client) {
			for _, tc := range []struct{ body, query, field string }{
				{`{}`, "", "thread_ids"},
				{`{"thread_ids":["x"]}`, "", "thread_ids[0]"},
				{`{"thread_ids":[],"strategy":"all"}`, "", "strategy"},
				{`{"thread_ids":[],"keep_last":2}`, "", "keep_last"},
				{`{"thread_ids":[]}`, "keep_last=2", "keep_last"},
				{`{"thread_ids":[]}`, "strategy=all", "strategy"},
				{`{"thread_ids":[],"strategy":"delete"}`, "strategy=keep_latest", "strategy"},
				{`{"thread_ids":[]}`, "dry_run=true", "dry_run"},
				{`{"thread_ids":[],"dry_run":true}`, "", "dry_run"},
				{`{"thread_ids":[],"strategy":"keep_latest"}`, "keep_last=0", "keep_last"},
			} {
				c.Post("/threads/prune?"+tc.query, tc.body).Refused(422, "^"+regexp.QuoteMeta(tc.field)+":")
			}
		},
		"copies of empty, failed and missing threads": func(t *testing.T, c client) {
			empty := c.Post(c.newThread("")+"/copy", nil).Has(`{"status":"idle","values":null}`)
			c.Post("/threads/"+empty.Get("thread_id").Str+"/runs/wait", quickRun).Is(`{"say":"A"}`)

			failed := c.newThread("", "steps", "fail")
			made := c.Post(failed+"/copy", `{"latest_only":true}`).Has(`{"status":"error","error":` + c.Get(failed).Get("error").Raw + `}`)
			c.history("/threads/" + made.Get("thread_id").Str).Has(`{"#":1}`)
			c.Post("/threads/"+nobody+"/copy", nil).Want(404)
		},
	})
}
