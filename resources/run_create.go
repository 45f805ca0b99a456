package resources

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/internal/tracing"
)

// NewRun is a request to create one.
type NewRun struct {
	RunRequest
	// ThreadID is uuid.Nil for a stateless run.
	ThreadID uuid.UUID
	Once     *Idempotency
	// ID and Caller are set for a run that was authorized by itself, as each of a batch is.
	ID     uuid.UUID
	Caller *auth.Caller
	// CronID is set for a run that a cron makes.
	CronID uuid.UUID
	// Protocol says that a command of the thread protocol makes the run.
	Protocol bool
	// Claim asks for the run to be claimed in the same commit, if its thread is free.
	Claim bool
	// Listen, if set, is called before a new run is committed, so that none of its events can be missed.
	// It is called again if the transaction is.
	Listen func(thread int64, run uuid.UUID) error
}

// Created is the outcome of a NewRun.
type Created struct {
	Run Run
	// Job is set if the run was claimed.
	Job *Job
	// Repeated says that Run is an earlier run that this request repeats.
	Repeated bool
	// Result is set if that was a stateless run, which has ended and is gone.
	Result json.RawMessage

	cancelled bool
}

// Create makes all of the runs or none.
func (r *Runs) Create(ctx context.Context, caller auth.Caller, requests ...NewRun) ([]Created, error) {
	created := make([]Created, len(requests))
	err := r.db.Tx(ctx, func(tx db.Querier) (err error) {
		for i, request := range requests {
			if created[i], err = r.CreateIn(ctx, tx, caller, request); err != nil {
				return err
			}
		}
		return r.limit.admit(ctx, tx, created)
	})
	if err != nil {
		return nil, err
	}
	r.Announce(created...)
	return created, nil
}

// Announce tells the replicas about runs whose transaction has committed.
func (r *Runs) Announce(created ...Created) {
	var queued, cancelled bool
	for _, c := range created {
		queued, cancelled = queued || c.Job == nil && !c.Repeated, cancelled || c.cancelled
	}
	if queued {
		r.notices.Send(TopicQueue, "")
	}
	if cancelled {
		r.notices.Send(TopicRuns, "")
	}
}

// CreateIn makes a run inside a transaction. Announce it after the commit.
func (r *Runs) CreateIn(ctx context.Context, tx db.Querier, caller auth.Caller, request NewRun) (Created, error) {
	caller = request.CallerOr(caller)
	run := Run{ID: idOrNew(request.ID), ThreadID: request.ThreadID, Status: runPending, MultitaskStrategy: request.MultitaskStrategy}
	stateless := request.ThreadID == uuid.Nil
	if stateless {
		run.ThreadID = uuid.Must(uuid.NewV7())
	}
	if earlier, err := request.Once.claim(ctx, tx, run.ThreadID, &run.ID); err != nil || earlier != nil {
		return repeatOf(ctx, tx, earlier, err)
	}
	assistant, err := r.assistants.get(ctx, tx, caller, request.AssistantID, "")
	if err == nil {
		err = r.assistants.RequireGraph(assistant.GraphID)
	}
	if err != nil {
		return Created{}, err
	}
	thread, err := threadForRun(ctx, tx, caller, run.ThreadID, request, assistant)
	if err == nil {
		err = thread.RequireGraphState()
	}
	if err != nil {
		return Created{}, err
	}
	run.AssistantID = assistant.ID
	request.freeze(&run, assistant, thread.Metadata, caller.Identity, r.durability)
	run.Kwargs.Origin = tracing.OriginOf(ctx)
	run.Kwargs.Actor = caller.Actor.On(thread.Metadata)
	run.Kwargs.Temporary = stateless && request.OnCompletion == "delete"
	if err := chooseProtocol(ctx, tx, &run, request, thread); err != nil {
		return Created{}, err
	}

	created := Created{Run: run}
	if thread.Status == threadBusy {
		if created, err = applyStrategy(ctx, tx, run); err != nil {
			return Created{}, err
		}
		if created.Repeated {
			return created, request.Once.pointAt(ctx, tx, created.Run.ID)
		}
	}
	if request.Listen != nil {
		if err := request.Listen(thread.Key, run.ID); err != nil {
			return Created{}, err
		}
	}
	thread.Metadata = jsonx.Merge(thread.Metadata, ownerMetadata(assistant))
	return created, r.insert(ctx, tx, &created, thread, request)
}

func repeatOf(ctx context.Context, tx db.Querier, earlier *earlierUse, err error) (Created, error) {
	if err != nil {
		return Created{}, err
	}
	repeat := Created{Repeated: true, Result: earlier.Result}
	if earlier.Run != nil {
		return repeat, json.Unmarshal(earlier.Run, &repeat.Run)
	}
	repeat.Run, err = getRun(ctx, tx, *earlier.RunID)
	if errors.Is(err, pgx.ErrNoRows) {
		err = fault.New(fault.Conflict, "Idempotency-Key: its run %s has since been deleted or rolled back", earlier.RunID)
	}
	return repeat, err
}

