// Package tracing sends OpenTelemetry traces, and carries a request's identity to the runs that it makes.
package tracing

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// lastExportTimeout keeps a collector that is down from holding up shutdown.
const lastExportTimeout = 3 * time.Second

// tracer is nil while tracing is off, so that a span then costs only one atomic load.
var tracer atomic.Pointer[trace.Tracer]

// Enabled reports whether spans go anywhere.
func Enabled() bool { return tracer.Load() != nil }

// Start begins a span. While tracing is off it returns ctx, and a span that does nothing.
func Start(ctx context.Context, name string, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	if t := tracer.Load(); t != nil {
		return (*t).Start(ctx, name, options...)
	}
	return ctx, trace.SpanFromContext(context.Background())
}

// SetUp turns tracing on if the OTEL_ variables name a collector. Those of env win over the process's.
// The function that it returns sends what is left.
func SetUp(ctx context.Context, env map[string]string, version string) (stop func(), err error) {
	for name, value := range env {
		if strings.HasPrefix(name, "OTEL_") {
			// The SDK reads its sampler, limits and resource only from the process's environment.
			_ = os.Setenv(name, value)
		}
	}
	collector, err := collectorOf(os.Getenv)
	if collector == nil {
		return func() {}, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { slog.Warn("tracing failed", "error", err) }))
	service, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "cairn"), attribute.String("service.version", version)),
		resource.WithHost(), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithBatcher(otlptrace.NewUnstarted(collector)), sdk.WithResource(service), sdk.WithIDGenerator(ids{}))
	tracer.Store(new(provider.Tracer("cairn")))
	return func() {
		tracer.Store(nil)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastExportTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			slog.Warn("the last spans were not sent", "error", err)
		}
	}, nil
}

// Probe sends the collector, if there is one, an export with no spans. Call SetUp first.
func Probe(ctx context.Context) error {
	collector, err := collectorOf(os.Getenv)
	if collector == nil {
		return err
	}
	message, err := collector.marshal(nil)
	if err == nil {
		_, err = collector.post(ctx, message)
	}
	return err
}

// Origin is the request that made a run. It is stored with the run, since another replica may execute that, much later.
type Origin struct {
	RequestID string `json:"request_id,omitempty"`
	// TraceParent and TraceState are the W3C's headers, and empty while tracing is off.
	TraceParent string `json:"traceparent,omitempty"`
	TraceState  string `json:"tracestate,omitempty"`
}

type requestIDKey struct{}

// WithRequestID marks ctx as that of a request.
func WithRequestID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, requestIDKey{}, id)
}

// OriginOf describes the request and the span of ctx.
func OriginOf(ctx context.Context) Origin {
	headers := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, headers)
	id, _ := ctx.Value(requestIDKey{}).(string)
	return Origin{RequestID: id, TraceParent: headers["traceparent"], TraceState: headers["tracestate"]}
}

// Continue makes the origin's span, if it has a valid one, the parent of those started from ctx.
func (o Origin) Continue(ctx context.Context) context.Context {
	if o.TraceParent == "" || !Enabled() {
		return ctx
	}
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": o.TraceParent, "tracestate": o.TraceState})
}
