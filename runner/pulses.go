package runner

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// topicNewThread says that a command has made a thread, which subscriptions may be waiting for.
const topicNewThread = "new_thread"

// pulses tells all of this replica's thread feeds, with one query at a time, when to look at their threads again.
type pulses struct {
	threads *resources.Threads
	notices *db.Notices
	news    signal

	mu      sync.Mutex
	watched map[uuid.UUID]*watchedThread
}

type watchedThread struct {
	feeds int
	last  resources.Pulse
	// joined says that a feed has come since the last poll. It may have seen a thread that no poll did.
	joined  bool
	changed context.Context //nolint:containedctx // it is a signal that other contexts are joined to
	change  context.CancelFunc
}

func newPulses(threads *resources.Threads, notices *db.Notices) *pulses {
	p := &pulses{threads: threads, notices: notices, news: newSignal(), watched: map[uuid.UUID]*watchedThread{}}
	notices.Listen(topicNewThread, func(key string) {
		id, _ := uuid.Parse(key)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.watched[id] != nil {
			p.news.raise()
		}
	})
	return p
}

func (p *pulses) run(ctx context.Context) {
	every(ctx, p.notices.PollInterval(), p.news, "look at followed threads", db.Within(queryPatience, p.poll))
}

// watch lasts until done is called. next returns a context that ends at the thread's next change.
func (p *pulses) watch(id uuid.UUID) (next func() context.Context, done func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.watched[id]
	if w == nil {
		w = &watchedThread{}
		w.changed, w.change = context.WithCancel(context.Background())
		p.watched[id] = w
	}
	w.feeds++
	w.joined = true
	next = func() context.Context {
		p.mu.Lock()
		defer p.mu.Unlock()
		return w.changed
	}
	return next, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if w.feeds--; w.feeds == 0 {
			delete(p.watched, id)
		}
	}
}

func (p *pulses) poll(ctx context.Context) error {
	p.mu.Lock()
	asked := maps.Clone(p.watched)
	joined := map[uuid.UUID]bool{}
	for id, w := range asked {
		joined[id], w.joined = w.joined, false
	}
	p.mu.Unlock()
	if len(asked) == 0 {
		return nil
	}
	found, err := p.threads.Pulses(ctx, slices.Collect(maps.Keys(asked)))
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, w := range asked {
		if err != nil {
			w.joined = w.joined || joined[id]
		} else if found[id] != w.last || joined[id] && found[id] == (resources.Pulse{}) {
			w.change()
			w.last = found[id]
			w.changed, w.change = context.WithCancel(context.Background())
		}
	}
	return err
}

// WatchThread lasts until done is called. next returns a context that ends soon after the thread's next change.
func (r *Runner) WatchThread(id uuid.UUID) (next func() context.Context, done func()) {
	return r.pulses.watch(id)
}

// AnnounceThread wakes the subscriptions that wait for a thread to exist.
func (r *Runner) AnnounceThread(id uuid.UUID) { r.options.Notices.Send(topicNewThread, id.String()) }
