package feed

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// ThreadFeed is a Feed of all of a thread's runs, as a subscription of the thread protocol sees them. The thread need not exist yet.
type ThreadFeed struct {
	*Feed
	feeds  *Feeds
	caller auth.Caller
	id     uuid.UUID
	watch  *watch

	thread     execution.Thread
	superseded func(events.Event) bool
	// delivered is the id of the last event that the client has had.
	delivered int64
	// lastEnd is the id of the last run's end that the client has had or does not need.
	lastEnd int64
	// madeUp is the last end that was made from the tables.
	madeUp []events.Event
}

// FollowThread follows a thread after the given event, or from all that is retained.
func (s *Feeds) FollowThread(ctx context.Context, caller auth.Caller, id uuid.UUID, after int64) (*ThreadFeed, error) {
	f := &ThreadFeed{Feed: s.newFeed(), feeds: s, caller: caller, id: id, delivered: after, lastEnd: after, watch: s.poller.watch(subject{id: id})}
	f.target, f.cleanups = f, []func(){f.watch.close}
	err := f.refresh(ctx)
	if err == nil && after == events.Start && f.subscription != nil && !f.thread.Busy() {
		err = f.skipExpiredRuns(ctx)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	if !f.checkAt.IsZero() && time.Since(f.thread.UpdatedAt) > time.Minute {
		f.checkAt = f.options.Clock.Now() // No event can still be on its way.
	}
	return f, nil
}

// AnnounceThread wakes the feeds, on every replica, that wait for a thread to exist.
func (s *Feeds) AnnounceThread(id uuid.UUID) { s.options.Notices.Send(topicNewThread, id.String()) }

// WatchThread lasts until done is called. next returns a context that ends soon after the thread's next change.
func (s *Feeds) WatchThread(id uuid.UUID) (next func() context.Context, done func()) {
	watch := s.poller.watch(subject{id: id})
	return watch.next, watch.close
}

// skipExpiredRuns hides runs whose events have expired from a new client. A paused run is still
// reported, because useStream waits for its end, and the Python SDK has no other way to learn of its interrupts.
func (f *ThreadFeed) skipExpiredRuns(ctx context.Context) error {
	state, err := f.options.States.Stored(ctx, f.thread)
	if err != nil {
		return err
	}
	run, epoch, err := f.lastStarted(ctx)
	if err != nil || epoch > f.thread.Epoch {
		return err
	}
	f.lastEnd = events.LastID(epoch)
	if epoch > 0 && state.Paused() {
		f.madeUp = []events.Event{events.End{RunID: run.ID, Status: execution.RunInterrupted, Result: state.Result()}.Event(f.lastEnd)}
	}
	return nil
}

// ThreadID names the thread, which need not exist.
func (f *ThreadFeed) ThreadID() uuid.UUID { return f.id }

// Confirm checks that a caller who was authorized anew may see the thread, and uses that caller from now on.
func (f *ThreadFeed) Confirm(ctx context.Context, caller auth.Caller) error {
	f.caller = caller
	return f.refresh(ctx)
}

// refresh reads the thread's row as the caller, and subscribes to the log once the thread exists.
func (f *ThreadFeed) refresh(ctx context.Context) error {
	changed := f.watch.next()
	thread, err := execution.GetThread(ctx, f.options.DB, f.caller, f.id)
	if fault.Is(err, fault.NotFound) && f.subscription == nil {
		if _, err = execution.GetThread(ctx, f.options.DB, auth.System, f.id); fault.Is(err, fault.NotFound) {
			f.changed = changed
			return nil
		} else if err == nil {
			// It is another user's, or was made just now.
			thread, err = execution.GetThread(ctx, f.options.DB, f.caller, f.id)
		}
	}
	switch {
	case err != nil:
	case f.subscription == nil && !events.ValidID(f.delivered, thread.Epoch):
		err = fault.New(fault.Invalid, "since: thread %s has had no event %d", f.id, f.delivered)
	case f.subscription == nil:
		if f.superseded, err = f.supersededAfter(ctx, thread, f.delivered); err == nil {
			err = f.feeds.subscribe(ctx, f.Feed, thread, uuid.Nil, f.delivered, true)
		}
	case thread.Key != f.thread.Key:
		err = fault.New(fault.NotFound, "thread %s was deleted", f.id)
	}
	if err != nil {
		return err
	}
	f.thread, f.changed, f.checkAt = thread, changed, time.Time{}
	if !thread.Busy() {
		f.checkAt = f.options.Clock.Now().Add(tailTimeout)
	}
	return nil
}

func (f *ThreadFeed) hides(event events.Event) bool {
	return event.ID != 0 && event.ID <= f.delivered || f.superseded(event)
}

func (f *ThreadFeed) deliver(ctx context.Context, batch []events.Event) ([]events.Event, error) {
	// A subscription outlives runs, and the thread may have changed hands between them.
	if slices.ContainsFunc(batch, func(event events.Event) bool { return event.Name == events.NameMetadata }) {
		if err := f.refresh(ctx); err != nil {
			return nil, err
		}
	}
	for _, event := range batch {
		f.delivered = max(f.delivered, event.ID)
		if event.Name == events.NameEnd {
			f.lastEnd = max(f.lastEnd, event.ID)
		}
	}
	return batch, nil
}

func (f *ThreadFeed) missingEnd(ctx context.Context) ([]events.Event, error) {
	newest := events.LastID(f.thread.Epoch)
	if f.delivered < newest {
		if batch, err := f.subscription.Pending(ctx); err != nil || len(batch) > 0 {
			return batch, err
		}
	}
	if f.lastEnd < newest {
		run, epoch, err := f.lastStarted(ctx)
		if err != nil {
			return nil, err
		}
		if events.LastID(epoch) > f.lastEnd && !run.Active() && epoch <= f.thread.Epoch {
			state, err := f.options.States.AfterRun(ctx, run, f.thread)
			if err != nil {
				return nil, err
			}
			end := events.End{RunID: run.ID, Status: run.Status, Result: execution.ResultOf(run.Status, run.Error, state)}
			f.madeUp = []events.Event{events.NewGap(), end.Event(events.LastID(epoch))}
		}
	}
	f.checkAt = time.Time{}
	return f.madeUpBetween(f.delivered, newest), nil
}

func (f *ThreadFeed) madeUpBetween(after, through int64) []events.Event {
	if last := len(f.madeUp) - 1; last >= 0 && after < f.madeUp[last].ID && f.madeUp[last].ID <= through {
		return f.madeUp
	}
	return nil
}

// Replay gives again what is retained after an event, up to where the feed stands.
func (f *ThreadFeed) Replay(ctx context.Context, after int64, each func(events.Event) error) error {
	if f.subscription == nil || after >= f.delivered {
		return nil
	}
	superseded, err := f.supersededAfter(ctx, f.thread, after)
	if err != nil {
		return err
	}
	err = replay(ctx, f.options.Events, events.Query{Thread: f.thread.Key, After: after}, f.delivered, func(event events.Event) error {
		after = max(after, event.ID)
		if superseded(event) {
			return nil
		}
		return each(event)
	})
	for _, event := range f.madeUpBetween(after, f.delivered) {
		if err == nil {
			err = each(event)
		}
	}
	return err
}

// supersededAfter returns what a replay from the start leaves out: the content of runs from before the
// thread was last branched. useStream would add their messages to those of the branch that it shows.
func (f *ThreadFeed) supersededAfter(ctx context.Context, thread execution.Thread, after int64) (func(events.Event) bool, error) {
	var branch execution.Run
	var err error
	if after == events.Start && thread.Epoch > 1 {
		// Events outlive their retention until the next round of expiry.
		branch, err = f.lastBranch(ctx, thread, 2*f.options.Events.Retention())
	}
	return func(e events.Event) bool {
		content := !e.Closing && e.Name != events.NameMetadata && e.Name != events.NameAnswered && e.Name != events.Gap
		// Run ids rise with time too. Both are compared, since a wrong clock could upset one, and a delayed run the other.
		return content && e.Time().Before(branch.CreatedAt) && bytes.Compare(e.Run[:], branch.ID[:]) < 0
	}, err
}

// lastStarted returns the run of the thread that started last, and the epoch of the thread's last attempt.
// That is 0 if there is no such run.
func (f *ThreadFeed) lastStarted(ctx context.Context) (execution.Run, int64, error) {
	const query = `
		SELECT ` + execution.RunColumns + `, t.run_epoch FROM cairn.runs r JOIN cairn.threads t USING (thread_id)
		WHERE thread_id = $1 AND r.started_at IS NOT NULL ORDER BY r.started_at DESC LIMIT 1`
	type row struct {
		execution.Run
		Epoch int64
	}
	last, err := db.One(ctx, f.options.DB, pgx.RowToStructByPos[row], query, f.id)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return last.Run, last.Epoch, err
}

// lastBranch returns the last run that a command started from an earlier checkpoint within that period, or the zero Run.
func (f *ThreadFeed) lastBranch(ctx context.Context, thread execution.Thread, period time.Duration) (execution.Run, error) {
	const query = `
		SELECT ` + execution.RunColumns + ` FROM (SELECT * FROM cairn.runs WHERE thread_id = $1 ORDER BY created_at DESC LIMIT 50) r
		WHERE ` + execution.IsActive + ` OR updated_at > now() - $2::interval ORDER BY created_at DESC`
	recent, err := db.All(ctx, f.options.DB, execution.ScanRun, query, thread.ID, period)
	for _, run := range recent {
		if run.Kwargs.Protocol && run.Kwargs.Start().ID != "" {
			return run, err
		}
	}
	return execution.Run{}, err
}
