package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestVariablesGiveTheSameProjectAsTheFile(t *testing.T) {
	values := map[string]string{
		"graphs":       `{"agent": {"path": "./agent.py:graph", "description": "First"}}`,
		"auth":         `{"path": "./agent.py:auth"}`,
		"http":         `{"disable_store": true, "cors": {"allow_origins": ["https://a.test"]}}`,
		"store":        `{"index": {"dims": 3, "embed": "./agent.py:embed"}}`,
		"checkpointer": `{"ttl": {"default_ttl": 5}}`,
		"webhooks":     `{"env_prefix": "X_"}`,
	}
	var keys []string
	for key, value := range values {
		keys = append(keys, `"`+key+`": `+value)
	}
	want := mustLoad(t, strings.Join(keys, ","), "")

	same(t, os.Remove(want.File), nil)
	for _, pair := range keyVariables {
		t.Setenv(pair.variable, values[pair.key])
	}
	got, err := Load(want.Dir)
	same(t, err, nil)
	want.File = "LANGSERVE_GRAPHS and its relatives"
	same(t, got, want)

	for _, mistyped := range []string{"prod.json", "absent/langgraph.json"} {
		_, err = Load(filepath.Join(want.Dir, mistyped))
		mentions(t, err, mistyped+": no such file")
	}
}

func TestAVariableReplacesItsKey(t *testing.T) {
	const keys = oneGraph + `, "env": ".env", "http": {"disable_store": true}, "auth": {"path": "./agent.py:auth"}`
	t.Setenv("LANGGRAPH_AUTH", "{}")
	p := mustLoad(t, keys, `LANGGRAPH_HTTP='{"disable_mcp": true}'`)
	same(t, []any{p.Routes.Disabled, p.Auth.Path.Attribute}, []any{[]string{"mcp"}, "auth"})
	same(t, p.Warnings, []string{p.File + ": http: not used, because LANGGRAPH_HTTP replaces it"})

	_, err := loadFiles(t, t.TempDir(), "{"+keys+"}", `LANGGRAPH_AUTH='{"disable_studio_auth": true}'`)
	mentions(t, err, `.env: LANGGRAPH_AUTH: auth: replaces the whole key`, `would drop its "path"`)
	same(t, mustLoad(t, keys, `LANGGRAPH_AUTH='{"path": null}'`).Auth.Path == nil, true)
}

func TestMistakesNameTheVariable(t *testing.T) {
	for _, tc := range []struct{ variable, value, want string }{
		{"LANGGRAPH_HTTP", `{"disable_stroe": true}`, "http.disable_stroe: unknown key"},
		{"LANGGRAPH_HTTP", `{disable_store: true}`, "http: must be a JSON object: line 1, column 2"},
		{"LANGGRAPH_STORE", `{"ttl": 1, "ttl": 2}`, "store.ttl: the key appears twice"},
		{"LANGGRAPH_AUTH", `"./agent.py:auth"`, "auth: must be an object, not a string"},
		{"LANGSERVE_GRAPHS", `{"a": "./no.py:g"}`, "graphs.a: the file "},
		{"LANGGRAPH_PRIORITY", `{"path": "./agent.py:p"}`, "priority: not supported"},
		{"LANGGRAPH_CONFIG", `[]`, "must be an object, not a list"},
		{"LANGGRAPH_CONFIG", `{"agent": 1}`, "agent: must be an object"},
		{"LANGGRAPH_CONFIG", `{"agent": {"context": []}}`, "agent.context: must be an object"},
	} {
		t.Run(tc.want, func(t *testing.T) {
			t.Setenv(tc.variable, tc.value)
			_, err := loadFiles(t, t.TempDir(), "{"+oneGraph+"}", "")
			mentions(t, err, "environment variable "+tc.variable+": "+tc.want)
		})
	}
}

func TestEnvAsAListNamesTheProcessVariables(t *testing.T) {
	t.Setenv("SHOP_TOKEN", "shell")
	p := mustLoad(t, oneGraph+`, "env": ["SHOP_TOKEN", "SHOP_URL", "KEY=hunter2", ".env"]`, "")
	same(t, p.Getenv("SHOP_TOKEN"), "shell")
	warnings := strings.Join(p.Warnings, "\n")
	same(t, []any{len(p.Warnings), strings.Contains(warnings, "env[1]: the variable SHOP_URL is not set"), strings.Contains(warnings, "hunter2")}, []any{3, true, false})
}

func TestFalseAllowsNoModules(t *testing.T) {
	p := mustLoad(t, oneGraph+`, "checkpointer": {"serde": {"allowed_json_modules": false, "allowed_msgpack_modules": false}}`, "")
	same(t, p.Serde, Serde{AllowedJSONModules: []byte("null"), AllowedMsgpackModules: []byte("null"), PickleFallback: true})
}
