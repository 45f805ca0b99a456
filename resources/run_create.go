package resources

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/releases"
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
	Once     *queue.Idempotency
	// ID and Caller are set for a run that was authorized by itself, as each of a batch is.
	ID     uuid.UUID
	Caller *auth.Caller
	// ThreadTTL is for the thread, if the run makes it.
	ThreadTTL *TTLRequest
	// CronID is set for a run that a cron makes.
	CronID uuid.UUID
	// Protocol says that a command of the thread protocol makes the run.
	Protocol bool
	// OnCurrentRelease sends the run to the chosen or the newest release, even if it continues a thread of another.
	OnCurrentRelease bool

	// parent is the run whose code asks for this one, if any.
	parent uuid.UUID
	// head goes with IfCheckpointID. It is nil if the thread was claimed when its head was to be read.
	head *headCheck
	// claim asks for the run to be claimed in the same commit, if its thread is free.
	claim bool
	// listen, if set, is called before a new run is committed, so that none of its events can be missed.
	// It is called again if the transaction is retried.
	listen func(threadKey int64, run uuid.UUID) error
}

// Created is the outcome of a NewRun.
type Created struct {
	Run execution.Run
	// Repeated says that Run is an earlier run that this request repeats.
	Repeated bool
	// Result is set if that was a stateless run, which has ended and is gone.
	Result json.RawMessage

	// job is set if the run was claimed.
	job *queue.Job
	// cancelled says that the thread's earlier runs were cancelled.
	cancelled bool
}

// Check refuses a run request that could only fail later.
func (r *Runs) Check(ctx context.Context, caller auth.Caller, threadID uuid.UUID, request RunRequest) error {
	if request.Webhook != nil && r.webhooks != nil {
		if err := r.webhooks.Check(ctx, *request.Webhook); err != nil {
			return err
		}
	}
	if request.Start().ID == "" {
		return nil
	}
	if threadID == uuid.Nil {
		return fault.New(fault.Invalid, "checkpoint: a stateless run has no checkpoints to start from")
	}
	thread, err := execution.GetThread(ctx, r.db, caller, threadID)
	if err != nil {
		return err
	}
	return engines.RequireCheckpoint(ctx, r.saver.Reader(thread.Key), threadID, request.Start())
}

// Create makes all of the runs or none. A single one starts here at once if its thread and a slot are free.
func (r *Runs) Create(ctx context.Context, caller auth.Caller, requests ...NewRun) ([]Created, error) {
	for i, request := range requests {
		if err := r.Check(ctx, request.CallerOr(caller), request.ThreadID, request.RunRequest); err != nil {
			return nil, err
		}
		requests[i].parent = parentFor(ctx, request)
	}
	var created []Created
	err := r.queue.RetryWhileClaimed(ctx, func() (err error) {
		for i := range requests {
			if err := r.readHead(ctx, caller, &requests[i]); err != nil {
				return err
			}
		}
		if len(requests) > 1 {
			created, err = r.createLocked(ctx, caller, requests...)
			return err
		}
		r.runner.WithSlot(func(held bool) *queue.Job {
			requests[0].claim = held
			if created, err = r.createOne(ctx, caller, requests[0]); err != nil {
				return nil
			}
			return created[0].job
		})
		return err
	})
	if err != nil {
		return nil, err
	}

	r.Announce(created...)
	for i, run := range created {
		r.runner.WakeAfter(requests[i].delay())
		if run.Repeated && err == nil {
			err = r.addWaitingParent(ctx, run.Run, requests[i].parent)
		}
	}
	return created, err
}

// createOne tries without a lock first, which saves the usual run a transaction. BenchmarkCreateRun compares the two.
func (r *Runs) createOne(ctx context.Context, caller auth.Caller, request NewRun) ([]Created, error) {
	created, err := r.createUnlocked(ctx, caller, request)
	if errors.Is(err, errNeedsLock) {
		return r.createLocked(ctx, caller, request)
	}
	return []Created{created}, err
}

func (r *Runs) createLocked(ctx context.Context, caller auth.Caller, requests ...NewRun) ([]Created, error) {
	created := make([]Created, len(requests))
	transact := r.db.IdempotentTx
	if slices.ContainsFunc(requests, func(request NewRun) bool { return request.Once == nil }) {
		transact = r.db.Tx
	}
	err := transact(ctx, func(tx db.Querier) (err error) {
		waiting := 0
		for i, request := range requests {
			if created[i], err = r.CreateIn(ctx, tx, caller, request); err != nil {
				return err
			}
			if created[i].waits() {
				waiting++
			}
		}
		return r.limit.Admit(ctx, tx, waiting, waiting)
	})
	return created, err
}

