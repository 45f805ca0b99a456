package api

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/proxy"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/config"
)

const (
	// appRoute stands for every custom route in metrics and traces.
	appRoute = "http.app"
	// socketRoute is the one built-in route that opens a WebSocket.
	socketRoute = "/threads/{thread_id}/stream/events"
)

// App is the project's own routes and middleware, http.app.
type App struct {
	Workers  proxy.App
	Settings config.App
}

// newProxy returns nil if the server does not serve an app.
func (s *Server) newProxy() *proxy.Proxy {
	if s.options.App == nil || s.options.HealthOnly {
		return nil
	}
	roots := proxy.Roots{}
	for _, route := range s.routes {
		roots.Add(route.pattern)
	}
	if !s.options.HasUI {
		delete(roots, "ui") // The app's catch-all route may serve pages there.
	}
	return &proxy.Proxy{
		App: s.options.App.Workers, BuiltIn: roots, FromRun: isFromRun,
		MountPrefix: s.options.Routes.MountPrefix, MaxBodyBytes: s.options.MaxBodyBytes, Heartbeat: s.options.Heartbeat,
	}
}

// withApp applies CORS, sends requests through the middleware of the project's app, and hands the app those that are its own.
func (s *Server) withApp(builtIn http.Handler) http.Handler {
	cors := crossOrigin(s.options.CORS)
	if s.app == nil {
		return cors(builtIn)
	}
	direct, behind := cors(s.appOr(builtIn, s.app.Serve)), s.appOr(builtIn, s.app.HandBack)
	guarded, preflight := cors(s.behindMiddleware(behind)), s.behindMiddleware(cors(behind))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case s.skipsMiddleware(r) || !s.app.HasMiddlewareFor(r):
			direct.ServeHTTP(w, r)
		case r.Method == http.MethodOptions && !s.options.App.Settings.AuthFirst:
			// The app may have CORS middleware of its own.
			preflight.ServeHTTP(w, r)
		default:
			guarded.ServeHTTP(w, r)
		}
	})
}

// appOr gives own the requests for the app's routes, and builtIn the rest.
func (s *Server) appOr(builtIn http.Handler, own handler) http.Handler {
	required := forAnyone
	if s.options.App.Settings.Authenticated {
		required = forUsers
	}
	serve := s.serve(route{handler: own, access: required})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.app.Handles(r) {
			builtIn.ServeHTTP(w, r)
			return
		}
		s.matchAppRoute(r)
		serve(w, r)
	})
}

// matchAppRoute does for one of the app's routes what the router does for a built-in one.
func (s *Server) matchAppRoute(r *http.Request) {
	matched := chi.RouteContext(r.Context())
	matched.RoutePatterns = []string{appRoute}
	for name, value := range s.app.PathParams(r) {
		if r.URL.RawPath != "" {
			value = url.PathEscape(value) // as httpx.PathText expects
		}
		matched.URLParams.Add(name, value)
	}
}

// isFromRun reports whether a graph made the request with an SDK client that has no URL.
func isFromRun(r *http.Request) bool {
	return isLoopback(r) && auth.RunOf(r.Header.Get(httpx.ActingForHeader)) != uuid.Nil
}

func (s *Server) skipsMiddleware(r *http.Request) bool {
	if s.options.App.Settings.OwnRoutesOnly {
		return true
	}
	if isLoopback(r) {
		// A lifespan, or the middleware itself, would wait for its own request.
		return !isFromRun(r)
	}
	// Middleware that was written for the Agent Server makes no exception for /ready. That server, too,
	// answers /ok itself when it is asked for outside the mount prefix.
	return r.URL.Path == "/ready" || r.URL.Path == "/ok" && s.options.Routes.MountPrefix != "" && strings.HasPrefix(r.RequestURI, "/ok")
}

// behindMiddleware gives next the requests that the app's middleware passes on.
func (s *Server) behindMiddleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, s.options.MaxBodyBytes)
		pattern, public := s.match(r)
		if pattern != appRoute && (pattern != socketRoute || r.Method != http.MethodGet) {
			r.Header.Del("Upgrade") // Middleware that skips WebSockets must not be made to skip this request.
		}
		acceptTokenInURL(r)
		var err error
		if !public && s.options.App.Settings.AuthFirst && !isLoopback(r) {
			r, err = s.identify(r)
		}
		if err == nil {
			err = s.app.Pass(w, r, next)
		}
		if err != nil {
			httpx.WriteError(w, r, err)
		}
	})
}

// match finds a request's route without serving it, for the log and for path parameters.
func (s *Server) match(r *http.Request) (pattern string, public bool) {
	if s.app.Handles(r) {
		s.matchAppRoute(r)
		return appRoute, !s.options.App.Settings.Authenticated
	}
	matched := chi.RouteContext(r.Context())
	pattern = matched.Routes.Find(matched, r.Method, cmp.Or(r.URL.RawPath, r.URL.Path, "/"))
	return pattern, slices.ContainsFunc(s.routes, func(route route) bool {
		return route.method == r.Method && route.pattern == pattern && route.access.public
	})
}
