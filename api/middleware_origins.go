package api

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/config"
)

// localOrigins are pages on this machine, and LangSmith Studio in any of its regions.
var localOrigins = regexp.MustCompile(
	`^(https?://(([a-z0-9-]+\.)*localhost|127(\.\d{1,3}){3}|\[::1\])(:\d+)?|https://([a-z]+\.)?smith\.langchain\.com)$`)

// LocalCORS is the default for a server that only its being on loopback protects.
var LocalCORS = config.CORS{AllowOriginRegex: localOrigins, MaxAge: 600}

func allowsOrigin(settings config.CORS, origin string) bool {
	return slices.Contains(settings.AllowOrigins, "*") || slices.Contains(settings.AllowOrigins, origin) ||
		settings.AllowOriginRegex != nil && settings.AllowOriginRegex.MatchString(origin)
}

func isWebSocket(r *http.Request) bool {
	return strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Upgrade"), ",")), "websocket")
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

// isLocalName reports whether no stranger's DNS can have made the Host header lead here.
func (s *Server) isLocalName(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	if address, err := netip.ParseAddr(host); err == nil && (address.IsLoopback() || address.IsUnspecified()) {
		return true
	}
	return host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") ||
		slices.ContainsFunc(s.options.AllowedHosts, func(allowed string) bool { return allowed == "*" || strings.EqualFold(allowed, host) })
}

// fromAllowedPages refuses what CORS does not. That only hides an answer from a page, and knows
// nothing of WebSockets, nor of a foreign name that has been made to resolve to this machine.
func (s *Server) fromAllowedPages(next http.Handler) http.Handler {
	settings := s.options.CORS
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := foreignOrigin(r)
		switch {
		case s.options.LocalOnly && !s.isLocalName(r.Host):
			writeDetail(w, http.StatusForbidden, fmt.Sprintf(
				"Host: without auth this server answers only to localhost, not to %.100q; list the name in CAIRN_ALLOWED_HOSTS", r.Host))
			return
		case origin == "" || !s.options.LocalOnly && !isWebSocket(r):
		case !allowsOrigin(settings, origin):
			refused(w, refusedOrigin(origin))
			return
		case isWebSocket(r) && !settings.AllowCredentials:
			r.Header.Del("Cookie") // the browser adds it for any page
		}
		next.ServeHTTP(w, r)
	})
}
