package runner

import (
	"context"
	"errors"
	"fmt"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// The classes of the errors that the runner gives a run.
const (
	classCancelled        = "RunCancelled"
	classRetriesExhausted = "RetriesExhausted"
	classServerError      = "ServerError"
)

// maxDrainedAttempts ends a loop that drains at every step. Its recursion limit would not, since that counts one attempt's steps.
const maxDrainedAttempts = 1000

// outcome is what an attempt leads to: a retry if that is set, or else the ending.
type outcome struct {
	ending queue.Ending
	retry  *queue.Retry
	// state is zero unless the engine returned the thread's state.
	state engines.State
}

func endedAs(status, class, message string) outcome {
	return outcome{ending: queue.Ending{Status: status, Error: execution.NewError(class, message)}}
}

func failure(class, message string) outcome { return endedAs(execution.RunError, class, message) }

// refusal says why a run that was accepted may no longer start. Its thread is left as it is.
type refusal struct{ class, message string }

var (
	errHeadMoved    = refusal{execution.StaleCheckpointError, "if_checkpoint_id: the thread moved on while the run waited to start, so the run did nothing"}
	errChangedHands = refusal{execution.RunGone, "the run's thread has changed hands"}
	errOutdated     = refusal{execution.OutdatedState, execution.OutdatedAdvice}
)

func (r refusal) Error() string { return r.message }

// errRestored ends a run whose next attempt would go on from a head that is not its own.
var errRestored = fault.New(fault.Conflict, "an earlier attempt failed and restored the thread, but could not record why")

// outcomeWithoutGraph decides the runs that were claimed only to be ended.
func (a *attempt) outcomeWithoutGraph() (result outcome, decided bool) {
	switch run := a.job.Run; {
	case a.job.Unreadable != nil:
		result = failure("UnreadableRun", a.job.Unreadable.Error())
		result.ending.SkipCleanup = true
	case run.CancelAction != "":
		a.stop(run.CancelAction, run.CancelReason)
		result = a.outcomeOf(engines.ErrStopped)
	case execution.ErrorClass(run.Error) == execution.OutdatedState:
		result = a.outcomeOf(errOutdated)
	case run.Failures > a.MaxRetries:
		last := jsonx.AsObject(run.Error).Text("message")
		result = failure(classRetriesExhausted, fmt.Sprintf("gave up after %d failed attempts; in the last, %s", run.Failures, last))
	default:
		return result, false
	}
	return result, true
}

// outcomeOf decides what an error means for the run. Only faults of the infrastructure are retried.
func (a *attempt) outcomeOf(err error) outcome {
	if err == nil {
		return outcome{ending: queue.Ending{Status: execution.RunSuccess}}
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		result := failure(refused.class, refused.message)
		result.ending.KeepThreadStatus = true
		return result
	}
	if errors.Is(err, engines.ErrHandedOver) {
		// A cancel or a timeout that came first stays the reason.
		a.stop(stopHandover, "")
		return a.outcomeOfStop()
	}
	if errors.Is(err, engines.ErrStopped) {
		return a.outcomeOfStop()
	}
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		if raised.Class == engines.DrainedError && a.ResumeDrained && a.job.Run.Attempt < maxDrainedAttempts {
			return outcome{retry: &queue.Retry{Error: raised.Fields.JSON()}}
		}
		a.log.Error("the graph raised "+raised.Class, "traceback", raised.Traceback)
		return outcome{ending: queue.Ending{
			Status: execution.RunError, Error: raised.Fields.JSON(), Traceback: jsonx.Encode(raised.Traceback), KeepThreadStatus: raised.Refused,
		}}
	}
	if errors.Is(err, checkpoints.ErrDamaged) {
		a.log.Error("the run's thread is damaged", "error", err)
		return failure(execution.DamagedState, err.Error())
	}
	if kind, text := fault.Of(err); kind != 0 && kind != fault.Unavailable {
		return failure("CheckpointerError", text)
	}

	a.log.Warn("an attempt failed; the run returns to the queue", "error", err)
	retry := queue.Retry{Failure: true, Error: execution.NewError(classServerError, err.Error())}
	if crash, ok := errors.AsType[*engines.Crash](err); ok {
		retry.Failure, retry.SharedCrash = !crash.Replaced && !crash.Shared, !crash.Replaced && crash.Shared
	}
	return outcome{retry: &retry}
}

