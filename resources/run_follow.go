package resources

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Follow joins a run after the given event. With uuid.Nil for threadID the run may be of any thread.
func (r *Runs) Follow(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID, after int64) (*feed.RunFeed, error) {
	run, thread, _, err := r.queue.Find(ctx, caller, threadID, id)
	if err == nil {
		err = r.addWaitingParent(ctx, run, parentOf(ctx))
	}
	if err != nil {
		return nil, err
	}
	return r.feeds.FollowRun(ctx, run, thread, after)
}

// CreateAndFollow makes a run and returns a feed of all its events. For a repeated request the feed starts after the given event.
func (r *Runs) CreateAndFollow(ctx context.Context, caller auth.Caller, request NewRun, after int64) (*feed.RunFeed, error) {
	// During an outage of the checkpoints' database the run would stay queued, and the client would wait until that is over.
	if err := r.saver.Reachable(); err != nil {
		return nil, err
	}
	var subscription *events.Subscription
	unsubscribe := func() {
		if subscription != nil {
			subscription.Close()
		}
	}
	request.listen = func(threadKey int64, run uuid.UUID) (err error) {
		unsubscribe()
		subscription, err = r.feeds.Listen(ctx, threadKey, run)
		return err
	}
	all, err := r.Create(ctx, caller, request)
	if err == nil && !all[0].Repeated {
		return r.feeds.FollowNew(all[0].Run, subscription), nil
	}
	unsubscribe()
	if err != nil {
		return nil, err
	}

	earlier := all[0]
	if earlier.Result != nil {
		return r.feeds.Ended(earlier.Run, earlier.Result), nil
	}
	followed, err := r.Follow(ctx, caller, earlier.Run.ThreadID, earlier.Run.ID, after)
	gone := fault.Is(err, fault.NotFound) || err == nil && earlier.Run.Kwargs.Temporary && earlier.Run.Active() && followed.Over()
	if gone && request.Once != nil {
		// A stateless run ended just now, and its key has the result.
		if err == nil {
			followed.Close()
		}
		return r.CreateAndFollow(ctx, caller, request, after)
	}
	if err == nil {
		followed.EnsureOutcome()
	}
	return followed, err
}

type parentKey struct{}

// WithParent says that the requests made under ctx come from the code of a run.
func WithParent(ctx context.Context, run uuid.UUID) context.Context {
	if run == uuid.Nil {
		return ctx
	}
	return context.WithValue(ctx, parentKey{}, run)
}

func parentOf(ctx context.Context) uuid.UUID {
	run, _ := ctx.Value(parentKey{}).(uuid.UUID)
	return run
}

// parentFor also recognizes a RemoteGraph that calls this server by its public address: it sends its own run's config along.
func parentFor(ctx context.Context, request NewRun) uuid.UUID {
	inConfig, err := uuid.Parse(jsonx.AsObject(request.Config["configurable"]).Text("run_id"))
	if err != nil {
		return parentOf(ctx)
	}
	return cmp.Or(parentOf(ctx), inConfig)
}

// addWaitingParent lets an existing run start without an ordinary slot, if the code of another run is about to wait for it.
func (r *Runs) addWaitingParent(ctx context.Context, run execution.Run, parent uuid.UUID) error {
	if parent == uuid.Nil || !run.Active() {
		return nil
	}
	return r.queue.AddParent(ctx, run.ID, parent)
}
