package api

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/tracing"
)

// statusClientLeft is nginx's code for a request whose client left before the answer.
const statusClientLeft = 499

// observe gives a request its exchange, and logs and counts it when it ends.
func (s *Server) observe(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		e := &exchange{ResponseWriter: w, server: s, control: http.NewResponseController(w)}
		ctx := tracing.WithRequestID(context.WithValue(r.Context(), exchangeKey{}, e), w.Header().Get(requestIDHeader))
		r = r.WithContext(startSpan(ctx, r))
		r.Body = e.timed(r.Body)
		// For a handler that panics, as one does to cut a stream off.
		otherwise := http.StatusInternalServerError
		defer func() {
			if r.Context().Err() != nil {
				otherwise = statusClientLeft
			}
			e.begin(otherwise)
			e.finish()
			s.report(r, e, began)
		}()
		next.ServeHTTP(e, r)
		otherwise = http.StatusOK
	})
}

// routeOf is the pattern that the request matched. Unlike its path, it has few values.
func routeOf(r *http.Request) string {
	return cmp.Or(chi.RouteContext(r.Context()).RoutePattern(), "unmatched")
}

// isProbe reports whether machines ask for the route at intervals.
func isProbe(route string) bool {
	return slices.Contains([]string{"/", "/ok", "/ready", "/metrics"}, route)
}

var knownMethods = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}

func (s *Server) report(r *http.Request, e *exchange, began time.Time) {
	method, route := r.Method, routeOf(r)
	if !slices.Contains(knownMethods, method) {
		method = "_OTHER"
	}
	requestsServed.WithLabelValues(method, route, strconv.Itoa(e.status)).Inc()
	requestTime.WithLabelValues(method, route).Observe(e.answered.Sub(began).Seconds())
	endSpan(r, e, method, route)

	level := slog.LevelInfo
	if isProbe(route) {
		level = slog.LevelDebug
	}
	if !slog.Default().Enabled(r.Context(), level) {
		return
	}
	// The query is left out, since it may carry a credential.
	attrs := append(make([]slog.Attr, 0, 12),
		slog.String("method", method), slog.String("path", clip(r.URL.Path)), slog.Int("status", e.status),
		slog.Float64("duration_ms", milliseconds(time.Since(began))), slog.Int64("bytes", e.sent))
	attrs = append(attrs, idsOf(r, e)...)
	if span := trace.SpanContextFromContext(r.Context()); span.IsSampled() {
		attrs = append(attrs, slog.String("trace_id", span.TraceID().String()))
	}
	attrs = append(attrs, slog.GroupAttrs("headers", loggedHeaders(s.options.LoggedHeaders, r.Header)...))
	slog.LogAttrs(r.Context(), level, "request", attrs...)
}

// idsOf names the request, and the thread and the run that it was about or that it made.
func idsOf(r *http.Request, e *exchange) (ids []slog.Attr) {
	thread, run := chi.URLParam(r, "thread_id"), chi.URLParam(r, "run_id")
	if _, made, ok := strings.Cut(e.Header().Get("Content-Location"), "/runs/"); ok {
		run = made
	}
	if thread != "" {
		ids = append(ids, slog.String("thread_id", clip(thread)))
	}
	if run != "" {
		ids = append(ids, slog.String("run_id", clip(run)))
	}
	return append(ids, slog.String("request_id", e.Header().Get(requestIDHeader)))
}

// clip keeps a client from filling the log.
func clip(text string) string {
	const longest = 500
	if len(text) > longest {
		return strings.ToValidUTF8(text[:longest], "") + "..."
	}
	return text
}

// secretHeader errs on the side of hiding, since a project's pattern may be as wide as "*".
var secretHeader = regexp.MustCompile(`auth|cookie|credential|jwt|key|password|secret|session|signature|token|^x-cairn-`)

func loggedHeaders(rules config.HeaderRules, header http.Header) (logged []slog.Attr) {
	if len(rules.Includes) == 0 {
		return nil
	}
	for _, sent := range slices.Sorted(maps.Keys(header)) {
		switch name := strings.ToLower(sent); {
		case !rules.Selects(name):
		case secretHeader.MatchString(name):
			logged = append(logged, slog.String(name, "[redacted]"))
		default:
			logged = append(logged, slog.String(clip(name), clip(strings.Join(header[sent], ", "))))
		}
	}
	return logged
}
