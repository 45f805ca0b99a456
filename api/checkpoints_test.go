package api_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

// agent is a program elsewhere that keeps its checkpoints in a thread.
type agent struct {
	client
	thread, path string
	// head is JSON: the id of the last checkpoint that put stored, or null.
	head string
}

func newAgent(c client) *agent {
	thread := c.newThread("")
	return &agent{c, thread, thread + "/checkpoints", "null"}
}

func (a *agent) offer(body string) testserver.Response {
	a.t.Helper()
	return a.Post(a.path, merge(`{"parent_checkpoint_id":`+a.head+`}`, body))
}

func (a *agent) put(body string) testserver.Response {
	a.t.Helper()
	stored := a.offer(body).OK()
	a.head = stored.Get("checkpoint_id").Raw
	return stored
}

func (a *agent) lists(query string, want ...testserver.Response) {
	a.t.Helper()
	var bodies []string
	for _, checkpoint := range want {
		bodies = append(bodies, checkpoint.Body)
	}
	a.Get(a.path + query).Is("[" + strings.Join(bodies, ",") + "]")
}

func TestPlainCheckpoints(t *testing.T) {
	t.Parallel()
	startDefault(t).run(map[string]func(*testing.T, client){
		"put, get and list": func(t *testing.T, c client) {
			a := newAgent(c)
			a.Get(a.path + "/latest").Want(404)
			a.lists("")
			kept := with(`{}`, "kept", strings.Repeat("x", 5000))
			odd := merge(kept, `{"nul\u0000":"a\u0000b\n","big":1208925819614629174706176,"none":null,"":{"lc":1,"type":"secret","id":["HOME"]}}`)
			version := `{"cairn_version":` + c.Get("/info").Get("version").Raw + `}`

			first := a.put(`{"values":` + with(kept, "dropped", 1) + `,"metadata":{"step":0,"cairn_version":"forged"}}`).
				Has(`{"values":` + with(kept, "dropped", 1) + `,"parent_checkpoint_id":null,"metadata":` + with(version, "step", 0) + `}`)
			second := a.put(`{"values":` + odd + `,"checkpoint_id":"z/é ?"}`).
				Has(`{"values":` + odd + `,"parent_checkpoint_id":` + first.Get("checkpoint_id").Raw + `,"metadata":` + version + `}`)
			third := a.put(`{"values":{},"checkpoint_id":"a"}`).Has(`{"values":{},"parent_checkpoint_id":"z/é ?","metadata":` + version + `}`)
			for _, stored := range []testserver.Response{first, second, third} {
				a.Get(a.path + "/" + url.PathEscape(stored.Get("checkpoint_id").Str)).Is(stored.Body)
			}
			a.Get(a.path + "/latest").Is(third.Body)
			a.lists("", third, second, first)
			a.lists("?before=a&limit=1", second)
			a.Get(a.path + "/unknown").Want(404)
			a.Get(a.path + "?before=unknown").Want(404)
			a.Post("/threads/"+nobody+"/checkpoints", `{"values":{}}`).Want(404)
		},
		"the parent must be the head": func(t *testing.T, c client) {
			a := newAgent(c)
			a.offer(`{"values":{},"parent_checkpoint_id":"none yet"}`).Want(409)
			first, second := a.put(`{"values":{"n":1}}`), a.put(`{"values":{"n":2}}`)
			for _, stale := range []string{"null", first.Get("checkpoint_id").Raw} {
				a.offer(`{"values":{"n":3},"parent_checkpoint_id":`+stale+`}`).Refused(409, second.Get("checkpoint_id").Str)
			}
			rivals := together(8, func(i int) testserver.Response { return a.offer(fmt.Sprintf(`{"values":{"rival":%d}}`, i)) })
			a.lists("", rivals[onlyWinner(t, rivals, 200, 409)], second, first)
		},
		"a put with an id is safe to repeat": func(t *testing.T, c client) {
			const body = `{"parent_checkpoint_id":null,"values":{"n":1}}`
			a := newAgent(c)
			put := func(changes string) testserver.Response { return a.Do("PUT", a.path+"/one", merge(body, changes)) }
			first := put(`{}`).OK()
			// A crash between the checkpoint's commit and the row's leaves the row like this.
			c.sql(`UPDATE cairn.threads SET state = NULL, state_code = '', state_epoch = 0 WHERE thread_id = $1`, idOf(a.thread))
			a.Get(a.path + "/latest").Is(first.Body)
			put(`{}`).Is(first.Body)
			a.Get(a.thread).Has(`{"values":{"n":1}}`)
			second := a.put(`{"values":{"n":2},"parent_checkpoint_id":"one"}`)
			put(`{}`).Is(first.Body)
			put(`{"metadata":{"cairn_version":"0"}}`).Is(first.Body)
			put(`{"values":{"n":9}}`).Want(409)
			a.lists("", second, first)
		},
		"bad input stores nothing": func(t *testing.T, c client) {
			a := newAgent(c)
			for body, field := range map[string]string{
				`{}`:                         "values",
				`{"values":[1]}`:             "values",
				`{"values":{},"metadata":1}`: "metadata",
				`{"values":{},"parent_checkpoint_id":{"$ne":null}}`: "parent_checkpoint_id",
				`{"values":{},"parent_checkpoint_id":""}`:           "parent_checkpoint_id",
				`{"values":{},"checkpoint_id":"b"}`:                 "checkpoint_id",
			} {
				a.Do("PUT", a.path+"/a", body).Refused(422, "^"+field+":")
			}
			for _, id := range []string{"latest", "a%00", "%ff", strings.Repeat("x", 201)} {
				a.Do("PUT", a.path+"/"+id, `{"values":{}}`).Refused(422, "^checkpoint_id:")
			}
			a.lists("")
		},
		"a thread is either a graph's or plain": func(t *testing.T, c client) {
			a := newAgent(c)
			a.put(`{"values":{"n":1}}`)
			a.Post(a.thread+"/runs", quickRun).Refused(400, "plain JSON")
			a.Post(a.thread+"/state", `{"values":{}}`).Refused(400, "plain JSON")

			path := c.newThread("", "steps") + "/checkpoints"
			listed := c.Get(path).Has(`{"#.values.node":["c","b","a"]}`)
			c.Get(path + "/latest").Is(listed.Get("0").Raw)
			c.Get(path + "/" + listed.Get("1.checkpoint_id").Str).Is(listed.Get("1").Raw)
			c.Post(path, `{"values":{},"parent_checkpoint_id":`+listed.Get("0.checkpoint_id").Raw+`}`).Want(400)
		},
		"a restore goes back to an earlier one": func(t *testing.T, c client) {
			a := newAgent(c)
			a.put(`{"values":{"n":1},"checkpoint_id":"one"}`)
			a.put(`{"values":{"n":2},"checkpoint_id":"two"}`)
			a.Post(a.thread+"/verify", nil).Has(`{"ok":true,"checkpoints":2,"head_checkpoint_id":"two","head_intact":true}`)
			a.Post(a.thread+"/restore", `{"checkpoint":"one"}`).Refused(422, "^checkpoint: this route takes only checkpoint_id")
			a.Post(a.thread+"/restore?checkpoint_id=one", nil).Refused(422, "it belongs in the body")
			a.Post(a.thread+"/restore", `{"checkpoint_id":""}`).Refused(422, "it is empty")
			a.Post(a.thread+"/restore", `{"checkpoint_id":"one"}`).Has(`{"restored":true,"checkpoint_id":"one","previous_checkpoint_id":"two"}`)
			a.Get(a.path + "/latest").Has(`{"checkpoint_id":"one","values":{"n":1},"metadata.cairn_restore.reason":"request"}`)
		},
		"an export can be imported under another id": func(t *testing.T, c client) {
			a, id := newAgent(c), uuid.NewString()
			a.put(`{"values":{"n":1}}`)
			archive := a.Get(a.thread + "/export").OK()
			contains(t, archive.Header.Get("Content-Disposition"), idOf(a.thread)+".cairn")
			a.Post("/threads/import", archive.Body).Want(409)
			a.Post("/threads/import?thread_id="+id, archive.Body).Has(`{"thread_id":"` + id + `","values":{"n":1}}`)
			a.Post("/threads/import", "not an archive").Want(422)
		},
	})
}
