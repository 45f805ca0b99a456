package access_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth/authtest"
)

// TestEachRouteRaisesItsEvents uses handlers that return no filter, so that every read which stands in for one is raised too.
// The cases share their resources, and run in order.
func TestEachRouteRaisesItsEvents(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada := s.as(t, "ada", rules{"*": authtest.NoFilter})
	thread, plain := ada.thread("a note"), ada.thread()
	ids := strings.NewReplacer(
		"$thread", idOf(thread), "$THREAD", strings.ToUpper(idOf(thread)), "$plain", idOf(plain), "$new", uuid.NewString(), "$other", uuid.NewString(),
		"$assistant", ada.assistant(), "$default", ada.Get("/assistants/agent").OK().Get("assistant_id").Str,
		"$run", idOf(ada.run(thread, plainRun, delayed)), "$cron", idOf(ada.cron("", plainRun, yearly)),
	)
	const (
		ofThread, ofAssistant, ofCron = `{"thread_id":"$thread"}`, `{"assistant_id":"$assistant"}`, `{"cron_id":"$cron"}`
		ofRun, ofPlain                = `{"thread_id":"$thread","run_id":"$run"}`, `{"thread_id":"$plain"}`
		metadata, page, item          = `{"metadata":{"m":1}}`, `{"limit":10,"offset":0}`, `{"namespace":["a","b"],"key":"k"}`
	)
	// An event has the members that its value must have. Refusing one that is marked with ~ hides resources, and does not fail the request.
	type event struct{ name, value string }
	type events []event
	readsThread, readsAssistant, readsCron := event{"~threads.read", ofThread}, event{"~assistants.read", ofAssistant}, event{"~crons.read", ofCron}
	readsAny := event{"~threads.read", `{"thread_id":null}`}

	for _, tc := range []struct {
		route, body string
		raises      events
	}{
		{"POST /threads", join(`{"thread_id":"$new"}`, metadata), events{{"threads.create", join(`{"thread_id":"$new","if_exists":"raise"}`, metadata)}}},
		{"POST /threads", join(ofThread, `{"if_exists":"do_nothing"}`), events{{"threads.create", `{"if_exists":"do_nothing"}`}, readsThread}},
		{"GET /threads/$THREAD", "", events{{"threads.read", ofThread}}},
		{"PATCH /threads/$thread", metadata, events{{"threads.update", join(ofThread, metadata)}, readsThread}},
		{"PATCH /threads/$thread/state", metadata, events{{"threads.update", join(ofThread, metadata)}, readsThread}},
		{"POST /threads/search", `{"ids":["$thread"]}`, events{{"threads.search", join(`{"ids":["$thread"],"status":null,"values":{}}`, page)}, readsAny, readsThread}},
		{"POST /threads/count", metadata, events{{"threads.search", metadata}, readsAny}},
		{"GET /stats", "", events{{"threads.search", page}, readsAny}},
		{"GET /stats/storage", "", events{{"threads.search", page}, readsAny}},
		{"GET /threads/$thread/state", "", events{{"threads.read", ofThread}}},
		{"GET /threads/$thread/history", "", events{{"threads.read", ofThread}}},
		{"GET /threads/$thread/export", "", events{{"threads.read", ofThread}}},
		{"POST /threads/$plain/checkpoints", `{"values":{}}`, events{{"threads.update", ofPlain}, {"~threads.read", ofPlain}}},
		{"POST /threads/$thread/commands", command("state.get", "{}"), events{{"~threads.read", ofThread}}},

		{"GET /threads/$thread/runs?limit=3", "", events{{"threads.search", join(ofThread, `{"limit":3}`)}, readsThread}},
		{"POST /runs/search", `{"run_id":"$run"}`, events{{"threads.search", page}, readsAny, readsThread}},
		{"GET /threads/$thread/runs/$run", "", events{{"threads.read", ofRun}}},
		{"POST /threads/$thread/runs/$run/cancel?wait=1", "", events{{"threads.update", join(ofRun, `{"action":"interrupt"}`)}, readsThread}},
		{"GET /runs/$run/stream", "", events{{"threads.read", ofRun}}},
		{"GET /threads/$thread/runs/$run/join?cancel_on_disconnect=1", "", events{{"threads.read", ofRun}, {"threads.update", ofRun}, readsThread}},
		{"POST /runs/cancel?action=rollback", `{"status":"pending"}`, events{{"threads.update", `{"thread_id":null,"action":"rollback"}`}, readsAny}},
		{"DELETE /threads/$thread/runs/$run", "", events{{"threads.delete", ofRun}, readsThread}},
		{"POST /threads/$thread/copy", "", events{{"threads.read", ofThread}, {"threads.create", `{"if_exists":"raise","metadata":{"m":1}}`}}},
		{"POST /threads/$thread/state", `{"values":{}}`, events{{"threads.update", ofThread}, readsThread}},
		{"POST /runs/wait", join(plainRun, metadata), events{
			{"threads.create_run", join(`{"assistant_id":"$default","thread_id":null,"status":"pending","after_seconds":0,"kwargs":{"temporary":true}}`, metadata)},
		}},
		// A run on a thread asks threads.read again when it starts. These are delayed, so that they never do.
		{"POST /threads/$thread/runs", join(ofAssistant, delayed, `{"input":{"a":1},"context":{"model":"large"},"multitask_strategy":"reject"}`), events{
			{"threads.create_run", join(ofThread, ofAssistant, `{"prevent_insert_if_inflight":true}`,
				`{"kwargs":{"input":{"a":1},"context":{"model":"large"},"config":{"configurable":{"model":"large"}},"temporary":false}}`)},
			{"assistants.read", ofAssistant}, readsThread,
		}},
		{"POST /threads/$other/runs", join(plainRun, delayed, `{"if_not_exists":"create"}`), events{
			{"threads.create_run", `{"if_not_exists":"create"}`}, {"threads.create", `{"thread_id":"$other"}`}, {"~threads.read", `{"thread_id":"$other"}`},
		}},

		{"POST /assistants", `{"graph_id":"agent","name":"n"}`, events{{"assistants.create", `{"graph_id":"agent","name":"n","config":{}}`}}},
		{"GET /assistants/agent", "", events{{"assistants.read", `{"assistant_id":"$default"}`}}},
		{"GET /assistants/$assistant/schemas", "", events{{"assistants.read", ofAssistant}}},
		{"PATCH /assistants/$assistant", metadata, events{{"assistants.update", join(ofAssistant, metadata)}, readsAssistant}},
		{"POST /assistants/$assistant/latest", `{"version":1}`, events{{"assistants.update", join(ofAssistant, `{"version":1}`)}, readsAssistant}},
		{"POST /assistants/count", `{"graph_id":"agent"}`, events{{"assistants.search", `{"graph_id":"agent"}`}, {"~assistants.read", `{"assistant_id":null}`}}},
		{"DELETE /assistants/$assistant?delete_threads=true", "", events{{"assistants.delete", ofAssistant}, readsAssistant, {"threads.delete", ofAssistant}, readsAny}},

		{"POST /threads/$plain/runs/crons", join(plainRun, yearly, `{"end_time":"2099-01-01T00:00:00Z"}`), events{
			{"crons.create", join(ofPlain, yearly, `{"cron_id":null,"user_id":"ada","end_time":"2099-01-01T00:00:00Z","payload":{"assistant_id":"agent"}}`)},
			{"threads.create_run", ofPlain}, {"~threads.read", ofPlain},
		}},
		{"GET /runs/crons/$cron", "", events{{"crons.read", ofCron}}},
		{"PATCH /runs/crons/$cron", yearly, events{{"crons.update", join(ofCron, yearly)}, readsCron}},
		{"PATCH /runs/crons/$cron", `{"input":{"a":1}}`, events{{"crons.update", ofCron}, readsCron, {"threads.create_run", `{"kwargs":{"input":{"a":1}}}`}}},
		{"POST /runs/crons/search", ofPlain, events{{"crons.search", join(ofPlain, page)}, {"~crons.read", `{"cron_id":null}`}}},
		{"DELETE /runs/crons/$cron", "", events{{"crons.delete", ofCron}, readsCron}},

		{"PUT /store/items", join(item, `{"value":{"v":1},"index":false}`), events{{"store.put", join(item, `{"value":{"v":1},"index":false}`)}}},
		{"GET /store/items?namespace=a.b&key=k", "", events{{"store.get", item}}},
		{"POST /store/items/search", `{}`, events{{"store.search", join(`{"namespace":[],"filter":null,"query":null}`, page)}}},
		{"POST /store/namespaces", `{"suffix":["b"]}`, events{{"store.list_namespaces", `{"namespace":null,"suffix":["b"],"limit":100}`}}},
		{"DELETE /store/items", item, events{{"store.delete", item}}},

		{"POST /threads/prune", `{"thread_ids":["$new"]}`, events{{"threads.delete", `{"thread_id":"$new"}`}, {"~threads.read", `{"thread_id":"$new"}`}}},
		{"DELETE /threads/$plain", "", events{{"threads.delete", ofPlain}, {"~threads.read", ofPlain}}},
	} {
		route, body := ids.Replace(tc.route), ids.Replace(tc.body)
		var want, got []string
		for _, raised := range tc.raises {
			name, onlyHides := strings.CutPrefix(raised.name, "~")
			want = append(want, name)
			if onlyHides {
				continue
			}
			if status := s.as(t, "ada", rules{"*": authtest.NoFilter, name: authtest.Deny}).send(route, body).Status; status != http.StatusForbidden {
				t.Errorf("%s: status = %d when %s is refused, want 403", tc.route, status, name)
			}
		}
		caller := s.as(t, "ada", rules{"*": authtest.NoFilter})
		if response := caller.send(route, body); response.Status >= http.StatusBadRequest {
			t.Errorf("%s: status = %d: %s", tc.route, response.Status, response.Body)
		}
		calls := caller.TakeCalls()
		for _, call := range calls {
			got = append(got, call.Resource+"."+call.Action)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s raised %q, want %q", tc.route, got, want)
			continue
		}
		for i, call := range calls {
			if value := call.Value.JSON(); !hasMembers(gjson.ParseBytes(value), gjson.Parse(ids.Replace(tc.raises[i].value))) {
				t.Errorf("%s: %s has the value %s, want it to have %s", tc.route, got[i], value, tc.raises[i].value)
			}
		}
	}
}

