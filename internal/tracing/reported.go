package tracing

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
)

// reportedSpan is one that a worker has timed, so that workers need no OpenTelemetry library.
type reportedSpan struct {
	ID         string         `json:"id"`
	Parent     string         `json:"parent"`
	Kind       string         `json:"kind"`
	Name       string         `json:"name"`
	Start      int64          `json:"start_us"`
	End        int64          `json:"end_us"`
	Error      string         `json:"error"`
	Attributes map[string]any `json:"attributes"`
}

// Record adds a worker's span to the trace of run.
func Record(run trace.Span, report json.RawMessage) error {
	var reported reportedSpan
	err := json.Unmarshal(report, &reported)
	id, badID := trace.SpanIDFromHex(reported.ID)
	parent, badParent := trace.SpanIDFromHex(reported.Parent)
	if err := errors.Join(err, badID, badParent); err != nil {
		return fmt.Errorf("read a worker's span: %w", err)
	}
	ctx := trace.ContextWithSpanContext(context.WithValue(context.Background(), chosenID{}, id), run.SpanContext().WithSpanID(parent))
	_, span := Start(ctx, reported.Kind+" "+reported.Name, trace.WithTimestamp(time.UnixMicro(reported.Start)))
	for name, value := range reported.Attributes {
		switch value := value.(type) {
		case string:
			span.SetAttributes(attribute.String(name, value))
		case float64:
			span.SetAttributes(attribute.Int64(name, int64(value)))
		}
	}
	if reported.Error != "" {
		Fail(span, reported.Error)
	}
	span.End(trace.WithTimestamp(time.UnixMicro(reported.End)))
	return nil
}

// Fail marks a span with the class of an error. Its message could quote a user's state, and is left out.
func Fail(span trace.Span, class string) {
	span.SetAttributes(attribute.String("error.type", class))
	span.SetStatus(codes.Error, class)
}

type chosenID struct{}

// ids generates random trace and span ids, except that a worker's span keeps the id by which its
// children refer to it.
type ids struct{}

func (i ids) NewIDs(ctx context.Context) (id trace.TraceID, _ trace.SpanID) {
	_, _ = rand.Read(id[:])
	return id, i.NewSpanID(ctx, id)
}

func (ids) NewSpanID(ctx context.Context, _ trace.TraceID) trace.SpanID {
	id, chosen := ctx.Value(chosenID{}).(trace.SpanID)
	if !chosen {
		_, _ = rand.Read(id[:])
	}
	return id
}
