package feed_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/fault"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func resumable(body rt.Body) rt.Body { return body.With("stream_resumable", true) }

// onBothReplicas runs each case twice. home executes the runs, and r is the replica on which the feeds are to be opened.
func onBothReplicas(t *testing.T, cases map[string]func(t *testing.T, thread rt.Thread, r *rt.Replica)) {
	t.Helper()
	home := rt.Start(t, testserver.Options{})
	for where, r := range map[string]*rt.Replica{"here": home, "elsewhere": home.Beside(t, testserver.Options{APIOnly: true})} {
		for name, test := range cases {
			t.Run(name+"/"+where, func(t *testing.T) {
				t.Parallel()
				test(t, home.NewThread(t), r)
			})
		}
	}
}

// startWithClock returns a replica that executes runs, and one that follows them by a clock which the test moves.
func startWithClock(t *testing.T) (home, away *rt.Replica, clock *clockwork.FakeClock) {
	t.Helper()
	home, clock = rt.Start(t, testserver.Options{}), clockwork.NewFakeClock()
	return home, home.Beside(t, testserver.Options{APIOnly: true, Clock: clock}), clock
}

func follow(t *testing.T, r *rt.Replica, run string, after int64) *feed.RunFeed {
	t.Helper()
	f, err := r.Runs.Follow(t.Context(), auth.System, uuid.Nil, uuid.MustParse(run), after)
	rt.Must(t, err)
	t.Cleanup(f.Close)
	return f
}

// reading is what a feed has delivered.
type reading struct {
	events []events.Event
	err    error
}

// String has the events' names, with the status of each end.
func (r reading) String() string {
	var names []string
	for _, event := range r.events {
		if event.IsEnd() {
			event.Name += ":" + event.End().Status
		}
		names = append(names, event.Name)
	}
	if r.err != nil {
		names = append(names, r.err.Error())
	}
	return strings.Join(names, " ")
}

func (r reading) last() events.Event { return r.events[len(r.events)-1] }

// readUntil reads in the background, up to the batch that has the count-th event of that name.
func readUntil(t *testing.T, f *feed.Feed, name string, count int) <-chan reading {
	t.Helper()
	result, done := make(chan reading, 1), make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		var r reading
		for count > 0 && r.err == nil {
			var batch []events.Event
			batch, r.err = f.Next(t.Context())
			for _, event := range batch {
				if r.events = append(r.events, event); event.Name == name {
					count--
				}
			}
		}
		result <- r
	}()
	return result
}

// read returns the events up to the next end.
func read(t *testing.T, f *feed.Feed) reading {
	t.Helper()
	return rt.Receive(t, "a run's end", readUntil(t, f, events.NameEnd, 1))
}

// readAsTimePasses is read for a feed that has to wait for its clock.
func readAsTimePasses(t *testing.T, f *feed.Feed, clock *clockwork.FakeClock) reading {
	t.Helper()
	result := readUntil(t, f, events.NameEnd, 1)
	rt.Eventually(t, "a run's end", func() bool {
		clock.Advance(time.Second)
		return len(result) > 0
	})
	return <-result
}

// awaitLog waits until a run's last event has been written out.
func awaitLog(t *testing.T, r *rt.Replica, run string) {
	t.Helper()
	r.Await(t, "true", `SELECT bool_or(last_id % (1 << 26) = (1 << 26) - 1) FROM cairn.event_attempts WHERE run_id = $1`, run)
}

// finished makes a resumable run, and returns its id once all its events are in the log.
func finished(t *testing.T, r *rt.Replica, thread rt.Thread, body rt.Body) string {
	t.Helper()
	run := rt.RunID(thread.Wait(resumable(body)))
	awaitLog(t, r, run)
	return run
}

// loseEvents empties the log, as its expiry does.
func loseEvents(t *testing.T, r *rt.Replica) {
	t.Helper()
	r.Exec(t, `DELETE FROM cairn.event_batches`)
	r.Exec(t, `DELETE FROM cairn.event_attempts`)
}

