package resources

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file makes a new run out of one that failed. The new run is executed as if it were the failed one's next
// attempt after a crash, so the engine's rules for recovery decide what of the request the graph is given again.

// The reasons to skip a run. docs/runs.md explains them.
const (
	SkipNotFound          = "not_found"
	SkipNotFailed         = "not_failed"
	SkipAlreadyRetried    = "already_retried"
	SkipIsRetry           = "is_retry"
	SkipIsChild           = "is_child"
	SkipBusy              = "thread_busy"
	SkipMovedOn           = "thread_moved_on"
	SkipStale             = "stale_request"
	SkipInputErased       = "input_erased"
	SkipCredentialsErased = "credentials_erased"
	SkipForbidden         = "forbidden"
	SkipRefused           = "refused"
)

// Skip is the error for a run that is not to be retried.
type Skip struct {
	Reason, Detail string
	// RetriedBy goes with SkipAlreadyRetried.
	RetriedBy uuid.UUID
}

func (s *Skip) Error() string { return s.Detail }

// Skipped returns a *Skip.
func Skipped(reason, format string, args ...any) error {
	return &Skip{Reason: reason, Detail: fmt.Sprintf(format, args...)}
}

// Retry is the plan for retrying a run.
type Retry struct {
	Failed execution.Run
	// Request is the failed run's, as a client would send it. It has yet to be authorized.
	Request NewRun
	// Continues says that the thread's head is the failed run's own, so that the request needs no input or command.
	Continues bool

	link execution.Retry
}

// PlanRetry returns a *Skip for a run that cannot be retried as things stand.
func (r *Runs) PlanRetry(ctx context.Context, caller auth.Caller, id uuid.UUID) (plan Retry, err error) {
	err = r.queue.RetryWhileClaimed(ctx, func() error {
		failed, thread, err := r.queue.Get(ctx, caller, uuid.Nil, id)
		switch {
		case err != nil:
			return err
		case !execution.Failed(failed.Status):
			return Skipped(SkipNotFailed, "its status is %s", failed.Status)
		case execution.WasStale(failed.Error):
			return Skipped(SkipStale, "it ended with %s, because its request no longer fitted the thread", execution.ErrorClass(failed.Error))
		}
		if err := requireLastRun(ctx, r.db, failed); err != nil {
			return err
		}
		if thread.Claimed {
			return queue.ErrClaimed
		}
		plan, err = r.planFromHead(ctx, failed, thread)
		return err
	})
	return plan, err
}

// requireLastRun returns a *Skip unless the failed run is the last that counts on its thread. Under the thread's lock,
// that is what lets only one of several retries through.
func requireLastRun(ctx context.Context, q db.Querier, failed execution.Run) error {
	type row struct {
		ID     uuid.UUID
		Active bool
		Error  []byte
	}
	// A run that was cancelled before it started does not count, nor does a stale request, such as a second click.
	const query = `
		SELECT run_id, ` + execution.IsActive + `, error::text AS secret_error FROM cairn.runs
		WHERE thread_id = $1 AND run_id <> $2 AND (` + execution.IsActive + ` OR updated_at > $3 AND attempt > 0) ORDER BY created_at`
	later, err := db.All(ctx, q, pgx.RowToStructByPos[row], query, failed.ThreadID, failed.ID, failed.UpdatedAt)
	later = slices.DeleteFunc(later, func(run row) bool { return !run.Active && execution.WasStale(run.Error) })
	if err != nil || len(later) == 0 {
		return err
	}
	next, err := execution.GetRun(ctx, q, later[0].ID)
	switch {
	case err != nil && !errors.Is(err, pgx.ErrNoRows):
		return err
	case next.Kwargs.Retry.Of == failed.ID:
		return &Skip{Reason: SkipAlreadyRetried, Detail: fmt.Sprintf("run %s is its retry, and has the status %s", next.ID, next.Status), RetriedBy: next.ID}
	case later[0].Active:
		return Skipped(SkipBusy, "run %s of its thread has yet to end", later[0].ID)
	default:
		return Skipped(SkipMovedOn, "run %s has come after it", later[0].ID)
	}
}

