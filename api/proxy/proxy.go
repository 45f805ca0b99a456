// Package proxy passes requests to the project's own routes and middleware, http.app, which run in a worker.
package proxy

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const opOpenAPI workers.Op = "openapi"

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
	BuiltIn Roots
	// FromRun reports whether one of the project's graphs made the request.
	FromRun      func(*http.Request) bool
	MountPrefix  string
	MaxBodyBytes int64
	// Heartbeat is how often a WebSocket is pinged.
	Heartbeat time.Duration

	// sockets has the function that ends each open *appSocket.
	sockets sync.Map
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

// Handles reports whether a request is the app's. A route replaces a built-in one only if it names
// its first segment, so that a catch-all leaves the API alone.
func (p *Proxy) Handles(r *http.Request) bool {
	if slices.Contains(reservedPaths, r.URL.Path) {
		return false
	}
	if !p.BuiltIn[rootOf(r.URL.Path)] {
		return true
	}
	_, found := p.find(methodOf(r), r.URL.Path)
	return found
}

// Reaches reports whether any request can reach a route of the app's that has this path.
func Reaches(path string) bool { return !slices.Contains(reservedPaths, path) }

// Document returns the app's OpenAPI document, or nil if it has none.
func (p *Proxy) Document(ctx context.Context) (json.RawMessage, error) {
	if !p.App.LoadedFor("").App.ASGI {
		return nil, nil
	}
	reply, err := p.App.Do(ctx, workers.Call{Op: opOpenAPI, Args: struct{}{}, KeepWorker: true})
	if err != nil || jsonx.IsNull(reply.Blobs[0]) {
		return nil, err
	}
	return reply.Blobs[0], nil
}

// PathParams returns the path parameters of a request that the app handles.
func (p *Proxy) PathParams(r *http.Request) map[string]string {
	route, _ := p.find(methodOf(r), r.URL.Path)
	return route.Params(r.URL.Path)
}

func (p *Proxy) find(method, path string) (workers.AppRoute, bool) {
	path, root := "/"+strings.TrimPrefix(path, "/"), rootOf(path)
	for _, route := range p.App.LoadedFor("").App.Routes {
		named := !p.BuiltIn[root] || path == "/" || rootOf(route.Path) == root
		if named && (len(route.Methods) == 0 || slices.Contains(route.Methods, method)) && route.Matches(path) {
			return route, true
		}
	}
	return workers.AppRoute{}, false
}

func methodOf(r *http.Request) string {
	if httpx.IsWebSocket(r) {
		return "WEBSOCKET"
	}
	return r.Method
}
