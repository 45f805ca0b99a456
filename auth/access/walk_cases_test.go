package access_test

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

// routeCase is a valid request that is aimed at Alice's data.
// Names in braces, in the path, the query or the body, stand for the values of a world.
type routeCase struct {
	// route is set by allCases.
	route       string
	query, body string
	// ids has other names for the path's parameters.
	ids map[string]string
	// bobGets checks what a second user gets, which must differ from what Alice gets. If it is nil, he must be refused.
	bobGets func(testserver.Response) bool
	// anyAnswer says that a second user is served, and that only Alice's secrets and ids must be missing.
	anyAnswer bool
	// repeats names an id of the request that a second user's answer has, because it reports on each id that was sent.
	repeats string
	// spends says that Alice's data is no longer fit for the other cases afterwards.
	spends             bool
	public, adminsOnly bool
	// alicesStatus is for a request that even she is refused.
	alicesStatus int
}

type cases []routeCase

// gets checks the JSON at a gjson path.
func gets(path, want string) func(testserver.Response) bool {
	return func(response testserver.Response) bool { return isJSON(response.Get(path), want) }
}

const (
	theft          = `{"metadata":{"owner":"bob","taken":true}}`
	hers           = `{"metadata":{"secret":"` + secret + `"}}`
	moreNotes      = `{"assistant_id":"agent","input":{"notes":["more"]},"if_not_exists":"create"}`
	herAssistant   = `{"assistant_id":"{assistant_id}","input":{}}`
	disabled       = `{"schedule":"0 0 1 1 *","enabled":false}`
	note           = `{"namespace":["memories"],"key":"note"}`
	nextCheckpoint = `{"parent_checkpoint_id":"{plain_checkpoint_id}","values":{}}`
	listTools      = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
)

var (
	public, refused = cases{{public: true, anyAnswer: true}}, cases{{}}
	noItems, zero   = gets("@this", "[]"), gets("@this", "0")
	ofWaitingRun    = map[string]string{"thread_id": "busy_thread_id", "run_id": "waiting_run_id"}
	ofPlainThread   = map[string]string{"thread_id": "plain_thread_id", "checkpoint_id": "plain_checkpoint_id"}
	// Alice's assistant is "Untitled".
	toolCases = cases{
		{body: listTools, bobGets: func(r testserver.Response) bool { return !strings.Contains(r.Body, "Untitled") }},
		{
			body:    `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"Untitled","arguments":{}}}`,
			bobGets: func(r testserver.Response) bool { return r.Get("error").Exists() },
		},
	}
)

