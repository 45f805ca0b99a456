package resources

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/panics"
)

// editTimeout bounds work on a thread that is not a run.
const editTimeout = 10 * time.Minute

// Editor claims threads for work that is not a run, such as a state update, a prune or a restore.
type Editor struct {
	queue  *queue.Queue
	leases *queue.Leases
	hosts  execution.Hosts
	states *States
}

// Edit is a thread while an EditFunc has its claim.
type Edit struct {
	Thread execution.Thread
	// Host's writer holds what it is given until the EditFunc has succeeded, or flushes.
	Host engines.Host
	// work marks the records that are written, as a run's id does.
	work   uuid.UUID
	states *States
}

// EditFunc changes a claimed thread, and says what that means for the thread's row. The change counts even with an error.
type EditFunc func(ctx context.Context, edit *Edit) (queue.Change, error)

// Untouched is the result of an EditFunc after which the thread's newest checkpoint reads as before.
var Untouched = queue.Change{Untouched: true}

// Edit claims a thread and calls fn. It waits for other edits, and refuses a thread with an active run.
func (e *Editor) Edit(ctx context.Context, caller auth.Caller, id uuid.UUID, fn EditFunc) error {
	if err := e.hosts.Saver.Reachable(); err != nil {
		return err
	}
	var thread execution.Thread
	err := e.queue.RetryWhileClaimed(ctx, func() (err error) {
		thread, err = e.queue.ClaimThread(ctx, caller, id)
		return err
	})
	if err != nil {
		return err
	}
	return e.EditClaimed(caller, thread, fn)
}

// EditClaimed is Edit for a thread that was created with a claim.
// It takes no context: it goes on even if the client hangs up, so that the claim always ends properly.
func (e *Editor) EditClaimed(caller auth.Caller, thread execution.Thread, fn EditFunc) error {
	ctx, cancel := context.WithTimeout(auth.WithActor(context.Background(), thread.ActorFor(caller)), editTimeout)
	defer cancel()
	claim := thread.Claim()
	ctx, done := e.leases.Hold(ctx, claim, nil)
	defer done()

	var change queue.Change
	err := panics.Catch("change a thread", func() (err error) {
		change, err = e.write(ctx, thread, fn)
		return err
	})
	if ahead, ok := errors.AsType[checkpoints.AheadError](err); ok {
		err = cmp.Or(e.queue.CatchUp(ctx, queue.Job{Claim: claim}, queue.Retry{Epoch: ahead.Epoch}), fault.New(fault.Conflict, execution.OutdatedAdvice))
	} else {
		err = cmp.Or(err, e.queue.Release(ctx, claim, change))
	}

	switch {
	case errors.Is(err, checkpoints.ErrErased):
		return fault.New(fault.Conflict, execution.ErasedAdvice)
	case err != nil && (errors.Is(err, checkpoints.ErrFenced) || errors.Is(context.Cause(ctx), checkpoints.ErrFenced)):
		return fault.New(fault.Conflict, "thread %s was deleted or taken over meanwhile", thread.ID)
	default:
		return err
	}
}

func (e *Editor) write(ctx context.Context, thread execution.Thread, fn EditFunc) (queue.Change, error) {
	work := uuid.New()
	writer, err := e.hosts.Saver.Writer(ctx, checkpoints.Claim{Thread: thread.Key, Epoch: thread.Epoch, Run: work, Hold: true})
	if err != nil {
		return Untouched, err
	}
	defer writer.Close()
	change, err := fn(ctx, &Edit{Thread: thread, Host: e.hosts.Writing(thread.Claim(), writer), work: work, states: e.states})
	if err != nil {
		return change, err
	}
	if err := writer.Flush(ctx); err != nil {
		return queue.Change{}, err
	}
	return change, nil
}

// Render stores the thread's state after its checkpoints were changed without its graph.
// It returns nil if the graph cannot read them now. The stored state then stays, marked as out of date.
func (e *Edit) Render(ctx context.Context) *execution.Rendering {
	var state engines.State
	var err error
	if e.Thread.IsPlain() {
		state, err = plain.Engine{}.State(ctx, engines.StateRequest{}, e.Host)
	} else if config, missing := e.states.GraphConfig(ctx, e.Thread); missing != nil {
		return nil
	} else {
		state, err = e.states.hosts.RenderHead(ctx, e.Host, config)
	}

	var rendering *execution.Rendering
	if err == nil {
		rendering, err = execution.StoreState(ctx, e.Host, state)
	}
	if err != nil {
		slog.Warn("could not read a thread's state after changing it", "thread_id", e.Thread.ID, "error", err)
		return nil
	}
	return rendering
}

// KeepStoredState stores the state that came with a copied or imported thread again, under the thread's new id.
func (e *Edit) KeepStoredState(ctx context.Context) (queue.Change, error) {
	state, err := e.states.Stored(ctx, e.Thread)
	if err != nil {
		return queue.Change{}, err
	}
	state.Code = e.Thread.StateCode
	rendering, err := execution.StoreState(ctx, e.Host, state.InThread(e.Thread.ID))
	if err != nil {
		return queue.Change{}, err
	}
	return queue.Change{Rendering: rendering, KeepStatus: true}, nil
}
