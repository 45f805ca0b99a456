// Package api speaks HTTP: routes, decoding, errors and event streams.
package api

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/auth"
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
	options Options
	closing atomic.Bool
	// roots has the first segments of the built-in routes.
	roots map[string]bool
	load
}

// New builds the routes.
func New(options Options) *Server {
	s := &Server{options: options}
	router := chi.NewRouter()
	router.Use(withRequestID, s.observe, s.mounted, s.fromAllowedPages, crossOrigin(options.CORS), s.withApp)
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		writeDetail(w, http.StatusNotFound, "no route "+r.Method+" "+r.URL.Path)
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		writeDetail(w, http.StatusMethodNotAllowed, r.URL.Path+" does not take "+r.Method)
	})
	on := func(method, pattern string, h handler, declared ...access) {
		router.Method(method, pattern, s.serve(s.guarded(method, pattern, h, declared)))
	}
	s.systemRoutes(on)
	if !options.HealthOnly {
		on(http.MethodGet, "/whoami", s.whoami, forAnyone)
		s.assistantRoutes(on)
		s.threadRoutes(on)
		s.stateRoutes(on)
		s.checkpointRoutes(on)
		s.integrityRoutes(on)
		s.archiveRoutes(on)
		s.runRoutes(on)
		s.protocolRoutes(on)
		s.cronRoutes(on)
		s.storeRoutes(on)
		s.mcpRoutes(on)
		s.insightRoutes(on)
		s.consoleRoutes(on)
		s.openAPIRoutes(on)
	}
	logRoutes(router)
	s.Handler, s.roots = router, rootsOf(router)
	return s
}

// Closing says that connections are about to be cut by the server, so that this cancels no run.
func (s *Server) Closing() { s.closing.Store(true) }

type (
	handler func(http.ResponseWriter, *http.Request) error
	routes  func(method, pattern string, h handler, declared ...access)
)

func (s *Server) serve(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, s.options.MaxBodyBytes)
		if err := h(w, r); err != nil {
			writeError(w, r, err)
		}
	}
}