func (r *Runs) planFromHead(ctx context.Context, failed execution.Run, thread execution.Thread) (Retry, error) {
	head, err := r.saver.Reader(thread.Key).Get(ctx, "", "")
	if err != nil {
		return Retry{}, err
	}
	head = cmp.Or(head, &checkpoints.Tuple{})
	moved := head.ID != failed.CheckpointID
	if failed.CheckpointID == "" {
		// The graph may have been too broken to read the thread, so that the run could not record its head.
		moved = moved && thread.StateUpdatedAt.After(failed.UpdatedAt)
	}
	if moved {
		return Retry{}, Skipped(SkipMovedOn, "the thread's state has been changed since it failed")
	}

	earlier := failed.Kwargs.Retry
	plan := Retry{Failed: failed, link: execution.Retry{Of: failed.ID, First: cmp.Or(earlier.First, failed.ID), Continues: earlier.Continues}}
	switch restored := jsonx.AsObject(failed.Error)["restored_checkpoint_id"] != nil; {
	case !restored:
		plan.link.Continues = append([]uuid.UUID{failed.ID}, plan.link.Continues...)
	case execution.ErrorClass(failed.Error) == execution.DamagedState:
		return Retry{}, Skipped(SkipMovedOn, "the thread was damaged, and has been restored to an earlier checkpoint")
	}
	maker, _ := uuid.Parse(jsonx.AsObject(head.Metadata).Text("run_id"))
	plan.Continues = slices.Contains(plan.link.Continues, maker) && engines.StepOf(head.Checkpoint).Number != engines.EmptyStep
	if !plan.Continues {
		erased, err := db.One(ctx, r.db, pgx.RowTo[bool], `SELECT input_erased FROM cairn.runs WHERE run_id = $1`, failed.ID)
		if err != nil {
			return Retry{}, execution.OrNotFound(err, "run", failed.ID)
		}
		if erased {
			return Retry{}, Skipped(SkipInputErased, "it stored no checkpoint, and a prune has since erased its input")
		}
	}

	plan.Request = NewRun{ThreadID: thread.ID, Protocol: failed.Kwargs.Protocol, OnCurrentRelease: true}
	plan.Request.CronID, _ = uuid.Parse(failed.Kwargs.Configurable().Text("cron_id"))
	if err := decode.JSON(plan.body(), &plan.Request.RunRequest); err != nil {
		return Retry{}, err
	}
	plan.Request.IfCheckpointID, plan.Request.head = &head.ID, &headCheck{Key: thread.Key, Epoch: thread.Epoch, Matches: true}
	return plan, nil
}

// body turns the failed run's settings back into a request, without what the server had added to them.
func (p Retry) body() json.RawMessage {
	k := p.Failed.Kwargs
	configurable := execution.WithoutReserved(k.Configurable())
	delete(configurable, "cron_id")
	if k.Context["user_id"] == nil && configurable.Text("user_id") == k.Actor.Identity() {
		delete(configurable, "user_id")
	}
	body := jsonx.Object{
		"assistant_id": jsonx.Encode(p.Failed.AssistantID), "metadata": p.Failed.Metadata.JSON(), "context": k.Context.JSON(),
		"config":      jsonx.Merge(k.Config, jsonx.Object{"configurable": configurable.JSON()}).JSON(),
		"stream_mode": jsonx.Encode(k.StreamMode), "stream_subgraphs": jsonx.Encode(k.Subgraphs), "stream_resumable": jsonx.Encode(k.Resumable),
		"interrupt_before": k.InterruptBefore, "interrupt_after": k.InterruptAfter, "durability": jsonx.Encode(jsonx.NilIfEmpty(k.Durability)),
		"webhook": jsonx.Encode(k.Webhook), "langsmith_tracer": jsonx.Encode(k.Tracer), "multitask_strategy": jsonx.Encode(p.Failed.MultitaskStrategy),
	}
	if !p.Continues {
		body["input"], body["command"], body["strict_resume"] = k.Input, jsonx.Encode(k.Command), jsonx.Encode(k.StrictResume)
		body["checkpoint"] = k.Start().Object().JSON()
	}
	return body.JSON()
}

