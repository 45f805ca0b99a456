package runner

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// watchTerm is how long other replicas write out a thread's events for a client here, unless it is renewed.
const watchTerm = 30 * time.Second

// followers serves all of this replica's waiting clients with one query at a time.
type followers struct {
	queue   *resources.Queue
	runs    *resources.Runs
	notices *db.Notices
	news    signal

	mu      sync.Mutex
	watched map[int64]int
	awaited map[*awaiter]struct{}
}

type awaiter struct {
	run  uuid.UUID
	over context.CancelFunc
}

func newFollowers(queue *resources.Queue, runs *resources.Runs, notices *db.Notices) *followers {
	f := &followers{queue: queue, runs: runs, notices: notices, news: newSignal(), watched: map[int64]int{}, awaited: map[*awaiter]struct{}{}}
	notices.Listen(resources.TopicRuns, func(string) { f.news.raise() })
	return f
}

func (f *followers) run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { every(ctx, watchTerm/6, nil, "renew watched threads", db.Within(queryPatience, f.renew)) })
	wg.Go(func() {
		every(ctx, f.notices.PollInterval(), f.news, "look for ended runs", db.Within(queryPatience, f.poll))
	})
	wg.Wait()
}

// watch has the thread's events written out, wherever it runs, until done is called.
func (f *followers) watch(ctx context.Context, thread int64) (done func(), err error) {
	if err := f.queue.Watch(ctx, []int64{thread}, watchTerm); err != nil {
		return nil, err
	}
	f.notices.Send(resources.TopicRuns, "")
	f.mu.Lock()
	defer f.mu.Unlock()
	f.watched[thread]++
	return func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.watched[thread]--; f.watched[thread] == 0 {
			delete(f.watched, thread)
		}
	}, nil
}

func (f *followers) renew(ctx context.Context) error {
	f.mu.Lock()
	threads := slices.Collect(maps.Keys(f.watched))
	f.mu.Unlock()
	if len(threads) == 0 {
		return nil
	}
	return f.queue.Watch(ctx, threads, watchTerm)
}

// await returns a context that ends when the runs table no longer has the run as active.
// It is what ends a client's wait if the run's last event never comes.
func (f *followers) await(run uuid.UUID) (over context.Context, done func()) {
	over, cancel := context.WithCancel(context.Background())
	waiting := &awaiter{run, cancel}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.awaited[waiting] = struct{}{}
	return over, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.awaited, waiting)
		cancel()
	}
}

func (f *followers) poll(ctx context.Context) error {
	f.mu.Lock()
	byRun := map[uuid.UUID][]*awaiter{}
	for waiting := range f.awaited {
		byRun[waiting.run] = append(byRun[waiting.run], waiting)
	}
	f.mu.Unlock()
	if len(byRun) == 0 {
		return nil
	}
	active, err := f.runs.StillActive(ctx, slices.Collect(maps.Keys(byRun)))
	if err != nil {
		return err
	}
	for _, run := range active {
		delete(byRun, run)
	}
	for _, ended := range byRun {
		for _, waiting := range ended {
			waiting.over()
		}
	}
	return nil
}
