// Package api serves the Agent Server's HTTP API. routes.go declares every route. A handler decodes its
// request, has package auth/access authorize it, calls resources or execution, and writes the answer.
package api

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"golang.org/x/sync/singleflight"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/proxy"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/uibundle"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/maintenance/integrity"
	"github.com/cairn-server/cairn/maintenance/retention"
	"github.com/cairn-server/cairn/openapi"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
)

// Options is what the routes work with.
type Options struct {
	Assistants *resources.Assistants
	Threads    *resources.Threads
	Runs       *resources.Runs
	States     *resources.States
	Feeds      *feed.Feeds
	Retention  *retention.Retention
	Integrity  *integrity.Checker
	Store      store.Store
	Crons      *crons.Crons
	Archives   *archive.Archives
	UI         *uibundle.Bundles
	Workers    Workers
	DB         Pinger
	Releases   *releases.Releases
	// Draining reports whether the replica is shutting down.
	Draining func() bool
	// Checkpointer says what the checkpoints' backend can do.
	Checkpointer func() checkpoints.Capabilities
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
	// HasUI says that the project had generative UI components when the server started.
	HasUI bool
	// App is nil without http.app.
	App *App
	// Guard is nil without auth.
	Guard auth.Guard
	// Keys is nil without encryption.
	Keys *keyring.Keyring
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

// Workers describes the processes that run the project's graphs.
type Workers interface {
	Status() []workers.Status
	Loaded() workers.Loaded
}

// Pinger is a database that /ok can check.
type Pinger interface {
	Ping(ctx context.Context) error
}

// Server is the Agent Server's HTTP API.
type Server struct {
	http.Handler
	options  Options
	access   *access.Rules
	routes   []route
	disabled switches
	closing  atomic.Bool
	limiter  *httpx.Limiter
	// app is nil if no app is served.
	app *proxy.Proxy
	// probes lets concurrent requests share one check of the dependencies.
	probes singleflight.Group
}

// New builds the routes.
func New(options Options) *Server {
	s := &Server{options: options, disabled: switchesOf(options.Routes.Disabled), limiter: httpx.NewLimiter(options.Limits, options.MaxBodyBytes)}
	s.access = &access.Rules{
		Assistants: options.Assistants, Threads: options.Threads, Runs: options.Runs, Crons: options.Crons, WatchThread: options.Feeds.WatchThread,
	}
	s.routes = s.healthRoutes()
	if !options.HealthOnly {
		s.routes = append(s.routes, s.apiRoutes()...)
	}
	s.app = s.newProxy()
	router := chi.NewRouter()
	router.Use(httpx.WithRequestID, httpx.Observe(s.limiter, options.LoggedHeaders), s.stripMountPrefix, s.checkOrigin, s.withApp)
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		httpx.WriteDetail(w, http.StatusNotFound, "no route "+r.Method+" "+r.URL.Path)
	})
	router.MethodNotAllowed(func(w http.ResponseWriter, r *http.Request) {
		httpx.WriteDetail(w, http.StatusMethodNotAllowed, r.URL.Path+" does not take "+r.Method)
	})
	for _, route := range s.routes {
		// The log is for the operator, and for the test that tries each route as a stranger.
		slog.Debug("route", "method", route.method, "pattern", route.pattern)
		router.Method(route.method, route.pattern, s.serve(route))
	}
	s.Handler = router
	return s
}

// Closing says that connections are about to be cut by the server, so that this cancels no run.
func (s *Server) Closing() {
	s.closing.Store(true)
	if s.app != nil {
		s.app.CloseSockets()
	}
}

// handler returns an error instead of answering with it.
type handler func(http.ResponseWriter, *http.Request) error

func (s *Server) serve(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, s.options.MaxBodyBytes)
		if err := s.guard(route, w, r); err != nil {
			httpx.WriteError(w, r, err)
		}
	}
}

func noRoute(r *http.Request) error {
	return fault.New(fault.NotFound, "no route %s %s", r.Method, r.URL.Path)
}

// stripMountPrefix takes http.mount_prefix off the path. Probes stay at the root as well.
// Location headers do not gain the prefix, because the SDKs add them to their own URL, which has it.
func (s *Server) stripMountPrefix(next http.Handler) http.Handler {
	prefix := s.options.Routes.MountPrefix
	if prefix == "" {
		return next
	}
	stripped := http.StripPrefix(prefix, next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case isLoopback(r), httpx.IsProbe(path):
			next.ServeHTTP(w, r)
		case path == prefix, strings.HasPrefix(path, prefix+"/"):
			stripped.ServeHTTP(w, r)
		default:
			httpx.WriteDetail(w, http.StatusNotFound, "no route "+r.Method+" "+path+"; the routes are under "+prefix)
		}
	})
}
