package openapi

import (
	"encoding/json"
	"testing"

	"github.com/tidwall/gjson"
)

const appDocument = `{
	"tags": [{"name": "Threads", "description": "the app's"}, {"name": "Shop"}],
	"paths": {
		"/ok": {"get": {"summary": "the app's"}},
		"/threads/{id}": {"get": {"operationId": "getThread", "parameters": [{"name": "id", "in": "path"}, {"name": "id", "in": "query"}]}},
		"/orders": {"post": {"requestBody": {"$ref": "#/components/schemas/Thread"}, "security": [{"Token": []}]}}
	},
	"components": {
		"schemas": {"Thread": {"title": "the app's"}, "AppThread": {"items": {"$ref": "#/components/schemas/Thread"}}},
		"securitySchemes": {"Token": {"type": "apiKey"}}
	}
}`

func TestWithApp(t *testing.T) {
	t.Parallel()
	security, err := ParseSecurity(json.RawMessage(`{"securitySchemes": {"Token": {"type": "http"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	builtIn := Document(Deployment{MountPrefix: "/api", Guarded: true, Security: security, Disables: func(path string) bool { return path == "/runs" }})
	app := App{Document: json.RawMessage(appDocument), Reaches: func(path string) bool { return path != "/ok" }}
	merged := WithApp(builtIn, app)

	const thread = `paths./threads/\{thread_id\}`
	for path, want := range map[string]string{
		"paths./orders.post.requestBody.$ref":      `"#/components/schemas/AppAppThread"`,
		"components.schemas.AppThread.items.$ref":  `"#/components/schemas/AppAppThread"`,
		"components.schemas.AppAppThread.title":    `"the app's"`,
		"paths./orders.post.security.0.AppToken":   `[]`,
		"components.securitySchemes.AppToken.type": `"apiKey"`,
		thread + ".get.operationId":                `"app_getThread"`,
		thread + ".get.parameters.#.name":          `["thread_id","id"]`,
		thread + ".get.security":                   `[]`,
		`paths./threads/\{id\}`:                    ``,
		`tags.#(name=="Shop").name`:                `"Shop"`,
	} {
		if got := gjson.GetBytes(merged, path).Raw; got != want {
			t.Errorf("%s = %s, want %s", path, got, want)
		}
	}
	for _, path := range []string{
		"components.schemas.Thread", "components.securitySchemes.Token", thread + ".delete", "paths./ok", "paths./runs", "servers", `tags.#(name=="Threads")#`,
	} {
		if got, want := gjson.GetBytes(merged, path).Raw, gjson.GetBytes(builtIn, path).Raw; got != want {
			t.Errorf("%s = %s, want it to stay %s", path, got, want)
		}
	}

	app.Authenticated = true
	if own := gjson.GetBytes(WithApp(builtIn, app), thread+".get.security"); own.Exists() {
		t.Errorf("an authenticated route asks for %s, want the server's credentials", own)
	}
}
