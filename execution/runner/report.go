package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/internal/tracing"
)

var (
	runTime  = metrics.Seconds("run_duration_seconds", "Time that an attempt of a run took.", "graph", "status")
	runWait  = metrics.Seconds("run_wait_seconds", "Time from a run's creation to its start.", "graph")
	stepTime = metrics.Seconds("step_duration_seconds", "Time from one checkpoint of a run to the next.", "graph")
)

// The statuses of an attempt that does not end its run.
const (
	statusRequeued  = "requeued"
	statusAbandoned = "abandoned"
)

// report is what logs, metrics and traces are told of one attempt.
type report struct {
	log   *slog.Logger
	ids   engines.LogIDs
	span  trace.Span
	graph string

	began              time.Time
	status, errorClass string
}

func newReport(run execution.Run) *report {
	origin, now := run.Kwargs.Origin, time.Now()
	r := &report{graph: run.Kwargs.GraphID(), began: now, status: statusAbandoned}
	r.ids = engines.LogIDs{ThreadID: run.ThreadID.String(), RunID: run.ID.String(), RequestID: origin.RequestID}
	_, r.span = tracing.Start(origin.Continue(context.Background()), "run "+r.graph, trace.WithSpanKind(trace.SpanKindConsumer))
	if r.span.IsRecording() {
		r.ids.TraceID = r.span.SpanContext().TraceID().String()
		r.span.SetAttributes(
			attribute.String("cairn.thread_id", r.ids.ThreadID), attribute.String("cairn.run_id", r.ids.RunID),
			attribute.String("cairn.graph_id", r.graph), attribute.Int("cairn.attempt", run.Attempt))
	}
	r.log = slog.With(append(r.ids.Attrs(), "attempt", run.Attempt)...)
	if run.Attempt == 1 && run.StartedAt != nil {
		runWait.WithLabelValues(r.graph).Observe(run.StartedAt.Sub(run.CreatedAt).Seconds())
	}
	return r
}

// setOutcome notes what was committed as the attempt's outcome.
func (r *report) setOutcome(status string, runError json.RawMessage) {
	r.status, r.errorClass = status, execution.ErrorClass(runError)
}

func (r *report) end() {
	took := time.Since(r.began)
	runTime.WithLabelValues(r.graph, r.status).Observe(took.Seconds())
	r.span.SetAttributes(attribute.String("cairn.status", r.status))
	if execution.Failed(r.status) || r.status == statusAbandoned || r.status == statusRequeued && r.errorClass != "" {
		tracing.Fail(r.span, cmp.Or(r.errorClass, r.status))
	}
	r.span.End()
	if r.status != statusAbandoned && r.status != statusRequeued {
		r.log.Info("run ended", "graph", r.graph, "status", r.status, "duration_ms", float64(took.Microseconds())/1000)
	}
}
