package langgraph

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/tracing"
)

// handedOver is a worker's reply, in place of a state, for a run that has stopped between steps.
const handedOver = `"handed_over"`

type runArgs struct {
	graphArgs
	RunID           uuid.UUID        `json:"run_id"`
	FirstRunID      uuid.UUID        `json:"first_run_id"`
	Attempt         int              `json:"attempt"`
	Input           json.RawMessage  `json:"input"`
	Command         *engines.Command `json:"command"`
	Context         jsonx.Object     `json:"context"`
	StreamModes     []string         `json:"stream_mode"`
	Subgraphs       bool             `json:"subgraphs"`
	Protocol        bool             `json:"protocol"`
	Durability      string           `json:"durability"`
	InterruptBefore json.RawMessage  `json:"interrupt_before"`
	InterruptAfter  json.RawMessage  `json:"interrupt_after"`
	AnswersByID     bool             `json:"answers_by_id"`
	StrictResume    bool             `json:"strict_resume"`
	Recovery        *recovery        `json:"recovery,omitempty"`
	Tracer          *engines.Tracer  `json:"tracer"`
	LogIDs          engines.LogIDs   `json:"log_ids"`
	TraceParent     string           `json:"traceparent,omitempty"`

	Start rootConfig `json:"start"`
	// AtHead says that Start is the thread's newest root checkpoint. It is set only for a run that has a command.
	AtHead bool `json:"at_head"`
}

// attempt is one call of Run.
type attempt struct {
	session
	request engines.RunRequest
	args    runArgs
	// refusal is set once the worker has said that the graph may have refused the run's input or command.
	refusal *possibleRefusal

	// emitting guards subgraphs and the host's EmitOnPause, because events may overtake requests on another goroutine.
	emitting  sync.Mutex
	subgraphs *subgraphs

	stepBegan time.Time
	// takingInput says that the next checkpoint only applies the input, and is no step of the graph's.
	takingInput bool
}

// Run implements engines.Engine.
func (e *Engine) Run(ctx context.Context, request engines.RunRequest, host engines.Host) (engines.State, error) {
	request.Earlier = withoutUpgradeNotes(request.Earlier)
	a := &attempt{session: session{engine: e, host: host}, request: request, subgraphs: newSubgraphs(request.ThreadProtocol), stepBegan: time.Now()}
	a.subgraphs.aliases = &a.aliases
	plan, err := a.plan(ctx)
	if err != nil {
		return engines.State{}, err
	}
	a.args = a.argsFor(plan)
	if request.Command != nil {
		if a.args.AtHead, err = a.isHead(ctx, a.args.Start.Configurable.ID); err != nil {
			return engines.State{}, err
		}
	}
	// The library keeps an answer without an id on its checkpoint, and would give it to whatever asks next there.
	a.hideWrite = func(write checkpoints.Write) bool {
		return isBareAnswer(write) && (!slices.Contains(a.runs(), write.Run) || plan.answerUsed)
	}
	// The error that a cancelled task stores would make the next attempt think that the task had taken its answer.
	a.dropTaskErrors = request.WillRetry
	a.onPut = a.timeStep

	reply, err := e.pool.Do(ctx, workers.Call{
		Op: opRun, Graph: request.Graph.ID, Args: a.args, Stop: request.Stop, Drain: request.HandOver, Alone: request.Isolated,
		Event: a.emit,
		Serve: func(sent workers.Request) error { return a.serve(ctx, sent) },
	})
	if raised, ok := errors.AsType[*engines.Exception](err); ok && ctx.Err() == nil {
		raised.Refused = raised.Class == engines.UnknownInterruptError || engines.IsMisfit(raised.Class) || a.undoIfRefused(ctx)
		if raised.Refused {
			a.dropUpgradeNotes(ctx, raised.Class)
		}
	}
	if err != nil {
		return engines.State{}, err
	}
	if string(reply.Args) == handedOver {
		return engines.State{}, engines.ErrHandedOver
	}
	return a.stateIn(reply)
}

