package api_test

import (
	"slices"
	"testing"
)

func TestRunSearch(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	older, newer := c.newThread("", "fail"), c.newThread("", "agent")
	page := c.Post("/runs/search", `{"limit":1}`).Has(`{"#.thread_id":["` + idOf(newer) + `"]}`)
	equal(t, "X-Pagination-Next", page.Header.Get("X-Pagination-Next"), "1")
	failed := c.Post("/runs/search", `{"limit":1,"offset":1}`).
		Has(`{"#.thread_id":["` + idOf(older) + `"],"0.error.error":"PermissionError","0.traceback":"Traceback: PermissionError"}`)
	lacks(t, c.Get(older+"/runs/"+failed.Get("0.run_id").Str).OK().Body, "Traceback")

	c.Post("/runs/search", `{"status":"error"}`).Is(failed.Body)
	c.Post("/runs/search", `{"run_id":`+failed.Get("0.run_id").Raw+`}`).Is(failed.Body)
	c.Post("/runs/search", `{"status":"success","thread_id":"`+idOf(older)+`"}`).Is(`[]`)
	c.Post("/runs/search", `{"assistant_id":"`+nobody+`"}`).Is(`[]`)
	c.Post("/runs/search", `{"status":"done"}`).Refused(422, "^status:")
	c.Post("/runs/search", `{"thread_id":{"$ne":null}}`).Refused(422, "^thread_id:")
}

func TestStats(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	c.Get("/stats").Has(`{"runs.median_seconds":null}`)
	busy := c.newThread("", "agent")
	c.newThread("", "fail")
	c.newThread("", "ask")
	c.Post(busy+"/runs", laterRun).OK()
	stats := c.Get("/stats?period_seconds=3600&periods=6").Has(`{
		"runs.periods.#": 6,
		"queue": {"running":0,"waiting":0,"scheduled":1,"longest_wait_seconds":null},
		"threads": {"idle":0,"busy":1,"interrupted":1,"error":1}
	}`)
	totals := map[string]int64{}
	for _, period := range stats.Get("runs.periods").Array() {
		for _, status := range []string{"success", "error", "pending"} {
			totals[status] += period.Get(status).Int()
		}
	}
	equal(t, "the runs", totals, map[string]int64{"success": 2, "error": 1, "pending": 1})

	own := c.Get(c.newThread("", "steps") + "/storage").OK().Get("total_bytes").Raw
	c.Get("/stats/storage?threads=1").Has(`{"threads":1,"checkpoints":3,"stored_bytes":` + own + `}`)
	c.Get("/stats?period_seconds=0").Refused(422, "^period_seconds:")
	c.Get("/stats/storage?threads=1001").Refused(422, "^threads:")
}

func TestTimelinePagesThroughForks(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	thread := c.newThread("", "agent", "steps")
	old := c.Get(thread + "/timeline").OK().Get("2.checkpoint_id").Raw
	c.Post(thread+"/state", `{"values":{"say":"fork"},"checkpoint_id":`+old+`}`).OK()
	whole := c.Get(thread + "/timeline").Has(`{"#":5,"0.source":"update","0.parent_checkpoint_id":` + old + `}`)

	var paged []string
	for page := c.Get(thread + "/timeline?limit=2").OK(); page.Body != "[]"; {
		paged = slices.Concat(paged, page.Strings("@this"))
		page = c.Get(thread + "/timeline?limit=2&before=" + page.Get("@reverse.0.checkpoint_id").Str).OK()
	}
	equal(t, "the pages", paged, whole.Strings("@this"))
	c.Get(c.newThread("") + "/timeline").Is(`[]`)
	c.Get("/threads/" + nobody + "/timeline").Want(404)
}
