package httpx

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
	"github.com/google/uuid"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/internal/tracing"
)

// StatusClientLeft is nginx's code for a request whose client left before the answer.
const StatusClientLeft = 499

const RequestIDHeader = "X-Request-Id"

// WithRequestID gives each response the id that the client sent, or a new one.
func WithRequestID(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.Header.Get(RequestIDHeader)
		if id == "" || len(id) > 200 {
			id = uuid.NewString()
		}
		w.Header().Set(RequestIDHeader, id)
		next.ServeHTTP(w, r)
	})
}

var (
	requestsServed = metrics.Counter("http_requests_total", "Requests answered.", "method", "route", "status")
	requestTime    = metrics.Seconds("http_request_duration_seconds", "Time until a response began.", "method", "route")
)

// Observe puts each request under the limiter, and logs, counts and traces it.
// The functions of this package that read a body or apply a limit work only inside it.
func Observe(limiter *Limiter, logged config.HeaderRules) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			began := time.Now()
			e := &exchange{ResponseWriter: w, limiter: limiter, control: http.NewResponseController(w)}
			ctx := tracing.WithRequestID(context.WithValue(r.Context(), exchangeKey{}, e), w.Header().Get(RequestIDHeader))
			r = r.WithContext(startSpan(ctx, r))
			r.Body = e.timed(r.Body)
			// This status is reported if the handler panics before it answers.
			fallback := http.StatusInternalServerError
			defer func() {
				if r.Context().Err() != nil {
					fallback = StatusClientLeft
				}
				e.begin(fallback)
				e.finish()
				report(r, e, began, logged)
			}()
			next.ServeHTTP(e, r)
			fallback = http.StatusOK
		})
	}
}

// routeOf is the pattern that the request matched. Unlike its path, it has few values.
func routeOf(r *http.Request) string {
	return cmp.Or(chi.RouteContext(r.Context()).RoutePattern(), "unmatched")
}

// IsProbe reports whether machines ask for the route at intervals.
func IsProbe(route string) bool {
	return slices.Contains([]string{"/", "/ok", "/ready", "/metrics"}, route)
}

var knownMethods = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodHead, http.MethodOptions}

func report(r *http.Request, e *exchange, began time.Time, logged config.HeaderRules) {
	method, route := r.Method, routeOf(r)
	if !slices.Contains(knownMethods, method) {
		method = "_OTHER"
	}
	requestsServed.WithLabelValues(method, route, strconv.Itoa(e.status)).Inc()
	requestTime.WithLabelValues(method, route).Observe(e.answered.Sub(began).Seconds())
	endSpan(r, e, method, route)

	level := slog.LevelInfo
	if IsProbe(route) {
		level = slog.LevelDebug
	}
	if !slog.Default().Enabled(r.Context(), level) {
		return
	}
	// The query is left out, since it may carry a credential.
	attrs := append(make([]slog.Attr, 0, 12),
		slog.String("method", method), slog.String("path", Clip(r.URL.Path)), slog.Int("status", e.status),
		slog.Float64("duration_ms", Milliseconds(time.Since(began))), slog.Int64("bytes", e.sent))
	attrs = append(attrs, idsOf(r, e)...)
	if span := trace.SpanContextFromContext(r.Context()); span.IsSampled() {
		attrs = append(attrs, slog.String("trace_id", span.TraceID().String()))
	}
	attrs = append(attrs, slog.GroupAttrs("headers", loggedHeaders(logged, r.Header)...))
	slog.LogAttrs(r.Context(), level, "request", attrs...)
}

// idsOf names the request, and the thread and the run that it was about or that it made.
func idsOf(r *http.Request, e *exchange) (ids []slog.Attr) {
	thread, run := chi.URLParam(r, "thread_id"), chi.URLParam(r, "run_id")
	if _, made, ok := strings.Cut(e.Header().Get("Content-Location"), "/runs/"); ok {
		run = made
	}
	if thread != "" {
		ids = append(ids, slog.String("thread_id", Clip(thread)))
	}
	if run != "" {
		ids = append(ids, slog.String("run_id", Clip(run)))
	}
	return append(ids, slog.String("request_id", e.Header().Get(RequestIDHeader)))
}

// Clip shortens text from a client, so that it cannot fill the log.
func Clip(text string) string {
	const maxLength = 500
	if len(text) > maxLength {
		return strings.ToValidUTF8(text[:maxLength], "") + "..."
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
			logged = append(logged, slog.String(Clip(name), Clip(strings.Join(header[sent], ", "))))
		}
	}
	return logged
}

// startSpan continues the client's trace. The span is named when it ends, since the route is not known yet.
func startSpan(ctx context.Context, r *http.Request) context.Context {
	if !tracing.Enabled() || IsProbe(r.URL.Path) {
		return ctx
	}
	client := tracing.Origin{TraceParent: r.Header.Get("Traceparent"), TraceState: r.Header.Get("Tracestate")}
	ctx, _ = tracing.Start(client.Continue(ctx), "request", trace.WithSpanKind(trace.SpanKindServer))
	return ctx
}

func endSpan(r *http.Request, e *exchange, method, route string) {
	span := trace.SpanFromContext(r.Context())
	if !span.IsRecording() {
		return
	}
	span.SetName(method + " " + route)
	span.SetAttributes(
		attribute.String("http.request.method", method), attribute.String("http.route", route),
		attribute.String("url.path", Clip(r.URL.Path)), attribute.Int("http.response.status_code", e.status))
	for _, id := range idsOf(r, e) {
		span.SetAttributes(attribute.String("cairn."+id.Key, id.Value.String()))
	}
	if e.status >= http.StatusInternalServerError {
		tracing.Fail(span, strconv.Itoa(e.status))
	}
	span.End()
}

// Milliseconds keeps three decimals.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
