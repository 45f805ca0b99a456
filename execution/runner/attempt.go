package runner

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
)

// isolateAfter is how many processes a run may see die, among other runs, before it is run alone to find out whether it is the cause.
const isolateAfter = 2

// The reasons to stop an attempt, besides queue.CancelInterrupt and queue.CancelRollback.
const (
	stopTimeout  = "timeout"
	stopHandover = "handover"
)

// attempt is one execution of a run, under one claim.
type attempt struct {
	*Options
	job    queue.Job
	runner *Runner
	report *report
	stream *stream
	log    *slog.Logger
	// host is set once the claim has its writer.
	host engines.Host

	stopOnce sync.Once
	// stopped is closed once stopFor and stopReason are set.
	stopped             chan struct{}
	stopFor, stopReason string
}

func (r *Runner) attempt(job queue.Job) {
	job.Run.Kwargs.Actor.RunID = job.Run.ID
	report := newReport(job.Run)
	defer report.end()
	a := &attempt{
		Options: &r.options, job: job, runner: r, stopped: make(chan struct{}),
		report: report, log: report.log, stream: newStream(r.options.Events, job),
	}
	defer a.stream.abandon()
	ctx, done := a.Leases.Hold(auth.WithActor(keyring.WatchFilters(context.Background()), job.Run.Kwargs.Actor), job.Claim, a.onStatus)
	defer done()
	job.Run.Kwargs.Actor.Threads.KeepSearchable(ctx, keyring.Thread)
	if job.Unreadable != nil {
		ctx = a.DB.Keys().WithoutDataKey(ctx)
	}

	switch err := a.execute(ctx); {
	case err == nil:
	case errors.Is(err, checkpoints.ErrFenced) || errors.Is(context.Cause(ctx), checkpoints.ErrFenced):
		a.log.Info("stopped a run whose thread was deleted or taken over")
	default:
		a.log.Error("could not end a run; it is retried when its lease runs out", "error", err)
	}
}

func (a *attempt) onStatus(status queue.ClaimStatus) {
	if status.Shared {
		a.stream.share()
	}
	if status.CancelAction != "" {
		a.stop(status.CancelAction, status.CancelReason)
	}
}

func (a *attempt) stop(why, reason string) {
	a.stopOnce.Do(func() {
		a.stopFor, a.stopReason = why, reason
		close(a.stopped)
	})
}

// execute ends the run or returns it to the queue. It returns an error only if it could do neither.
func (a *attempt) execute(ctx context.Context) error {
	run := a.job.Run
	writer, err := a.Hosts.Saver.Writer(ctx, checkpoints.Claim{
		Thread: a.job.Key, Epoch: a.job.Epoch, Run: run.ID, Attempt: run.Attempt, Linger: run.Kwargs.Durability != "sync",
		Continues: run.Kwargs.Retry.Continues,
	})
	if err != nil {
		return a.writerFailed(ctx, err)
	}
	defer writer.Close()
	a.host = a.Hosts.Writing(a.job.Claim, writer)

	result, decided := a.outcomeWithoutGraph()
	if !decided {
		state, err := a.runGraph(ctx)
		if ctx.Err() != nil || errors.Is(err, checkpoints.ErrFenced) {
			return errors.Join(err, context.Cause(ctx))
		}
		result = a.outcomeOf(err)
		if err == nil {
			result.state = state
		}
		if !result.ending.KeepThreadStatus {
			a.stream.AnswersAccepted()
		}
	}
	result = a.autoRestore(ctx, result)
	if result.retry != nil {
		return a.requeue(ctx, *result.retry)
	}
	if class := execution.ErrorClass(result.ending.Error); engines.IsMisfit(class) {
		result.ending.KeepThreadStatus = a.isAsBefore(ctx, class == engines.MissingNodeError)
	}
	err = a.finish(ctx, result)
	if err == nil || ctx.Err() != nil || errors.Is(err, checkpoints.ErrFenced) {
		return err
	}

	// The last checkpoints or the end could not be stored. That error replaces the graph's outcome.
	result = a.outcomeOf(err)
	if result.retry != nil {
		if run.Failures <= a.MaxRetries {
			return a.requeue(ctx, *result.retry)
		}
		result = failure(classRetriesExhausted, "the run's end could not be stored: "+err.Error())
	}
	result.ending.SkipCleanup = true
	return a.finish(ctx, result)
}