// routeCases must have every route of the router.
var routeCases = map[string]cases{
	"GET /":             public,
	"GET /ok":           public,
	"HEAD /ok":          public,
	"GET /ready":        public,
	"GET /info":         public,
	"GET /whoami":       public,
	"GET /openapi.json": public,
	"GET /docs":         public,
	"GET /docs/{file}":  public,
	"GET /console":      public,
	"GET /console/*":    public,

	"POST /ui/{namespace}":       {{body: `{"name":"card"}`, anyAnswer: true}},
	"GET /ui/{namespace}/{file}": public,
	"GET /metrics":               {{adminsOnly: true}},
	"GET /releases":              {{adminsOnly: true}},
	"POST /releases/use":         {{adminsOnly: true, body: `{"release":"none"}`, alicesStatus: http.StatusNotFound}},
	"POST /releases/ramp":        {{adminsOnly: true, body: `{"release":"none","percent":1}`, alicesStatus: http.StatusNotFound}},
	"POST /releases/reset":       {{adminsOnly: true}},
	"GET /stats":                 {{bobGets: gets("[threads.@values.#(>0)#,queue.scheduled]", "[[],0]")}},
	"GET /stats/storage":         {{bobGets: gets("threads", "0")}},
	"POST /mcp":                  toolCases,
	"POST /mcp/":                 toolCases,

	"POST /assistants":                                     {{body: `{"assistant_id":"{assistant_id}","graph_id":"agent","if_exists":"do_nothing"}`}},
	"POST /assistants/search":                              {{body: hers, bobGets: noItems}},
	"POST /assistants/count":                               {{body: hers, bobGets: zero}},
	"GET /assistants/{assistant_id}":                       refused,
	"PATCH /assistants/{assistant_id}":                     {{body: theft, spends: true}},
	"DELETE /assistants/{assistant_id}":                    {{query: "?delete_threads=true", spends: true}},
	"GET /assistants/{assistant_id}/graph":                 refused,
	"GET /assistants/{assistant_id}/schemas":               refused,
	"GET /assistants/{assistant_id}/subgraphs":             refused,
	"GET /assistants/{assistant_id}/subgraphs/{namespace}": refused,
	"POST /assistants/{assistant_id}/versions":             refused,
	"POST /assistants/{assistant_id}/latest":               {{body: `{"version":1}`}},

	"POST /threads":                     {{body: `{"thread_id":"{thread_id}","if_exists":"do_nothing"}`}},
	"POST /threads/search":              {{bobGets: noItems}, {body: `{"ids":["{thread_id}"]}`, bobGets: noItems}},
	"POST /threads/count":               {{body: `{"values":{"notes":["` + secret + `"]}}`, bobGets: zero}},
	"POST /threads/prune":               {{body: `{"thread_ids":["{thread_id}"]}`, bobGets: gets("@this", `{"pruned_count":0}`), spends: true}},
	"GET /threads/{thread_id}":          refused,
	"PATCH /threads/{thread_id}":        {{body: theft, spends: true}},
	"DELETE /threads/{thread_id}":       {{spends: true}},
	"POST /threads/{thread_id}/copy":    refused,
	"GET /threads/{thread_id}/storage":  refused,
	"GET /threads/{thread_id}/stream":   refused,
	"GET /threads/{thread_id}/timeline": refused,
	"POST /threads/{thread_id}/verify":  {{body: `{"load":true}`}},
	"POST /threads/{thread_id}/restore": {{body: `{"checkpoint_id":"{checkpoint_id}"}`}},
	"GET /threads/{thread_id}/export":   refused,
	"POST /threads/import": {
		{body: "{archive}", query: "?thread_id={unused}", anyAnswer: true, spends: true},
		{body: "{archive}", query: "?thread_id={thread_id}", alicesStatus: http.StatusConflict},
	},

	"GET /threads/{thread_id}/state":                       refused,
	"GET /threads/{thread_id}/state/{checkpoint_id}":       refused,
	"POST /threads/{thread_id}/state/checkpoint":           {{body: `{"checkpoint":{"checkpoint_id":"{checkpoint_id}"}}`}},
	"POST /threads/{thread_id}/state":                      {{body: `{"values":{"notes":["edited"]}}`, spends: true}},
	"PATCH /threads/{thread_id}/state":                     {{body: theft, spends: true}},
	"GET /threads/{thread_id}/history":                     refused,
	"POST /threads/{thread_id}/history":                    refused,
	"GET /threads/{thread_id}/checkpoints":                 {{ids: ofPlainThread}},
	"GET /threads/{thread_id}/checkpoints/{checkpoint_id}": {{ids: ofPlainThread}},
	"POST /threads/{thread_id}/checkpoints":                {{body: nextCheckpoint, ids: ofPlainThread, spends: true}},
	"PUT /threads/{thread_id}/checkpoints/{checkpoint_id}": {
		{body: nextCheckpoint, ids: map[string]string{"thread_id": "plain_thread_id", "checkpoint_id": "unused"}, spends: true},
	},

	"POST /runs":        {{body: herAssistant}},
	"POST /runs/stream": {{body: herAssistant}},
	"POST /runs/wait":   {{body: herAssistant}},
	"POST /runs/batch": {
		{body: "[" + moreNotes + "," + herAssistant + "]"},
		{body: "[" + moreNotes + "," + join(moreNotes, `{"thread_id":"{thread_id}"}`) + "]", spends: true},
	},
	"POST /runs/search": {{bobGets: noItems}, {body: `{"run_id":"{run_id}"}`, bobGets: noItems}},
	"POST /runs/cancel": {
		{body: `{"thread_id":"{busy_thread_id}","run_ids":["{waiting_run_id}"]}`, spends: true},
		{body: `{"status":"all"}`, anyAnswer: true, spends: true},
	},
	"POST /runs/retry": {
		{body: `{"graph_id":"agent"}`, bobGets: gets("runs", "[]"), spends: true},
		{body: `{"run_ids":["{failed_run_id}"]}`, bobGets: gets("runs.0.[reason,thread_id]", `["not_found",null]`), repeats: "failed_run_id", spends: true},
	},
	"GET /runs/{run_id}/stream":             {{}, {ids: map[string]string{"run_id": "stateless_run_id"}}},
	"POST /threads/{thread_id}/runs":        {{body: moreNotes, spends: true}},
	"POST /threads/{thread_id}/runs/stream": {{body: moreNotes, spends: true}},
	"POST /threads/{thread_id}/runs/wait": {
		{body: moreNotes, spends: true},
		{body: join(moreNotes, `{"multitask_strategy":"rollback"}`), ids: ofWaitingRun, spends: true},
	},
	"GET /threads/{thread_id}/runs":                  refused,
	"GET /threads/{thread_id}/runs/{run_id}":         refused,
	"DELETE /threads/{thread_id}/runs/{run_id}":      {{spends: true}},
	"GET /threads/{thread_id}/runs/{run_id}/join":    refused,
	"GET /threads/{thread_id}/runs/{run_id}/stream":  {{query: "?cancel_on_disconnect=true"}},
	"POST /threads/{thread_id}/runs/{run_id}/cancel": {{ids: ofWaitingRun, spends: true}},

	// The commands and the WebSocket are tried with commandCases.
	"POST /threads/{thread_id}/commands":      {{body: command("state.get", "{}"), bobGets: gets("type", `"error"`)}},
	"POST /threads/{thread_id}/stream/events": {{body: `{"channels":["values"]}`}},
	"GET /threads/{thread_id}/stream/events":  {},

	"POST /runs/crons":                     {{body: join(herAssistant, disabled)}},
	"POST /threads/{thread_id}/runs/crons": {{body: join(plainRun, disabled)}},
	"POST /runs/crons/search":              {{bobGets: noItems}},
	"POST /runs/crons/count":               {{bobGets: zero}},
	"POST /runs/crons/preview":             {{body: yearly, anyAnswer: true}},
	"GET /runs/crons/{cron_id}":            refused,
	"PATCH /runs/crons/{cron_id}":          {{body: theft, spends: true}, {body: `{"input":{}}`}},
	"DELETE /runs/crons/{cron_id}":         {{spends: true}},

	// In the Store, Bob has namespaces of his own under the same names.
	"GET /store/items": {
		{query: "?namespace=memories&key=note", bobGets: gets("@this", "null")},
		{query: "?namespace={home}.memories&key=note", anyAnswer: true},
	},
	"POST /store/items/search": {{bobGets: gets("@this", `{"items":[]}`)}, {body: `{"namespace_prefix":["{home}"]}`, anyAnswer: true}},
	"POST /store/namespaces":   {{bobGets: gets("@this", `{"namespaces":[]}`)}},
	"PUT /store/items":         {{body: join(note, `{"value":{}}`), anyAnswer: true, spends: true}},
	"DELETE /store/items":      {{body: note, anyAnswer: true, spends: true}},
}

// commandCases are sent in order, over HTTP and over the WebSocket, to a thread that waits for an answer.
var commandCases = []struct{ method, params string }{
	{"subscription.subscribe", `{"channels":["values"]}`},
	{"state.get", `{}`},
	{"state.listCheckpoints", `{}`},
	{"agent.getTree", `{}`},
	{"input.respond", `{"interrupt_id":"{interrupt_id}","response":"yes"}`},
	{"run.start", plainRun},
	{"state.fork", `{"checkpoint_id":"{checkpoint_id}"}`},
}

// allCases has the cases that spend Alice's data last. They also give Bob data of his own, which his searches would find.
func allCases() (all cases) {
	for _, spends := range []bool{false, true} {
		for _, route := range slices.Sorted(maps.Keys(routeCases)) {
			for _, c := range routeCases[route] {
				if c.route = route; c.spends == spends {
					all = append(all, c)
				}
			}
		}
	}
	return all
}
