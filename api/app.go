package api

import (
	"net/http"
	"slices"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/api/proxy"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
)

// appRoute stands for every custom route in metrics and traces.
const appRoute = "http.app"

// App is the project's own routes, http.app.
type App struct {
	Workers proxy.App
	// Authenticated puts the routes behind the Guard.
	Authenticated bool
}

// CheckMiddleware refuses an app with middleware that Cairn would not run where the Agent Server does.
func CheckMiddleware(project *config.Project, app workers.App) error {
	return proxy.CheckMiddleware(project, app, rootsOf(new(Server).apiRoutes(), new(Server).healthRoutes()))
}

func rootsOf(tables ...[]route) proxy.Roots {
	roots := proxy.Roots{}
	for _, route := range slices.Concat(tables...) {
		roots.Add(route.pattern)
	}
	return roots
}

// withApp hands the project's app the requests that are its own.
func (s *Server) withApp(builtIn http.Handler) http.Handler {
	if s.options.App == nil || s.options.HealthOnly {
		return builtIn
	}
	app := &proxy.Proxy{App: s.options.App.Workers, BuiltIn: rootsOf(s.routes), MountPrefix: s.options.Routes.MountPrefix, MaxBodyBytes: s.options.MaxBodyBytes}
	required := forAnyone
	if s.options.App.Authenticated {
		required = forUsers
	}
	serve := s.serve(route{handler: app.Serve, access: required})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !app.Handles(r) {
			builtIn.ServeHTTP(w, r)
			return
		}
		chi.RouteContext(r.Context()).RoutePatterns = []string{appRoute}
		serve(w, r)
	})
}
