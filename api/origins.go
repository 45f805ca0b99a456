package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/rs/cors"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/config"
)

// localOrigins are pages on this machine, and LangSmith Studio in any of its regions.
var localOrigins = regexp.MustCompile(
	`^(https?://(([a-z0-9-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?|https://([a-z]+\.)?smith\.langchain\.com)$`)

// LocalCORS is the default for a server without auth, which is protected only by listening on loopback.
var LocalCORS = config.CORS{AllowOriginRegex: localOrigins, MaxAge: 600}

func allowsOrigin(settings config.CORS, origin string) bool {
	return slices.Contains(settings.AllowOrigins, "*") || slices.Contains(settings.AllowOrigins, origin) ||
		settings.AllowOriginRegex != nil && settings.AllowOriginRegex.MatchString(origin)
}

// foreignOrigin is that of the page which sent the request, unless the server itself served the page.
func foreignOrigin(r *http.Request) string {
	origin := r.Header.Get("Origin")
	if page, err := url.Parse(origin); err == nil && page.Host != "" && strings.EqualFold(page.Host, r.Host) || r.Header.Get("Sec-Fetch-Site") == "same-origin" {
		return ""
	}
	return origin
}

func refusedOrigin(origin string) error {
	return auth.Forbidden("Origin: pages from %.100q may not call this server; list it in http.cors or CORS_ALLOW_ORIGINS", origin)
}

// isLocalName reports whether the Host header is safe from DNS rebinding: a loopback name, or one that the operator allows.
func (s *Server) isLocalName(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	if address, err := netip.ParseAddr(host); err == nil && (address.IsLoopback() || address.IsUnspecified()) {
		return true
	}
	return host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") ||
		slices.ContainsFunc(s.options.AllowedHosts, func(allowed string) bool { return allowed == "*" || strings.EqualFold(allowed, host) })
}

// checkOrigin refuses the requests that CORS lets through. CORS only hides the answer from
// a page, and it covers neither WebSockets nor DNS rebinding.
func (s *Server) checkOrigin(next http.Handler) http.Handler {
	settings := s.options.CORS
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := foreignOrigin(r)
		switch {
		case s.options.LocalOnly && !s.isLocalName(r.Host):
			httpx.WriteDetail(w, http.StatusForbidden, fmt.Sprintf(
				"Host: without auth this server answers only to localhost, not to %.100q; list the name in CAIRN_ALLOWED_HOSTS", r.Host))
			return
		case origin == "" || !s.options.LocalOnly && !httpx.IsWebSocket(r):
		case !allowsOrigin(settings, origin):
			httpx.WriteError(w, r, refusedOrigin(origin))
			return
		case httpx.IsWebSocket(r) && !settings.AllowCredentials:
			r.Header.Del("Cookie") // The browser adds cookies whichever page opens the socket.
		}
		next.ServeHTTP(w, r)
	})
}

// checkMCPOrigin refuses a page that nobody has allowed, as the protocol requires. The default of any origin is for the REST routes only.
func (s *Server) checkMCPOrigin(r *http.Request) error {
	allowed := s.options.CORS
	if s.options.DefaultCORS {
		allowed = LocalCORS
	}
	if origin := foreignOrigin(r); origin != "" && !allowsOrigin(allowed, origin) {
		return refusedOrigin(origin)
	}
	return nil
}

func crossOrigin(settings config.CORS) func(http.Handler) http.Handler {
	options := cors.Options{
		AllowedOrigins: settings.AllowOrigins, AllowedMethods: settings.AllowMethods, AllowedHeaders: settings.AllowHeaders,
		AllowCredentials: settings.AllowCredentials, MaxAge: settings.MaxAge, AllowPrivateNetwork: true,
		// Without these, browsers' SDKs lose run ids, reconnection and paging.
		ExposedHeaders: append([]string{"Content-Location", "Location", "X-Pagination-Next", "X-Pagination-Total", "ETag", "Retry-After", "WWW-Authenticate", httpx.RequestIDHeader}, settings.ExposeHeaders...),
	}
	if options.AllowedMethods == nil || slices.Contains(options.AllowedMethods, "*") {
		options.AllowedMethods = []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}
	}
	if options.AllowedHeaders == nil {
		options.AllowedHeaders = []string{"*"}
	}
	// A project's list leaves this out, because the Agent Server allows it anyway. No JSON can be sent without it.
	options.AllowedHeaders = slices.Concat(options.AllowedHeaders, []string{"Content-Type"})
	// The library reads an empty list as any origin, and a browser refuses "*" with credentials.
	if anyOrigin := slices.Contains(settings.AllowOrigins, "*"); !anyOrigin || settings.AllowCredentials {
		options.AllowedOrigins = nil
		options.AllowOriginFunc = func(origin string) bool {
			return allowsOrigin(settings, origin)
		}
	}
	return cors.New(options).Handler
}
