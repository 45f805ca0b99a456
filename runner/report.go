package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/metrics"
	"github.com/cairn-server/cairn/internal/tracing"
	"github.com/cairn-server/cairn/resources"
)

var (
	runTime      = metrics.Seconds("run_duration_seconds", "Time that an attempt of a run took.", "graph", "status")
	runWait      = metrics.Seconds("run_wait_seconds", "Time from a run's creation to its start.", "graph")
	stepTime     = metrics.Seconds("step_duration_seconds", "Time from one checkpoint of a run to the next.", "graph")
	loopFailures = metrics.Counter("background_failures_total", "Failures of the work that a replica does by itself.", "action")
)

// What an attempt comes to if it does not end its run.
const (
	statusRequeued  = "requeued"
	statusAbandoned = "abandoned"
)

// report is what logs, metrics and traces are told of one attempt.
type report struct {
	log   *slog.Logger
	ids   map[string]string
	span  trace.Span
	graph string

	began, stepBegan time.Time
	// takingInput says that the next checkpoint only applies the input, and is no step of the graph's.
	takingInput        bool
	status, errorClass string
}

func newReport(run resources.Run) *report {
	origin, now := run.Kwargs.Origin, time.Now()
	r := &report{graph: run.Kwargs.Configurable().Text("graph_id"), began: now, stepBegan: now, status: statusAbandoned}
	r.ids = map[string]string{"thread_id": run.ThreadID.String(), "run_id": run.ID.String(), "request_id": origin.RequestID}
	_, r.span = tracing.Start(origin.Continue(context.Background()), "run "+r.graph, trace.WithSpanKind(trace.SpanKindConsumer))
	if r.span.IsRecording() {
		r.ids["trace_id"] = r.span.SpanContext().TraceID().String()
		r.span.SetAttributes(
			attribute.String("cairn.thread_id", r.ids["thread_id"]), attribute.String("cairn.run_id", r.ids["run_id"]),
			attribute.String("cairn.graph_id", r.graph), attribute.Int("cairn.attempt", run.Attempt))
	}
	r.log = slog.With(append(workers.LogAttrs(r.ids), "attempt", run.Attempt)...)
	if run.Attempt == 1 && run.StartedAt != nil {
		runWait.WithLabelValues(r.graph).Observe(run.StartedAt.Sub(run.CreatedAt).Seconds())
	}
	return r
}

// brief adds what the worker needs to carry on the log and the trace.
func (r *report) brief(args map[string]any) map[string]any {
	args["log_ids"] = r.ids
	if r.span.SpanContext().IsValid() {
		args["traceparent"] = tracing.OriginOf(trace.ContextWithSpan(context.Background(), r.span)).TraceParent
	}
	return args
}

// hear looks at a worker's request, and reports whether that was all it needed.
func (r *report) hear(request workers.Request) (served bool) {
	switch request.Op {
	case "span":
		if err := tracing.Record(r.span, request.Args); err != nil {
			r.log.Warn("dropped a span", "error", err)
		}
		return true
	case "put":
		r.noteCheckpoint(request)
	}
	return false
}

func (r *report) noteCheckpoint(put workers.Request) {
	blob := gjson.GetBytes(put.Args, "metadata").Uint()
	if gjson.GetBytes(put.Args, "namespace").Str != "" || blob >= uint64(len(put.Blobs)) {
		return
	}
	now, source := time.Now(), gjson.GetBytes(put.Blobs[blob], "source").Str
	if source == "loop" && !r.takingInput {
		stepTime.WithLabelValues(r.graph).Observe(now.Sub(r.stepBegan).Seconds())
	}
	r.stepBegan, r.takingInput = now, source == "input"
}

// settle notes what was committed as the attempt's outcome.
func (r *report) settle(status string, runError json.RawMessage) {
	r.status, r.errorClass = status, jsonx.AsObject(runError).Text("error")
}

func (r *report) end() {
	took := time.Since(r.began)
	runTime.WithLabelValues(r.graph, r.status).Observe(took.Seconds())
	r.span.SetAttributes(attribute.String("cairn.status", r.status))
	if failed(r.status) || r.status == statusAbandoned || r.status == statusRequeued && r.errorClass != "" {
		tracing.Fail(r.span, cmp.Or(r.errorClass, r.status))
	}
	r.span.End()
	if r.status != statusAbandoned && r.status != statusRequeued {
		r.log.Info("run ended", "graph", r.graph, "status", r.status, "duration_ms", float64(took.Microseconds())/1000)
	}
}
