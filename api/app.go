package api

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
)

// appRoute stands for every custom route in metrics and traces.
const appRoute = "http.app"

// reservedPaths cannot be replaced by the project's app.
var reservedPaths = []string{"/ok", "/ready", "/metrics", "/docs", "/openapi.json"}

// rootOf is a path's first segment.
func rootOf(path string) string {
	root, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	return root
}

// CheckMiddleware refuses an app whose middleware the Agent Server would run for built-in routes, since it may be their auth.
func CheckMiddleware(project *config.Project, app workers.App) error {
	if project.App.MiddlewareConsent || len(app.Middleware) == 0 {
		return nil
	}
	builtIn := New(Options{}).roots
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

// withApp hands the project's app the requests that are its own.
func (s *Server) withApp(builtIn http.Handler) http.Handler {
	if s.options.App == nil || s.options.HealthOnly {
		return builtIn
	}
	asked := forAnyone
	if s.options.AppAuthenticated {
		asked = forUsers
	}
	app := s.serve(route{handler: s.callApp, access: asked})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.isForApp(r) {
			builtIn.ServeHTTP(w, r)
			return
		}
		chi.RouteContext(r.Context()).RoutePatterns = []string{appRoute}
		app(w, r)
	})
}

// isForApp lets a route replace a built-in one only by naming its first segment, so that a catch-all leaves the API alone.
func (s *Server) isForApp(r *http.Request) bool {
	path, root, method := "/"+strings.TrimPrefix(r.URL.Path, "/"), rootOf(r.URL.Path), r.Method
	if slices.Contains(reservedPaths, path) {
		return false
	}
	if isWebSocket(r) {
		method = "WEBSOCKET"
	}
	return !s.roots[root] || slices.ContainsFunc(s.options.App.LoadedFor("").App.Routes, func(route workers.AppRoute) bool {
		return (path == "/" || rootOf(route.Path) == root) && (len(route.Methods) == 0 || slices.Contains(route.Methods, method)) && route.Matches(path)
	})
}
