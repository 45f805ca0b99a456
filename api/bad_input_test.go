package api_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Bad input gets a 4xx whose detail names the field and the cause, and changes nothing.

// values are JSON texts.
type values []string

func (v values) and(more ...string) values { return slices.Concat(v, more) }

// fields has the values that each field refuses. A dot in a name leads into an object.
type fields map[string]values

func (f fields) and(more ...fields) fields {
	all := maps.Clone(f)
	for _, other := range more {
		maps.Copy(all, other)
	}
	return all
}

var (
	hugeNumber = "1" + strings.Repeat("0", 400)

	badText    = values{`1`, `true`, `["a"]`, `{"$ne":null}`}
	badID      = badText.and(`"nope"`, `""`, `"\u0000"`, `"`+nobody+`0"`)
	badObject  = values{`1`, `"a"`, `true`, `[{}]`}
	badFlag    = values{`1`, `"true"`, `{}`}
	badChoice  = badText.and(`"nope"`, `""`, `"'; DROP TABLE threads; --"`)
	badChoices = values{`1`, `{}`, `["nope"]`, `[null]`, `[1]`}
	badTexts   = values{`1`, `{}`, `[1]`, `[null]`, `[["a"]]`}
	badOffset  = values{`-1`, `1.5`, `"1"`, `true`, `2147483648`, `18446744073709551616`, hugeNumber}
	badLimit   = badOffset.and(`0`, `1001`)

	pageFields   = fields{"limit": badLimit, "offset": badOffset}
	sortedFields = pageFields.and(fields{"sort_by": badChoice, "sort_order": badChoice, "select": badChoices})
	configFields = fields{
		"config": badObject, "config.configurable": badObject, "config.configurable.checkpoint_id": badText,
		"config.tags": badTexts, "config.metadata": badObject, "config.recursion_limit": {`0`, `-1`, `"a"`, `1.5`, `18446744073709551616`},
		"context": badObject, "metadata": badObject,
	}
	checkpointFields = fields{
		"checkpoint": badObject, "checkpoint.checkpoint_id": badText, "checkpoint.checkpoint_ns": badText,
		"checkpoint.checkpoint_map": badObject.and(`{"":1}`),
	}
	assistantFields = configFields.and(fields{"graph_id": badText, "name": badText, "description": badText})
	assistantFilter = fields{"graph_id": badText, "name": badText, "metadata": badObject}
	threadFields    = fields{"metadata": badObject, "ttl": {`"a"`, `true`}, "ttl.ttl": {`-1`, `"a"`, `1e+300`}, "ttl.strategy": badChoice}
	threadFilter    = fields{"ids": badTexts.and(`["nope"]`, `[{"$gt":""}]`), "metadata": badObject, "values": badObject, "status": badChoice}
	runFields       = configFields.and(checkpointFields, fields{
		"command":                     badObject,
		"command.update":              {`1`, `"a"`, `[1]`, `[["a"]]`, `[[1,2]]`, `[null]`},
		"command.goto":                {`1`, `[1]`, `{"input":1}`, `[null]`, `[[]]`},
		"assistant_id":                badText.and(`null`),
		"checkpoint_id":               badText,
		"interrupt_before":            badTexts,
		"interrupt_after":             badTexts,
		"stream_mode":                 badChoices.and(`"nope"`),
		"stream_subgraphs":            badFlag,
		"stream_resumable":            badFlag,
		"multitask_strategy":          badChoice,
		"if_not_exists":               badChoice,
		"on_disconnect":               badChoice,
		"on_completion":               badChoice,
		"after_seconds":               {`-1`, `"1"`, `1e+300`, hugeNumber},
		"durability":                  badChoice,
		"checkpoint_during":           badFlag,
		"webhook":                     badText.and(`""`, `"ftp://127.0.0.1/"`, `"\u0000"`),
		"feedback_keys":               badTexts.and(`["score"]`),
		"langsmith_tracer":            badObject,
		"langsmith_tracer.example_id": badID,
		"strict_resume":               badFlag,
	})
	cronFields = configFields.and(fields{
		"schedule": badText.and(`""`, `"nope"`, `"61 * * * *"`, `"\u0000"`), "timezone": badText.and(`"Mars/Olympus"`, `"\u0000"`),
		"end_time": badText.and(`"nope"`), "enabled": badFlag, "on_run_completed": badChoice,
		"webhook": runFields["webhook"], "interrupt_before": badTexts, "stream_mode": runFields["stream_mode"], "durability": badChoice,
	})
	cronFilter = fields{"assistant_id": badText, "thread_id": badID, "enabled": badFlag, "metadata": badObject}
	itemFields = fields{"namespace": badTexts.and(`"a"`, `null`), "key": badText.and(`null`)}

	newRun  = routeBody{`{"assistant_id":"agent"}`, runFields}
	newCron = routeBody{`{"assistant_id":"agent","schedule":"0 0 1 1 *"}`, cronFields.and(fields{"assistant_id": badText})}
)

