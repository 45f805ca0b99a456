package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// The events that the server makes and that clients do not get as they are.
const (
	// EventEnd closes a run. SplitEnd reads its data.
	EventEnd = "end"
	// EventAnswered names the interrupts that a run answers. Only thread streams show it.
	EventAnswered = "interrupts"
	// eventRetry closes an attempt that another follows.
	eventRetry = "retry"
)

const (
	// tailPatience is how long a run's last events may trail its end in the runs table.
	tailPatience = 2 * time.Second
	// logPatience is how long they are waited for while the log cannot be read.
	logPatience = 5 * time.Second
)

func endData(run uuid.UUID, status string, result json.RawMessage) []byte {
	return slices.Concat(jsonx.Encode(map[string]any{"run_id": run, "status": status}), []byte("\n"), result)
}

// SplitEnd returns what a stream shows of EventEnd, and what a client that waits is given.
func SplitEnd(data []byte) (shown, result json.RawMessage) {
	shown, result, _ = bytes.Cut(data, []byte("\n"))
	return shown, result
}

// Feed is one client's view of a run's events, or of a thread's.
type Feed struct {
	// Run is the zero Run for a thread.
	Run resources.Run

	runner       *Runner
	subscription *events.Subscription
	cleanups     []func()
	// over ends when the run has.
	over context.Context //nolint:containedctx // it is a signal that other contexts are joined to
	// expectsTail says that the run's last events should still come, until tailDue.
	expectsTail bool
	tailDue     time.Time
	// unreadableSince is set while the log fails after the run's end.
	unreadableSince time.Time
	// missed says that the client is owed the final values if it cannot have the events.
	missed     bool
	resultOnly bool
	// rest is delivered before anything else. After EventEnd there is nothing.
	rest  []events.Event
	ended bool
	// inGap says that the last event delivered was a gap.
	inGap bool
}

func (r *Runner) newFeed(subscription *events.Subscription) *Feed {
	return &Feed{runner: r, subscription: subscription, over: context.Background(), cleanups: []func(){subscription.Close}}
}

// follow makes the feed end with the run.
func (f *Feed) follow(run resources.Run, live, expectsTail bool) {
	over, done := f.runner.followers.await(run.ID)
	if !live {
		done()
	}
	f.Run, f.over, f.expectsTail, f.cleanups = run, over, expectsTail, append(f.cleanups, done)
}

// Follow joins a run after the given event. With uuid.Nil for threadID the run may be of any thread.
func (r *Runner) Follow(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID, after int64) (*Feed, error) {
	run, thread, _, err := r.findRun(ctx, caller, threadID, id)
	if err == nil {
		err = r.noteWaiting(ctx, run)
	}
	if err != nil {
		return nil, err
	}
	feed, err := r.subscribe(ctx, thread, id, after, run.Active())
	if err != nil {
		return nil, err
	}
	live := run.Active()
	if live {
		// It may have ended just before the subscription began. A stateless run is then gone, and only its events can tell.
		active, err := r.options.Runs.StillActive(ctx, []uuid.UUID{id})
		if err != nil {
			feed.Close()
			return nil, err
		}
		live = len(active) > 0
	}
	replays := after != events.Live && !events.Closes(after) && (run.Kwargs.Resumable || after != events.Start)
	feed.follow(run, live, live || replays || run.Active() && run.Kwargs.Temporary)
	return feed, nil
}

