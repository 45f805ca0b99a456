package events

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"
)

func TestSlowListenerIsServedFromTheLog(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, run := c.replica(littleMemory), c.claim(Attempt{})
		slow := a.subscribe(Query{Run: run.Run, Creator: true})
		a.run(run, numbered(1, 3000)...)
		eventually(t, "memory is within its limit", func() bool { return a.heldBytes() < 9<<10 })
		expect(t, slow, append(numbered(1, 3000), "end")...)
		eventually(t, "memory is freed", func() bool { return a.heldBytes() == 0 })
	})
}

func TestSlowListenerGetsAGapWhenTheLogIsDown(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a := c.replica(littleMemory, func(h *Hub) { h.limits.dropBytes, h.limits.outageTimeout = 16<<10, 0 })
		a.spy.down.Store(true)
		run := c.claim(Attempt{})
		slow, quick := a.subscribe(Query{Run: run.Run, Creator: true}), a.subscribe(Query{Run: run.Run, Creator: true})
		p := a.Publish(run)
		for _, name := range numbered(1, 1000) {
			emit(p, name)
			expect(t, quick, name)
			if held := a.heldBytes(); held > 17<<10 {
				t.Fatalf("%d bytes are held", held)
			}
		}
		p.Close(context.Background(), "end", []byte("end")) // returns, although nothing can be written
		got := readUntil(t, slow, untilClosing)
		check(t, got, slices.Concat([]string{Gap}, numbered(1003-len(got), 1000), []string{"end"}))
	})
}

func TestHugeEvents(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(), c.claim(Attempt{})
		local, remote := a.subscribe(Query{Run: run.Run, Creator: true}), b.subscribe(Query{Run: run.Run, Creator: true})
		huge := make([]byte, 20<<20)
		_, _ = rand.Read(huge[:1<<20])
		p := a.Publish(run)
		p.Emit("values\x00\n", huge)
		p.Emit("", nil)
		p.thread.mu.Lock()
		spilled := p.spilled
		p.thread.mu.Unlock()
		if spilled {
			t.Error("one huge event was taken for a backlog")
		}
		p.Share()
		p.Close(t.Context(), "end", nil)
		for _, s := range []*Subscription{local, remote} {
			got := readUntil(t, s, untilClosing)
			if !slices.Equal(namesOf(got), []string{"values\x00\n", "", "end"}) || !bytes.Equal(got[0].Data, huge) {
				t.Errorf("events = %q, the first of %d bytes", namesOf(got), len(got[0].Data))
			}
		}
	})
}

func TestConcurrentEmits(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(), c.claim(Attempt{Shared: true})
		local, remote := a.subscribe(Query{Run: run.Run, Creator: true}), b.subscribe(Query{Run: run.Run, Creator: true})
		p := a.Publish(run)
		var emitters sync.WaitGroup
		for i := range 4 {
			emitters.Go(func() { emit(p, numbered(100*i, 100*i+99)...) })
		}
		emitters.Wait()
		p.Close(t.Context(), "end", []byte("end"))
		order := namesOf(readUntil(t, local, untilClosing))
		if distinct := len(slices.Compact(slices.Sorted(slices.Values(order)))); distinct != 401 {
			t.Errorf("%d distinct events, want 401", distinct)
		}
		expect(t, remote, order...)
	})
}

func TestAppendsAreRetriedWithoutDuplicates(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(), c.claim(Attempt{Resumable: true})
		p := a.Publish(run)
		a.spy.loseReply.Store(true)
		emit(p, "repeated")
		flush(t, p)

		a.spy.loseReply.Store(true)
		emit(p, "overlapped")
		eventually(t, "the reply is lost", func() bool { return !a.spy.loseReply.Load() })
		a.spy.down.Store(true)
		emit(p, "delayed")
		brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		if err := p.Flush(brief); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Flush = %v, want it to wait for the log", err)
		}
		p.Close(brief, "end", []byte("end"))
		a.spy.down.Store(false)
		expect(t, b.subscribe(Query{Run: run.Run, After: Start}), "repeated", "overlapped", "delayed", "end")
	})
}

func TestReplacedAttemptIsFencedUntilItCloses(t *testing.T) {
	onBothLogs(t, func(t *testing.T, c *cluster) {
		a, b, run := c.replica(), c.replica(), c.claim(Attempt{Resumable: true})
		p := a.Publish(run)
		emit(p, "a")
		flush(t, p)
		b.run(c.claim(Attempt{Resumable: true}), "next")
		emit(p, "b")
		if err := p.Flush(bounded(t)); !errors.Is(err, errFenced) {
			t.Fatalf("Flush = %v, want it fenced", err)
		}
		s := b.subscribe(Query{Run: run.Run, After: Start})
		expectPending(t, s, "a")
		c.exec(`DELETE FROM cairn.threads`)
		p.Close(t.Context(), "end", []byte("end"))
		expectPending(t, s, "b", "end")
	})
}

func TestRunningOutOfIDsIsAnnounced(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "postgres")
	a, run := c.replica(), c.claim(Attempt{})
	p := a.Publish(run)
	p.counter = closingCounter - 3
	s := a.subscribe(Query{After: run.Epoch<<counterBits | p.counter})
	emit(p, "last", "lost", "lost too")
	p.Close(t.Context(), "end", []byte("end"))
	expect(t, s, "last", Gap, "end")
}

func BenchmarkTokens(b *testing.B) {
	token := bytes.Repeat([]byte("token "), 80)
	for _, kind := range []string{"memory", "postgres", "redis"} {
		b.Run(kind, func(b *testing.B) {
			c := newCluster(b, kind)
			publishing := c.replica()
			listening, run := publishing, c.claim(Attempt{Shared: kind != "memory"})
			if run.Shared {
				listening = c.replica()
			}
			s, p := listening.subscribe(Query{Run: run.Run, Creator: true}), publishing.Publish(run)
			defer p.Abandon()
			for b.Loop() {
				for range 1000 {
					p.Emit("messages", token)
				}
				readUntil(b, s, func(got []Event) bool { return len(got) == 1000 })
			}
			b.ReportMetric(float64(1000*b.N)/b.Elapsed().Seconds(), "events/s")
		})
	}
}
