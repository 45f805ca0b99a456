package api_test

import (
	"context"
	"testing"

	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestLangGraphConfigSetsTheDefaultAssistants(t *testing.T) {
	t.Parallel()
	options := testserver.Options{Env: map[string]string{"LANGGRAPH_AES_KEY": "0123456789abcdef"}}
	restart := func(config string) client {
		options.Env["LANGGRAPH_CONFIG"] = config
		c := start(t, options)
		options.Database = c.server.DB
		return c
	}
	const first = `{"agent": {"tags": ["t"], "context": {"model": "small"}}}`
	c := restart(first)
	c.Get("/assistants/agent").Has(`{"version":1,"config":{"tags":["t"],"configurable":{"model":"small"}},"context":{"model":"small"}}`)
	c.Post(c.newThread("")+"/runs", `{"assistant_id":"agent","input":{}}`).Has(`{"kwargs.context":{"model":"small"}}`)

	restart(`{"agent": {"configurable": {"model": "big"}}}`).Post("/assistants/agent/versions", nil).Has(`{"#.context":[{"model":"big"}]}`)
	restart("").Get("/assistants/agent").Has(`{"config":{},"context":{}}`)

	c.patch("/assistants/agent", `{"context":{"model":"mine"}}`).OK()
	restart(first).Get("/assistants/agent").Has(`{"version":2,"context":{"model":"mine"}}`)
}

func TestAReplicaCanLeaveRunsAndCronsToOthers(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{Env: map[string]string{"N_JOBS_PER_WORKER": "0", "FF_CRONS_ENABLED": "false"}})
	thread, cron := c.newThread(""), c.newCron("", `{}`)
	c.sql(`UPDATE cairn.crons SET next_run_date = now() WHERE cron_id = $1`, idOf(cron))
	c.newCron("", `{}`) // This wakes a scheduler, if there is one.
	run := thread + "/runs/" + c.Post(thread+"/runs", `{"assistant_id":"agent","input":{}}`).OK().Get("run_id").Str
	c.Get(run).Has(`{"status":"pending"}`)
	c.Get(cron).Has(`{"last_run_date":null}`)

	start(t, testserver.Options{Database: c.server.DB})
	c.Get(run + "/join").OK()
	c.Get(run).Has(`{"status":"success"}`)
	eventually(t, "the other replica's tick", func() bool { return c.Get(cron).Get("last_run_date").Str != "" })
}

func TestAGraphIsToldTheServersURLWithoutItsPassword(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{
		Env: map[string]string{"LANGGRAPH_API_URL": "https://ada:secret@agents.example/api"},
		Graphs: enginetest.Engine{"agent": func(ctx context.Context, run *enginetest.Run) error {
			return run.Step(ctx, jsonx.AsObject(run.Request.Graph.Config["metadata"]))
		}},
	})
	c.Post(c.newThread("")+"/runs/wait", quickRun).Has(`{"langgraph_api_url":"https://***@agents.example/api"}`)
}
