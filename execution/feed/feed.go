// Package feed delivers the events of a run or a thread to one client.
//
// Events come from the log, which may lose some: a replica can die before it has written them out. The tables
// are the truth about how a run ended. So a feed also watches those, and makes up a run's end if the log never brings it.
package feed

import (
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// tailTimeout is how long a run's last events may trail its end in the tables.
const tailTimeout = 2 * time.Second

// States reads threads' states, for the ends that have to be made up.
type States interface {
	// Stored returns the state as of the thread's last run or update.
	Stored(ctx context.Context, thread execution.Thread) (engines.State, error)
	// AfterRun returns the state as the run left it.
	AfterRun(ctx context.Context, run execution.Run, thread execution.Thread) (engines.State, error)
}

// Options is what Feeds works with.
type Options struct {
	DB      *db.DB
	Notices *db.Notices
	Queue   *queue.Queue
	Events  *events.Hub
	States  States
	Clock   clockwork.Clock
}

// Feeds opens this replica's feeds.
type Feeds struct {
	options   Options
	poller    *poller
	listeners *listeners
}

// New returns Feeds whose feeds notice changes of the tables while Run lasts.
func New(options Options) *Feeds {
	return &Feeds{options: options, poller: newPoller(options.DB, options.Notices), listeners: newListeners(options.Queue, options.Notices)}
}

// Run does the background work until ctx ends.
func (s *Feeds) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { s.listeners.run(ctx) })
	s.poller.run(ctx)
	wg.Wait()
}

// Feed is one client's view of a run's events, or of a thread's. One goroutine uses it at a time.
type Feed struct {
	options *Options
	target  target
	// subscription is nil while a thread does not exist.
	subscription *events.Subscription
	cleanups     []func()

	// changed ends when the tables have news for the target.
	changed context.Context
	// checkAt, if set, is when the target next looks for an end that the log has not brought.
	checkAt time.Time
	// held are the events that have been fetched and not delivered yet.
	held  []events.Event
	ended bool
}

// target is what a feed follows. It holds the rules in which runs and threads differ.
type target interface {
	// refresh is called when the feed's changed has ended, and replaces that.
	refresh(ctx context.Context) error
	// missingEnd is called at the feed's checkAt, and moves or clears that. It returns what
	// the log still holds, or else events that stand in for a run's last ones, or nothing.
	missingEnd(ctx context.Context) ([]events.Event, error)
	// hides reports whether the client is spared an event.
	hides(event events.Event) bool
	// deliver sees each batch before the client does, and may add to it. After an error it is given the same batch again.
	deliver(ctx context.Context, batch []events.Event) ([]events.Event, error)
}

func (s *Feeds) newFeed() *Feed {
	return &Feed{options: &s.options, target: everyEvent{}, changed: context.Background()}
}

// everyEvent is the target of a feed that passes on the log as it is.
type everyEvent struct{}

func (everyEvent) refresh(context.Context) error                      { return nil }
func (everyEvent) missingEnd(context.Context) ([]events.Event, error) { return nil, nil }
func (everyEvent) hides(events.Event) bool                            { return false }
func (everyEvent) deliver(_ context.Context, batch []events.Event) ([]events.Event, error) {
	return batch, nil
}

// FollowLog follows every run of a thread after the given event. The feed never ends, and makes nothing up.
func (s *Feeds) FollowLog(ctx context.Context, thread execution.Thread, after int64) (*Feed, error) {
	f := s.newFeed()
	return f, s.subscribe(ctx, f, thread, uuid.Nil, after, true)
}

// subscribe connects a feed to the log. live has the events written out for it, on whichever replica they are emitted.
func (s *Feeds) subscribe(ctx context.Context, f *Feed, thread execution.Thread, run uuid.UUID, after int64, live bool) error {
	if !events.ValidID(after, thread.Epoch) {
		return fault.New(fault.Invalid, "Last-Event-ID: thread %s has had no event %d", thread.ID, after)
	}
	subscription, err := s.options.Events.Subscribe(ctx, events.Query{Thread: thread.Key, Run: run, After: after})
	if err != nil {
		return err
	}
	if live {
		remove, err := s.listeners.add(ctx, thread.Key)
		if err != nil {
			subscription.Close()
			return err
		}
		f.cleanups = append(f.cleanups, remove)
	}
	f.subscription = subscription
	return nil
}

// Close frees the feed. It is safe to repeat.
func (f *Feed) Close() {
	if f.subscription != nil {
		f.subscription.Close()
	}
	for _, cleanup := range f.cleanups {
		cleanup()
	}
	f.cleanups = nil
}

// Next waits for events, and waits out a database outage. After a run's end, that run's feed returns io.EOF.
// When ctx ends nothing is lost, and Next may be called again.
func (f *Feed) Next(ctx context.Context) (batch []events.Event, err error) {
	if f.ended {
		return nil, io.EOF
	}
	err = db.Retry(ctx, func() (err error) {
		for len(f.held) == 0 {
			if err := f.fetch(ctx); err != nil {
				return err
			}
		}
		if batch, err = f.target.deliver(ctx, f.held); err == nil {
			f.held = nil
		}
		return err
	})
	return batch, err
}

// fetch takes one step towards more events, which it leaves in held. There may be none yet.
func (f *Feed) fetch(ctx context.Context) (err error) {
	var batch []events.Event
	switch {
	case f.changed.Err() != nil:
		err = f.target.refresh(ctx)
	case !f.checkAt.IsZero() && !f.options.Clock.Now().Before(f.checkAt):
		batch, err = f.target.missingEnd(ctx)
	default:
		batch, err = f.wait(ctx)
	}
	// The log's batches are shared with other clients.
	f.held = slices.DeleteFunc(slices.Clone(batch), func(event events.Event) bool {
		return event.Closing && event.Name == events.NameRetry || f.target.hides(event)
	})
	return err
}

// wait returns the log's next events, or nothing as soon as the target has work to do.
func (f *Feed) wait(ctx context.Context) ([]events.Event, error) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(f.changed, cancel)()
	if !f.checkAt.IsZero() {
		defer f.options.Clock.AfterFunc(f.options.Clock.Until(f.checkAt), cancel).Stop()
	}
	if f.subscription == nil {
		<-waiting.Done()
		return nil, ctx.Err()
	}
	batch, err := f.subscription.Next(waiting)
	if err != nil && ctx.Err() == nil && waiting.Err() != nil {
		return nil, nil
	}
	return batch, err
}

// Replay gives the retained events of one of a thread's runs.
func (s *Feeds) Replay(ctx context.Context, thread execution.Thread, run uuid.UUID, each func(events.Event) error) error {
	return replay(ctx, s.options.Events, events.Query{Thread: thread.Key, Run: run, After: events.Start}, events.LastID(thread.Epoch), each)
}

// replay gives what the log holds now, up to the event with the id through.
func replay(ctx context.Context, hub *events.Hub, query events.Query, through int64, each func(events.Event) error) error {
	subscription, err := hub.Subscribe(ctx, query)
	if err != nil {
		return err
	}
	defer subscription.Close()
	for {
		batch, err := subscription.Pending(ctx)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, event := range batch {
			if event.ID > through {
				return nil
			}
			if err := each(event); err != nil {
				return err
			}
		}
	}
}