// writerFailed handles a thread whose row is older than its checkpoints, as after a restore of PostgreSQL.
// Its run would otherwise be claimed again for ever.
func (a *attempt) writerFailed(ctx context.Context, err error) error {
	if errors.Is(err, checkpoints.ErrErased) {
		result := failure(execution.DamagedState, execution.ErasedAdvice)
		result.ending.SkipCleanup = true
		return a.finish(ctx, result)
	}
	ahead, ok := errors.AsType[checkpoints.AheadError](err)
	if !ok {
		return err
	}
	retry := queue.Retry{Epoch: ahead.Epoch}
	if !suitsAnyHead(a.job.Run.Kwargs) {
		// The next attempt fails with this error, and stores the state as it is now.
		retry.Error = execution.NewError(execution.OutdatedState, execution.OutdatedAdvice)
	}
	if err := a.Queue.CatchUp(ctx, a.job, retry); err != nil {
		return err
	}
	a.announceRetry(retry)
	return nil
}

// runGraph has the engine make the attempt.
func (a *attempt) runGraph(ctx context.Context) (engines.State, error) {
	a.stream.begin()
	earlier, err := a.begin(ctx)
	if err != nil {
		return engines.State{}, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go a.stopWhenDue(ctx)

	state, err := a.callEngine(ctx, earlier, a.runner.shutdown.begun)
	if !errors.Is(err, engines.ErrHandedOver) || !a.mustStay(ctx) {
		return state, err
	}
	if earlier, err = a.host.Writer.Progress(ctx); err != nil {
		return engines.State{}, err
	}
	return a.callEngine(ctx, earlier, a.runner.shutdown.lastCall)
}

// callEngine goes on from what is committed. The run is handed over no sooner than that stage of a shutdown.
func (a *attempt) callEngine(ctx context.Context, earlier checkpoints.Progress, stage <-chan struct{}) (engines.State, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	handOver := make(chan struct{})
	go a.handOverWhenDue(ctx, stage, handOver)

	run, kwargs := a.job.Run, a.job.Run.Kwargs
	provenance := jsonx.Merge(a.Hosts.Provenance(kwargs.GraphID()), jsonx.Object{
		"run_id": jsonx.Encode(run.ID), "run_attempt": jsonx.Encode(run.Attempt),
		"assistant_id": jsonx.Encode(run.AssistantID), "assistant_version": jsonx.Encode(kwargs.AssistantVersion),
	})
	metadata := jsonx.Merge(jsonx.AsObject(kwargs.Config["metadata"]), provenance, jsonx.Object{
		"thread_id": jsonx.Encode(run.ThreadID), "langgraph_host": jsonx.Encode("self-hosted"),
	})
	if a.APIURL != "" {
		// Everyone who may read the thread sees its checkpoints' metadata.
		metadata["langgraph_api_url"] = jsonx.Encode(errortext.RedactCredentials(a.APIURL))
	}
	host := a.host
	host.Writer, host.Events = &execution.ProvenanceWriter{Writer: host.Writer, Provenance: provenance}, a.stream
	// The project's own checkpointer can get checkpoints without a claim, so a thread there is never known to be empty.
	host.Empty = a.job.Epoch == 1 && a.job.StateRef == nil && !engines.WroteAnything(earlier) && a.Hosts.Saver.Capabilities().Hashes

	return a.Hosts.Engine.Run(ctx, engines.RunRequest{
		Graph: execution.GraphFor(kwargs.Actor, jsonx.Merge(run.ConfigWithRequest(), jsonx.Object{"metadata": metadata.JSON()})),
		RunID: run.ID, Attempt: run.Attempt, Earlier: earlier, FirstRunID: kwargs.Retry.First, Continues: kwargs.Retry.Continues,

		Input: kwargs.Input, Command: kwargs.Command, Context: kwargs.Context, SecretKeys: append([]string{execution.RequestIDKey}, kwargs.ContextKeys...),
		InterruptBefore: kwargs.InterruptBefore, InterruptAfter: kwargs.InterruptAfter,
		StrictResume: kwargs.StrictResume, Durability: kwargs.Durability, Stateless: kwargs.Temporary,
		StreamModes: kwargs.StreamMode, StreamSubgraphs: kwargs.Subgraphs, ThreadProtocol: kwargs.Protocol,

		Stop: a.stopped, HandOver: handOver, WillRetry: func() bool { return isClosed(a.stopped) && a.stopFor == stopHandover },
		Isolated: run.SharedCrashes >= isolateAfter,
		Tracer:   kwargs.Tracer, Span: a.report.span, LogIDs: a.report.ids,
	}, host)
}

func (a *attempt) stopWhenDue(ctx context.Context) {
	timeout := a.Clock.NewTimer(a.RunTimeout)
	defer timeout.Stop()
	select {
	case <-ctx.Done():
	case <-timeout.Chan():
		a.stop(stopTimeout, "")
	case <-a.runner.shutdown.cutOff:
		a.stop(stopHandover, "")
	}
}

// begin checks that the run may still start, gives the thread the run's graph, and returns what earlier attempts have committed.
func (a *attempt) begin(ctx context.Context) (earlier checkpoints.Progress, err error) {
	err = db.Retry(ctx, func() (err error) {
		if run := a.job.Run; run.Attempt > 1 || len(run.Kwargs.Retry.Continues) > 0 {
			// An earlier attempt that wrote anything has passed the checks, and has moved the head itself.
			if earlier, err = a.host.Writer.Progress(ctx); err != nil || run.Attempt > 1 && engines.WroteAnything(earlier) {
				return err
			}
		}
		return a.checkAfterWaiting(ctx)
	})
	if err != nil {
		return earlier, err
	}
	if a.job.SwitchesGraph {
		if err := a.Queue.AssignGraph(ctx, a.job); err != nil {
			return earlier, err
		}
		a.job.SwitchesGraph = false
	}
	if earlier.Undone || earlier.Restored && !suitsAnyHead(a.job.Run.Kwargs) {
		return earlier, errRestored
	}
	return earlier, nil
}

// checkAfterWaiting repeats the checks of the run's creation, because the thread may have changed while the run was queued.
func (a *attempt) checkAfterWaiting(ctx context.Context) error {
	run := a.job.Run
	waited := run.Attempt > 1 || !run.StartedAt.Equal(run.CreatedAt)
	// Under its first claim a thread is empty, so it holds nobody's data.
	if waited && a.job.Epoch > 1 {
		readable, err := a.threadPasses(ctx, run.Kwargs.Actor.Threads)
		if err != nil {
			return err
		}
		if !readable {
			return errChangedHands
		}
	}
	if run.Kwargs.IfCheckpointID == nil {
		return nil
	}
	matches, err := engines.IsHead(ctx, a.Hosts.Saver.Reader(a.job.Key), *run.Kwargs.IfCheckpointID)
	if err == nil && !matches {
		return errHeadMoved
	}
	return err
}

// threadPasses reports whether a filter admits the run's thread as it is now.
func (a *attempt) threadPasses(ctx context.Context, filter auth.Filter) (passes bool, err error) {
	if filter == nil {
		return true, nil
	}
	c := listing.VisibleTo(filter).And("thread_id = ?", a.job.ThreadID)
	// The row is not read, so that a run can end while the encryption handlers are down.
	err = db.Retry(ctx, func() (err error) {
		passes, err = db.One(ctx, a.DB, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM cairn.threads`+c.Where()+`)`, c.Args...)
		return err
	})
	return passes, err
}