// hasMembers is equality, except that an object may have more members than one that is wanted, unless that is empty.
func hasMembers(got, want gjson.Result) bool {
	if !want.IsObject() || len(want.Map()) == 0 {
		return isJSON(got, want.Raw)
	}
	for name, value := range want.Map() {
		if !hasMembers(got.Get(name), value) {
			return false
		}
	}
	return true
}

func TestAHandlerSeesTheIDThatANewResourceGets(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	for route, key := range map[string]string{"POST /runs": "run_id", "POST /threads": "thread_id", "POST /assistants": "assistant_id"} {
		ada := s.as(t, "ada", nil)
		body := `{"graph_id":"agent"}`
		if key == "run_id" {
			body = plainRun
		}
		created := ada.send(route, body)
		wantAt(t, created, key, string(ada.TakeCalls()[0].Value[key]))
	}
}

func TestAnInvalidRequestReachesNoHandler(t *testing.T) {
	t.Parallel()
	s := startCustom(t)
	ada, thread := s.as(t, "ada", rules{"*": authtest.Deny}), unusedThread()
	for _, tc := range []struct{ route, body string }{
		{"POST /threads", `{"metadata":"text"}`},
		{"PATCH " + thread, `{"metadata":[]}`},
		{"PATCH " + thread + "/state", `{"values":{"a":1}}`},
		{"GET /threads/not-an-id", ""},
		{"POST /threads/search", `{"limit":0}`},
		{"POST /assistants", `{"graph_id":"agent","config":1}`},
		{"POST /runs", join(plainRun, `{"durability":"never"}`)},
		{"POST /runs/cancel?action=rollback&reason=taken", `{"status":"all"}`},
		{"POST /runs/crons", join(plainRun, yearly, member("thread_id", idOf(thread)))},
		{"PATCH /runs/crons/" + uuid.NewString(), `{"enabled":[]}`},
		{"PUT /store/items", `{"namespace":["a.b"],"key":"k","value":{}}`},
	} {
		ada.send(tc.route, tc.body).Want(http.StatusUnprocessableEntity)
		if calls := ada.TakeCalls(); calls != nil {
			t.Errorf("%s raised %v", tc.route, calls)
		}
	}
}

func TestAnyoneMayRunADefaultAssistantAndOnlyARealOne(t *testing.T) {
	t.Parallel()
	ada := startCustom(t).as(t, "ada", rules{"assistants.read": {Status: http.StatusForbidden}})
	ada.Get("/assistants/agent").Want(http.StatusForbidden)
	ada.send("POST /runs/wait", plainRun).OK()
	posing := ada.assistant(`{"metadata":{"created_by":"system"}}`)
	ada.send("POST /runs/wait", member("assistant_id", posing)).Want(http.StatusForbidden)
}

func TestAReaderCannotCancelARunByLeaving(t *testing.T) {
	t.Parallel()
	ada := startCustom(t).as(t, "ada", rules{"threads.update": authtest.Deny})
	run := ada.run(ada.thread(), plainRun, delayed)
	for _, part := range []string{"/join", "/stream"} {
		ada.Get(run + part + "?cancel_on_disconnect=1").Want(http.StatusForbidden)
	}
}
