package api_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestThreads(t *testing.T) {
	t.Parallel()
	startDefault(t).run(map[string]func(*testing.T, client){
		"create, get, patch and delete": func(t *testing.T, c client) {
			made := c.Post("/threads", `{"metadata":{"a":1,"deep":{"x":1}}}`).Has(`{"status":"idle","values":null,"interrupts":{},"config":{}}`)
			same, thread := with(`{}`, "thread_id", made.Get("thread_id").Str), "/threads/"+made.Get("thread_id").Str
			c.Get(thread).Is(made.Body)
			c.Post("/threads", with(same, "if_exists", "do_nothing")).Is(made.Body)
			c.Post("/threads", same).Want(409)
			patched := c.patch(thread, `{"metadata":{"deep":{"y":2}}}`).Has(`{"metadata":{"a":1,"deep":{"y":2}}}`)
			equal(t, "whether it was updated", patched.Get("updated_at").Time().After(made.Get("updated_at").Time()), true)
			c.With("Prefer", "return=minimal").Do("PATCH", thread, `{"metadata":{"a":2}}`).Want(204)
			c.Get(thread).Has(`{"metadata.a":2}`)
			c.delete(thread)
			for _, part := range []string{"", "/state", "/history", "/runs", "/storage"} {
				c.Get(thread + part).Want(404)
			}
		},
		"one without a graph is empty": func(t *testing.T, c client) {
			thread := c.newThread("")
			c.Get(thread + "/state").Has(`{"values":{},"next":[],"tasks":[]}`)
			c.history(thread).Is(`[]`)
			c.Post(thread+"/state", `{"values":{"a":1}}`).Refused(400, "graph_id")
		},
		"refused supersteps make none": func(t *testing.T, c client) {
			c.Post("/threads", with(seeded(`"no object"`, `{}`), "thread_id", nobody)).Refused(422, "^supersteps")
			c.Get("/threads/" + nobody).Want(404)
		},
		"select and extract": func(t *testing.T, c client) {
			thread := c.newThread(seeded(`{"messages":[{"type":"human"},{"content":"hi"}]}`, `{"title":"T"}`))
			only := `{"ids":["` + idOf(thread) + `"]}`
			c.Post("/threads/search", merge(only, `{"select":["status"],"extract":{
				"last":"values.messages[-1].content","first":"values.messages[0].type","title":"metadata.title","none":"values.messages[9]"}}`)).
				Is(`[{"status":"idle","extracted":{"last":"hi","first":"human","title":"T","none":null}}]`)
			c.Post("/threads/search", only).Is("[" + c.Get(thread).Body + "]")
		},
		"history pages and filters": func(t *testing.T, c client) {
			thread := c.newThread("", "steps")
			c.Post(thread+"/state", `{"values":{"node":"edit"}}`).OK()
			states := c.history(thread).Has(`{"#.values.node":["edit","c","b","a"]}`)
			checkpoint, id := states.Get("1.checkpoint").Raw, states.Get("1.checkpoint.checkpoint_id")
			for _, before := range []string{id.Raw, checkpoint, `{"configurable":` + checkpoint + `}`} {
				c.Post(thread+"/history", `{"limit":5,"before":`+before+`}`).Is(states.Get("[2,3]").Raw)
			}
			c.Get(thread + "/history?limit=1&before=" + id.Str).Is(states.Get("[2]").Raw)
			c.Post(thread+"/history", `{}`).Is(states.Get("[0]").Raw)
			c.Post(thread+"/history", `{"limit":9,"metadata":{"source":"update"}}`).Is(states.Get("[0]").Raw)
			c.Post(thread+"/history", `{"limit":9,"metadata":{"thread_id":"`+idOf(thread)+`"}}`).Is(states.Body)
			c.Post(thread+"/history", `{"limit":9,"metadata":{"thread_id":"`+nobody+`"}}`).Is(`[]`)
			c.Post(thread+"/history", `{"limit":2,"select":["next"]}`).Is(`[{"next":[]},{"next":[]}]`)
		},
		"the state at a checkpoint, and a fork of it": func(t *testing.T, c client) {
			thread := c.newThread("", "agent", "steps")
			old := c.history(thread).Get("2")
			id := old.Get("checkpoint.checkpoint_id")
			c.Get(thread + "/state/" + id.Str).Is(old.Raw)
			c.Post(thread+"/state/checkpoint", `{"checkpoint":`+old.Get("checkpoint").Raw+`}`).Is(old.Raw)
			c.Get(thread + "/state?select=values.say&select=next").Is(`{"values":{"say":"A"},"next":[]}`)
			fork := c.Post(thread+"/state", `{"values":{"say":"fork"},"checkpoint_id":`+id.Raw+`}`).OK().Get("checkpoint.checkpoint_id")
			c.Get(thread + "/state").Has(`{"values":{"node":"a","say":"fork"},"checkpoint_id":` + fork.Raw + `,"parent_checkpoint_id":` + id.Raw + `}`)
			c.Post(thread+"/state", `{"values":{},"checkpoint_id":"absent"}`).Refused(404, "checkpoint")
		},
		"a busy one can be read but not updated": func(t *testing.T, c client) {
			thread := c.newThread("")
			c.holdRun(thread)
			c.Get(thread).Has(`{"status":"busy"}`)
			c.Post(thread+"/state", `{"values":{"late":true}}`).Want(409)
		},
		"a patch of the state changes the metadata": func(t *testing.T, c client) {
			thread := c.newThread("", "agent")
			c.patch(thread+"/state", `{"metadata":{"title":"T"}}`).OK()
			c.Get(thread).Has(`{"metadata.title":"T","values":{"say":"A"}}`)
		},
	})
}

