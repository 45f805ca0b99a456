package feed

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
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const (
	// logTimeout is how long a run's last events are waited for while the log cannot be read.
	logTimeout = 5 * time.Second
	// tailInterval is how often the log is read again while they are waited for.
	tailInterval = 25 * time.Millisecond
)

// RunFeed is a Feed of one run. It ends with the run.
type RunFeed struct {
	*Feed
	Run execution.Run

	// over says that the tables no longer have the run as active.
	over bool
	// expectsTail says that the run's last events should still come from the log, until tailDeadline.
	expectsTail  bool
	tailDeadline time.Time
	// unreadableSince is set while the log fails after the run's end.
	unreadableSince time.Time
	// needsOutcome says that the client is to get the final values or the error, even if it has joined too late for them.
	needsOutcome bool
	resultOnly   bool
	// inGap says that the last event delivered was a gap.
	inGap bool
}

func (s *Feeds) newRunFeed(run execution.Run) *RunFeed {
	f := &RunFeed{Feed: s.newFeed(), Run: run}
	f.target = f
	return f
}

func (s *Feeds) watchRun(f *RunFeed) {
	watch := s.poller.watch(subject{id: f.Run.ID, isRun: true})
	f.changed, f.cleanups = watch.next(), append(f.cleanups, watch.close)
}

// FollowNew follows a run that has just been created, with the subscription that Listen opened for it.
func (s *Feeds) FollowNew(run execution.Run, subscription *events.Subscription) *RunFeed {
	f := s.newRunFeed(run)
	f.subscription, f.expectsTail = subscription, true
	s.watchRun(f)
	return f
}

// Listen subscribes to a run before it is committed, so that none of its events can be missed.
func (s *Feeds) Listen(ctx context.Context, threadKey int64, run uuid.UUID) (*events.Subscription, error) {
	return s.options.Events.Subscribe(ctx, events.Query{Thread: threadKey, Run: run, After: events.Start, Creator: true})
}

// FollowRun joins a run after the given event.
func (s *Feeds) FollowRun(ctx context.Context, run execution.Run, thread execution.Thread, after int64) (*RunFeed, error) {
	f := s.newRunFeed(run)
	if err := s.subscribe(ctx, f.Feed, thread, run.ID, after, run.Active()); err != nil {
		return nil, err
	}
	live := run.Active()
	if live {
		// It may have ended just before the subscription began. A stateless run is then gone, and only its events can tell how.
		const query = `SELECT EXISTS (SELECT FROM cairn.runs WHERE run_id = $1 AND ` + execution.IsActive + `)`
		var err error
		if live, err = db.One(ctx, s.options.DB, pgx.RowTo[bool], query, run.ID); err != nil {
			f.Close()
			return nil, err
		}
	}
	replays := after != events.Live && !events.IsClosingID(after) && (run.Kwargs.Resumable || after != events.Start)
	f.expectsTail = live || replays || run.Active() && run.Kwargs.Temporary
	if after == events.Start && !run.Kwargs.Resumable && run.Attempt > 0 {
		// The client asks for everything, but what the run has emitted so far was not kept.
		f.held, f.needsOutcome = []events.Event{events.NewGap()}, true
	}
	if live {
		s.watchRun(f)
	} else {
		f.setOver()
	}
	return f, nil
}

// Ended returns a feed with only the outcome of a stateless run that is gone.
func (s *Feeds) Ended(run execution.Run, result json.RawMessage) *RunFeed {
	f := s.newRunFeed(run)
	f.held = lastEvents(run, result, true)
	return f
}

// Over reports whether the run is known to have ended.
func (f *RunFeed) Over() bool { return f.over }

// ResultOnly says that the client wants nothing but the run's end, so it need not wait for other events.
func (f *RunFeed) ResultOnly() { f.resultOnly = true }

// EnsureOutcome gives the client the run's final values or its error, even if it has joined too late for those events.
func (f *RunFeed) EnsureOutcome() { f.needsOutcome = true }

