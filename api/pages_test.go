package api_test

import (
	"compress/gzip"
	"encoding/json"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestAnyViewOfTheConsoleFindsItsFiles(t *testing.T) {
	t.Parallel()
	c := startDefault(t)
	// Each base leads from its path to /console/.
	for path, base := range map[string]string{"/console": "console/", "/console/": "./", "/console/threads/1": "./../", "/console/a%2Fb/c/": "./../../"} {
		page := c.Get(path).OK()
		contains(t, page.Body, `<base href="`+base+`"`)
		equal(t, "Cache-Control", page.Header.Get("Cache-Control"), "no-cache")
		contains(t, page.Header.Get("Content-Security-Policy"), "default-src 'none'")
		lacks(t, page.Header.Get("Content-Security-Policy"), "unsafe")

		source := regexp.MustCompile(`<script .*?src="(?:\./)?(.*?)"`).FindStringSubmatch(page.Body)[1]
		script := c.With("Accept-Encoding", "gzip").Get("/console/" + source).OK()
		contains(t, script.Header.Get("Content-Type"), "text/javascript")
		contains(t, script.Header.Get("Cache-Control"), "immutable")
		equal(t, "Content-Encoding", script.Header.Get("Content-Encoding"), "gzip")
	}
	c.Get("/console/assets/index-gone.js").Refused(404, "reload the page")
}

func TestViewerFiles(t *testing.T) {
	t.Parallel()
	const script = "/docs/swagger-ui-bundle.js"
	c := startDefault(t)
	contains(t, c.Get("/docs").OK().Header.Get("Content-Security-Policy"), "connect-src 'self'")
	packed, plain := c.With("Accept-Encoding", "gzip").Get(script).OK(), c.With("Accept-Encoding", "identity").Get(script).OK()
	equal(t, "the encodings", []string{packed.Header.Get("Content-Encoding"), plain.Header.Get("Content-Encoding")}, []string{"gzip", ""})
	reader, err := gzip.NewReader(strings.NewReader(packed.Body))
	if err != nil {
		t.Fatal(err)
	}
	if unpacked, err := io.ReadAll(reader); err != nil || string(unpacked) != plain.Body {
		t.Errorf("the two encodings have different content (%v)", err)
	}
	c.With("Accept-Encoding", "gzip").With("If-None-Match", packed.Header.Get("ETag")).Get(script).Want(304)
	contains(t, c.Get("/docs/LICENSE").Body, "Apache License")
	for _, name := range []string{"absent.js", "swagger-ui", "..%2Fopenapi.json"} {
		c.Get("/docs/" + name).Want(404)
	}
}

func TestDocumentFollowsTheProject(t *testing.T) {
	t.Parallel()
	const schemes = `{"sso":{"type":"oauth2","flows":{"clientCredentials":{"tokenUrl":"/token","scopes":{"admin":"Everything"}}}}}`
	c := start(t, testserver.Options{Config: map[string]any{
		"auth": json.RawMessage(`{"openapi":{"securitySchemes":` + schemes + `,"paths":{"/threads/prune":{"POST":[{"sso":["admin"]}]}}}}`),
		"http": map[string]any{"disable_store": true},
	}})
	document := c.Get("/openapi.json").Has(`{
		"components.securitySchemes": ` + schemes + `,
		"security": [{"sso":[]}],
		"paths./threads/prune.post.security": [{"sso":["admin"]}],
		"paths./ok.get.security": []
	}`)
	lacks(t, document.Get("paths.@keys").Raw, `"/store`)
	lacks(t, document.Get("tags.#.name").Raw, `"Store"`)

	c = start(t, testserver.Options{Config: map[string]any{"http": map[string]any{"disable_meta": true}}})
	for _, path := range []string{"/openapi.json", "/docs", "/docs/start.js"} {
		c.Get(path).Want(404)
	}
}
