package runner

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Check refuses a run request that could only fail later.
func (r *Runner) Check(ctx context.Context, caller auth.Caller, threadID uuid.UUID, request resources.RunRequest) error {
	if request.Webhook != nil && r.options.Webhooks != nil {
		if err := r.options.Webhooks.Check(ctx, *request.Webhook); err != nil {
			return err
		}
	}
	if request.Start().ID == "" {
		return nil
	}
	if threadID == uuid.Nil {
		return fault.New(fault.Invalid, "checkpoint: a stateless run has no checkpoints to start from")
	}
	thread, err := r.options.Threads.Get(ctx, caller, threadID)
	if err != nil {
		return err
	}
	return requireCheckpoint(ctx, r.options.Saver.Reader(thread.Key), threadID, request.Start())
}

// CreateRuns makes all of the runs or none. A single one starts here at once if its thread and a slot are free.
func (r *Runner) CreateRuns(ctx context.Context, caller auth.Caller, requests ...resources.NewRun) ([]resources.Created, error) {
	for i, request := range requests {
		if err := r.Check(ctx, request.CallerOr(caller), request.ThreadID, request.RunRequest); err != nil {
			return nil, err
		}
		requests[i].Parent = parentFor(ctx, request)
	}
	var created []resources.Created
	err := r.retryWhileClaimed(ctx, func() (err error) {
		for i := range requests {
			if err := r.checkHead(ctx, caller, &requests[i]); err != nil {
				return err
			}
		}
		created, err = r.createAndStart(ctx, caller, requests)
		return err
	})
	for i, run := range created {
		if run.Repeated && err == nil {
			err = r.noteWaiting(WithParent(ctx, requests[i].Parent), run.Run)
		}
	}
	return created, err
}

func (r *Runner) createAndStart(ctx context.Context, caller auth.Caller, requests []resources.NewRun) ([]resources.Created, error) {
	reserved := len(requests) == 1 && r.reserveForNew()
	requests[0].Claim = reserved
	created, err := r.options.Runs.Create(ctx, caller, requests...)
	if err == nil && created[0].Job != nil {
		r.start(*created[0].Job, 0)
	} else if reserved {
		r.vacate(1)
	}
	for _, request := range requests {
		// Polling would find it too, but later.
		if delay := time.Duration(request.AfterSeconds * float64(time.Second)); err == nil && delay > 0 && delay < time.Minute {
			time.AfterFunc(delay, r.queued.raise)
		}
	}
	return created, err
}

// CreateAndFollow makes a run and returns a feed of all its events.
// For a repeated request the feed starts after the given event.
func (r *Runner) CreateAndFollow(ctx context.Context, caller auth.Caller, request resources.NewRun, after int64) (*Feed, error) {
	// The client would wait for as long as the outage lasts.
	if err := r.options.Saver.Reachable(); err != nil {
		return nil, err
	}
	var subscription *events.Subscription
	unsubscribe := func() {
		if subscription != nil {
			subscription.Close()
		}
	}
	request.Listen = func(thread int64, run uuid.UUID) (err error) {
		unsubscribe()
		subscription, err = r.options.Events.Subscribe(ctx, events.Query{Thread: thread, Run: run, After: events.Start, Creator: true})
		return err
	}
	all, err := r.CreateRuns(ctx, caller, request)
	if err != nil {
		unsubscribe()
		return nil, err
	}
	created := all[0]
	if !created.Repeated {
		feed := r.newFeed(subscription)
		feed.follow(created.Run, true, true)
		return feed, nil
	}
	unsubscribe()
	if created.Result != nil {
		return &Feed{Run: created.Run, runner: r, rest: endEvents(created.Run, created.Result, true)}, nil
	}
	feed, err := r.Follow(ctx, caller, created.Run.ThreadID, created.Run.ID, after)
	gone := fault.Is(err, fault.NotFound)
	if err == nil && created.Run.Kwargs.Temporary && created.Run.Active() && feed.over.Err() != nil {
		feed.Close()
		gone = true
	}
	if gone && request.Once != nil {
		// A stateless run ended just now, and its key has the result.
		return r.CreateAndFollow(ctx, caller, request, after)
	}
	if err == nil {
		feed.missed = true
	}
	return feed, err
}

// withMissed gives the run's outcome to a repeated request that joined in time for nothing but EventEnd.
func (f *Feed) withMissed(batch []events.Event) []events.Event {
	f.missed = f.missed && !slices.ContainsFunc(batch, func(event events.Event) bool { return event.Name == "values" || event.Name == "error" })
	if !f.missed || !f.ended {
		return batch
	}
	shown, result := SplitEnd(batch[len(batch)-1].Data)
	run := f.Run
	run.Status, run.Error = jsonx.AsObject(shown).Text("status"), jsonx.AsObject(result)["__error__"]
	last := endEvents(run, result, true)
	return slices.Insert(batch, len(batch)-1, last[:len(last)-1]...)
}

// Cancel stops one run. With wait it returns once the run has stopped.
func (r *Runner) Cancel(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID, cancellation resources.Cancellation, wait bool) error {
	var feed *Feed
	if wait {
		var err error
		if feed, err = r.Follow(ctx, caller, threadID, id, events.Live); err != nil {
			return err
		}
		defer feed.Close()
	}
	cancellation.Runs = []uuid.UUID{id}
	reached, err := r.options.Runs.Cancel(ctx, caller, threadID, cancellation)
	if err != nil {
		return err
	}
	if reached == 0 {
		run, _, err := r.options.Runs.Get(ctx, caller, threadID, id)
		if err != nil {
			return err
		}
		return fault.New(fault.Conflict, "run %s cannot be cancelled: it has already ended, as %s", id, run.Status)
	}
	if wait {
		err = feed.waitUntilOver(ctx)
	}
	return err
}

// CancelSome stops those of a thread's named runs that are active. It fails only if none of them exists.
func (r *Runner) CancelSome(ctx context.Context, caller auth.Caller, threadID uuid.UUID, cancellation resources.Cancellation) error {
	reached, err := r.options.Runs.Cancel(ctx, caller, threadID, cancellation)
	if err != nil || reached > 0 {
		return err
	}
	for _, id := range cancellation.Runs {
		if _, _, err = r.options.Runs.Get(ctx, caller, threadID, id); !fault.Is(err, fault.NotFound) {
			break
		}
	}
	return err
}

// DeleteRun removes a run that has ended, and its checkpoints as far as later ones do not need them.
func (r *Runner) DeleteRun(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) error {
	run, _, err := r.options.Runs.Get(ctx, caller, threadID, id)
	if err != nil {
		return err
	}
	if run.Active() {
		return fault.New(fault.Conflict, "run %s is %s: cancel it first", id, run.Status)
	}
	return r.change(ctx, caller, threadID, func(claimed *claimedThread) (resources.Change, error) {
		if run.Attempt == 0 {
			return resources.Change{DeletedRun: id, Untouched: true}, claimed.restoreGraph(id)
		}
		// Only the graph can say what state that leaves. If no replica has it, the stored state is marked as out of date.
		if err := r.options.Assistants.RequireGraph(claimed.thread.GraphID()); fault.Is(err, fault.Unavailable) {
			return resources.Change{Untouched: true}, err
		}
		if err := claimed.writer.DeleteRuns(claimed.ctx, []uuid.UUID{id}, claimed.stateRef); err != nil {
			return resources.Change{}, err
		}
		if err := claimed.restoreGraph(id); err != nil {
			return resources.Change{}, err
		}
		return resources.Change{DeletedRun: id, Rendering: claimed.rerender()}, nil
	})
}
