package runner

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
)

// ThreadFeed is a thread's log as a subscription of the thread protocol sees it. The thread
// need not exist yet, and a run's end is delivered even if the log has lost it.
type ThreadFeed struct {
	runner *Runner
	caller auth.Caller
	id     uuid.UUID

	nextChange func() context.Context
	changed    context.Context //nolint:containedctx // it is a signal that other contexts are joined to
	unwatch    func()

	// feed is nil until the thread exists.
	feed       *Feed
	thread     resources.Thread
	superseded func(events.Event) bool
	// through is the ID of the last event that the client has had.
	through int64
	// settled is the ID of the last end that the client is not owed.
	settled int64
	// endDue is set while the thread is at rest and an end may be owed.
	endDue time.Time
	// held is a batch that waits for the caller's right to the thread to be confirmed.
	held []events.Event
	// standIn is the last end that was made from the tables.
	standIn []events.Event
}

// Subscribe follows a thread after the given event, or from all that is retained.
func (r *Runner) Subscribe(ctx context.Context, caller auth.Caller, id uuid.UUID, after int64) (*ThreadFeed, error) {
	f := &ThreadFeed{runner: r, caller: caller, id: id, through: after, settled: after}
	f.nextChange, f.unwatch = r.pulses.watch(id)
	err := f.look(ctx)
	if err == nil && after == events.Start && f.feed != nil && !f.thread.Busy() {
		err = f.leaveThePast(ctx)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	if !f.endDue.IsZero() && time.Since(f.thread.UpdatedAt) > time.Minute {
		f.endDue = time.Now() // no event can still be on its way
	}
	return f, nil
}

// leaveThePast owes a new client no end of a run whose events have expired, unless that left
// work to do. Then useStream waits for an end, and the Python SDK has no other word of interrupts.
func (f *ThreadFeed) leaveThePast(ctx context.Context) error {
	state, err := f.runner.options.Threads.StoredState(ctx, f.thread)
	if err != nil {
		return err
	}
	run, epoch, err := f.runner.options.Runs.LastStarted(ctx, f.thread)
	if err != nil || epoch > f.thread.Epoch {
		return err
	}
	if f.settled = events.LastID(epoch); epoch > 0 && state.Summary().Paused() {
		f.standIn = []events.Event{standInEnd(run.ID, epoch, resources.RunInterrupted, state.Result())}
	}
	return nil
}

func standInEnd(run uuid.UUID, epoch int64, status string, result []byte) events.Event {
	return events.Event{ID: events.LastID(epoch), Run: run, Name: EventEnd, Data: endData(run, status, result), Closing: true}
}

// ThreadID names the thread, which need not exist.
func (f *ThreadFeed) ThreadID() uuid.UUID { return f.id }

// Close frees the feed.
func (f *ThreadFeed) Close() {
	f.unwatch()
	if f.feed != nil {
		f.feed.Close()
	}
}

// Confirm checks that a caller who was authorized anew may see the thread, and goes by that filter from now on.
func (f *ThreadFeed) Confirm(ctx context.Context, caller auth.Caller) error {
	f.caller = caller
	return f.look(ctx)
}

// look reads the thread's row under the caller's filter, and begins to follow the thread once it is there.
func (f *ThreadFeed) look(ctx context.Context) error {
	changed := f.nextChange()
	thread, err := f.runner.options.Threads.Get(ctx, f.caller, f.id)
	if fault.Is(err, fault.NotFound) && f.feed == nil {
		if _, err = f.runner.options.Threads.Get(ctx, auth.System, f.id); fault.Is(err, fault.NotFound) {
			f.changed = changed
			return nil
		} else if err == nil {
			// It is another's, or was made just now.
			thread, err = f.runner.options.Threads.Get(ctx, f.caller, f.id)
		}
	}
	switch {
	case err != nil:
	case f.feed == nil && !events.Possible(f.through, thread.Epoch):
		err = fault.New(fault.Invalid, "since: thread %s has had no event %d", f.id, f.through)
	case f.feed == nil:
		if f.superseded, err = f.runner.superseded(ctx, thread, f.through); err == nil {
			f.feed, err = f.runner.FollowThread(ctx, thread, f.through)
		}
	case thread.Key != f.thread.Key:
		err = fault.New(fault.NotFound, "thread %s was deleted", f.id)
	}
	if err != nil {
		return err
	}
	f.thread, f.changed, f.endDue = thread, changed, time.Time{}
	if !thread.Busy() {
		f.endDue = time.Now().Add(tailPatience)
	}
	return nil
}

// Next waits for events. When ctx ends nothing is lost, and Next may be called again.
func (f *ThreadFeed) Next(ctx context.Context) (batch []events.Event, err error) {
	err = db.Retry(ctx, func() (err error) {
		batch, err = f.next(ctx)
		return err
	})
	return batch, err
}

func (f *ThreadFeed) next(ctx context.Context) (batch []events.Event, err error) {
	for len(f.held) == 0 {
		if f.held, err = f.fetch(ctx); err != nil {
			return nil, err
		}
		f.held = slices.DeleteFunc(slices.Clone(f.held), func(e events.Event) bool { return e.ID != 0 && e.ID <= f.through || f.superseded(e) })
	}
	// A subscription outlives runs, and the thread may have changed hands between them.
	if slices.ContainsFunc(f.held, func(e events.Event) bool { return e.Name == "metadata" }) {
		if err := f.look(ctx); err != nil {
			return nil, err
		}
	}
	batch, f.held = f.held, nil
	for _, event := range batch {
		if f.through = max(f.through, event.ID); event.Name == EventEnd {
			f.settled = max(f.settled, event.ID)
		}
	}
	return batch, nil
}

func (f *ThreadFeed) fetch(ctx context.Context) ([]events.Event, error) {
	if f.changed.Err() != nil {
		return nil, f.look(ctx)
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.changed, cancel)()
	if f.feed == nil {
		<-waiting.Done()
		return nil, ctx.Err()
	}
	if !f.endDue.IsZero() {
		if !time.Now().Before(f.endDue) {
			return f.owedEnd(ctx)
		}
		defer time.AfterFunc(time.Until(f.endDue), cancel).Stop()
	}
	batch, err := f.feed.Next(waiting)
	if err != nil && ctx.Err() == nil && waiting.Err() != nil {
		return nil, nil
	}
	return batch, err
}

// owedEnd gives what the log still holds, and then the last run's end from the tables if that was not among it.
func (f *ThreadFeed) owedEnd(ctx context.Context) ([]events.Event, error) {
	if f.through < events.LastID(f.thread.Epoch) {
		if batch, err := f.feed.subscription.Pending(ctx); err != nil || len(batch) > 0 {
			return batch, err
		}
	}
	if f.settled < events.LastID(f.thread.Epoch) {
		run, epoch, err := f.runner.options.Runs.LastStarted(ctx, f.thread)
		if err != nil {
			return nil, err
		}
		if events.LastID(epoch) > f.settled && !run.Active() && epoch <= f.thread.Epoch {
			state, err := f.runner.stateAfter(ctx, run, f.thread)
			if err != nil {
				return nil, err
			}
			f.standIn = []events.Event{{Name: events.Gap, Data: []byte("{}")}, standInEnd(run.ID, epoch, run.Status, resultOf(run.Status, run.Error, state))}
		}
	}
	f.endDue = time.Time{}
	return f.standInBetween(f.through, events.LastID(f.thread.Epoch)), nil
}

func (f *ThreadFeed) standInBetween(after, through int64) []events.Event {
	if last := len(f.standIn) - 1; last >= 0 && after < f.standIn[last].ID && f.standIn[last].ID <= through {
		return f.standIn
	}
	return nil
}

// Replay gives again what is retained after an event, up to where the feed stands.
func (f *ThreadFeed) Replay(ctx context.Context, after int64, each func(events.Event) error) error {
	if f.feed == nil || after >= f.through {
		return nil
	}
	superseded, err := f.runner.superseded(ctx, f.thread, after)
	if err != nil {
		return err
	}
	err = f.runner.replay(ctx, events.Query{Thread: f.thread.Key, After: after}, f.through, func(event events.Event) error {
		if after = max(after, event.ID); superseded(event) {
			return nil
		}
		return each(event)
	})
	for _, event := range f.standInBetween(after, f.through) {
		if err == nil {
			err = each(event)
		}
	}
	return err
}
