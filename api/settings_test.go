package api_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

const appOrigin, otherOrigin = "https://app.example", "https://other.example"

func TestAllowedOrigins(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, variable string
		config         map[string]any
		// allowed has each origin's Access-Control-Allow-Origin, which is empty if it is refused.
		allowed map[string]string
	}{
		{"any", "*", nil, map[string]string{appOrigin: "*", otherOrigin: "*"}},
		{"one", appOrigin, nil, map[string]string{appOrigin: appOrigin, otherOrigin: ""}},
		{
			"the file wins", otherOrigin, map[string]any{"http": map[string]any{"cors": map[string]any{"allow_origin_regex": `https://app\.\w+`}}},
			map[string]string{appOrigin: appOrigin, otherOrigin: "", appOrigin + ".example": ""},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			c := start(t, testserver.Options{Env: map[string]string{"CORS_ALLOW_ORIGINS": tc.variable}, Config: tc.config})
			for origin, want := range tc.allowed {
				page, statuses := c.With("Origin", origin), []int{204, 422}
				if want == "" {
					statuses = []int{403, 403}
				}
				preflight := page.With("Access-Control-Request-Method", "POST").With("Access-Control-Request-Headers", "content-type,last-event-id").
					Do(http.MethodOptions, "/runs/stream", nil)
				for i, response := range []testserver.Response{preflight, page.Post("/runs/stream", nil)} {
					equal(t, "the header for "+origin, response.Want(statuses[i]).Header.Get("Access-Control-Allow-Origin"), want)
				}
			}
			exposed := c.With("Origin", appOrigin).Post("/runs/stream", quickRun).OK().Header.Get("Access-Control-Expose-Headers")
			contains(t, " "+strings.ToLower(exposed)+",", " content-location,", " location,", " x-pagination-next,", " x-pagination-total,")
		})
	}
}

func TestWithoutAuthOnlyLocalPagesAndStudioGetIn(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{Env: map[string]string{"CAIRN_ALLOWED_HOSTS": "cairn.test"}})
	from := func(origin string) testserver.Response { return c.With("Origin", origin).Post("/threads", nil) }
	at := func(host string) testserver.Response {
		return c.With("Host", host).With("Origin", "http://"+host).Post("/threads", nil)
	}
	for _, origin := range []string{
		"http://localhost:5173", "http://127.0.0.1", "http://[::1]:3000", "https://app.localhost",
		"https://smith.langchain.com", "https://eu.smith.langchain.com",
	} {
		equal(t, "the allowed origin", from(origin).OK().Header.Get("Access-Control-Allow-Origin"), origin)
	}
	for _, host := range []string{"localhost:1", "LOCALHOST.", "[::1]:8123", "cairn.test:80"} {
		at(host).OK()
	}
	for _, origin := range []string{appOrigin, "null", "http://localhost.example", "https://smith.langchain.com.example", "http://smith.langchain.com"} {
		from(origin).Refused(403, "CORS_ALLOW_ORIGINS")
	}
	for _, host := range []string{"rebound.example", "localhost.example:8123", "127.0.0.1.example"} {
		at(host).Refused(403, "CAIRN_ALLOWED_HOSTS")
	}
	c.Post("/threads/count", nil).Is(`10`)
}

func TestMountPrefixAndDisabledGroups(t *testing.T) {
	t.Parallel()
	c := start(t, testserver.Options{Config: map[string]any{"http": map[string]any{
		"mount_prefix": "/api/agents/", "disable_assistants": true, "disable_store": true, "disable_meta": true,
	}}})
	for _, path := range []string{"/", "/ok", "/ready", "/api/agents", "/api/agents/", "/api/agents/ok"} {
		c.Get(path).OK()
	}
	for _, path := range []string{"/threads", "/api/agentsthreads", "/api/threads"} {
		c.Post(path, nil).Refused(404, "the routes are under /api/agents")
	}
	for _, route := range []string{"POST /assistants/search", "GET /assistants/agent", "POST /store/namespaces", "GET /info", "GET /metrics"} {
		c.send(strings.Replace(route, " ", " /api/agents", 1), nil).Refused(404, "^no route "+route+"$")
	}
	c.Get("/metrics").Want(404)

	// The SDKs add a Location to their own URL, which has the prefix.
	thread := c.Post("/api/agents/threads", nil).OK().Get("thread_id").Str
	waited := c.Post("/api/agents/threads/"+thread+"/runs/wait", quickRun).OK()
	c.Get("/api/agents" + waited.Header.Get("Location")).Is(waited.Body)
}
