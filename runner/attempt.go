package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// suspectAfter is how many workers a run may see die, among other runs, before it is run alone to find the culprit.
const suspectAfter = 2

// The reasons to stop an attempt, besides the ways to cancel a run.
const (
	stopTimeout  = "timeout"
	stopHandover = "handover"
)

// attempt is one execution of a run, under one claim.
type attempt struct {
	*Runner
	job       resources.Job
	log       *slog.Logger
	report    *report
	publisher publisher
	writer    checkpoints.Writer
	// pauseEvents are held back until the pause that they tell of is committed.
	pauseEvents []events.Event
	// refusal is set if the worker says that the graph may have refused the run's input or command.
	refusal     *possibleRefusal
	answersOnce sync.Once

	stopOnce sync.Once
	// stopped is closed once stopFor and stopReason are set.
	stopped             chan struct{}
	stopFor, stopReason string
}

// outcome is either an ending or a setback.
type outcome struct {
	ending  resources.Ending
	setback *resources.Setback
	// state is set if the worker rendered it.
	state *renderedState
}

func (r *Runner) attempt(job resources.Job) {
	run := job.Run
	report := newReport(run)
	defer report.end()
	a := &attempt{Runner: r, job: job, stopped: make(chan struct{}), log: report.log, report: report}
	a.publisher = r.publish(run, events.Attempt{
		Thread: job.Key, Epoch: job.Epoch, PreviousEpoch: job.PreviousEpoch, Run: run.ID,
		First: run.Attempt == 1, Resumable: run.Kwargs.Resumable, Shared: job.Shared,
	})
	defer a.publisher.Abandon() // in case of a panic; it does nothing after Close
	ctx, done := r.leases.hold(auth.WithActor(r.life, run.Kwargs.Actor), job.Claim, a.hear)
	defer done()
	if err := a.execute(ctx); err != nil {
		a.publisher.Abandon()
		if errors.Is(err, checkpoints.ErrFenced) || errors.Is(context.Cause(ctx), checkpoints.ErrFenced) {
			a.log.Info("stopped a run whose thread was deleted or taken over")
		} else {
			a.log.Error("could not end a run; it is retried when its lease runs out", "error", err)
		}
	}
}

func (a *attempt) hear(standing resources.Standing) {
	if standing.Shared {
		a.publisher.Share()
	}
	if standing.CancelAction != "" {
		a.stop(standing.CancelAction, standing.CancelReason)
	}
}

func (a *attempt) stop(why, reason string) {
	a.stopOnce.Do(func() {
		a.stopFor, a.stopReason = why, reason
		close(a.stopped)
	})
}

func (a *attempt) handingOver() bool {
	select {
	case <-a.stopped:
		return a.stopFor == stopHandover
	default:
		return false
	}
}

func (a *attempt) execute(ctx context.Context) (err error) {
	run := a.job.Run
	a.writer, err = a.options.Saver.Writer(ctx, checkpoints.Claim{
		Thread: a.job.Key, Epoch: a.job.Epoch, Run: run.ID, Attempt: run.Attempt, Linger: run.Kwargs.Durability != "sync",
	})
	if err != nil {
		return a.turnedAway(ctx, err)
	}
	defer a.writer.Close()

	var result outcome
	switch {
	case a.job.Unreadable != nil:
		result = failure(resources.RunError, "UnreadableRun", a.job.Unreadable.Error())
		result.ending.Unsettled = true
	case run.CancelAction != "":
		a.stop(run.CancelAction, run.CancelReason)
		result = a.outcomeOf(workers.ErrStopped)
	case jsonx.AsObject(run.Error).Text("error") == classOutdated:
		result = failure(resources.RunError, classOutdated, outdatedAdvice)
		result.ending.Harmless = true
	case run.Failures > a.options.MaxRetries:
		last := jsonx.AsObject(run.Error).Text("message")
		result = failure(resources.RunError, "RetriesExhausted", fmt.Sprintf("gave up after %d failed attempts; in the last, %s", run.Failures, last))
	default:
		state, err := a.runGraph(ctx)
		if ctx.Err() != nil || errors.Is(err, checkpoints.ErrFenced) {
			return errors.Join(err, context.Cause(ctx))
		}
		result = a.outcomeOf(err)
		result.state = state
		a.undoIfRefused(ctx, &result.ending)
		if !result.ending.Harmless {
			a.announceAnswers()
		}
	}
	if result = a.restoreAfter(ctx, result); result.setback != nil {
		return a.requeue(ctx, *result.setback)
	}
	a.reportMissingNode(ctx, &result.ending)
	if err = a.finish(ctx, result); err == nil || ctx.Err() != nil || errors.Is(err, checkpoints.ErrFenced) {
		return err
	}
	// A failed write ends the attempt, whatever the graph made of it.
	if result = a.outcomeOf(err); result.setback != nil {
		if run.Failures <= a.options.MaxRetries {
			return a.requeue(ctx, *result.setback)
		}
		result = failure(resources.RunError, "RetriesExhausted", "the run's end could not be stored: "+err.Error())
	}
	result.ending.Unsettled = true
	return a.finish(ctx, result)
}