// RequireCredentials returns a *Skip if the actor lacks credentials that the failed run had.
func (p Retry) RequireCredentials(actor auth.Actor) error {
	if missing := execution.MissingCredentials(p.Failed.Kwargs.Actor, actor); len(missing) > 0 {
		return Skipped(SkipCredentialsErased, "the retry would lack %s, which the run had until it ended; retry it as its sender, or set without_credentials",
			strings.Join(missing, ", "))
	}
	return nil
}

// Retry queues the planned run for a caller who has been authorized for it, and returns its id.
// With dryRun it makes the same checks, and returns uuid.Nil.
func (r *Runs) Retry(ctx context.Context, caller auth.Caller, plan Retry, dryRun bool) (uuid.UUID, error) {
	request := plan.Request
	request.ID = idOrNew(request.ID)
	caller.Actor.Encryption = cmp.Or(plan.Failed.Kwargs.Actor.Encryption, caller.Actor.Encryption)
	if err := r.Check(ctx, caller, request.ThreadID, request.RunRequest); err != nil {
		return uuid.Nil, err
	}
	err := r.db.IdempotentTx(ctx, func(tx db.Querier) error {
		entry, err := r.retryEntry(ctx, tx, caller, plan, request)
		if err != nil || dryRun {
			return err
		}
		if _, _, err := r.queue.Enqueue(ctx, tx, entry); err != nil {
			return err
		}
		return r.limit.Admit(ctx, tx, 1, 1)
	})
	if skip, ok := errors.AsType[*Skip](err); ok && skip.RetriedBy == request.ID {
		err = nil // An earlier try committed, and its answer was lost.
	}
	if errors.Is(err, queue.ErrClaimed) {
		err = Skipped(SkipBusy, "something else has just worked on its thread; try again")
	}
	if err != nil || dryRun {
		return uuid.Nil, err
	}
	r.queue.Announce(true, false)
	r.runner.WakeAfter(request.delay())
	return request.ID, nil
}

// retryEntry locks the thread, and applies the rules of every new run to the retry.
func (r *Runs) retryEntry(ctx context.Context, tx db.Querier, caller auth.Caller, plan Retry, request NewRun) (entry queue.Entry, err error) {
	failed := plan.Failed
	thread, err := execution.LockThread(ctx, tx, caller, failed.ThreadID)
	if err != nil {
		return entry, err
	}
	if err := requireLastRun(ctx, tx, failed); err != nil {
		return entry, err
	}
	current, err := r.assistants.get(ctx, tx, caller, request.AssistantID, "")
	if err != nil {
		return entry, err
	}
	if current.ID != failed.AssistantID {
		return entry, Skipped(SkipForbidden, "the project's auth handler gives it another assistant")
	}
	// The assistant's settings are in the request, as they were when the failed run was made.
	assistant := Assistant{ID: current.ID, GraphID: failed.Kwargs.GraphID(), Version: failed.Kwargs.AssistantVersion}
	if err := r.graphs.RequireDeployed(assistant.GraphID); err != nil {
		return entry, err
	}
	if _, entry, err = r.prepare(ctx, tx, caller, request, request.pendingRun(), assistant, thread); err != nil {
		return entry, err
	}
	kwargs := &entry.Run.Kwargs
	kwargs.Retry = plan.link
	// The request has each setting in both places, which would make all of them count as copies of the context.
	kwargs.ContextKeys = slices.DeleteFunc(kwargs.ContextKeys, func(key string) bool {
		return failed.Kwargs.Context[key] != nil && !slices.Contains(failed.Kwargs.ContextKeys, key)
	})
	return entry, nil
}