// routeBody is a body that is fine, and what its fields refuse.
type routeBody struct {
	fine   string
	fields fields
}

var routeBodies = map[string]routeBody{
	"POST /assistants":                         {`{"graph_id":"agent"}`, assistantFields.and(fields{"assistant_id": badID, "if_exists": badChoice})},
	"POST /assistants/search":                  {`{}`, assistantFilter.and(sortedFields)},
	"POST /assistants/count":                   {`{}`, assistantFilter},
	"PATCH /assistants/{assistant_id}":         {`{}`, assistantFields},
	"POST /assistants/{assistant_id}/versions": {`{}`, pageFields.and(fields{"metadata": badObject})},
	"POST /assistants/{assistant_id}/latest":   {`{"version":1}`, fields{"version": badOffset.and(`0`, `null`)}},

	"POST /threads": {`{"metadata":{"graph_id":"agent"}}`, threadFields.and(fields{
		"thread_id": badID.and(`"` + nilUUID + `"`), "if_exists": badChoice,
		"supersteps": badTexts.and(`[{}]`, `[{"updates":[]}]`, `[{"updates":[{"as_node":1}]}]`),
	})},
	"POST /threads/search": {`{}`, threadFilter.and(sortedFields, fields{
		"extract": badObject.and(`{"a":1}`, `{"a":""}`, `{"a":"values["}`, `{"a":"secrets.b"}`),
	})},
	"POST /threads/count":              {`{}`, threadFilter},
	"POST /threads/prune":              {`{"thread_ids":["` + nobody + `"]}`, fields{"thread_ids": badTexts.and(`["nope"]`, `null`), "strategy": badChoice}},
	"PATCH /threads/{thread_id}":       {`{}`, threadFields},
	"PATCH /threads/{thread_id}/state": {`{}`, fields{"metadata": badObject}},
	"POST /threads/{thread_id}/state":  {`{}`, checkpointFields.and(fields{"as_node": badText, "checkpoint_id": badText})},
	"POST /threads/{thread_id}/state/checkpoint": {`{"checkpoint":{}}`, checkpointFields.and(fields{
		"subgraphs": badFlag, "select": badChoices,
	})},
	"POST /threads/{thread_id}/history": {`{}`, checkpointFields.and(fields{
		"limit": badLimit, "before": {`1`, `[]`, `{"$lt":1}`}, "metadata": badObject, "select": badChoices,
	})},

	"POST /runs":                            newRun,
	"POST /runs/stream":                     newRun,
	"POST /runs/wait":                       newRun,
	"POST /threads/{thread_id}/runs":        newRun,
	"POST /threads/{thread_id}/runs/stream": newRun,
	"POST /threads/{thread_id}/runs/wait":   newRun,
	"POST /runs/batch":                      {`[{"assistant_id":"agent"}]`, nil},
	"POST /runs/cancel":                     {`{"status":"all"}`, fields{"status": badChoice, "thread_id": badID, "run_ids": badTexts.and(`["nope"]`)}},
	"POST /runs/retry": {`{"graph_id":"agent"}`, fields{
		"run_ids": badTexts.and(`["nope"]`, `["`+nobody+`"]`), "graph_id": badText, "release": badText, "limit": badLimit, "cursor": badText.and(`"nope"`),
		"failed_after": badText.and(`"yesterday"`), "failed_before": badText, "dry_run": badFlag, "include_retries": badFlag, "without_credentials": badFlag,
	}},

	"POST /runs/crons":                     newCron,
	"POST /threads/{thread_id}/runs/crons": newCron,
	"PATCH /runs/crons/{cron_id}":          {`{}`, cronFields},
	"POST /runs/crons/search":              {`{}`, cronFilter.and(sortedFields)},
	"POST /runs/crons/count":               {`{}`, cronFilter},

	"PUT /store/items": {`{"namespace":["a"],"key":"b","value":{}}`, itemFields.and(fields{
		"value": badObject.and(`null`), "index": {`1`, `"a"`, `[1]`}, "ttl": {`-1`, `"a"`, hugeNumber},
	})},
	"DELETE /store/items":      {`{"namespace":["a"],"key":"b"}`, itemFields},
	"POST /store/items/search": {`{}`, fields{"namespace_prefix": badTexts, "filter": badObject, "query": badText, "limit": badOffset, "offset": badOffset}},
	"POST /store/namespaces":   {`{}`, fields{"prefix": badTexts, "suffix": badTexts, "max_depth": badOffset, "limit": badOffset}},
}

