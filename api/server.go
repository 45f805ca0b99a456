// Package api speaks HTTP: routes, decoding, errors and event streams.
package api

import (
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/openapi"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
	"github.com/cairn-server/cairn/store"
)

// Options is what the routes work with.
type Options struct {
	Assistants *resources.Assistants
	Threads    *resources.Threads
	Runs       *resources.Runs
	Runner     *runner.Runner
	Store      store.Store
	Crons      *crons.Crons
	Archives   *archive.Archives
	Workers    *workers.Pool
	DB         *db.DB
	// Dependencies are what /ready checks.
	Dependencies []Dependency
	Limits       config.Limits
	// LoggedHeaders go into the access log.
	LoggedHeaders config.HeaderRules

	Version      string
	Heartbeat    time.Duration
	MaxBodyBytes int64
	CORS         config.CORS
	// DefaultCORS says that the operator has not chosen the origins in CORS.
	DefaultCORS bool
	Routes      config.Routes
	// App serves http.app, and is nil without it. AppAuthenticated puts it behind Guard.
	App              *workers.Pool
	AppAuthenticated bool
	// Guard is nil without auth.
	Guard auth.Guard
	// Security is how the OpenAPI document describes the project's own auth.
	Security openapi.Security
	// LocalOnly refuses foreign origins, and host names that are not AllowedHosts.
	LocalOnly    bool
	AllowedHosts []string
	// Tracing says that graphs send traces to LangSmith.
	Tracing bool
	// HealthOnly leaves out all but health, metrics and /info, for a replica that only executes runs.
	HealthOnly bool
}

// Server is the Agent Server's HTTP API.
type Server struct {
	http.Handler
	options  Options
	access   *access.Rules
	routes   []route
	disabled switches
	closing  atomic.Bool
	// roots has the first segments of the built-in routes.
	roots map[string]bool
	load
}

// New builds the routes.
func New(options Options) *Server {
	s := &Server{options: options, disabled: switchesOf(options.Routes.Disabled), roots: map[string]bool{}}
	s.access = &access.Rules{
		Assistants: options.Assistants, Threads: options.Threads, Runs: options.Runs, Crons: options.Crons, WatchThread: options.Runner.WatchThread,
	}
	router := chi.NewRouter()
	router.Use(withRequestID, s.observe, s.mounted, s.fromAllowedPages, crossOrigin(options.CORS), s.withApp)
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		writeDetail(w, http.StatusNotFound, "no route "+r.Method+" "+r.URL.Path)
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		writeDetail(w, http.StatusMethodNotAllowed, r.URL.Path+" does not take "+r.Method)
	})
	s.routes = s.healthRoutes()
	if !options.HealthOnly {
		s.routes = append(s.routes, s.apiRoutes()...)
	}
	for _, route := range s.routes {
		// The log is for the operator, and for the test that tries each route as a stranger.
		slog.Debug("route", "method", route.method, "pattern", route.pattern)
		router.Method(route.method, route.pattern, s.serve(route))
		s.roots[rootOf(route.pattern)] = true
	}
	s.Handler = router
	return s
}

// Closing says that connections are about to be cut by the server, so that this cancels no run.
func (s *Server) Closing() { s.closing.Store(true) }

// handler returns an error instead of answering with it.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Server) serve(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, s.options.MaxBodyBytes)
		if err := s.guard(route, w, r); err != nil {
			writeError(w, r, err)
		}
	}
}