func (a *attempt) outcomeOfStop() outcome {
	switch a.stopFor {
	case stopHandover:
		return outcome{retry: &queue.Retry{}}
	case stopTimeout:
		return endedAs(execution.RunTimeout, "TimeoutError", fmt.Sprintf("the run took longer than BG_JOB_TIMEOUT_SECS (%v)", a.RunTimeout))
	case queue.CancelRollback:
		return endedAs(execution.RunRollback, classCancelled, a.stopReason)
	default:
		return endedAs(execution.RunInterrupted, classCancelled, a.stopReason)
	}
}

// isAsBefore reports whether the thread is where it was before the run. Only then may code that does not fit it leave its status alone.
// Otherwise a run that a deploy cut short would leave its thread idle, as if it had finished.
func (a *attempt) isAsBefore(ctx context.Context, onlyIfPaused bool) bool {
	still := false
	err := db.Retry(ctx, func() error {
		paused, err := a.Queue.WasPaused(ctx, a.job.Claim)
		if err != nil || onlyIfPaused && !paused {
			return err
		}
		progress, err := a.host.Writer.Progress(ctx)
		still = err == nil && !engines.MovedHead(progress)
		return err
	})
	if err != nil {
		a.log.Warn("could not tell whether the run has changed its thread", "error", err)
	}
	return still
}

// suitsAnyHead reports whether a run brings new input. An answer or an approval was meant for one checkpoint, and must not go to an earlier one.
func suitsAnyHead(kwargs execution.Kwargs) bool {
	return kwargs.Command == nil && !jsonx.IsNull(kwargs.Input) && kwargs.Start().ID == ""
}

// autoRestore applies the policies of CAIRN_AUTO_RESTORE to a run that has failed.
func (a *attempt) autoRestore(ctx context.Context, result outcome) outcome {
	ending, kwargs, writer := result.ending, a.job.Run.Kwargs, a.host.Writer
	if !execution.Failed(ending.Status) || ending.KeepThreadStatus || ending.SkipCleanup || kwargs.Temporary {
		return result
	}
	reason, wanted := checkpoints.RestoreOnFailure, a.Integrity.RestoreOnFailure
	if execution.ErrorClass(ending.Error) == execution.DamagedState {
		reason, wanted = checkpoints.RestoreOnDamage, a.Integrity.RestoreOnDamage
	}
	if !wanted {
		return result
	}
	// A run that met damage before it wrote anything can simply start again from the restored head.
	repeatable := false
	if reason == checkpoints.RestoreOnDamage && suitsAnyHead(kwargs) {
		progress, err := writer.Progress(ctx)
		repeatable = err == nil && !engines.WroteAnything(progress)
	}

	restored, err := writer.Restore(ctx, checkpoints.Restore{Reason: reason})
	if err == nil {
		err = writer.Flush(ctx)
	}
	if err != nil {
		a.log.Error("could not restore the run's thread", "reason", reason, "error", err)
	}
	if err != nil || !restored.Changed {
		return result
	}
	execution.LogRestore(a.log, reason, restored)
	if repeatable {
		return outcome{retry: &queue.Retry{Error: ending.Error}}
	}
	head := jsonx.Encode(jsonx.NilIfEmpty(restored.Head))
	result.ending.Error, result.state = jsonx.Merge(jsonx.AsObject(ending.Error), jsonx.Object{"restored_checkpoint_id": head}).JSON(), engines.State{}
	return result
}
