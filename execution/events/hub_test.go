package events

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// awaitWakeup emits until a listener that never polls hears of it, since listening takes a moment to begin.
func awaitWakeup(t *testing.T, p *Publisher, s *Subscription) {
	t.Helper()
	eventually(t, "a wake-up arrives", func() bool {
		emit(p, "knock")
		flush(t, p)
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		events, _ := s.Next(brief)
		return len(events) > 0
	})
}

func TestWakeupsNeedNoPolling(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(neverPolls), c.claim(Attempt{Shared: true})
		awaitWakeup(t, a.Publish(run), b.subscribe(Query{Run: run.Run, Creator: true}))
	})
}

func TestIdleSubscriptionsShareOnePoll(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(deaf), c.claim(Attempt{Shared: true})
		ctx, cancel := context.WithCancel(t.Context())
		var idle sync.WaitGroup
		defer idle.Wait()
		defer cancel()
		for i := range int64(2000) {
			s := b.subscribe(Query{Thread: 1000 + i, Run: uuid.New(), Creator: true})
			idle.Go(func() {
				if events, err := s.Next(ctx); !errors.Is(err, context.Canceled) {
					t.Errorf("an idle subscription got %v, %v", events, err)
				}
			})
		}
		s := b.subscribe(Query{Run: run.Run, Creator: true})
		polls := b.spy.polls.Load()
		eventually(t, "some polls have passed", func() bool { return b.spy.polls.Load() > polls+3 })
		if reads, polled := b.spy.reads.Load(), b.spy.polled.Load(); reads != 0 || polled != 2001 {
			t.Errorf("%d reads and a poll of %d threads, want 0 and 2001", reads, polled)
		}
		a.run(run, "a")
		expect(t, s, "a", "end")
	})
}

func TestEventsExpireOnlyAfterTheirRun(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a := c.replica(shortLived)
		abandon := func(attempt Attempt, name string) {
			p := a.Publish(attempt)
			emit(p, name)
			flush(t, p)
			p.Abandon()
		}
		first := c.claim(Attempt{Resumable: true})
		abandon(first, "a")
		retry := a.Publish(c.claim(Attempt{Run: first.Run, Resumable: true}))
		emit(retry, "b")
		flush(t, retry)
		// These are written later, so when they are gone the run's own time has passed too.
		abandon(c.claim(Attempt{Resumable: true}), "never retried")
		a.run(c.claim(Attempt{Resumable: true}), "finished")
		eventually(t, "the other runs expire", func() bool { return len(a.stored()) <= 2 })

		retry.Close(t.Context(), "end", []byte("end"))
		expectPending(t, a.subscribe(Query{Run: first.Run, After: Start}), "a", Gap, "b", "end")
		eventually(t, "the log is empty", func() bool { return c.leftovers(a) == 0 })
	})
}

func (c *cluster) leftovers(r replica) (count int64) {
	var err error
	if log, isRedis := r.spy.Log.(*redisLog); isRedis {
		count, err = log.client.Do(c.t.Context(), log.client.B().Dbsize().Build()).AsInt64()
	} else {
		const query = `SELECT (SELECT count(*) FROM cairn.event_attempts) + (SELECT count(*) FROM cairn.event_batches)`
		count, err = db.One(c.t.Context(), c.db, pgx.RowTo[int64], query)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	return count
}

func TestSpilledEventsWaitForTheirListener(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, run := c.replica(shortLived, littleMemory), c.claim(Attempt{Resumable: true})
		slow := a.subscribe(Query{Run: run.Run, Creator: true})
		a.run(run, numbered(1, 500)...)
		a.run(c.claim(Attempt{Resumable: true}), "later")
		eventually(t, "the later run expires", func() bool { return len(a.stored()) <= 1 })
		expect(t, slow, append(numbered(1, 500), "end")...)
	})
}

func TestPostgresExpiresInStepsAndSparesWaitingRuns(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "postgres")
	a, waiting := c.replica(), uuid.New()
	c.exec(`INSERT INTO cairn.runs (run_id, thread_id, assistant_id, status, metadata, kwargs, multitask_strategy, due_at, created_at, updated_at)
		SELECT $1, thread_id, $1, 'pending', '{}', '{}', 'enqueue', now(), now(), now() FROM cairn.threads`, waiting)
	c.exec(`INSERT INTO cairn.event_attempts VALUES (1, 1, gen_random_uuid(), true, 1, 1, '2000-01-01'), (1, 2, $1, true, 1, 1, '2000-01-01')`, waiting)
	c.exec(`INSERT INTO cairn.event_batches SELECT 1, 1, generate_series(1, $1::int), ''`, maxExpiredBatches+10)
	for _, want := range []struct {
		more bool
		rows int64
	}{{true, 12}, {false, 1}} {
		more, err := a.log.expire(t.Context())
		if rows := c.leftovers(a); err != nil || more != want.more || rows != want.rows {
			t.Fatalf("expire = %v, %v and leaves %d rows, want %+v", more, err, rows, want)
		}
	}
}

func TestDamagedBatchIsAGap(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "postgres")
	a, run := c.replica(), c.claim(Attempt{Resumable: true})
	p := a.Publish(run)
	for _, name := range []string{"a", "b", "c"} {
		emit(p, name)
		flush(t, p)
	}
	p.Close(t.Context(), "end", []byte("end"))
	c.exec(`UPDATE cairn.event_batches SET events = substr(events, 1, 20) WHERE last_id = $1`, run.Epoch<<counterBits|2)
	expectPending(t, a.subscribe(Query{Run: run.Run, After: Start}), "a", Gap, "c", "end")
}

func TestRedisRestart(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "redis")
	a, b, run := c.replica(), c.replica(neverPolls), c.claim(Attempt{Resumable: true})
	behind := b.subscribe(Query{Run: run.Run, Creator: true})
	p := a.Publish(run)
	emit(p, "lost")
	flush(t, p)
	c.redis.kill()
	appends := a.spy.appends.Load()
	emit(p, "kept")
	eventually(t, "an append has failed", func() bool { return a.spy.appends.Load() > appends })
	c.redis.start()
	p.Close(bounded(t), "end", []byte("end"))

	next := c.claim(Attempt{Shared: true})
	awaitWakeup(t, a.Publish(next), b.subscribe(Query{Run: next.Run, Creator: true}))
	expect(t, behind, Gap, "kept", "end")
}

func TestBadRedisURIKeepsItsPassword(t *testing.T) {
	t.Parallel()
	if _, err := NewRedisLog(t.Context(), "redis://user:hunter2@bad host", ""); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("error = %v, want one without the password", err)
	}
}

func TestStoppingEndsWaiters(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "postgres")
	a, run := c.replica(), c.claim(Attempt{Resumable: true})
	a.spy.down.Store(true)
	p := a.Publish(run)
	emit(p, "a")
	s := a.subscribe(Query{After: Live})
	go a.stop()
	if _, err := s.Next(bounded(t)); !errors.Is(err, errStopped) {
		t.Errorf("Next = %v, want the hub stopped", err)
	}
	if err := p.Flush(bounded(t)); !errors.Is(err, errUnwritten) {
		t.Errorf("Flush = %v, want the events unwritten", err)
	}
}