// WaitUntilOver returns once the run has ended. It does not wait for the run's last events.
func (f *RunFeed) WaitUntilOver(ctx context.Context) error {
	for !f.over && !slices.ContainsFunc(f.held, events.Event.IsEnd) {
		if err := f.fetch(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (f *RunFeed) setOver() {
	f.over, f.changed, f.checkAt = true, context.Background(), f.options.Clock.Now()
}

func (f *RunFeed) refresh(context.Context) error {
	f.setOver()
	return nil
}

func (f *RunFeed) hides(events.Event) bool { return false }

func (f *RunFeed) deliver(_ context.Context, batch []events.Event) ([]events.Event, error) {
	last := batch[len(batch)-1]
	f.ended, f.inGap = last.Closing, last.Name == events.Gap
	// The wait for the last events starts again whenever some arrive.
	f.tailDeadline = time.Time{}
	if slices.ContainsFunc(batch, func(event events.Event) bool { return event.Name == "values" || event.Name == events.NameError }) {
		f.needsOutcome = false
	}
	if !f.needsOutcome || !f.ended {
		return batch, nil
	}
	end, run := last.End(), f.Run
	run.Status, run.Error = end.Status, jsonx.AsObject(end.Result)["__error__"]
	return slices.Insert(batch, len(batch)-1, outcomeEvents(run, end.Result, true)...), nil
}

func (f *RunFeed) missingEnd(ctx context.Context) ([]events.Event, error) {
	batch, err := f.pending(ctx)
	if err != nil || f.tailDeadline.IsZero() {
		f.tailDeadline = f.options.Clock.Now().Add(tailTimeout)
	}
	if errors.Is(err, events.ErrUnreadable) {
		return nil, nil // The subscription paces the next try.
	}
	if err != nil || len(batch) > 0 {
		return batch, err
	}
	return f.endFromTables(ctx)
}

// pending treats a log that stays unreadable as an empty one, because the tables can still tell how the run ended.
func (f *RunFeed) pending(ctx context.Context) ([]events.Event, error) {
	batch, err := f.subscription.Pending(ctx)
	switch {
	case err == nil:
		f.unreadableSince = time.Time{}
	case !errors.Is(err, events.ErrUnreadable):
	case f.resultOnly && !f.Run.Kwargs.Temporary:
		return nil, nil
	case f.unreadableSince.IsZero():
		f.unreadableSince = f.options.Clock.Now()
	case f.options.Clock.Since(f.unreadableSince) > logTimeout:
		return nil, nil
	}
	return batch, err
}

// endFromTables makes up the run's last events, once the real ones can no longer be expected.
func (f *RunFeed) endFromTables(ctx context.Context) ([]events.Event, error) {
	run, thread, result, err := f.options.Queue.Find(ctx, auth.System, f.Run.ThreadID, f.Run.ID)
	gone := fault.Is(err, fault.NotFound)
	if err != nil && !gone {
		return nil, err
	}
	lost := f.expectsTail && (gone || run.Attempt > 0 && !f.resultOnly)
	if now := f.options.Clock.Now(); lost && now.Before(f.tailDeadline) {
		f.checkAt = now.Add(tailInterval)
		return nil, nil
	}

	if gone {
		// A run's row goes only with a rollback, or with its thread.
		run = f.Run
		run.Status = execution.RunRollback
		thread, err = execution.GetThread(ctx, f.options.DB, auth.System, run.ThreadID)
		if fault.Is(err, fault.NotFound) {
			run.Status, run.Error = execution.RunError, execution.NewError("RunGone", "the run's thread was deleted before its result could be read")
		} else if err != nil {
			return nil, err
		}
	}
	if result == nil {
		var state engines.State
		if !execution.Failed(run.Status) {
			if state, err = f.options.States.AfterRun(ctx, run, thread); err != nil {
				return nil, err
			}
		}
		result = execution.ResultOf(run.Status, run.Error, run.Kwargs.Output(state))
	}
	missedEvents := lost && !gone
	last := lastEvents(run, result, missedEvents || f.needsOutcome)
	if missedEvents && !f.inGap {
		last = slices.Insert(last, 0, events.NewGap())
	}
	return last, nil
}

// lastEvents stands in for a run's last events. withValues adds the final values for a client that has missed them.
func lastEvents(run execution.Run, result json.RawMessage, withValues bool) []events.Event {
	return append(outcomeEvents(run, result, withValues), events.End{RunID: run.ID, Status: run.Status, Result: result}.Event(0))
}

func outcomeEvents(run execution.Run, result json.RawMessage, withValues bool) []events.Event {
	switch {
	case execution.Failed(run.Status):
		return []events.Event{{Run: run.ID, Name: events.NameError, Data: run.Error}}
	case withValues && slices.Contains(run.Kwargs.StreamMode, "values"):
		return []events.Event{{Run: run.ID, Name: "values", Data: result}}
	default:
		return nil
	}
}