// routeQueries has each route without a body, and the query parameters that take only certain values.
var routeQueries = map[string][]string{
	"GET /ok":                                        {"check_db"},
	"GET /assistants/{assistant_id}":                 nil,
	"DELETE /assistants/{assistant_id}":              {"delete_threads"},
	"GET /assistants/{assistant_id}/graph":           {"xray"},
	"GET /assistants/{assistant_id}/schemas":         nil,
	"GET /assistants/{assistant_id}/subgraphs":       {"recurse"},
	"GET /threads/{thread_id}":                       {"include"},
	"DELETE /threads/{thread_id}":                    nil,
	"POST /threads/{thread_id}/copy":                 nil,
	"GET /threads/{thread_id}/storage":               nil,
	"GET /runs/crons/{cron_id}":                      nil,
	"DELETE /runs/crons/{cron_id}":                   nil,
	"GET /threads/{thread_id}/state":                 {"subgraphs", "select"},
	"GET /threads/{thread_id}/state/{checkpoint_id}": {"subgraphs", "select"},
	"GET /threads/{thread_id}/history":               {"limit", "select"},
	"GET /threads/{thread_id}/stream":                {"stream_mode", "stream_modes"},
	"GET /threads/{thread_id}/runs":                  {"limit", "offset", "status", "select"},
	"GET /threads/{thread_id}/runs/{run_id}":         nil,
	"DELETE /threads/{thread_id}/runs/{run_id}":      nil,
	"GET /threads/{thread_id}/runs/{run_id}/join":    {"cancel_on_disconnect"},
	"GET /threads/{thread_id}/runs/{run_id}/stream":  {"cancel_on_disconnect", "stream_mode"},
	"GET /runs/{run_id}/stream":                      {"cancel_on_disconnect", "stream_mode"},
	"POST /threads/{thread_id}/runs/{run_id}/cancel": {"wait", "action", "reason"},
}

var runRoutes = []string{
	"POST /runs", "POST /runs/stream", "POST /runs/wait",
	"POST /threads/{thread_id}/runs", "POST /threads/{thread_id}/runs/stream", "POST /threads/{thread_id}/runs/wait",
}

// stocked is a server that has one of each resource.
type stocked struct {
	client
	// ids fills in the parameters of a route.
	ids *strings.Replacer
}

