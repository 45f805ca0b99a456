// Package proxy passes requests to the project's own routes, http.app, which run in workers.
package proxy

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
)

// App is the workers that run http.app.
type App interface {
	Do(ctx context.Context, call workers.Call) (workers.Reply, error)
	// LoadedFor("") has the app's routes. They can change while the server runs.
	LoadedFor(graphID string) workers.Loaded
}

// Proxy serves the app's routes.
type Proxy struct {
	App App
	// BuiltIn has the server's own routes.
	BuiltIn      Roots
	MountPrefix  string
	MaxBodyBytes int64
}

// Roots is a set of routes, by the first segments of their paths.
type Roots map[string]bool

// Add adds a route by its pattern.
func (r Roots) Add(pattern string) { r[rootOf(pattern)] = true }

// reservedPaths cannot be replaced by the project's app.
var reservedPaths = []string{"/ok", "/ready", "/metrics", "/docs", "/openapi.json"}

// rootOf is a path's first segment.
func rootOf(path string) string {
	root, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return root
}

// CheckMiddleware refuses an app whose middleware the Agent Server would run for built-in routes, since it may be their auth.
func CheckMiddleware(project *config.Project, app workers.App, builtIn Roots) error {
	if project.App.MiddlewareConsent || len(app.Middleware) == 0 {
		return nil
	}
	var names []string
	for _, middleware := range app.Middleware {
		if root := rootOf(middleware.Path); builtIn[root] || strings.ContainsAny(root, "*:") {
			names = append(names, middleware.Name)
		}
	}
	if names == nil {
		return nil
	}
	return fmt.Errorf("%s: http.app has middleware (%s), which Cairn runs for the app's own routes but not for the built-in ones, such as /threads. "+
		"If it guards those, move the check to auth.path; for CORS there is http.cors. Then set %s to start",
		project.File, strings.Join(names, ", "), config.MiddlewareConsent)
}

// Handles reports whether a request is the app's. A route replaces a built-in one only if it names
// its first segment, so that a catch-all leaves the API alone.
func (p *Proxy) Handles(r *http.Request) bool {
	path, root, method := "/"+strings.TrimPrefix(r.URL.Path, "/"), rootOf(r.URL.Path), r.Method
	if slices.Contains(reservedPaths, path) {
		return false
	}
	if httpx.IsWebSocket(r) {
		method = "WEBSOCKET"
	}
	return !p.BuiltIn[root] || slices.ContainsFunc(p.App.LoadedFor("").App.Routes, func(route workers.AppRoute) bool {
		return (path == "/" || rootOf(route.Path) == root) && (len(route.Methods) == 0 || slices.Contains(route.Methods, method)) && route.Matches(path)
	})
}