// waits reports whether a new run is in the queue. One that starts at once, or repeats an earlier one, is not.
func (c Created) waits() bool { return c.job == nil && !c.Repeated }

// errNeedsLock means that a run was not made, and that a transaction may still make it.
var errNeedsLock = errors.New("the run needs its thread's lock")

// createUnlocked makes a run on a thread that is not busy, with one read and one write.
// It takes no lock in between, so the write does nothing if the thread's row has changed.
func (r *Runs) createUnlocked(ctx context.Context, caller auth.Caller, request NewRun) (Created, error) {
	caller = request.CallerOr(caller)
	assistantID, err := r.assistants.Resolve(request.AssistantID)
	if err != nil || request.Once != nil || request.ThreadID == uuid.Nil {
		return Created{}, errNeedsLock
	}
	assistants := listing.VisibleTo(caller.Assistants()).And("assistant_id = ?", assistantID)
	threads := assistants.Next(caller.Threads()).And("thread_id = ?", request.ThreadID)
	type row struct {
		Assistant
		execution.Thread
		RowVersion string
	}
	found, err := db.One(ctx, r.db, pgx.RowToStructByPos[row], `
		SELECT * FROM (SELECT `+assistantColumns+` FROM cairn.assistants`+assistants.Where()+`) a,
			(SELECT `+execution.ThreadColumns+`, xmin::text FROM cairn.threads`+threads.Where()+`) t`, threads.Args...)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && found.Busy() {
		return Created{}, errNeedsLock
	}
	if err == nil {
		err = r.graphs.RequireDeployed(found.Assistant.GraphID)
	}
	if err != nil {
		return Created{}, err
	}

	created, entry, err := r.prepare(ctx, r.db, caller, request, request.pendingRun(), found.Assistant, found.Thread)
	if err == nil && !entry.Claim {
		err = r.limit.Admit(ctx, r.db, 1, 0)
	}
	if err != nil {
		return Created{}, err
	}
	entry.ThreadVersion = found.RowVersion
	err = db.Detached(ctx, func(ctx context.Context) (err error) {
		created.Run, created.job, err = r.queue.Enqueue(ctx, r.db, entry)
		return err
	})
	if db.Transient(err) {
		if created.Run, err = r.queue.FindLost(ctx, entry.Run); err == nil && created.Run.ID == uuid.Nil {
			err = errNeedsLock
		}
	} else if errors.Is(err, pgx.ErrNoRows) {
		err = errNeedsLock
	}
	return created, err
}

// Announce tells the replicas about runs whose transaction has committed.
func (r *Runs) Announce(created ...Created) {
	r.queue.Announce(slices.ContainsFunc(created, Created.waits), slices.ContainsFunc(created, func(c Created) bool { return c.cancelled }))
}

// CreateIn makes a run inside a transaction. Announce it after the commit.
func (r *Runs) CreateIn(ctx context.Context, tx db.Querier, caller auth.Caller, request NewRun) (Created, error) {
	caller = request.CallerOr(caller)
	run := request.pendingRun()
	if earlier, err := request.Once.Take(ctx, tx, run.ThreadID, &run.ID); err != nil || earlier != nil {
		return repeatOf(ctx, tx, caller, earlier, err)
	}
	assistant, err := r.assistants.get(ctx, tx, caller, request.AssistantID, "")
	if err == nil {
		err = r.graphs.RequireDeployed(assistant.GraphID)
	}
	if err != nil {
		return Created{}, err
	}
	thread, err := threadForRun(ctx, tx, caller, run.ThreadID, request, assistant)
	if err != nil {
		return Created{}, err
	}
	created, entry, err := r.prepare(ctx, tx, caller, request, run, assistant, thread)
	if err == nil && created.cancelled {
		// Rolling back the earlier runs may have changed the thread's graph, or freed the thread.
		entry.Thread, err = execution.GetThread(ctx, tx, auth.System, thread.ID)
		entry.Claim = r.startsAtOnce(request, assistant, entry.Thread)
	}
	if err == nil && !created.Repeated {
		created.Run, created.job, err = r.queue.Enqueue(ctx, tx, entry)
	}
	return created, err
}

func (n NewRun) pendingRun() execution.Run {
	return execution.Run{ID: idOrNew(n.ID), ThreadID: idOrNew(n.ThreadID), Status: execution.RunPending, MultitaskStrategy: n.MultitaskStrategy}
}

func (n NewRun) delay() time.Duration { return time.Duration(n.AfterSeconds * float64(time.Second)) }

