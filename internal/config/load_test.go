package config

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

const oneGraph = `"graphs": {"agent": "./agent.py:graph"}`

func loadFiles(t *testing.T, dir, document, env string) (*Project, error) {
	t.Helper()
	for name, content := range map[string]string{"langgraph.json": document, ".env": env, "agent.py": ""} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Load(filepath.Join(dir, "langgraph.json"))
}

func mustLoad(t *testing.T, keys, env string) *Project {
	t.Helper()
	p, err := loadFiles(t, t.TempDir(), "{"+keys+"}", env)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func same(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func mentions(t *testing.T, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error = %v, want it to mention %q", err, want)
		}
	}
}

func TestLoadReadsEverySection(t *testing.T) {
	p := mustLoad(t, `"$schema": "x", "dockerfile_lines": [], "python_version": "3.12", "dependencies": [".", "httpx"],
		"graphs": {"z.z": ".\\agent.py:graph", "a": {"path": "pkg.graphs:make", "description": "Second"}},
		"env": {"KEY": "value"},
		"store": {"index": {"dims": 3, "embed": "./agent.py:embed"}, "ttl": {"default_ttl": 0.5, "refresh_on_read": false}},
		"checkpointer": {"backend": "default", "ttl": {"strategy": "keep_latest", "default_ttl": 60, "sweep_limit": 7},
			"serde": {"allowed_json_modules": [["a", "B"]], "allowed_msgpack_modules": null, "pickle_fallback": false}},
		"webhooks": {"env_prefix": "X_"}, "auth": null,
		"http": {"disable_webhooks": true, "disable_store": false, "disable_mcp": true, "disable_event_streaming": true,
			"cors": {"allow_origins": ["https://a.test"], "allow_origin_regex": "https://a|https://b"}}`, "")
	file := filepath.Join(p.Dir, "agent.py")
	same(t, p.Graphs, []Graph{
		{ID: "z.z", Reference: `.\agent.py:graph`, File: file, Attribute: "graph"},
		{ID: "a", Description: "Second", Reference: "pkg.graphs:make", Module: "pkg.graphs", Attribute: "make"},
	})
	same(t, p.ImportDirs, []string{p.Dir})
	same(t, p.PythonVersion, "3.12")
	same(t, p.Getenv("KEY"), "value")
	same(t, p.Store.TTL, StoreTTL{Default: 30 * time.Second, SweepInterval: 5 * time.Minute})
	same(t, p.Store.Index, &StoreIndex{Dims: 3, Embed: "./agent.py:embed", Fields: []string{"$"},
		EmbedCode: &Code{Reference: "./agent.py:embed", File: file, Attribute: "embed"}})
	same(t, p.ThreadTTL, ThreadTTL{Strategy: "keep_latest", Default: time.Hour, SweepInterval: 5 * time.Minute, SweepLimit: 7, RefreshOnActivity: true})
	same(t, p.Serde, Serde{AllowedJSONModules: []byte(`[["a","B"]]`), AllowedMsgpackModules: []byte("null")})
	same(t, []any{string(p.Webhooks), p.DisableWebhooks}, []any{`{"env_prefix":"X_"}`, true})
	same(t, []any{p.CORS.AllowOrigins, p.CORS.MaxAge}, []any{[]string{"https://a.test"}, 600})
	same(t, []bool{p.CORS.AllowOriginRegex.MatchString("https://b"), p.CORS.AllowOriginRegex.MatchString("https://a.evil")}, []bool{true, false})
	same(t, p.Warnings, []string(nil))
}

func TestDefaultsAndWarnings(t *testing.T) {
	p := mustLoad(t, oneGraph+`, "env": "missing.env", "ui": {"a": 1},
		"store": {"index": {"dims": 8, "embed": "huggingface:org/model-1.5"}}`, "")
	same(t, p.Serde, Serde{PickleFallback: true})
	same(t, p.ThreadTTL, ThreadTTL{Strategy: "delete", SweepInterval: 5 * time.Minute, SweepLimit: 10000})
	same(t, []bool{p.CORS == nil, p.Webhooks == nil, p.Store.Index.EmbedCode == nil, p.Store.TTL.RefreshOnRead}, []bool{true, true, true, true})
	if len(p.Warnings) != 2 || !strings.Contains(p.Warnings[0], "missing.env") || !strings.Contains(p.Warnings[1], ": ui.a: must be a string") {
		t.Errorf("warnings = %q", p.Warnings)
	}
}