func (a *attempt) runGraph(ctx context.Context) (*renderedState, error) {
	run := a.job.Run
	a.publisher.Emit("metadata", jsonx.Encode(map[string]any{"run_id": run.ID, "thread_id": run.ThreadID, "attempt": run.Attempt}))
	if err := a.begin(ctx); err != nil {
		return nil, err
	}
	plan, err := a.plan(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go a.stopWhenDue(ctx)

	host := a.host(ctx, run.ThreadID, a.job.Key).writingTo(a.writer, a.job.StateRef)
	// The library keeps a bare answer on its checkpoint, and would give it to whatever asks next there.
	host.hides = func(write checkpoints.Write) bool {
		return isBareAnswer(write) && (write.Run != run.ID || plan.answerUsed)
	}
	// What a cancelled task reports would make the next attempt think that it had taken its answer.
	host.ignoresFailures = a.handingOver
	host.provenance = a.provenance()
	// The project's own checkpointer needs no claim to get checkpoints.
	host.beganEmpty = a.job.Epoch == 1 && a.job.StateRef == nil && a.Checkpointer().Hashes
	reply, err := a.options.Workers.Do(ctx, workers.Call{
		Op: "run", Graph: run.Kwargs.Configurable().Text("graph_id"), Args: a.report.brief(a.withActor(ctx, a.workerArgs(plan))), Stop: a.stopped, Alone: run.SharedCrashes >= suspectAfter,
		Event: func(event workers.Request) {
			if len(event.Blobs) == 2 {
				a.announceAnswers()
				a.publisher.Emit(string(event.Blobs[0]), event.Blobs[1])
			}
		},
		Serve: func(request workers.Request) error {
			switch {
			case a.report.hear(request):
			case request.Op == "pause_event" && len(request.Blobs) == 2:
				a.pauseEvents = append(a.pauseEvents, events.Event{Name: string(request.Blobs[0]), Data: request.Blobs[1]})
			case request.Op == "answers_checked":
				// An update that comes with the answers may yet be refused.
				if run.Kwargs.Command != nil && run.Kwargs.Command.Update == nil {
					a.announceAnswers()
				}
			case request.Op == "possible_refusal":
				return json.Unmarshal(request.Args, &a.refusal)
			default:
				return host.serve(request)
			}
			return nil
		},
	})
	if err != nil {
		return nil, err
	}
	return stateIn(reply)
}

// announceAnswers tells the thread's followers which questions are closed. It waits until the graph has taken
// the answers, because a client that hears of it hides the questions, and a refused run leaves them open.
func (a *attempt) announceAnswers() {
	a.answersOnce.Do(func() {
		run := a.job.Run
		if ids := run.Kwargs.Command.AnsweredIDs(); len(ids) > 0 && run.Attempt == 1 {
			a.publisher.Emit(EventAnswered, jsonx.Encode(map[string]any{"run_id": run.ID, "answered": ids}))
		}
	})
}

func (a *attempt) stopWhenDue(ctx context.Context) {
	timeout := time.NewTimer(a.options.RunTimeout)
	defer timeout.Stop()
	select {
	case <-ctx.Done():
	case <-timeout.C:
		a.stop(stopTimeout, "")
	case <-a.handover:
		a.stop(stopHandover, "")
	}
}

func (a *attempt) workerArgs(plan plan) map[string]any {
	run, kwargs := a.job.Run, a.job.Run.Kwargs
	metadata := jsonx.Merge(jsonx.AsObject(plan.config["metadata"]), a.provenance(), jsonx.Object{
		"thread_id": jsonx.Encode(run.ThreadID), "langgraph_host": jsonx.Encode("self-hosted"),
	})
	args := map[string]any{
		"run_id": run.ID, "attempt": run.Attempt, "graph_id": kwargs.Configurable().Text("graph_id"),
		"input": plan.input, "command": plan.command, "context": kwargs.Context,
		"config":      jsonx.Merge(plan.config, jsonx.Object{"metadata": metadata.JSON()}),
		"secret_keys": append([]string{}, kwargs.ContextKeys...),
		"stream_mode": kwargs.StreamMode, "subgraphs": kwargs.Subgraphs, "protocol": kwargs.Protocol, "durability": kwargs.Durability,
		"interrupt_before": kwargs.InterruptBefore, "interrupt_after": kwargs.InterruptAfter,
		"answers_by_id": len(plan.command.AnsweredIDs()) > 0,
		"strict_resume": kwargs.StrictResume && plan.recovery == nil, "tracer": kwargs.Tracer,
	}
	if plan.recovery != nil {
		args["recovery"] = plan.recovery
	}
	return args
}

func describeError(class, message string) json.RawMessage {
	return jsonx.Encode(map[string]string{"error": class, "message": message})
}

func failure(status, class, message string) outcome {
	return outcome{ending: resources.Ending{Status: status, Error: describeError(class, message)}}
}

// outcomeOf decides what an error means for the run. Only faults of the infrastructure are retried.
func (a *attempt) outcomeOf(err error) outcome {
	if err == nil {
		return outcome{ending: resources.Ending{Status: resources.RunSuccess}}
	}
	if refusal, ok := errors.AsType[startRefusal](err); ok {
		return refusal.outcome()
	}
	if errors.Is(err, workers.ErrStopped) {
		return a.stoppedOutcome()
	}
	if raised, ok := errors.AsType[*workers.Exception](err); ok {
		a.log.Error("the graph raised "+raised.Class, "traceback", raised.Traceback)
		return outcome{ending: resources.Ending{
			Status: resources.RunError, Error: raised.Fields.JSON(), Traceback: jsonx.Encode(raised.Traceback),
			Harmless: raised.Class == "UnknownInterruptError" || raised.Class == classMissingNode,
		}}
	}
	if errors.Is(err, checkpoints.ErrDamaged) {
		a.log.Error("the run's thread is damaged", "error", err)
		return failure(resources.RunError, classDamaged, err.Error())
	}
	if kind, text := fault.Of(err); kind != 0 && kind != fault.Unavailable {
		return failure(resources.RunError, "CheckpointerError", text)
	}
	a.log.Warn("an attempt failed; the run returns to the queue", "error", err)
	setback := resources.Setback{Failure: true, Error: describeError("ServerError", err.Error())}
	if crash, ok := errors.AsType[*workers.Crash](err); ok {
		setback.Failure, setback.SharedCrash = !crash.Replaced && !crash.Shared, !crash.Replaced && crash.Shared
	}
	return outcome{setback: &setback}
}

func (a *attempt) stoppedOutcome() outcome {
	switch a.stopFor {
	case stopHandover:
		return outcome{setback: &resources.Setback{}}
	case stopTimeout:
		return failure(resources.RunTimeout, "TimeoutError", fmt.Sprintf("the run took longer than BG_JOB_TIMEOUT_SECS (%v)", a.options.RunTimeout))
	case resources.CancelRollback:
		return failure(resources.RunRollback, "RunCancelled", a.stopReason)
	default:
		return failure(resources.RunInterrupted, "RunCancelled", a.stopReason)
	}
}

func (a *attempt) requeue(ctx context.Context, setback resources.Setback) error {
	// Whatever still commits need not be done again.
	if err := errors.Join(a.writer.Flush(ctx), a.flushEvents(ctx)); err != nil {
		a.log.Debug("flushing before a retry failed", "error", err)
	}
	if err := a.options.Queue.Requeue(ctx, a.job, setback); err != nil {
		return err
	}
	a.yield(setback.Error)
	return nil
}

// yield tells of a run that is back in the queue.
func (a *attempt) yield(runError json.RawMessage) {
	a.report.settle(statusRequeued, runError)
	a.closeEvents(eventRetry, []byte("{}"))
}
