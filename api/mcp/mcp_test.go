package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestMain(m *testing.M) { testserver.Main(m) }

const listTools = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`

func call(name, arguments string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, name, arguments)
}

// describing gives graphs other schemas than the scripted engine's. A graph that has none cannot describe itself.
type describing struct {
	engines.Engine
	schemas map[string]string
}

func (d describing) Describe(_ context.Context, request engines.DescribeRequest, _ engines.Host) (engines.Description, error) {
	if schemas, ok := d.schemas[request.Graph.ID]; ok {
		return engines.Description{JSON: json.RawMessage(schemas)}, nil
	}
	return engines.Description{}, enginetest.Raise("TypeError", "no schema")
}

func TestSchemasShapeToolsAndCalls(t *testing.T) {
	t.Parallel()
	report := func(ctx context.Context, run *enginetest.Run) error {
		return run.Step(ctx, jsonx.Object{"input": run.Request.Input, "draft": jsonx.Encode("internal")})
	}
	schemas := map[string]string{
		"greet": `{
			"input_schema": {"$ref":"#/$defs/In","$defs":{"In":{"type":"object","properties":{"name":{"type":"string"}}}}},
			"context_schema": {"type":"object","required":["style"],"properties":{"style":{"$ref":"#/$defs/Style"}},"$defs":{"Style":{"type":"string"}}},
			"state_schema": {"properties":{"input":{},"draft":{}}}, "output_schema": {"properties":{"input":{}}}}`,
		"shout": `{"input_schema":{"type":"string"}}`,
	}
	c := testserver.Start(t, testserver.Options{
		Graphs:     enginetest.Engine{"greet": report, "shout": report, "mute": report},
		WrapEngine: func(engine engines.Engine) engines.Engine { return describing{engine, schemas} },
	}).Client(t).Checked()

	c.Post("/mcp", listTools).Has(`{
		"result.tools.#": 2,
		"result.tools.#(name==greet).inputSchema.properties": {
			"name": {"type":"string"},
			"context": {"type":"object","properties":{"style":{"$ref":"#/$defs/context.Style"}}}
		},
		"result.tools.#(name==greet).inputSchema.$defs.context\\.Style": {"type":"string"},
		"result.tools.#(name==shout).inputSchema": {"type":"object","required":["input"],"properties":{"input":{"type":"string"}}}
	}`)
	c.Post("/mcp", call("greet", `{"name":"Ada","context":{"style":"dry"}}`)).
		Has(`{"result.structuredContent":{"input":{"name":"Ada"}},"result.content.0.text":"{\"input\":{\"name\":\"Ada\"}}"}`)
	c.Post("/mcp/", call("shout", `{"input":"hey"}`)).Has(`{"result.structuredContent.input":"hey"}`)
	if failed := c.Post("/mcp", call("greet", `{"context":1}`)).Has(`{"result.isError":true}`); !strings.Contains(failed.Body, "context: expected") {
		t.Errorf("got %s, want the context to be named", failed.Body)
	}
}

func TestCallsThatGiveNoAnswer(t *testing.T) {
	t.Parallel()
	c := testserver.Start(t, testserver.Options{Graphs: enginetest.Engine{
		"ask":  func(ctx context.Context, run *enginetest.Run) error { return run.Pause(ctx, "q", "Greet a stranger?") },
		"fail": func(context.Context, *enginetest.Run) error { return enginetest.Raise("LookupError", "nobody") },
	}}).Client(t).Checked()
	for _, tc := range []struct{ request, path, text string }{
		{call("ask", `{}`), "[result].#(isError==true).content.0.text", "Greet a stranger?"},
		{call("fail", `{}`), "[result].#(isError==true).content.0.text", "LookupError: nobody"},
		{call("absent", `{}`), "error.message", `unknown tool "absent"`},
		{call("ask", `[1]`), "error.message", "arguments: expected an object"},
		{`{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":"-1"}}`, "error.message", "cursor:"},
	} {
		if response := c.Post("/mcp", tc.request); !strings.Contains(response.Get(tc.path).Str, tc.text) {
			t.Errorf("%s gave %s, want %q at %s", tc.request, response.Body, tc.text, tc.path)
		}
	}
	for _, broken := range []string{
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":null,"arguments":{}}}`,
		`{"jsonrpc":"2.0","id":1,"method":"tools/call"}`,
	} {
		if response := c.Post("/mcp", broken); response.Status != 400 && !response.Get("error").Exists() {
			t.Errorf("%s gave %d %s", broken, response.Status, response.Body)
		}
	}
	c.Get("/mcp").Want(405)
	c.Post("/mcp", "["+call("ask", `{}`)+"]").Refused(400, "batch is not supported")
	c.Post("/mcp", `{"jsonrpc":"1.0"}`).Refused(400, ".")
}

