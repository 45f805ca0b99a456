package feed

import (
	"context"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

// topicNewThread says that a command has made a thread, which feeds may be waiting for.
const topicNewThread = "new_thread"

// subject is a run or a thread that feeds watch.
type subject struct {
	id    uuid.UUID
	isRun bool
}

// version changes when a thread is made, claimed, patched, released or deleted, and when a run ends.
// It is zero for a thread that does not exist, and for a run that is not active.
type version struct {
	key, epoch int64
	status     string
	// updated is in microseconds, so that two versions can be compared with ==.
	updated int64
}

var activeRun = version{status: "active"}

// poller tells all of this replica's feeds, with one query at a time, when the tables have news for them.
type poller struct {
	db      *db.DB
	notices *db.Notices
	wake    loop.Signal

	mu      sync.Mutex
	watched map[subject]*watched
	// threadsDue is when threads are next included. Notices about runs are frequent, and say nothing about threads.
	threadsDue time.Time
}

// watched is shared by the feeds of one subject.
type watched struct {
	feeds int
	last  version
	// joined says that a feed has come since the last poll. It may have seen a row that no poll did.
	joined  bool
	changed context.Context
	notify  context.CancelFunc
}

func newPoller(database *db.DB, notices *db.Notices) *poller {
	p := &poller{db: database, notices: notices, wake: loop.NewSignal(), watched: map[subject]*watched{}}
	notices.Listen(queue.TopicRuns, func(string) { p.wake.Raise() })
	notices.Listen(topicNewThread, func(key string) {
		id, _ := uuid.Parse(key)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.watched[subject{id: id}] != nil {
			p.threadsDue = time.Time{}
			p.wake.Raise()
		}
	})
	return p
}

func (p *poller) run(ctx context.Context) {
	loop.Every(ctx, p.notices.PollInterval(), p.wake, "look at followed runs and threads", db.WithTimeout(loop.QueryTimeout, p.poll))
}

// watch is one feed's interest in a subject.
type watch struct {
	poller  *poller
	subject subject
	shared  *watched
}

// watch lasts until it is closed. A run must have been active when it was last read.
func (p *poller) watch(s subject) *watch {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.watched[s]
	if w == nil {
		w = &watched{}
		if s.isRun {
			w.last = activeRun
		}
		w.changed, w.notify = context.WithCancel(context.Background())
		p.watched[s] = w
	}
	w.feeds++
	w.joined = true
	return &watch{p, s, w}
}

// next returns a context that ends at the subject's next change.
func (w *watch) next() context.Context {
	w.poller.mu.Lock()
	defer w.poller.mu.Unlock()
	return w.shared.changed
}

func (w *watch) close() {
	w.poller.mu.Lock()
	defer w.poller.mu.Unlock()
	w.shared.feeds--
	if w.shared.feeds == 0 {
		delete(w.poller.watched, w.subject)
	}
}

func (p *poller) poll(ctx context.Context) error {
	asked, joined := p.due()
	if len(asked) == 0 {
		return nil
	}
	found, err := p.versions(ctx, asked)

	p.mu.Lock()
	defer p.mu.Unlock()
	for s, w := range asked {
		if err != nil {
			w.joined = w.joined || joined[s]
		} else if found[s] != w.last || joined[s] && found[s] == (version{}) {
			w.notify()
			w.last = found[s]
			// A run never becomes active again. Its context stays ended, for a feed that has yet to ask for it.
			if !s.isRun {
				w.changed, w.notify = context.WithCancel(context.Background())
			}
		}
	}
	return err
}

// due returns the subjects to look up, and those of them that have gained a feed since they were last looked up.
func (p *poller) due() (asked map[subject]*watched, joined map[subject]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	withThreads := !now.Before(p.threadsDue)
	if withThreads {
		p.threadsDue = now.Add(p.notices.PollInterval() / 2)
	}
	asked, joined = map[subject]*watched{}, map[subject]bool{}
	for s, w := range p.watched {
		if s.isRun || withThreads {
			asked[s], joined[s], w.joined = w, w.joined, false
		}
	}
	return asked, joined
}

func (p *poller) versions(ctx context.Context, asked map[subject]*watched) (map[subject]version, error) {
	const query = `
		SELECT thread_id, false, storage_key, epoch, status, (extract(epoch FROM updated_at) * 1e6)::bigint FROM cairn.threads WHERE thread_id = ANY($1)
		UNION ALL
		SELECT run_id, true, 0, 0, $3, 0 FROM cairn.runs WHERE run_id = ANY($2) AND ` + execution.IsActive
	var threads, runs []uuid.UUID
	for s := range asked {
		if s.isRun {
			runs = append(runs, s.id)
		} else {
			threads = append(threads, s.id)
		}
	}
	type row struct {
		subject subject
		version version
	}
	rows, err := db.All(ctx, p.db, func(scanned pgx.CollectableRow) (r row, err error) {
		err = scanned.Scan(&r.subject.id, &r.subject.isRun, &r.version.key, &r.version.epoch, &r.version.status, &r.version.updated)
		return r, err
	}, query, threads, runs, activeRun.status)
	found := map[subject]version{}
	for _, r := range rows {
		found[r.subject] = r.version
	}
	return found, err
}