func (a *attempt) argsFor(plan plan) runArgs {
	request, graph := a.request, a.request.Graph
	graph.Config = plan.config
	args := runArgs{
		graphArgs: a.engine.graphArgs(graph, true), RunID: request.RunID, FirstRunID: cmp.Or(request.FirstRunID, request.RunID), Attempt: request.Attempt,
		Input: plan.input, Command: plan.command, Context: request.Context, Recovery: plan.recovery,
		StreamModes: request.StreamModes, Subgraphs: request.StreamSubgraphs, Protocol: request.ThreadProtocol,
		Durability: plan.durability(request.Durability), InterruptBefore: request.InterruptBefore, InterruptAfter: request.InterruptAfter,
		AnswersByID: len(plan.command.AnsweredIDs()) > 0, StrictResume: request.StrictResume && plan.recovery == nil,
		Tracer: request.Tracer, LogIDs: request.LogIDs, Start: rootOf(a.host.ThreadID, engines.StartOf(plan.config)),
	}
	args.SecretKeys = append(args.SecretKeys, request.SecretKeys...)
	if request.Span != nil && request.Span.SpanContext().IsValid() {
		args.TraceParent = tracing.OriginOf(trace.ContextWithSpan(context.Background(), request.Span)).TraceParent
	}
	return args
}

func eventIn(sent workers.Request) (engines.Event, bool) {
	if len(sent.Blobs) != 2 {
		return engines.Event{}, false
	}
	return engines.Event{Name: string(sent.Blobs[0]), Data: sent.Blobs[1]}, true
}

// isHead reports whether id is "" or names the thread's newest root checkpoint.
func (a *attempt) isHead(ctx context.Context, id string) (bool, error) {
	if id == "" {
		return true, nil
	}
	head, err := a.get(ctx, "")
	return head == nil || head.ID == id, err
}

// get reads a root checkpoint, and waits out a database outage.
func (a *attempt) get(ctx context.Context, id string) (tuple *checkpoints.Tuple, err error) {
	err = db.Retry(ctx, func() (err error) {
		tuple, err = a.host.Reader.Get(ctx, "", id)
		return err
	})
	return tuple, err
}

func (a *attempt) emit(sent workers.Request) {
	event, ok := eventIn(sent)
	if !ok {
		return
	}
	a.emitting.Lock()
	defer a.emitting.Unlock()
	switch mode, namespace, _ := strings.Cut(event.Name, "|"); {
	case mode == taskEventName:
		a.subgraphs.onTask(namespace, event.Data, a.host.Events)
	case sent.Op == opPauseEvent:
		a.host.Events.EmitOnPause(a.aliases.event(event))
	default:
		a.host.Events.Emit(a.aliases.event(event))
	}
}

// serve handles what a worker sends only during a run, and leaves the rest to the session.
func (a *attempt) serve(ctx context.Context, sent workers.Request) error {
	switch sent.Op {
	case opSpan:
		if err := tracing.Record(a.request.Span, sent.Args); err != nil {
			a.log().Warn("dropped a span", "error", err)
		}
	case opPauseEvent:
		a.emit(sent)
	case opStaleInterrupts:
		return db.Retry(ctx, func() error { return a.sendStaleInterrupts(ctx, sent) })
	case opCheckAnswer:
		return db.Retry(ctx, func() error { return a.checkAnswer(ctx, sent) })
	case opAnswersChecked:
		// An update that comes with the answers may still be refused.
		if command := a.request.Command; command != nil && command.Update == nil {
			a.host.Events.AnswersAccepted()
		}
	case opPossibleRefusal:
		return json.Unmarshal(sent.Args, &a.refusal)
	default:
		return a.session.serve(ctx, sent)
	}
	return nil
}

// timeStep measures from one root checkpoint to the next.
func (a *attempt) timeStep(checkpoint checkpoints.Checkpoint) {
	if checkpoint.Namespace != "" {
		return
	}
	now, source := time.Now(), engines.StepOf(checkpoint).Source
	if source == sourceLoop && !a.takingInput {
		a.host.Events.StepEnded(now.Sub(a.stepBegan))
	}
	a.stepBegan, a.takingInput = now, source == sourceInput
}

// undo removes all that the run has written.
func (a *attempt) undo(ctx context.Context) error {
	return a.host.Writer.DeleteRuns(ctx, a.runs(), a.host.StateRef)
}

// runs returns the attempt's run, and the failed ones that it continues.
func (a *attempt) runs() []uuid.UUID {
	return append([]uuid.UUID{a.request.RunID}, a.request.Continues...)
}

func (a *attempt) log() *slog.Logger {
	return slog.With(append(a.request.LogIDs.Attrs(), "attempt", a.request.Attempt)...)
}
