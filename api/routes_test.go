package api

import (
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/openapi"
)

func TestDisabledGroups(t *testing.T) {
	t.Parallel()
	for pattern, want := range map[string]string{
		"/threads/{thread_id}/state": "threads", "/threads/{thread_id}/runs/wait": "runs", "/runs/crons": "runs",
		"/threads/{thread_id}/commands": "threads runs event_streaming", "/threads/{thread_id}/stream/events": "threads event_streaming",
		"/threads/{thread_id}/stream": "threads", "/openapi.json": "meta", "/ok": "",
	} {
		var groups []string
		for _, group := range []string{"assistants", "threads", "runs", "store", "meta", "event_streaming"} {
			if New(Options{Routes: config.Routes{Disabled: []string{group}}}).isPathOff(pattern) {
				groups = append(groups, group)
			}
		}
		if got := strings.Join(groups, " "); got != want {
			t.Errorf("%s is removed by %q, want %q", pattern, got, want)
		}
	}
}

func TestSwitchesRemovePathsFromTheDocument(t *testing.T) {
	t.Parallel()
	server := New(Options{Routes: config.Routes{Disabled: []string{"assistants", "threads", "runs", "store", "mcp", "ui", "meta"}}})
	document := openapi.Document(openapi.Deployment{Disables: server.isPathOff})
	for path := range jsonx.AsObject(jsonx.AsObject(document)["paths"]) {
		if !slices.Contains([]string{"/", "/ok", "/ready", "/whoami"}, path) && !strings.HasPrefix(path, "/console") {
			t.Errorf("%s is documented with every switch set", path)
		}
	}
}