func TestMistakesNameTheFileKeyAndCause(t *testing.T) {
	dir := t.TempDir()
	with := func(keys string) string { return "{" + oneGraph + ", " + keys + "}" }
	for document, want := range map[string]string{
		"":                                     "the file is empty",
		"[]":                                   "must hold an object, not a list",
		"{\n  \"é\": 1,\n}":                    "line 3, column 1: JSON does not allow a comma before }",
		"{\n  \"é\": 1 // one\n}":              "line 2, column 10: JSON does not allow comments",
		`{“graphs”: 1}`:                        "line 1, column 2: JSON does not allow U+201C",
		"{\"a\": \"\xe9\"}":                    "line 1, column 8: byte 0xe9",
		`{"graphs": {`:                         "unexpected end",
		`{}`:                                   "graphs: is required",
		`{"graphs": {}}`:                       "graphs: must name at least one",
		`{"graphs": []}`:                       "graphs: must be an object, not a list",
		`{"graphs": {"a": 1}}`:                 "graphs.a: must be a string",
		`{"graphs": {"a": {}}}`:                "graphs.a.path: is required",
		`{"graphs": {"": "m:g"}}`:              `graphs: the id "" is blank`,
		`{"graphs": {"a": "agent.py"}}`:        `graphs.a: "agent.py" must end in a colon`,
		`{"graphs": {"a": "./no.py:g"}}`:       "graphs.a: the file " + filepath.Join(dir, "no.py") + " does not exist",
		`{"graphs": {"a": "./a.ts"}}`:          `a.ts does not exist`,
		`{"graphs": {"a": "m:g", "a": "m:h"}}`: "graphs.a: the key appears twice",

		with(`"dependencies": [".", 2]`):                                     "dependencies[1]: must be a string, not 2",
		with(`"env": {"PORT": 80}`):                                          "env.PORT: must be a string",
		with(`"env": "."`):                                                   "env: " + dir + ": is a directory",
		with(`"store": {"index": {"embed": "a:b"}}`):                         "store.index.dims: is required",
		with(`"store": {"ttl": 5}`):                                          "store.ttl: must be an object",
		with(`"checkpointer": {"ttl": {"default_ttl": 1e99}}`):               "checkpointer.ttl.default_ttl: must be a number of minutes",
		with(`"checkpointer": {"ttl": {"strategy": "keep"}}`):                "checkpointer.ttl.strategy: must be one of delete, keep_latest",
		with(`"checkpointer": {"serde": {"allowed_json_modules": ["a.B"]}}`): "allowed_json_modules[0]: must list the parts",
		with(`"http": {"cors": {"allow_origin_regex": "a)|(b"}}`):            "http.cors.allow_origin_regex: error parsing regexp",
		with(`"auth": {"paht": "./agent.py:auth"}`):                          "auth.paht: unknown key",
		with(`"encryption": {"paht": "./agent.py:cipher"}`):                  "encryption.paht: unknown key",
		with(`"http": {"app": "./no.py:app"}`):                               "http.app: the file " + filepath.Join(dir, "no.py") + " does not exist",
		with(`"env": {"CAIRN_APP_MIDDLEWARE": "true"}`):                      "env.CAIRN_APP_MIDDLEWARE: must be custom-routes-only or unset",
		with(`"env": {"CAIRN_APP_MIDDLEWARE": "custom-routes-only"}, "http": {"middleware_order": "middleware_first",
			"enable_custom_route_auth": true}`): "http.middleware_order: with CAIRN_APP_MIDDLEWARE=custom-routes-only a request is authenticated before",
		with(`"http": {"mount_prefix": "api"}`):             "http.mount_prefix: must be a path",
		with(`"checkpointer": {"backend": "mongo"}`):        "backend is mongo: set LS_MONGODB_URI",
		with(`"env": {"LANGGRAPH_AUTH_TYPE": "langsmith"}`): "env.LANGGRAPH_AUTH_TYPE: not supported",
	} {
		_, err := loadFiles(t, dir, document, "")
		mentions(t, err, filepath.Join(dir, "langgraph.json")+": ", want)
	}
}

func TestRefusedVariablesSayWhereTheyAreSet(t *testing.T) {
	t.Setenv("AGENT_REDIS_IAM_AUTH_PROVIDER", "aws")
	_, err := loadFiles(t, t.TempDir(), `{`+oneGraph+`, "env": ".env"}`, "AGENT_POSTGRES_IAM_AUTH_PROVIDER=hunter2\nLANGGRAPH_AUTH_TYPE=noop")
	mentions(t, err, ".env: AGENT_POSTGRES_IAM_AUTH_PROVIDER: not supported", "environment variable AGENT_REDIS_IAM_AUTH_PROVIDER: not supported")
	if strings.Contains(err.Error(), "hunter2") || strings.Contains(err.Error(), "AUTH_TYPE") {
		t.Errorf("the error says too much: %v", err)
	}
}

