package api

import (
	"net/http"
	"slices"

	"github.com/google/uuid"
	"github.com/rs/cors"

	"github.com/cairn-server/cairn/internal/config"
)

const requestIDHeader = "X-Request-Id"

func withRequestID(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get(requestIDHeader)
		if id == "" || len(id) > 200 {
			id = uuid.NewString()
		}
		w.Header().Set(requestIDHeader, id)
		next.ServeHTTP(w, r)
	})
}

func crossOrigin(settings config.CORS) func(http.Handler) http.Handler {
	options := cors.Options{
		AllowedOrigins: settings.AllowOrigins, AllowedMethods: settings.AllowMethods, AllowedHeaders: settings.AllowHeaders,
		AllowCredentials: settings.AllowCredentials, MaxAge: settings.MaxAge, AllowPrivateNetwork: true,
		// Without these, browsers' SDKs lose run ids, reconnection and paging.
		ExposedHeaders: append([]string{"Content-Location", "Location", "X-Pagination-Next", "X-Pagination-Total", "ETag", "Retry-After", "WWW-Authenticate", requestIDHeader}, settings.ExposeHeaders...),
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
