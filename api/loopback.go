package api

import (
	"context"
	"crypto/subtle"
	"net/http"
)

// The headers of an SDK client that the project's code made without a URL.
const (
	loopbackHeader  = "X-Cairn-Loopback"
	actingForHeader = "X-Cairn-Acting-For"
)

type loopbackKey struct{}

// isLoopback goes by how the request came in. No header makes it true on the public port.
func isLoopback(r *http.Request) bool { return r.Context().Value(loopbackKey{}) != nil }

// Loopback serves the project's own code, which proves itself with token. It belongs on a listener of its own.
func (s *Server) Loopback(token string) http.Handler {
	routes := s
	if options := s.options; options.HealthOnly {
		options.HealthOnly = false
		routes = New(options)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get(loopbackHeader)), []byte(token)) != 1 {
			writeDetail(w, http.StatusForbidden, "this port is for the server's own workers")
			return
		}
		routes.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), loopbackKey{}, true)))
	})
}