func (r *Runs) startsAtOnce(request NewRun, assistant Assistant, thread execution.Thread) bool {
	// Beside other releases the run goes through the queue, whose claims know the rules of routing.
	return request.claim && request.AfterSeconds == 0 && r.graphs.Has(assistant.GraphID) && r.graphs.IsAloneWith(thread) && !thread.Busy() && !thread.Claimed
}

func (n NewRun) routing(kwargs execution.Kwargs) releases.Routing {
	switch {
	case n.OnCurrentRelease:
		return releases.Current
	case kwargs.Command != nil || jsonx.IsNull(kwargs.Input):
		return releases.Own
	default:
		return releases.NewInput
	}
}

// prepare applies every rule for a new run, and returns what to enqueue unless the run is a repeat. It writes only if the thread is busy.
func (r *Runs) prepare(ctx context.Context, tx db.Querier, caller auth.Caller, request NewRun, run execution.Run, assistant Assistant, thread execution.Thread) (created Created, entry queue.Entry, err error) {
	if thread.IsPlain() {
		return created, entry, plain.Refusal(thread.ID)
	}
	if err := request.requireHead(ctx, tx, thread); err != nil {
		return created, entry, err
	}
	if err := request.checkUserID(caller.Actor, assistant); err != nil {
		return created, entry, err
	}
	run.AssistantID = assistant.ID
	request.freeze(&run, assistant, thread.Metadata, caller.Identity, r.durability)
	run.Kwargs.Origin = tracing.OriginOf(ctx)
	run.Kwargs.Actor = thread.ActorFor(caller)
	run.Kwargs.Temporary = request.ThreadID == uuid.Nil && request.OnCompletion == "delete"
	if err := chooseProtocol(ctx, tx, &run, request, thread); err != nil {
		return created, entry, err
	}

	if thread.Busy() {
		if created, err = applyStrategy(ctx, tx, run); err != nil {
			return created, entry, err
		}
		if created.Repeated {
			return created, entry, request.Once.PointAt(ctx, tx, created.Run.ID)
		}
	}
	entry = queue.Entry{
		Run: run, Thread: thread, Delay: request.delay(), Routing: request.routing(run.Kwargs),
		Claim: r.startsAtOnce(request, assistant, thread), Release: r.graphs.Release(), Followed: request.listen != nil,
	}
	entry.Lineage, err = queue.LineageOf(ctx, tx, request.parent, thread.ID)
	if err == nil && request.listen != nil {
		err = request.listen(thread.Key, run.ID)
	}
	return created, entry, err
}

func repeatOf(ctx context.Context, tx db.Querier, caller auth.Caller, earlier *queue.KeyUse, err error) (Created, error) {
	if err != nil {
		return Created{}, err
	}
	repeat := Created{Repeated: true, Result: earlier.Result}
	if earlier.Run != nil {
		return repeat, json.Unmarshal(earlier.Run, &repeat.Run)
	}
	repeat.Run, err = execution.GetRun(ctx, tx, *earlier.RunID)
	if errors.Is(err, pgx.ErrNoRows) {
		err = fault.New(fault.Conflict, "Idempotency-Key: its run %s has since been deleted or rolled back", earlier.RunID)
	} else if err == nil && caller.Threads() != nil {
		// The thread may have changed hands since.
		_, err = execution.GetThread(ctx, tx, caller, repeat.Run.ThreadID)
	}
	return repeat, err
}

// threadForRun locks the run's thread. It creates the thread for a stateless run, or if if_not_exists asks for that.
func threadForRun(ctx context.Context, tx db.Querier, caller auth.Caller, id uuid.UUID, request NewRun, assistant Assistant) (execution.Thread, error) {
	if request.ThreadID != uuid.Nil {
		if thread, err := execution.LockThread(ctx, tx, caller, id); !fault.Is(err, fault.NotFound) || request.IfNotExists != "create" {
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
	return execution.LockThread(ctx, tx, caller, id)
}

// CallerOr is the run's own caller, if it has one.
func (n NewRun) CallerOr(caller auth.Caller) auth.Caller {
	if n.Caller != nil {
		return *n.Caller
	}
	return caller
}

// checkUserID also looks at an assistant that the user may have made. Only admins change a default one.
func (n NewRun) checkUserID(actor auth.Actor, assistant Assistant) error {
	if err := actor.CheckUserID(n.Config, n.Context); err != nil || assistant.ID == DefaultAssistantID(assistant.GraphID) {
		return err
	}
	if err := actor.CheckUserID(assistant.Config, assistant.Context); err != nil {
		return fault.New(fault.Forbidden, "assistant %s: %w", assistant.ID, err)
	}
	return nil
}

func idOrNew(id uuid.UUID) uuid.UUID {
	if id == uuid.Nil {
		return uuid.Must(uuid.NewV7())
	}
	return id
}
