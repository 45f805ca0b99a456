package api_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

func namesOf(events []testserver.Event) (names []string) {
	for _, event := range events {
		names = append(names, event.Name)
	}
	return names
}

func TestRunRoutes(t *testing.T) {
	t.Parallel()
	start(t, testserver.Options{Env: map[string]string{"CAIRN_HEARTBEAT_SECONDS": "0.05"}}).run(map[string]func(*testing.T, client){
		"list, get and delete": func(t *testing.T, c client) {
			thread := c.newThread("", "agent", "fail")
			runs := c.Get(thread + "/runs").Has(`{"#.status":["error","success"]}`)
			c.Get(thread + "/runs?status=success&select=status").Is(`[{"status":"success"}]`)
			c.Get(thread + "/runs?limit=1&select=priority&select=refused_resume&select=langsmith_session_name").
				Is(`[{"priority":0,"refused_resume":false,"langsmith_session_name":null}]`)
			c.Get(thread + "/runs?limit=1&offset=1").Is(runs.Get("[1]").Raw)
			run := thread + "/runs/" + runs.Get("0.run_id").Str
			c.Get(run).Is(runs.Get("0").Raw)
			c.Get(run + "/join").Has(`{"__error__.error":"PermissionError"}`)
			c.delete(run)
			c.Get(run).Want(404)
		},
		"a client cannot name a cron": func(_ *testing.T, c client) {
			for _, settings := range []string{`{"context":{"cron_id":"mine","a":1}}`, `{"config":{"configurable":{"cron_id":"mine","a":1}}}`} {
				run := c.Post("/runs", merge(laterRun, settings)).Has(`{"kwargs.context":{"a":1},"kwargs.config.configurable.a":1}`)
				lacks(c.t, run.Body, "cron_id")
			}
		},
		"a stream has the modes that were asked for": func(t *testing.T, c client) {
			stream := c.Open(http.MethodPost, "/runs/stream", `{"assistant_id":"steps","input":{},"stream_mode":["updates"]}`)
			equal(t, "Content-Type", stream.OK().Header.Get("Content-Type"), "text/event-stream; charset=utf-8")
			events := stream.Events()
			equal(t, "the events", namesOf(events), []string{"metadata", "updates", "updates", "updates"})
			equal(t, "the last update", events[3].Data, `{"step":{"node":"c"}}`)
		},
		"a comment closes a run's stream": func(t *testing.T, c client) {
			streamed := c.Post("/runs/stream", quickRun).OK()
			_, end, _ := strings.Cut(strings.ReplaceAll(streamed.Body, ": heartbeat\n", ""), "\n\n: end ")
			line, _, _ := strings.Cut(end, "\n")
			equal(t, "what it says", line, `{"run_id":"`+idOf(streamed.Header.Get("Content-Location"))+`","status":"success"}`)
		},
		"a stream ends with its run's error": func(t *testing.T, c client) {
			events := c.Open(http.MethodPost, "/runs/stream", `{"assistant_id":"fail","input":{}}`).Events()
			equal(t, "the events", namesOf(events), []string{"metadata", "error"})
			equal(t, "the error", events[1].Get("error").Str, "PermissionError")
		},
		"a thread's stream shows each of its runs": func(t *testing.T, c client) {
			thread := c.newThread("")
			stream := c.Open(http.MethodGet, thread+"/stream?stream_modes=lifecycle&stream_modes=state_update", nil)
			for range 2 {
				run := c.Post(thread+"/runs", quickRun).OK().Get("run_id").Str
				for event, ok := stream.Next(); event.Get("status").Str != "run_done" || event.Get("run_id").Str != run; event, ok = stream.Next() {
					if !ok || event.Name == "values" {
						t.Fatalf("got %v before the end of run %s", event, run)
					}
				}
			}
		},
		"a thread's stream shows an empty state after its first run is rolled back": func(t *testing.T, c client) {
			thread := c.newThread("")
			stream := c.Open(http.MethodGet, thread+"/stream?stream_modes=lifecycle&stream_modes=state_update", nil)
			run := c.Post(thread+"/runs", `{"assistant_id":"hold","input":{}}`).OK().Get("run_id").Str
			stream.Next() // The run has started.
			c.Post(thread+"/runs/"+run+"/cancel?action=rollback", nil).Want(202)
			event, _ := stream.Next()
			equal(t, "the event", event.Name, "state_update")
			equal(t, "its state", event.Get("[values,next,interrupts]").Raw, `[{},[],[]]`)
		},
		"a run is cancelled when its client leaves, if it asked for that": func(t *testing.T, c client) {
			thread := c.newThread("")
			stream := c.Open(http.MethodPost, thread+"/runs/stream", `{"assistant_id":"hold","input":{},"on_disconnect":"cancel"}`)
			stream.Next()
			stream.Close()
			eventually(t, "the cancel", func() bool { return c.Get(thread+"/runs").Get("0.status").Str == "interrupted" })
		},
	})
}

