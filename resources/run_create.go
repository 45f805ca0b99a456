package resources

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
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
	// ThreadTTL is for the thread, if the run makes it.
	ThreadTTL *TTLRequest
	// CronID is set for a run that a cron makes.
	CronID uuid.UUID
	// Parent is the run whose code asks for this one, if any.
	Parent uuid.UUID
	// Protocol says that a command of the thread protocol makes the run.
	Protocol bool
	// Head goes with IfCheckpointID. It is nil if the thread was claimed when its head was to be read.
	Head *HeadCheck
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
	lineage   lineage
}

// Create makes all of the runs or none.
func (r *Runs) Create(ctx context.Context, caller auth.Caller, requests ...NewRun) ([]Created, error) {
	created, err := make([]Created, len(requests)), errNeedsLock
	if len(requests) == 1 {
		created[0], err = r.createAtOnce(ctx, caller, requests[0])
	}
	if errors.Is(err, errNeedsLock) {
		err = r.db.Tx(ctx, func(tx db.Querier) (err error) {
			for i, request := range requests {
				if created[i], err = r.CreateIn(ctx, tx, caller, request); err != nil {
					return err
				}
			}
			return r.limit.admitInserted(ctx, tx, created)
		})
	}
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
	run := request.pendingRun()
	if earlier, err := request.Once.claim(ctx, tx, run.ThreadID, &run.ID); err != nil || earlier != nil {
		return repeatOf(ctx, tx, caller, earlier, err)
	}
	assistant, err := r.assistants.get(ctx, tx, caller, request.AssistantID, "")
	if err == nil {
		err = r.assistants.RequireDeployedGraph(assistant.GraphID)
	}
	if err != nil {
		return Created{}, err
	}
	request.Claim = request.Claim && r.assistants.HasGraph(assistant.GraphID)
	thread, err := threadForRun(ctx, tx, caller, run.ThreadID, request, assistant)
	if err != nil {
		return Created{}, err
	}
	created, err := r.prepare(ctx, tx, caller, request, run, assistant, thread)
	if err == nil && created.cancelled {
		// Rolling back the earlier runs may have changed the thread's graph.
		thread, err = getThread(ctx, tx, auth.System, thread.ID, "")
	}
	if err == nil && !created.Repeated {
		err = r.insert(ctx, tx, &created, assistant, thread, request, "")
	}
	return created, err
}

func (n NewRun) pendingRun() Run {
	return Run{ID: idOrNew(n.ID), ThreadID: idOrNew(n.ThreadID), Status: runPending, MultitaskStrategy: n.MultitaskStrategy}
}

func (n NewRun) claims(thread Thread) bool {
	return n.Claim && n.AfterSeconds == 0 && !thread.Busy() && !thread.Claimed
}

// prepare does all that comes before a run's insertion. It writes only if the thread is busy.
func (r *Runs) prepare(ctx context.Context, tx db.Querier, caller auth.Caller, request NewRun, run Run, assistant Assistant, thread Thread) (_ Created, err error) {
	if err := thread.RequireGraphState(); err != nil {
		return Created{}, err
	}
	if err := request.requireHead(ctx, tx, thread); err != nil {
		return Created{}, err
	}
	if err := request.checkUserID(caller.Actor, assistant); err != nil {
		return Created{}, err
	}
	run.AssistantID = assistant.ID
	request.freeze(&run, assistant, thread.Metadata, caller.Identity, r.durability)
	run.Kwargs.Origin = tracing.OriginOf(ctx)
	run.Kwargs.Actor = caller.Actor.On(thread.Metadata)
	run.Kwargs.Temporary = request.ThreadID == uuid.Nil && request.OnCompletion == "delete"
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
	created.lineage, err = lineageOf(ctx, tx, request.Parent, thread.ID)
	if err == nil && request.Listen != nil {
		err = request.Listen(thread.Key, run.ID)
	}
	return created, err
}