func TestFollowingARun(t *testing.T) {
	t.Parallel()
	onBothReplicas(t, map[string]func(*testing.T, rt.Thread, *rt.Replica){
		"its creator gets every event": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			for _, path := range []string{thread.Path, ""} {
				var names []string
				for _, event := range r.Client(t).Open(http.MethodPost, path+"/runs/stream", rt.Say("A")).Events() {
					names = append(names, event.Name)
				}
				rt.Equal(t, "events", strings.Join(names, " "), "metadata values")
			}
		},
		"a joiner gets what follows": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			attempt := thread.Hold(resumable(rt.Held("A")))
			rt.Receive(t, "the first step", readUntil(t, follow(t, r, attempt.ID, events.Start).Feed, "values", 1))
			f := follow(t, r, attempt.ID, events.Live)
			attempt.Emit("custom", []byte("1"))
			attempt.End(nil)
			got := read(t, f.Feed)
			rt.Equal(t, "events", got.String(), "custom end:success")
			rt.Equal(t, "result", string(got.last().End().Result), `{"log":"A"}`)
			_, err := f.Next(t.Context())
			rt.Equal(t, "the error after the end", err, io.EOF)
		},
		"a client resumes after any event": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			run := finished(t, r, thread, rt.Say("A").With("stream_mode", []string{"values", "updates"}))
			all := read(t, follow(t, r, run, events.Start).Feed)
			rt.Equal(t, "events", all.String(), "metadata updates values end:success")
			for i, want := range []string{"updates values end:success", "values end:success", "end:success", "end:success"} {
				rt.Equal(t, "the rest", read(t, follow(t, r, run, all.events[i].ID).Feed).String(), want)
			}
			_, err := r.Runs.Follow(t.Context(), auth.System, uuid.Nil, uuid.MustParse(run), events.LastID(2))
			rt.Equal(t, "whether an id of the future is invalid", fault.Is(err, fault.Invalid), true)
		},
		"a retry does not end the feed": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			first := thread.Hold(resumable(rt.Held("A")))
			f := follow(t, r, first.ID, events.Start)
			first.End(&engines.Crash{})
			r.Attempt(t, first.ID).End(nil)
			rt.Equal(t, "events", read(t, f.Feed).String(), "metadata values metadata end:success")
		},
		"a client that stops waiting loses nothing": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			run := thread.Start(rt.Say("A").Later())
			f := follow(t, r, run, events.Live)
			brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			_, err := f.Next(brief)
			rt.Equal(t, "whether the wait timed out", errors.Is(err, context.DeadlineExceeded), true)
			thread.MakeDue(run)
			rt.Equal(t, "events", read(t, f.Feed).String(), "metadata values end:success")
		},
		"a late joiner gets the result that the run left": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			run := rt.RunID(thread.Wait(rt.Say("A")))
			thread.Wait(rt.Say("B"))
			got := read(t, follow(t, r, run, events.Live).Feed)
			rt.Equal(t, "events", got.String(), "end:success")
			rt.Equal(t, "result", string(got.last().End().Result), `{"log":"A"}`)
		},
		"a replay of a run that kept no events says so": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			attempt := thread.Hold(rt.Held("A"))
			during := follow(t, r, attempt.ID, events.Start)
			attempt.End(nil)
			got := read(t, during.Feed).String()
			rt.Equal(t, "whether a gap comes first in "+got, strings.HasPrefix(got, "gap "), true)
			rt.Contains(t, "the events during the run", got, "values end:success")
			after := read(t, follow(t, r, attempt.ID, events.Start).Feed)
			rt.Equal(t, "the events after it", after.String(), "gap values end:success")
			rt.Equal(t, "the values", string(after.events[1].Data), `{"log":"A"}`)
		},
		"a late joiner gets the error": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			attempt := thread.Hold(resumable(rt.Held("A")))
			attempt.End(enginetest.Raise("ValueError", "asked to fail"))
			awaitLog(t, r, attempt.ID)
			got := read(t, follow(t, r, attempt.ID, events.Live).Feed)
			rt.Equal(t, "events", got.String(), "error end:error")
			rt.Contains(t, "error", string(got.events[0].Data), "asked to fail")
		},
		"a client that needs the outcome gets the values that it missed": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			attempt := thread.Hold(resumable(rt.Held("A")))
			seen := rt.Receive(t, "the first step", readUntil(t, follow(t, r, attempt.ID, events.Start).Feed, "values", 1))
			late, early := follow(t, r, attempt.ID, seen.last().ID), follow(t, r, attempt.ID, events.Start)
			late.EnsureOutcome()
			early.EnsureOutcome()
			attempt.End(nil)
			rt.Equal(t, "the late client's events", read(t, late.Feed).String(), "values end:success")
			rt.Equal(t, "the early client's", read(t, early.Feed).String(), "metadata values end:success")
		},
		"a run that never started ends from the tables": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			run := thread.Start(rt.Say("A").Later())
			f, waiter := follow(t, r, run, events.Live), follow(t, r, run, events.Live)
			rt.Equal(t, "whether it is over before", waiter.Over(), false)
			thread.Cancel(run, "interrupt")
			rt.Equal(t, "events", read(t, f.Feed).String(), "end:interrupted")
			rt.Must(t, waiter.WaitUntilOver(t.Context()))
			rt.Equal(t, "whether it is over after", waiter.Over(), true)
		},
		"only a resumable stateless run can be joined after its end": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			kept, gone := thread.Post("/runs/wait", resumable(rt.Say("A"))).OK(), thread.Post("/runs/wait", rt.Say("A")).OK()
			rt.Equal(t, "log", r.Client(t).Get(kept.Header.Get("Location")).OK().Get("log").Str, "A")
			r.Client(t).Get(gone.Header.Get("Location")).Want(http.StatusNotFound)
		},
		"a repeat of a stateless run that is gone gets its outcome": func(t *testing.T, thread rt.Thread, r *rt.Replica) {
			client := r.Client(t).With("Idempotency-Key", thread.ID)
			client.Open(http.MethodPost, "/runs/stream", rt.Say("A")).Events()
			got := client.Open(http.MethodPost, "/runs/stream", rt.Say("A")).Events()
			rt.Equal(t, "events", len(got), 1)
			rt.Equal(t, "the first", got[0].Name+" "+got[0].Data, `values {"log":"A"}`)
		},
	})
}

