package events

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/fault"
)

func TestLocalRunNeverTouchesTheLog(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, run := c.replica(), c.claim(Attempt{})
		creator := a.subscribe(Query{Run: run.Run, Creator: true})
		p := a.Publish(run)
		emit(p, "a")
		first := expect(t, creator, "a")[0]
		joiner := a.subscribe(Query{Run: run.Run, After: Live})
		emit(p, "b")
		flush(t, p)
		p.Close(t.Context(), "end", []byte("end"))
		emit(p, "too late")
		last := expect(t, creator, "b", "end")[1]
		if a.heldBytes() == 0 {
			t.Error("memory was freed before every listener had read it")
		}
		expect(t, joiner, "b", "end")

		if first.ID != run.Epoch<<26|1 || last.ID != (run.Epoch+1)<<26-1 || first.Run != run.Run {
			t.Errorf("first = %+v, last = %+v", first, last)
		}
		if appends, reads, held := a.spy.appends.Load(), a.spy.reads.Load(), a.heldBytes(); appends != 0 || reads != 0 || held != 0 {
			t.Errorf("appends = %d, reads = %d, bytes held = %d, want none", appends, reads, held)
		}
		creator.Close()
		joiner.Close()
		a.run(c.claim(Attempt{}), "unheard")
		if left := len(a.snapshot()); left != 0 {
			t.Errorf("%d threads are still in memory", left)
		}
	})
}

func TestResumeAfterAnID(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(), c.claim(Attempt{Resumable: true})
		a.run(run, numbered(1, 1000)...)
		if appends := a.spy.appends.Load(); appends > 100 {
			t.Errorf("a burst of 1000 events took %d appends", appends)
		}
		all := expect(t, b.subscribe(Query{Run: run.Run, After: Start}), append(numbered(1, 1000), "end")...)
		for _, r := range []replica{a, b} {
			expectPending(t, r.subscribe(Query{Run: run.Run, After: all[399].ID}), append(numbered(401, 1000), "end")...)
			expectPending(t, r.subscribe(Query{Run: run.Run, After: all[1000].ID}))
			expectPending(t, r.subscribe(Query{Run: run.Run, After: Live}))
		}
	})
}

func TestCreatorFollowsAttemptsAcrossReplicas(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b := c.replica(waitsForGaps), c.replica()
		earlier, run := c.claim(Attempt{Resumable: true}), uuid.New()
		creator := a.subscribe(Query{Run: run, Creator: true})
		b.run(earlier, "of another run")
		first := c.claim(Attempt{Run: run, Shared: true})
		first.First = true
		b.run(first, "a")
		a.run(c.claim(Attempt{Run: run}), "b")
		b.run(c.claim(Attempt{Run: run, Shared: true}), "c")
		expect(t, creator, "a", "end", "b", "end", "c", "end")
	})
}

func TestOnlyResumableRunsAreReplayed(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b := c.replica(), c.replica()
		a.run(c.claim(Attempt{}), "local")
		a.run(c.claim(Attempt{Resumable: true}), "a")
		a.run(c.claim(Attempt{Shared: true}), "shared")
		a.run(c.claim(Attempt{Resumable: true}), "b")
		current := c.claim(Attempt{Shared: true})
		p := a.Publish(current)
		emit(p, "before")
		flush(t, p)
		var threads, runs []*Subscription
		for _, r := range []replica{a, b} {
			threads = append(threads, r.subscribe(Query{After: Start}))
			runs = append(runs, r.subscribe(Query{Run: current.Run, After: Start}), r.subscribe(Query{After: Live}))
		}
		emit(p, "after")
		p.Close(t.Context(), "end", []byte("end"))
		for _, s := range threads {
			expect(t, s, "a", "end", "b", "end", "after", "end")
		}
		for _, s := range runs {
			expect(t, s, "after", "end")
		}
	})
}

func TestLiveThreadStreamIgnoresEarlierRunsButNotLaterLosses(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b := c.replica(), c.replica()
		b.run(c.claim(Attempt{Resumable: true}), "old")
		b.run(c.claim(Attempt{}), "old and local")
		s := a.subscribe(Query{After: Live})
		b.run(c.claim(Attempt{Shared: true}), "a")
		a.run(c.claim(Attempt{}), "b")
		expect(t, s, "a", "end", "b", "end")
		b.run(c.claim(Attempt{}), "never shared")
		a.run(c.claim(Attempt{}), "c")
		expect(t, s, Gap, "c", "end")
	})
}

func TestLateShare(t *testing.T) {
	for name, joinTime := range map[string]time.Duration{"evicted long ago": -1, "evicted just now": time.Hour} {
		t.Run(name, func(t *testing.T) {
			onBothLogs(t, func(t *testing.T, c *cluster) {
				a, b := c.replica(littleMemory, func(h *Hub) { h.limits.joinTime = joinTime }), c.replica()
				p := a.Publish(c.claim(Attempt{}))
				emit(p, numbered(1, 100)...)
				s := b.subscribe(Query{After: Live})
				emit(p, "101")
				p.Share()
				p.Share()
				emit(p, "102")
				p.Close(t.Context(), "end", []byte("end"))

				got := readUntil(t, s, untilClosing)
				if gapReported := got[0].Name == Gap; gapReported != (joinTime > 0) {
					t.Fatalf("events = %v", namesOf(got))
				} else if gapReported {
					got = got[1:]
				}
				from, _ := strconv.Atoi(got[0].Name)
				if from < 50 || from > 101 {
					t.Fatalf("the stream begins with %q, want the tail of the run", got[0].Name)
				}
				check(t, got, append(numbered(from, 102), "end"))
			})
		})
	}
}

