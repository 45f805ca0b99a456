package tracing

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
)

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
