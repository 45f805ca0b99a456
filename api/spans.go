package api

import (
	"context"
	"net/http"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/internal/tracing"
)

// startSpan continues the client's trace. The span is named when it ends, since the route is not known yet.
func startSpan(ctx context.Context, r *http.Request) context.Context {
	if !tracing.Enabled() || isProbe(r.URL.Path) {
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
		attribute.String("url.path", clip(r.URL.Path)), attribute.Int("http.response.status_code", e.status))
	for _, id := range idsOf(r, e) {
		span.SetAttributes(attribute.String("cairn."+id.Key, id.Value.String()))
	}
	if e.status >= http.StatusInternalServerError {
		tracing.Fail(span, strconv.Itoa(e.status))
	}
	span.End()
}