func TestLateClosingIsAwaitedAndFoundByPolling(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, first := c.replica(), c.replica(waitsForGaps, deaf), c.claim(Attempt{Shared: true})
		thread, run := b.subscribe(Query{After: Live}), b.subscribe(Query{Run: first.Run, Creator: true})
		p := a.Publish(first)
		emit(p, "a")
		expect(t, thread, "a")
		a.run(c.claim(Attempt{Shared: true}), "b")
		polls := b.spy.polls.Load()
		eventually(t, "the second run has been polled", func() bool { return b.spy.polls.Load() > polls+1 })
		expectPending(t, run, "a")
		brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		if events, err := thread.Next(brief); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Next = %v, %v, want it to wait for the first run's end", namesOf(events), err)
		}
		p.Close(t.Context(), "end", []byte("end"))
		expect(t, thread, "end", "b", "end")
		expect(t, run, "end")
	})
}

func TestAbandonedAttemptLeavesAGap(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, first := c.replica(), c.replica(), c.claim(Attempt{Resumable: true})
		creator := a.subscribe(Query{Run: first.Run, Creator: true})
		p := a.Publish(first)
		emit(p, "a")
		flush(t, p)
		p.Abandon()
		emit(p, "too late")
		p.Close(t.Context(), "end", []byte("end"))
		b.run(c.claim(Attempt{Run: first.Run, Resumable: true}), "b")
		expect(t, creator, "a", Gap, "b", "end")
		expectPending(t, b.subscribe(Query{Run: first.Run, After: Start}), "a", Gap, "b", "end")
	})
}

func TestEventsThatAreGoneGiveOneGap(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, run := c.replica(), c.claim(Attempt{Resumable: true})
		p := a.Publish(run)
		emit(p, "a", "b")
		flush(t, p)
		for range 2 {
			if err := a.Delete(t.Context(), []int64{testThread, 999}); err != nil {
				t.Fatal(err)
			}
		}
		b, firstID := c.replica(), run.Epoch<<counterBits|1
		expectPending(t, b.subscribe(Query{Run: run.Run, After: firstID}), Gap)
		resumed := b.subscribe(Query{After: firstID})
		expect(t, resumed, Gap)
		expect(t, a.subscribe(Query{After: firstID}), "b") // still in memory
		emit(p, "c")
		p.Close(t.Context(), "end", []byte("end"))
		expect(t, resumed, "c", "end")
		expect(t, b.subscribe(Query{Run: run.Run, After: Start}), Gap, "c", "end")
	})
}

func TestEndedContextLosesNothing(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(), c.claim(Attempt{Shared: true})
		local, remote := a.subscribe(Query{Run: run.Run, Creator: true}), b.subscribe(Query{Run: run.Run, Creator: true})
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := local.Next(ended); !errors.Is(err, context.Canceled) {
			t.Fatalf("error = %v, want the context's", err)
		}
		a.run(run, "a")
		got, _ := local.Next(ended)
		check(t, got, []string{"a", "end"})
		got = nil
		eventually(t, "the remote listener has both events", func() bool {
			events, _ := remote.Next(ended)
			got = append(got, events...)
			return len(got) >= 2
		})
		check(t, got, []string{"a", "end"})
	})
}

func TestSubscribeRefusals(t *testing.T) {
	t.Parallel()
	a := newCluster(t, "postgres").replica()
	a.spy.down.Store(true)
	for after, want := range map[int64]fault.Kind{-2: fault.Invalid, 1 << 53: fault.Invalid, Live: fault.Unavailable} {
		if _, err := a.Subscribe(t.Context(), Query{Thread: testThread, After: after}); !fault.Is(err, want) {
			t.Errorf("after %d: error = %v, want kind %d", after, err, want)
		}
	}
	if left := len(a.snapshot()); left != 0 {
		t.Errorf("%d threads are still in memory", left)
	}
	s := a.subscribe(Query{After: closingID(1)})
	if _, err := s.Pending(bounded(t)); !fault.Is(err, fault.Unavailable) {
		t.Errorf("Pending: error = %v, want unavailable", err)
	}
	go s.Close()
	if _, err := s.Next(bounded(t)); !errors.Is(err, errClosed) {
		t.Errorf("Next: error = %v, want closed", err)
	}
}

// Runs alternate at random between replicas, and close while the next is publishing.
func TestEveryListenerSeesTheSameOrder(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		replicas := []replica{c.replica(waitsForGaps, littleMemory), c.replica(waitsForGaps, littleMemory, deaf)}
		random := rand.New(rand.NewPCG(1, 2))
		replicas[0].run(c.claim(Attempt{Resumable: true}))
		want := []string{"end"}
		var plan [][]string
		for range 40 {
			plan = append(plan, numbered(len(want), len(want)+random.IntN(150)-1))
			want = slices.Concat(want, plan[len(plan)-1], []string{"end"})
		}
		var tasks sync.WaitGroup
		defer tasks.Wait()
		var idle []*Subscription
		for _, r := range replicas {
			eager := r.subscribe(Query{After: Start})
			tasks.Go(func() { expect(t, eager, want...) })
			idle = append(idle, r.subscribe(Query{After: Start}))
		}
		for _, names := range plan {
			p := replicas[random.IntN(2)].Publish(c.claim(Attempt{Shared: true, Resumable: random.IntN(2) == 0}))
			emit(p, names...)
			if random.IntN(2) == 0 {
				flush(t, p)
			}
			delay := time.Duration(random.IntN(10)) * time.Millisecond
			tasks.Go(func() {
				time.Sleep(delay)
				p.Close(t.Context(), "end", []byte("end"))
			})
		}
		for _, s := range idle {
			expect(t, s, want...)
		}
	})
}
