package api_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/uibundle"
)

const uiKey = "alice-key-0123456789abcdef"

// startWithUI has the namespaces "agent" and "a b/c", and "broken", which does not build.
func startWithUI(t *testing.T, options testserver.Options) *testserver.Server {
	t.Helper()
	server := testserver.Start(t, options)
	ui := config.UI{Entries: []config.UIEntry{{Namespace: "agent"}, {Namespace: "a b/c"}, {Namespace: "broken"}}}
	server.UI.Build(&config.Project{UI: ui}, func(_ context.Context, _ *config.Project, entry config.UIEntry) (uibundle.Bundle, error) {
		if entry.Namespace == "broken" {
			return uibundle.Bundle{}, errors.New("/srv/ui.tsx lacks a brace")
		}
		return uibundle.Bundle{Global: "G", Files: map[string][]byte{"entrypoint.js": []byte("var G"), "entrypoint.css": []byte("b{}")}}, nil
	})
	return server
}

func TestUIComponentTags(t *testing.T) {
	t.Parallel()
	server := startWithUI(t, testserver.Options{Env: map[string]string{"CAIRN_API_KEYS": "alice:" + uiKey, "MOUNT_PREFIX": "/api"}})
	for _, tc := range []struct{ host, proto, namespace, name, wantOrigin, wantName string }{
		{"localhost:8123", "", "agent", "card", "http://localhost:8123", "card"},
		{"[::1]:8123", "", "agent", "card", "http://[::1]:8123", "card"},
		{"localhost", "https", "agent", "card", "//localhost", "card"},
		{"localhost.example", "", "a%20b%2Fc", "card", "//localhost.example", "card"},
		{"a'&b", "", "agent", `'"\<b>&amp;`, "//a&#39;&amp;b", `\u0027\"\\\u003cb\u003e\u0026amp;`},
		{"example.com", "", "agent", "{{shadowRootId}}", "//example.com", `\u007b\u007bshadowRootId}}`},
	} {
		client := server.Client(t).With("Host", tc.host).With("X-Forwarded-Proto", tc.proto)
		path := "/api/ui/" + tc.namespace
		got := client.Bearer(uiKey).Post(path, map[string]string{"name": tc.name}).OK()
		want := `<link rel="stylesheet" href="` + tc.wantOrigin + path + `/entrypoint.css" />` + "\n" +
			`<script src="` + tc.wantOrigin + path + `/entrypoint.js" onload='G.render("` + tc.wantName + `", "{{shadowRootId}}")'></script>`
		if got.Body != want {
			t.Errorf("got  %s\nwant %s", got.Body, want)
		}
		client.Get(path + "/entrypoint.js").OK()
	}
}

func TestUIFiles(t *testing.T) {
	t.Parallel()
	client := startWithUI(t, testserver.Options{}).Client(t)
	for file, want := range map[string]string{"entrypoint.js": "javascript; charset=utf-8 var G", "entrypoint.css": "text/css; charset=utf-8 b{}"} {
		response := client.Get("/ui/agent/" + file).OK()
		if got := response.Header.Get("Content-Type") + " " + response.Body; !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %q, want %q", file, got, want)
		}
		client.With("If-None-Match", response.Header.Get("ETag")).Get("/ui/agent/" + file).Want(http.StatusNotModified)
	}
	for _, path := range []string{"/ui/agent/other.js", "/ui/agent/..%2Fschemas.json", "/ui/other/entrypoint.js"} {
		client.Get(path).Want(http.StatusNotFound)
	}
	client.Post("/ui/other", `{"name":"card"}`).Want(http.StatusNotFound)
	client.Post("/ui/agent", `{}`).Want(http.StatusUnprocessableEntity)
}

func TestOnlyALocalServerShowsWhyUIDidNotBuild(t *testing.T) {
	t.Parallel()
	for want, env := range map[string]map[string]string{"/srv/ui.tsx lacks a brace": nil, "the server's log says why": {"CAIRN_API_KEYS": "alice:" + uiKey}} {
		response := startWithUI(t, testserver.Options{Env: env}).Client(t).Get("/ui/broken/entrypoint.js").Want(http.StatusNotImplemented)
		if !strings.Contains(response.Body, want) || env != nil && strings.Contains(response.Body, "/srv") {
			t.Errorf("got %s, want %q", response.Body, want)
		}
	}
}

func TestDisableUI(t *testing.T) {
	t.Parallel()
	client := startWithUI(t, testserver.Options{Config: map[string]any{"http": map[string]bool{"disable_ui": true}}}).Client(t)
	client.Post("/ui/agent", `{"name":"card"}`).Want(http.StatusNotFound)
	client.Get("/ui/agent/entrypoint.js").Want(http.StatusNotFound)
}