// startStocked also checks, when the test ends, that no row has changed.
func startStocked(t *testing.T) stocked {
	t.Helper()
	c := start(t, testserver.Options{Env: map[string]string{"HTTP_MAX_REQUEST_BODY_BYTES": "100000"}})
	thread := c.newThread("", "agent")
	ids := strings.NewReplacer(
		"{thread_id}", idOf(thread),
		"{run_id}", c.Get(thread+"/runs").OK().Get("0.run_id").Str,
		"{checkpoint_id}", c.Get(thread+"/state").OK().Get("checkpoint.checkpoint_id").Str,
		"{assistant_id}", c.Post("/assistants", `{"graph_id":"agent"}`).OK().Get("assistant_id").Str,
		"{cron_id}", c.Post("/runs/crons", with(newCron.fine, "enabled", false)).OK().Get("cron_id").Str,
	)
	before := c.allRows()
	contains(t, strings.Join(before, ""), idOf(thread))
	t.Cleanup(func() {
		after := c.allRows()
		equal(t, "the number of rows", len(after), len(before))
		equal(t, "the rows that changed", slices.DeleteFunc(after, func(row string) bool { return slices.Contains(before, row) }), nil)
	})
	return stocked{c, ids}
}

// allRows leaves out what housekeeping changes, and the epochs, which a refused update raises by claiming its thread.
func (c client) allRows() (rows []string) {
	c.t.Helper()
	for _, table := range c.sql(`SELECT tablename::text FROM pg_tables WHERE schemaname = $1
		AND tablename !~ 'event|deletions|watchers|leader|replica|outcomes' ORDER BY 1`, c.server.DB.Schema()) {
		rows = append(rows, c.sql(`SELECT (to_jsonb(t) - 'epoch' - 'state_epoch' - 'settled_epoch' - 'swept_at')::text FROM cairn.`+table+` t ORDER BY 1`)...)
	}
	return rows
}

func (s stocked) refuses(route, body string, status int, pattern string) {
	s.t.Helper()
	failed := s.t.Failed()
	s.send(s.ids.Replace(route), body).Refused(status, pattern)
	if s.t.Failed() && !failed {
		s.t.Logf("the body was %.200q", body)
	}
}

// nested is an object that has the value at a dotted path.
func nested(path, value string) string {
	for _, key := range slices.Backward(strings.Split(path, ".")) {
		value = string(jsonx.Object{key: json.RawMessage(value)}.JSON())
	}
	return value
}

func TestWrongFieldIsNamed(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	for route, body := range routeBodies {
		for field, refused := range body.fields {
			for _, value := range refused {
				s.refuses(route, merge(body.fine, nested(field, value)), 422, "^"+regexp.QuoteMeta(field)+`\S*: \w+ .+`)
			}
		}
	}
}

func TestOneWrongRunRefusesItsBatch(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	after := func(changes string) string { return "[" + newRun.fine + "," + merge(newRun.fine, changes) + "]" }
	for field, refused := range runFields.and(fields{"thread_id": badID}) {
		s.refuses("POST /runs/batch", after(nested(field, refused[0])), 422, `^body\[1\]\.`+regexp.QuoteMeta(field))
	}
	for _, body := range []string{`[]`, `{}`, `[null]`, `[1]`} {
		s.refuses("POST /runs/batch", body, 422, "^body")
	}
	s.refuses("POST /runs/batch", after(`{"assistant_id":"nobody"}`), 404, "nobody")
	s.refuses("POST /runs/batch", after(`{"thread_id":"`+nobody+`"}`), 404, nobody)
}

func TestBodyIsNotAJSONObject(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	for route := range routeBodies {
		for _, tc := range []struct{ body, cause string }{
			{`{`, "not JSON"},
			{`{} {}`, "not JSON"},
			{`a=1`, "not JSON"},
			{"{\"a\": \"\x00\"}", "not JSON"},
			{`{"a": "\u12"}`, "not JSON"},
			{"{\"a\": \"\xff\"}", "not UTF-8"},
			{"\xff\xfe{\x00}\x00", "not UTF-8"},
			{`{"a": NaN}`, "NaN"},
			{`{"a": -Infinity}`, "Infinity"},
			{strings.Repeat("[", 201) + strings.Repeat("]", 201), "deep"},
			{strings.Repeat("[", 50_000), "deep"},
			{`"a"`, "expected"},
			{`1`, "expected"},
		} {
			s.refuses(route, tc.body, 422, "^body: .*"+tc.cause)
		}
		s.refuses(route, strings.Repeat(" ", 100_000)+"{}", 413, "^body: .*100000")
	}
}