func TestEncodingsGiveTheSameProject(t *testing.T) {
	const document, env = "{\n" + oneGraph + ",\n\"env\": \".env\"\n}\n", "A=é\nB=\"two\nlines\"\n"
	dir := t.TempDir()
	want, err := loadFiles(t, dir, document, env)
	same(t, err, nil)
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
		return func(text string) string {
			encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
			same(t, err, nil)
			return encoded
		}
	}
	for _, save := range []func(string) string{
		func(text string) string { return "\ufeff" + text },
		strings.NewReplacer("\n", "\r\n").Replace,
		utf16(unicode.LittleEndian, unicode.UseBOM), utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		got, err := loadFiles(t, dir, save(document), save(env))
		same(t, err, nil)
		same(t, got, want)
	}

	unmarked := utf16(unicode.LittleEndian, unicode.IgnoreBOM)
	_, err = loadFiles(t, dir, unmarked(document), env)
	mentions(t, err, "langgraph.json: line 1, column 2: byte 0x00 is not text; save the file as UTF-8")
	_, err = loadFiles(t, dir, document, unmarked(env))
	mentions(t, err, ".env: line 1, column 2: byte 0x00 is not text; save the file as UTF-8")
	_, err = loadFiles(t, dir, document, "A=caf\xe9\n")
	mentions(t, err, ".env: line 1, column 6: byte 0xe9 is not text; save the file as UTF-8")
}

func TestEnvFileIsReadAsPythonDotenvReadsIt(t *testing.T) {
	t.Setenv("OUTER", "shell")
	t.Setenv("PLAIN", "shell")
	p := mustLoad(t, oneGraph+`, "env": ".env"`, `
# comment
export PLAIN = two words # comment
DOLLAR=pa$WORD#1
DOUBLE="a$B\n\d\"" # comment
SINGLE='a\n\''
EMPTY= # comment
FILLED=${PLAIN}/${OUTER}/${UNSET_HERE:-fallback}
not an assignment hunter2
TRAILING="a"b
LAST=1
LAST=2
GONE=1
GONE
`)
	same(t, p.Env, map[string]string{
		"PLAIN": "two words", "DOLLAR": "pa$WORD#1", "DOUBLE": "a$B\n\\d\"", "SINGLE": `a\n'`,
		"EMPTY": "", "FILLED": "two words/shell/fallback", "LAST": "2",
	})
	same(t, p.Warnings, []string{
		p.EnvFile + ": line 9 is skipped: it does not have the form NAME=value",
		p.EnvFile + ": line 10 is skipped: text follows the closing quote of TRAILING",
		p.EnvFile + ": line 12: LAST is set a second time, and this value wins",
		p.EnvFile + ": line 14 is skipped: it does not have the form NAME=value",
	})
	has := func(entry string) bool { return slices.Contains(p.Environ(), entry) }
	same(t, []bool{has("PLAIN=two words"), has("PLAIN=shell"), has("OUTER=shell")}, []bool{true, false, true})
}

func TestUnknownStorageKeys(t *testing.T) {
	same(t, len(mustLoad(t, oneGraph+`, "store": {"tll": {}}, "checkpointer": {"sered": {}}`, "").Warnings), 2)
	_, err := loadFiles(t, t.TempDir(), "{"+oneGraph+`, "checkpointer": {"ttl": {"keep_lats": 5}}}`, "")
	if err == nil || !strings.Contains(err.Error(), "checkpointer.ttl.keep_lats: unknown key") {
		t.Errorf("got %v", err)
	}
}

func TestAnAccessRuleIsNeverIgnored(t *testing.T) {
	for want, keys := range map[string]string{
		"store.scopes: not supported":                 `"store": {"scopes": {"orgs": ["org_id"]}}`,
		"auth.cache.cache_key: unknown key":           `"auth": {"path": "./agent.py:auth", "cache": {"cache_key": ["x-user"]}}`,
		"http.disable_crons: unknown key":             `"http": {"disable_crons": true}`,
		"http.enable_custom_routes_auth: unknown key": `"http": {"enable_custom_routes_auth": true}`,
		"http.cors.allow_method: unknown key":         `"http": {"cors": {"allow_method": ["GET"]}}`,
		"checkpointer.serde.pickle: unknown key":      `"checkpointer": {"serde": {"pickle": false}}`,
	} {
		_, err := loadFiles(t, t.TempDir(), "{"+oneGraph+", "+keys+"}", "")
		mentions(t, err, want)
	}
	same(t, len(mustLoad(t, oneGraph+`, "store": {"scopes": {}}, "http": {"disable_a2a": true, "disable_crons": false}`, "").Warnings), 0)
}

func TestWorkersAndInstallersGetNoSecrets(t *testing.T) {
	t.Setenv("CAIRN_JWT_SECRET", "hunter2")
	t.Setenv("CAIRN_AES_READ_KEYS", "hunter2")
	p := mustLoad(t, oneGraph+`, "env": ".env"`, "LANGGRAPH_AES_KEY=hunter2\nCAIRN_JWT_SECRET=hunter2\nDATABASE_URI=postgres:///a")
	environ := strings.Join(p.Environ(), "\n")
	same(t, []bool{strings.Contains(environ, "hunter2"), strings.Contains(environ, "DATABASE_URI=postgres:///a")}, []bool{false, true})
	same(t, p.Getenv("LANGGRAPH_AES_KEY"), "hunter2")
}