// threadForRun locks the run's thread, which it makes if it may.
func threadForRun(ctx context.Context, tx db.Querier, caller auth.Caller, id uuid.UUID, request NewRun, assistant Assistant) (Thread, error) {
	if request.ThreadID != uuid.Nil {
		if thread, err := lockThread(ctx, tx, caller, id); !fault.Is(err, fault.NotFound) || request.IfNotExists != "create" {
			return thread, err
		}
	}
	thread, made, err := insertThread(ctx, tx, id, jsonx.Merge(request.Metadata, ownerMetadata(assistant)), 0)
	if err != nil || made {
		return thread, err
	}
	return lockThread(ctx, tx, caller, id)
}

// applyStrategy deals with the thread's active runs as the new one asks.
func applyStrategy(ctx context.Context, tx db.Querier, run Run) (Created, error) {
	if run.MultitaskStrategy == "reject" {
		return Created{}, fault.New(fault.Conflict, "thread %s is busy with another run, and multitask_strategy is reject", run.ThreadID)
	}
	if command := run.Kwargs.Command; command != nil && command.Resume != nil {
		// A pause is announced only when its run has ended, so this cannot be the answer
		// to a later one. It is a second click, and would approve whatever is asked next.
		query := `SELECT ` + runColumns + ` FROM cairn.runs r WHERE thread_id = $1 AND cancel_action IS NULL AND ` + isActive
		active, err := db.All(ctx, tx, scanRun, query, run.ThreadID)
		if err != nil {
			return Created{}, err
		}
		for _, other := range active {
			if bytes.Equal(jsonx.Encode(other.Kwargs.Command), jsonx.Encode(command)) && other.AssistantID == run.AssistantID {
				return Created{Run: other, Repeated: true}, nil
			}
		}
		for _, other := range active {
			if other.Kwargs.Command != nil && other.Kwargs.Command.Resume != nil && len(command.AnsweredIDs()) == 0 && run.MultitaskStrategy == "enqueue" {
				return Created{}, fault.New(fault.Conflict,
					"command.resume: run %s is already answering, so this would answer a question that nobody has seen; name the interrupt's id", other.ID)
			}
		}
	}
	if run.MultitaskStrategy == "enqueue" {
		return Created{Run: run}, nil
	}
	_, err := cancelRuns(ctx, tx, run.ThreadID, Cancellation{Action: run.MultitaskStrategy, Reason: "replaced by run " + run.ID.String()})
	return Created{Run: run, cancelled: true}, err
}

func (r *Runs) insert(ctx context.Context, tx db.Querier, created *Created, thread Thread, request NewRun) error {
	run := &created.Run
	claim := request.Claim && request.AfterSeconds == 0 && thread.Status != threadBusy && !thread.Claimed
	var listener *uuid.UUID
	if request.Listen != nil {
		listener = &r.queue.replica
	}
	// The clock is read under the thread's lock, so runs are due in the order that they took it.
	const query = `
		WITH clock AS (SELECT clock_timestamp() AS now), run AS (
			INSERT INTO cairn.runs (run_id, thread_id, assistant_id, metadata, kwargs, multitask_strategy, listener,
				due_at, created_at, updated_at, status, attempt, started_at)
			SELECT $1, $2, $3, $4, $5, $6, $7, now + $8::interval, now, now,
				CASE WHEN $9 THEN 'running' ELSE 'pending' END, $9::int, CASE WHEN $9 THEN now END FROM clock
		)
		UPDATE cairn.threads t SET status = 'busy', updated_at = now, metadata = $10, metadata_index = $11,
			epoch = t.epoch + $9::int,
			run_epoch = CASE WHEN $9 THEN t.epoch + 1 ELSE t.run_epoch END,
			lease_until = CASE WHEN $9 THEN now + $12::interval ELSE t.lease_until END
		FROM clock, cairn.threads before WHERE t.thread_id = $2 AND before.thread_id = $2
		RETURNING now, before.run_epoch, EXISTS (SELECT FROM cairn.watchers w WHERE w.storage_key = t.storage_key AND replica <> $13 AND until > now)`
	job := Job{Claim: thread.Claim()}
	err := tx.QueryRow(ctx, query, run.ID, run.ThreadID, run.AssistantID, listing.Stored(run.Metadata), db.Secret(jsonx.Encode(run.Kwargs)),
		run.MultitaskStrategy, listener, time.Duration(request.AfterSeconds*float64(time.Second)), claim,
		listing.Stored(thread.Metadata), listing.Indexed(thread.Metadata), r.queue.lease, r.queue.replica,
	).Scan(&run.CreatedAt, &job.PreviousEpoch, &job.Shared)
	run.UpdatedAt = run.CreatedAt
	if claim {
		job.Epoch++
		job.Run = *run
		job.Run.Status, job.Run.Attempt, job.Run.StartedAt = runRunning, 1, &run.CreatedAt
		created.Job = &job
	}
	return err
}
