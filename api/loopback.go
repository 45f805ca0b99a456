package api

import (
	"context"
	"crypto/subtle"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/resources"
)

// parentRunHeader names the run whose code makes a request to the public port. It grants no access: it only lets
// what the request creates or joins start without an ordinary slot, and only while that run is running.
const parentRunHeader = "X-Cairn-Parent-Run"

// withParentRun ignores a header that is not a run's id, as it does the id of a run that this deployment does not have.
func withParentRun(r *http.Request) *http.Request {
	header := r.Header.Get(parentRunHeader)
	if header == "" {
		return r
	}
	run, _ := uuid.Parse(header)
	return r.WithContext(resources.WithParent(r.Context(), run))
}

type loopbackKey struct{}

// isLoopback reports whether the request came through Loopback. No header makes it true on the public port.
func isLoopback(r *http.Request) bool { return r.Context().Value(loopbackKey{}) != nil }

// Loopback serves the project's own code, which proves itself with token. It belongs on a listener of its own.
func (s *Server) Loopback(token string) http.Handler {
	routes := s
	if options := s.options; options.HealthOnly {
		options.HealthOnly = false
		routes = New(options)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get(httpx.LoopbackHeader)), []byte(token)) != 1 {
			httpx.WriteDetail(w, http.StatusForbidden, "this port is for the server's own workers")
			return
		}
		ctx := resources.WithParent(r.Context(), auth.RunOf(r.Header.Get(httpx.ActingForHeader)))
		routes.ServeHTTP(w, r.WithContext(context.WithValue(ctx, loopbackKey{}, true)))
	})
}