func TestEmptyBodyNamesWhatIsRequired(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	required := map[string]string{
		"POST /assistants":                           "graph_id",
		"POST /assistants/{assistant_id}/latest":     "version",
		"POST /threads/{thread_id}/state/checkpoint": "checkpoint",
		"POST /runs/cancel":                          "status",
		"POST /runs/batch":                           "body",
		"POST /runs/retry":                           "run_ids",
	}
	for _, route := range runRoutes {
		required[route] = "assistant_id"
	}
	for route, field := range required {
		for _, body := range []string{"", "null", "{}"} {
			s.refuses(route, body, 422, field)
		}
	}
}

func TestWrongQueryParameterIsNamed(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	for route, names := range routeQueries {
		for _, name := range names {
			for _, value := range []string{"nope", "-1", "1e999", "%00", "%ff", "%7B%7D", strings.Repeat("9", 30)} {
				s.refuses(route+"?"+name+"="+value, "", 422, "^"+name)
			}
		}
	}
	s.refuses("GET /threads/{thread_id}/runs?limit=%zz", "", 422, "^query")
}

func TestWrongIDInThePath(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	for _, route := range slices.AppendSeq(slices.Collect(maps.Keys(routeBodies)), maps.Keys(routeQueries)) {
		for _, match := range regexp.MustCompile(`\{(\w+)_id\}`).FindAllStringSubmatch(route, -1) {
			parameter, resource, status := match[0], match[1], 422
			// An assistant may go by its graph's id, and a checkpoint's id is the engine's to choose.
			if resource == "assistant" || resource == "checkpoint" {
				status = 404
			}
			for _, value := range []string{"nope", "%00", "%ff", "a%2Fb", "%7B%22$ne%22:1%7D", "'%20OR%201=1", strings.Repeat("a", 5000)} {
				s.refuses(strings.Replace(route, parameter, value, 1), routeBodies[route].fine, status, resource)
			}
			for _, value := range []string{nobody, nilUUID} {
				s.refuses(strings.Replace(route, parameter, value, 1), routeBodies[route].fine, 404, "not found|nothing has")
			}
		}
	}
}

func TestWrongRoutesHeadersAndNames(t *testing.T) {
	t.Parallel()
	s := startStocked(t)
	s.refuses("GET /nope%ff%00", "", 404, "no route")
	s.refuses("PUT /threads", "", 405, "PUT")
	for _, path := range []string{"/threads/{thread_id}/stream", "/threads/{thread_id}/runs/{run_id}/stream"} {
		for _, value := range []string{"nope", "\xff", strings.Repeat("9", 30)} {
			s.With("Last-Event-ID", value).Get(s.ids.Replace(path)).Refused(422, "^Last-Event-ID")
		}
	}
	s.With("Last-Event-ID", "nope").Post("/runs/stream", newRun.fine).Refused(422, "^Last-Event-ID")

	s.refuses("POST /assistants/{assistant_id}/latest", `{"version":7}`, 404, "version")
	for _, body := range []string{`{"values":{}}`, `{"as_node":"a"}`} {
		s.refuses("PATCH /threads/{thread_id}/state", body, 422, "use POST")
	}
	s.refuses("POST /runs/crons", with(newCron.fine, "thread_id", s.ids.Replace("{thread_id}")), 422, `/threads/\{thread_id\}/runs/crons`)
	s.refuses("POST /threads/{thread_id}/state", `{"values":"a"}`, 422, "^values: .+Error")
}