// findRun also finds a stateless run whose ending is kept. Only then does it return a result.
func (r *Runner) findRun(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (resources.Run, resources.Thread, json.RawMessage, error) {
	run, thread, err := r.options.Runs.Get(ctx, caller, threadID, id)
	if !fault.Is(err, fault.NotFound) {
		return run, thread, nil, err
	}
	ending, err := r.options.Runs.StatelessEnding(ctx, caller, threadID, id)
	return ending.Run, ending.Thread, ending.Result, err
}

// FollowThread joins every run of a thread after the given event. The feed never ends.
func (r *Runner) FollowThread(ctx context.Context, thread resources.Thread, after int64) (*Feed, error) {
	return r.subscribe(ctx, thread, uuid.Nil, after, true)
}

func (r *Runner) subscribe(ctx context.Context, thread resources.Thread, run uuid.UUID, after int64, watch bool) (*Feed, error) {
	if !events.Possible(after, thread.Epoch) {
		return nil, fault.New(fault.Invalid, "Last-Event-ID: thread %s has had no event %d", thread.ID, after)
	}
	subscription, err := r.options.Events.Subscribe(ctx, events.Query{Thread: thread.Key, Run: run, After: after})
	if err != nil {
		return nil, err
	}
	feed := r.newFeed(subscription)
	if watch {
		unwatch, err := r.followers.watch(ctx, thread.Key)
		if err != nil {
			feed.Close()
			return nil, err
		}
		feed.cleanups = append(feed.cleanups, unwatch)
	}
	return feed, nil
}

// ResultOnly says that the client wants nothing but EventEnd, so it need not wait for other events.
func (f *Feed) ResultOnly() { f.resultOnly = true }

// Close frees the feed.
func (f *Feed) Close() {
	for _, cleanup := range f.cleanups {
		cleanup()
	}
}

// Next waits for events. A run's feed ends with EventEnd, and then gives io.EOF.
// When ctx ends nothing is lost, and Next may be called again.
func (f *Feed) Next(ctx context.Context) ([]events.Event, error) {
	for !f.ended {
		batch := f.rest
		if f.rest = nil; batch == nil {
			var err error
			if batch, err = f.fetch(ctx); err != nil {
				return nil, err
			}
		}
		batch = slices.DeleteFunc(slices.Clone(batch), func(event events.Event) bool { return event.Closing && event.Name == eventRetry })
		if len(batch) > 0 {
			last := batch[len(batch)-1]
			f.ended, f.inGap = f.Run.ID != uuid.Nil && last.Closing, last.Name == events.Gap
			return f.withMissed(batch), nil
		}
	}
	return nil, io.EOF
}

func (f *Feed) fetch(ctx context.Context) ([]events.Event, error) {
	if f.over.Err() == nil {
		waiting, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(f.over, cancel)()
		batch, err := f.subscription.Next(waiting)
		if err != nil && ctx.Err() == nil && f.over.Err() != nil {
			return nil, nil
		}
		return batch, err
	}
	var batch []events.Event
	err := db.Retry(ctx, func() (err error) {
		if batch, err = f.pending(ctx); err != nil || len(batch) > 0 || f.tailDue.IsZero() {
			f.tailDue = time.Now().Add(tailPatience)
		}
		if err == nil && len(batch) == 0 {
			batch, err = f.afterTail(ctx)
		}
		return err
	})
	if errors.Is(err, events.ErrUnreadable) {
		return nil, nil // the subscription paces the next try
	}
	return batch, err
}

// pending takes a log that stays unreadable for an empty one, because the tables can still tell how the run ended.
func (f *Feed) pending(ctx context.Context) ([]events.Event, error) {
	batch, err := f.subscription.Pending(ctx)
	switch {
	case err == nil:
		f.unreadableSince = time.Time{}
	case !errors.Is(err, events.ErrUnreadable):
	case f.resultOnly && !f.Run.Kwargs.Temporary:
		return nil, nil
	case f.unreadableSince.IsZero():
		f.unreadableSince = time.Now()
	case time.Since(f.unreadableSince) > logPatience:
		return nil, nil
	}
	return batch, err
}

// afterTail makes the run's last events from the tables, once the real ones cannot be expected any more.
func (f *Feed) afterTail(ctx context.Context) ([]events.Event, error) {
	run, thread, result, err := f.runner.findRun(ctx, auth.System, f.Run.ThreadID, f.Run.ID)
	gone := fault.Is(err, fault.NotFound)
	if err != nil && !gone {
		return nil, err
	}
	lost := f.expectsTail && (gone || run.Attempt > 0 && !f.resultOnly)
	if lost && time.Now().Before(f.tailDue) {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(25 * time.Millisecond):
			return nil, nil
		}
	}
	if gone {
		run = f.Run
		run.Status = resources.RunRollback
		if thread, err = f.runner.options.Threads.Get(ctx, auth.System, run.ThreadID); fault.Is(err, fault.NotFound) {
			run.Status, run.Error = resources.RunError, describeError("RunGone", "the run's thread was deleted before its result could be read")
		} else if err != nil {
			return nil, err
		}
	}
	if result == nil {
		var state resources.State
		if !failed(run.Status) {
			if state, err = f.runner.stateAfter(ctx, run, thread); err != nil {
				return nil, err
			}
		}
		result = resultOf(run.Status, run.Error, state.Output(run.Kwargs))
	}
	last := endEvents(run, result, lost && !gone || f.missed)
	if lost && !gone && !f.inGap {
		last = slices.Insert(last, 0, events.Event{Name: events.Gap, Data: []byte("{}")})
	}
	return last, nil
}

// StateAfterRun is the thread's state as one of its runs left it. If the run is gone, it is the state now.
func (r *Runner) StateAfterRun(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (resources.State, error) {
	run, thread, err := r.options.Runs.Get(ctx, caller, threadID, id)
	if fault.Is(err, fault.NotFound) {
		thread, err = r.options.Threads.Get(ctx, caller, threadID)
	}
	if err != nil {
		return resources.State{}, err
	}
	return r.stateAfter(ctx, run, thread)
}

// stateAfter is the thread's state as the run left it, or as it is now if that checkpoint is gone.
func (r *Runner) stateAfter(ctx context.Context, run resources.Run, thread resources.Thread) (resources.State, error) {
	stored, err := r.options.Threads.StoredState(ctx, thread)
	if err != nil || run.CheckpointID == "" || run.CheckpointID == stored.Summary().Checkpoint.ID {
		return stored, err
	}
	state, err := r.State(ctx, thread, resources.Coordinates{ID: run.CheckpointID}, false)
	if kind, _ := fault.Of(err); kind != 0 {
		return stored, nil
	}
	return state, err
}

// endEvents stands in for a run's last events. withValues adds the final values for a client that missed them.
func endEvents(run resources.Run, result json.RawMessage, withValues bool) (last []events.Event) {
	if failed(run.Status) {
		last = append(last, events.Event{Run: run.ID, Name: "error", Data: run.Error})
	} else if withValues && slices.Contains(run.Kwargs.StreamMode, "values") {
		last = append(last, events.Event{Run: run.ID, Name: "values", Data: result})
	}
	return append(last, events.Event{Run: run.ID, Name: EventEnd, Data: endData(run.ID, run.Status, result), Closing: true})
}

// waitUntilOver does not wait for the run's last events.
func (f *Feed) waitUntilOver(ctx context.Context) error {
	for f.over.Err() == nil {
		batch, err := f.fetch(ctx)
		if err != nil || slices.ContainsFunc(batch, func(event events.Event) bool { return event.Closing && event.Name == EventEnd }) {
			return err
		}
	}
	return nil
}