func repeatOf(ctx context.Context, tx db.Querier, caller auth.Caller, earlier *earlierUse, err error) (Created, error) {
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
	} else if err == nil && caller.Threads() != nil {
		// The thread may have changed hands since.
		_, err = getThread(ctx, tx, caller, repeat.Run.ThreadID, "")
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
	if err != nil {
		return thread, err
	}
	if made {
		return thread, setTTL(ctx, tx, id, request.ThreadTTL)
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
			if err := checkBesideAnswer(run, other); err != nil {
				return Created{}, err
			}
		}
	}
	if run.MultitaskStrategy == "enqueue" {
		return Created{Run: run}, nil
	}
	_, err := cancelRuns(ctx, tx, run.ThreadID, Cancellation{Action: run.MultitaskStrategy, Reason: "replaced by run " + run.ID.String()})
	return Created{Run: run, cancelled: true}, err
}

// checkBesideAnswer refuses a run with a resume that could only do harm while another run is answering.
func checkBesideAnswer(run, other Run) error {
	if other.Kwargs.Command == nil || other.Kwargs.Command.Resume == nil {
		return nil
	}
	named, answered := run.Kwargs.Command.AnsweredIDs(), other.Kwargs.Command.AnsweredIDs()
	replacesAnswer := slices.ContainsFunc(named, func(id string) bool { return slices.Contains(answered, id) })
	switch {
	case len(named) == 0 && run.MultitaskStrategy == "enqueue":
		return fault.New(fault.Conflict,
			"command.resume: run %s is already answering, so this would answer a question that nobody has seen; name the interrupt's id", other.ID)
	case len(named) > 0 && run.MultitaskStrategy != "enqueue" && !replacesAnswer:
		// Whether its interrupt is still pending would be known only after the other run had been stopped.
		return fault.New(fault.Conflict, "command.resume: run %s is answering another interrupt, and a late answer must not stop it; use the strategy enqueue", other.ID)
	default:
		return nil
	}
}

// insert needs the thread's lock, or else the version of its row. If that has changed it returns pgx.ErrNoRows.
func (r *Runs) insert(ctx context.Context, tx db.Querier, created *Created, assistant Assistant, thread Thread, request NewRun, version string) error {
	run, claim := &created.Run, request.claims(thread)
	var replacedGraph []byte
	if claim || thread.GraphID() == "" {
		thread.Metadata, replacedGraph = withGraph(thread.Metadata, ownerMetadata(assistant))
	}
	var listener *uuid.UUID
	if request.Listen != nil {
		listener = &r.queue.replica
	}
	// The clock is read after the thread's last change, so its runs are due in the order that they were made.
	const query = `
		WITH thread AS (
			UPDATE cairn.threads t SET status = 'busy', updated_at = now, metadata = $10, metadata_index = $11,
				epoch = t.epoch + $9::bool::int,
				run_epoch = CASE WHEN $9 THEN t.epoch + 1 ELSE t.run_epoch END,
				lease_until = CASE WHEN $9 THEN now + $12::interval ELSE t.lease_until END
			FROM clock_timestamp() now WHERE thread_id = $2 AND $14 IN ('', t.xmin::text)
			RETURNING now, storage_key
		), run AS (
			INSERT INTO cairn.runs (run_id, thread_id, assistant_id, metadata, kwargs, multitask_strategy, listener,
				due_at, created_at, updated_at, status, attempt, started_at, graph_id, replaced_graph, parent_ids, depth)
			SELECT $1, $2, $3, $4, $5, $6, $7, now + $8::interval, now, now,
				CASE WHEN $9 THEN 'running' ELSE 'pending' END, $9::int, CASE WHEN $9 THEN now END, $15, $16, $17, $18 FROM thread
		)
		SELECT now, (SELECT run_epoch FROM cairn.threads WHERE thread_id = $2),
			EXISTS (SELECT FROM cairn.watchers w WHERE w.storage_key = t.storage_key AND replica <> $13 AND until > now)
		FROM thread t`
	job := Job{Claim: thread.Claim(), Depth: created.lineage.depth}
	// The lease begins before the input is stored, and nobody renews it until then. Each MiB adds a second.
	kwargs := jsonx.Encode(run.Kwargs)
	lease := r.queue.lease + time.Duration(len(kwargs)>>20)*time.Second
	err := tx.QueryRow(ctx, query, run.ID, run.ThreadID, run.AssistantID, listing.Stored(run.Metadata), db.Secret(kwargs),
		run.MultitaskStrategy, listener, request.delay(), claim,
		listing.Stored(thread.Metadata), listing.Indexed(thread.Metadata), lease, r.queue.replica, version,
		assistant.GraphID, replacedGraph, created.lineage.parents, created.lineage.depth,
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