// A request with if_checkpoint_id was made for one state, and never acts on another.
func TestIfCheckpointID(t *testing.T) {
	t.Parallel()
	at := func(id string) string { return with(quickRun, "if_checkpoint_id", id) }
	head := func(c client, thread string) string { return c.Get(thread + "/state").OK().Get("checkpoint_id").Str }
	startDefault(t).run(map[string]func(*testing.T, client){
		"the empty string stands for a thread without checkpoints": func(t *testing.T, c client) {
			thread := c.newThread("")
			c.Post(thread+"/runs/wait", at(nobody)).Want(409)
			c.Post(thread+"/runs/wait", at("")).OK()
			c.Post(thread+"/runs/wait", at("")).Want(409)

			const unmade = "/threads/" + nobody
			c.Post(unmade+"/runs", with(at(head(c, thread)), "if_not_exists", "create")).Want(409)
			c.Get(unmade).Want(404)
			c.Post(unmade+"/runs", with(at(""), "if_not_exists", "create")).OK()
		},
		"the head counts, and not an outdated stored state": func(t *testing.T, c client) {
			thread := c.newThread("", "agent")
			old, stored := head(c, thread), c.sql(`SELECT encode(state, 'hex') FROM cairn.threads WHERE thread_id = $1`, idOf(thread))
			c.Post(thread+"/runs/wait", quickRun).OK()
			c.sql(`UPDATE cairn.threads SET state = decode($1, 'hex'), state_epoch = 1 WHERE thread_id = $2`, stored[0], idOf(thread))
			c.Post(thread+"/runs", at(old)).Want(409)
			c.Post(thread+"/runs", at(head(c, thread))).OK()
		},
		"a repeated key gets its first result": func(t *testing.T, c client) {
			thread, once := c.newThread("", "ask"), c.keyed()
			body := at(head(c, thread))
			first := once.Post(thread+"/runs/wait", body).OK()
			once.Post(thread+"/runs/wait", body).Is(first.Body)
			c.Get(thread + "/runs").Has(`{"#":2}`)
			c.history(thread).Has(`{"#":2}`)
		},
		"batches and commands take it": func(t *testing.T, c client) {
			thread, other := c.newThread("", "agent"), c.newThread("")
			c.Post("/runs/batch", "["+with(quickRun, "thread_id", idOf(other))+","+with(at(""), "thread_id", idOf(thread))+"]").Want(409)
			c.Get(other + "/runs").Is(`[]`)
			contains(t, c.Post(thread+"/commands", `{"id":1,"method":"run.start","params":`+at("")+`}`).Get("message").Raw, `"if_checkpoint_id:`)
			c.Get(thread + "/runs").Has(`{"#":1}`)
		},
		"stateless runs and crons refuse it": func(t *testing.T, c client) {
			thread := c.newThread("")
			c.Post("/runs", at("")).Refused(422, "^if_checkpoint_id:")
			c.Post(thread+"/runs/crons", merge(rareCron, at(""))).Refused(422, "^if_checkpoint_id:")
			c.patch(c.newCron(thread, `{}`), at("")).Refused(422, "^if_checkpoint_id:")
		},
	})
}