func TestARunsLostEndIsMadeUp(t *testing.T) {
	t.Parallel()
	// The statements stand for a replica that committed the end, and died before it wrote out the last events.
	const end = `UPDATE cairn.runs SET attempt = 1, status = `
	for _, tc := range []struct{ name, statement, want, result string }{
		{"success", end + `'success' WHERE run_id = $1`, "gap values end:success", `{"log":"A"}`},
		{"an error", end + `'error', error = '{"error":"ValueError"}' WHERE run_id = $1`, "gap error end:error", `{"__error__":{"error":"ValueError"}}`},
		{"a rollback", `DELETE FROM cairn.runs WHERE run_id = $1`, "end:rollback", `{"log":"A"}`},
		{"a deleted thread", `DELETE FROM cairn.threads USING cairn.runs WHERE run_id = $1`, "error end:error", "RunGone"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			clock := clockwork.NewFakeClock()
			r := rt.Start(t, testserver.Options{Clock: clock})
			thread := r.NewThread(t)
			thread.Wait(rt.Say("A"))
			run := thread.Start(rt.Say("B").Later())
			f := follow(t, r, run, events.Live)
			r.Exec(t, tc.statement, run)
			r.Queue.Announce(false, true)
			rt.Must(t, f.WaitUntilOver(t.Context()))

			start := clock.Now()
			got := readAsTimePasses(t, f.Feed, clock)
			rt.Equal(t, "events", got.String(), tc.want)
			rt.Contains(t, "result", string(got.last().End().Result), tc.result)
			rt.Equal(t, "whether it waited for the real ones", clock.Since(start) >= 2*time.Second, true)
		})
	}
}

func TestLastEventsThatComeLateAreNotMadeUp(t *testing.T) {
	t.Parallel()
	home, away, clock := startWithClock(t)
	attempt := home.NewThread(t).Hold(resumable(rt.Held("")))
	f, impatient := follow(t, away, attempt.ID, events.Start), follow(t, away, attempt.ID, events.Start)
	rt.Receive(t, "the start", readUntil(t, f.Feed, events.NameMetadata, 1))
	home.Exec(t, `UPDATE cairn.runs SET status = 'success'`)
	home.Queue.Announce(false, true)

	// The clock stands still, so only a client that wants no other event gets its end now.
	impatient.ResultOnly()
	rt.Equal(t, "the events of a client that wants the result", read(t, impatient.Feed).String(), "metadata end:success")
	result := readUntil(t, f.Feed, events.NameEnd, 1)
	// The only timer is that of the feed which waits for the last events.
	rt.Must(t, clock.BlockUntilContext(t.Context(), 1))
	attempt.Emit("custom", []byte("1"))
	attempt.End(nil)
	got := rt.Receive(t, "the end", result)
	rt.Equal(t, "events", got.String(), "custom end:success")
	rt.Equal(t, "the end's id", got.last().ID, events.LastID(1))
}

func TestExpiredEventsGiveOneGap(t *testing.T) {
	t.Parallel()
	home, away, clock := startWithClock(t)
	run := finished(t, home, home.NewThread(t), rt.Say("A"))
	first := read(t, follow(t, home, run, events.Start).Feed).events[0]
	loseEvents(t, home)
	for _, after := range []int64{events.Start, first.ID} {
		got := readAsTimePasses(t, follow(t, away, run, after).Feed, clock)
		rt.Equal(t, "events", got.String(), "gap values end:success")
		rt.Equal(t, "values", string(got.events[1].Data), `{"log":"A"}`)
	}
}

func TestARunEndsWhileTheLogCannotBeRead(t *testing.T) {
	t.Parallel()
	home, away, clock := startWithClock(t)
	thread := home.NewThread(t)
	run := thread.Start(rt.Say("A").Later())
	f, impatient := follow(t, away, run, events.Live), follow(t, away, run, events.Live)
	impatient.ResultOnly()
	home.Exec(t, `ALTER TABLE cairn.event_attempts RENAME TO unreachable`)
	home.Exec(t, `UPDATE cairn.runs SET attempt = 1, status = 'success'`)
	home.Queue.Announce(false, true)

	rt.Equal(t, "the events of a client that wants the result", read(t, impatient.Feed).String(), "end:success")
	start := clock.Now()
	rt.Equal(t, "events", readAsTimePasses(t, f.Feed, clock).String(), "gap values end:success")
	rt.Equal(t, "whether it waited for the log", clock.Since(start) > 5*time.Second, true)
}
