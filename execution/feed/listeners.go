package feed

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

// listenTerm is how long other replicas write out a thread's events for a client here, unless that is renewed.
const listenTerm = 30 * time.Second

// listeners tells the other replicas which threads have clients here. Without one, a run's events stay in its own replica's memory.
type listeners struct {
	queue   *queue.Queue
	notices *db.Notices

	mu sync.Mutex
	// counts has the number of clients for each thread's storage key.
	counts map[int64]int
}

func newListeners(q *queue.Queue, notices *db.Notices) *listeners {
	return &listeners{queue: q, notices: notices, counts: map[int64]int{}}
}

func (l *listeners) run(ctx context.Context) {
	loop.Every(ctx, listenTerm/6, nil, "renew watched threads", db.WithTimeout(loop.QueryTimeout, l.renew))
}

// add has the thread's events written out, wherever it runs, until remove is called.
func (l *listeners) add(ctx context.Context, thread int64) (remove func(), err error) {
	if err := l.queue.Watch(ctx, []int64{thread}, listenTerm); err != nil {
		return nil, err
	}
	l.notices.Send(queue.TopicRuns, "")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[thread]++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.counts[thread]--
		if l.counts[thread] == 0 {
			delete(l.counts, thread)
		}
	}, nil
}

func (l *listeners) renew(ctx context.Context) error {
	l.mu.Lock()
	threads := slices.Collect(maps.Keys(l.counts))
	l.mu.Unlock()
	if len(threads) == 0 {
		return nil
	}
	return l.queue.Watch(ctx, threads, listenTerm)
}