func TestManyToolsComeInPagesWithNamesOfTheirOwn(t *testing.T) {
	t.Parallel()
	c := testserver.Start(t, testserver.Options{}).Client(t).Checked()
	for range 100 {
		c.Post("/assistants", map[string]string{"graph_id": "agent", "name": "é" + strings.Repeat("x", 100)}).OK()
	}
	c.Post("/assistants", `{"graph_id":"agent","name":"Bob's greeter!","description":"Greets."}`).OK()
	first := c.Post("/mcp", listTools).Has(`{"result.tools.0.name":"agent"}`)
	second := c.Post("/mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/list","params":{"cursor":`+first.Get("result.nextCursor").Raw+`}}`).
		Has(`{"result.tools.1.name":"Bob_s_greeter","result.tools.1.description":"Greets."}`)
	names, maxLength := map[string]bool{}, 0
	for _, name := range append(first.Strings("result.tools.#.name"), second.Strings("result.tools.#.name")...) {
		names[name], maxLength = true, max(maxLength, len(name))
	}
	if next := second.Get("result.nextCursor"); len(names) != 102 || maxLength != 64 || next.Exists() {
		t.Errorf("got %d names of up to %d characters and the cursor %q, want 102 of up to 64 and none", len(names), maxLength, next)
	}
}

func TestLongCallHasHeartbeatsAndEndsWithItsClient(t *testing.T) {
	t.Parallel()
	started := make(chan context.Context, 1)
	c := testserver.Start(t, testserver.Options{
		Env: map[string]string{"CAIRN_HEARTBEAT_SECONDS": "0.05"},
		Graphs: enginetest.Engine{"sleeper": func(ctx context.Context, _ *enginetest.Run) error {
			started <- ctx
			<-ctx.Done()
			return ctx.Err()
		}},
	}).Client(t)
	stream := c.With("Accept", "application/json, text/event-stream").Open(http.MethodPost, "/mcp", call("sleeper", `{}`))
	if line := stream.Line(); !strings.HasPrefix(line, ":") {
		t.Errorf("the first line is %q, want a comment", line)
	}
	run := <-started
	stream.Close()
	for deadline := time.Now().Add(time.Minute); run.Err() == nil || c.Get("/stats").OK().Get("queue.running").Int() > 0; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the run was not cancelled")
		}
	}
}

func TestPageMustBeAllowedToCallTools(t *testing.T) {
	t.Parallel()
	const key, app, other, local = "alice-alice-alice", "https://app.example", "https://other.example", "http://localhost:6274"
	usual := testserver.Start(t, testserver.Options{Env: map[string]string{"CAIRN_API_KEYS": "alice:" + key}})
	chosen := testserver.Start(t, testserver.Options{Env: map[string]string{"CAIRN_API_KEYS": "alice:" + key, "CORS_ALLOW_ORIGINS": app}})
	for server, statuses := range map[*testserver.Server]map[string]int{
		usual:  {app: 403, other: 403, local: 200, usual.URL: 200},
		chosen: {app: 200, other: 403, local: 403},
	} {
		for origin, status := range statuses {
			server.Client(t).Checked().Bearer(key).With("Origin", origin).Post("/mcp", listTools).Want(status)
		}
	}
}