// seeded is the body of a thread that starts with the values.
func seeded(values, metadata string) string {
	return `{"metadata":` + with(metadata, "graph_id", "agent") + `,"supersteps":[{"updates":[{"as_node":"step","values":` + values + `}]}]}`
}

func TestAHistoryEndsBeforeTheStateThatWouldPassItsLimit(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{Env: map[string]string{"LANGGRAPH_THREAD_HISTORY_MAX_STATE_BYTES": "25000"}})
	thread := c.newThread("", "agent")
	for _, size := range []int{10_000, 10_001, 10_002, 30_000} {
		c.Post(thread+"/state", `{"values":`+with(`{}`, "say", strings.Repeat("x", size))+`}`).OK()
	}
	var pages []int
	for before := ""; ; {
		ids := c.Get(thread + "/history?limit=4&before=" + before).OK().Strings("#.checkpoint_id")
		if len(pages) == 2 || len(ids) == 0 {
			break
		}
		pages, before = append(pages, len(ids)), ids[len(ids)-1]
	}
	equal(t, "the states of each page", pages, []int{1, 2})
	equal(t, "the states without values", len(c.Post(thread+"/history", `{"limit":4,"select":["next"]}`).OK().Strings("#.next")), 4)
}

func TestThreadSearch(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	// Large values are stored apart from the thread's row.
	pad := `"` + strings.Repeat("p", 5000) + `"`
	small := idOf(c.newThread(seeded(`{"note":{"kind":"x","n":1},"log":["s"]}`, `{"owner":{"id":1,"team":"red"}}`)))
	large := idOf(c.newThread(seeded(`{"note":{"kind":"x","pad":`+pad+`},"log":["l"]}`, `{}`)))
	other := idOf(c.newThread(seeded(`{"note":{"kind":"y","pad":`+pad+`}}`, `{}`)))
	empty, failed, paused := idOf(c.newThread("")), idOf(c.newThread("", "agent", "fail")), idOf(c.newThread("", "ask"))
	found := func(search string) []string { return c.Post("/threads/search", search).OK().Strings("#.thread_id") }

	for filter, want := range map[string][]string{
		`{}`:                                            {paused, failed, empty, other, large, small},
		`{"status":"interrupted"}`:                      {paused},
		`{"status":"error"}`:                            {failed},
		`{"status":"busy"}`:                             {},
		`{"metadata":{"owner":{"team":"red"}}}`:         {small},
		`{"metadata":{"graph_id":"ask"}}`:               {paused},
		`{"exclude_metadata":{"owner":{"team":"red"}}}`: {paused, failed, empty, other, large},
		`{"exclude_metadata":[{"graph_id":"ask"},{"owner":{"id":1}}]}`:     {failed, empty, other, large},
		`{"exclude_metadata":{"graph_id":"ask","a\"}":"\u0000"}}`:          {paused, failed, empty, other, large, small},
		`{"exclude_metadata":{"owner":{}},"values":{"note":{"kind":"x"}}}`: {large},
		`{"values":{"note":{"kind":"x"}}}`:                                 {large, small},
		`{"values":{"note":{"pad":` + pad + `}}}`:                          {other, large},
		`{"values":{"note":{"kind":"x"},"log":["l"]}}`:                     {large},
		`{"values":{"note":{"kind":"z"}}}`:                                 {},
		`{"values":{"say":"A"},"status":"error"}`:                          {failed},
		`{"ids":["` + small + `","` + empty + `","` + nobody + `"]}`:       {empty, small},
	} {
		equal(t, filter, found(filter), want)
		c.Post("/threads/count", filter).Is(string(jsonx.Encode(len(want))))
	}

	for _, bad := range []string{`{}`, `[]`, `[{"a":1},{}]`, `[1]`, `"a"`} {
		for _, route := range []string{"/threads/search", "/threads/count"} {
			c.Post(route, `{"exclude_metadata":`+bad+`}`).Refused(422, "^exclude_metadata")
		}
	}

	created := []string{small, large, other, empty, failed, paused}
	c.patch("/threads/"+small, `{"metadata":{"touched":true}}`).OK()
	for search, want := range map[string][]string{
		`{"sort_by":"created_at","sort_order":"asc"}`:           created,
		`{"sort_by":"thread_id","sort_order":"asc"}`:            slices.Sorted(slices.Values(created)),
		`{"sort_by":"status","sort_order":"asc","limit":1}`:     {failed},
		`{"sort_by":"status","sort_order":"desc","limit":1}`:    {paused},
		`{"values":{"note":{"kind":"x"}},"limit":1,"offset":1}`: {large},
		`{"limit":1}`: {small},
		`{"sort_by":"state_updated_at","limit":1}`: {paused},
	} {
		equal(t, search, found(search), want)
	}
}
