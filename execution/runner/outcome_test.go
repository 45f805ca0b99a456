package runner_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/fault"
)

const counters = `SELECT ARRAY[attempt, failures, shared_crashes, coalesce(cardinality(setbacks), 0)] FROM cairn.runs WHERE run_id = $1`

func TestWhatAnErrorMeansForARun(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{Env: map[string]string{"BG_JOB_MAX_RETRIES": "1"}})
	alone, shared, replaced := &engines.Crash{Status: "killed"}, &engines.Crash{Shared: true}, &engines.Crash{Replaced: true, Shared: true}
	for _, tc := range []struct {
		name string
		// results are those of the attempts.
		results []error
		// counters are the attempts, the failures, the shared crashes and the setbacks.
		counters, status, class, message string
	}{
		{"success", []error{nil}, "{1,0,0,0}", "success", "", ""},
		{"an exception is not retried", []error{enginetest.Raise("ValueError", "no")}, "{1,0,0,0}", "error", "ValueError", "no"},
		{"a drain is an exception by default", []error{enginetest.Raise(engines.DrainedError, "drained")}, "{1,0,0,0}", "error", "GraphDrained", "drained"},
		{"damage is not retried", []error{checkpoints.ErrDamaged}, "{1,0,0,0}", "error", "DamagedState", "damaged"},
		{"a checkpointer's refusal is not retried", []error{fault.New(fault.Invalid, "too large")}, "{1,0,0,0}", "error", "CheckpointerError", "too large"},
		{"an outage is retried", []error{fault.New(fault.Unavailable, "down"), nil}, "{2,1,0,1}", "success", "", ""},
		{"an unknown error is retried", []error{errors.New("odd"), nil}, "{2,1,0,1}", "success", "", ""},
		{"crashes use up the retries", []error{alone, alone}, "{3,2,0,2}", "error", "RetriesExhausted", "2 failed attempts; in the last, the worker process ended (killed)"},
		{"a replaced worker costs nothing", []error{replaced, replaced, replaced, nil}, "{4,0,0,3}", "success", "", ""},
		{"crashes among other runs cost no retry", []error{shared, shared, alone, nil}, "{4,1,2,3}", "success", "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			thread := r.NewThread(t)
			run, sharedCrashes := thread.Start(rt.Held("A")), 0
			for i, result := range tc.results {
				attempt := r.Attempt(t, run)
				rt.Equal(t, "attempt", attempt.Request.Attempt, i+1)
				rt.Equal(t, "checkpoints of earlier attempts", len(attempt.Request.Earlier.Checkpoints), min(i, 1))
				rt.Equal(t, "isolated", attempt.Request.Isolated, sharedCrashes >= 2)
				if errors.Is(result, shared) {
					sharedCrashes++
				}
				attempt.End(result)
			}
			result := thread.Join(run)
			rt.Equal(t, "the result's error", result.Get("__error__.error").Str, tc.class)
			rt.Contains(t, "its message", result.Get("__error__.message").Str, tc.message)
			rt.Equal(t, "the run's error", thread.Run(run).Get("error.error").Str, tc.class)
			rt.Equal(t, "runs", thread.Runs(), tc.status)
			rt.Equal(t, "counters", r.Value(t, counters, run), tc.counters)
			rt.Equal(t, "status", thread.Status(), map[string]string{"success": "idle", "error": "error"}[tc.status])
			rt.Equal(t, "the next run's log", thread.Wait(rt.Say("B")).Get("log").Str, "A B")
			rt.Equal(t, "status after it", thread.Status(), "idle")
		})
	}
}

func TestADrainedRunIsResumedButNotForEver(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{Env: map[string]string{"FF_RESUME_DRAINED_RUNS": "true", "BG_JOB_MAX_RETRIES": "0"}})
	thread := r.NewThread(t)
	run := thread.Start(rt.Held("A").Later())
	r.Exec(t, `UPDATE cairn.runs SET attempt = 997 WHERE run_id = $1`, run)
	thread.MakeDue(run)
	for range 3 {
		r.Attempt(t, run).End(enginetest.Raise(engines.DrainedError, "drained"))
	}
	rt.Equal(t, "the error", thread.Join(run).Get("__error__.error").Str, engines.DrainedError)
	rt.Equal(t, "counters", r.Value(t, counters, run), "{1000,0,0,2}")
}

func TestARunTimesOutByTheClock(t *testing.T) {
	t.Parallel()
	clock := clockwork.NewFakeClock()
	r := rt.Start(t, testserver.Options{Clock: clock, Env: map[string]string{"BG_JOB_TIMEOUT_SECS": "600"}})
	thread := r.NewThread(t)
	attempt := thread.Hold(rt.Held("A"))
	rt.Must(t, clock.BlockUntilContext(t.Context(), 1))
	clock.Advance(599 * time.Second)
	rt.Must(t, attempt.Say(t.Context(), "B"))
	rt.Equal(t, "runs just before", thread.Runs(), "running")

	clock.Advance(time.Second)
	rt.Eventually(t, "the run to end", func() bool { return thread.Status() != "busy" })
	rt.Equal(t, "the run", thread.Run(attempt.ID).Get("[status,attempt,error.error]").Raw, `["timeout",1,"TimeoutError"]`)
	rt.Equal(t, "the thread", thread.Row().Get("[status,values.log]").Raw, `["error","A B"]`)
}

func TestARunThatChangesNothingLeavesThePause(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	refused := enginetest.Raise("UnknownInterruptError", "no such interrupt")
	refused.Refused = true
	missing := enginetest.Raise(engines.MissingNodeError, "no such node")
	upgrade := enginetest.Raise(engines.UpgradeError, "no such key")
	for _, tc := range []struct {
		name, word string
		paused     bool
		err        error
		status     string
	}{
		{"a refusal", "", true, refused, "interrupted"},
		{"an exception", "", true, enginetest.Raise("ValueError", "no"), "error"},
		{"a missing node", "", true, missing, "interrupted"},
		{"a missing node after a step", "B", true, missing, "error"},
		{"a missing node without a pause", "", false, missing, "error"},
		{"a failed upgrade", "", true, upgrade, "interrupted"},
		{"a failed upgrade after a step", "B", true, upgrade, "error"},
		{"a failed upgrade without a pause", "", false, upgrade, "idle"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			thread := r.NewThread(t)
			if tc.paused {
				thread.Pause("A")
			}
			attempt := thread.Hold(rt.Held(tc.word))
			attempt.End(tc.err)
			thread.Join(attempt.ID)
			rt.Equal(t, "the run's status", thread.Run(attempt.ID).Get("status").Str, "error")
			rt.Equal(t, "the thread's", thread.Status(), tc.status)
		})
	}
}

func TestAutoRestore(t *testing.T) {
	t.Parallel()
	const damageHead = `UPDATE cairn.checkpoint_records SET data = '\x00ff' WHERE kind = 1 AND run_id = $1`
	// start returns a thread that has had the runs A and B, and the checkpoint of A.
	start := func(t *testing.T, r *rt.Replica, damaged bool) (rt.Thread, string) {
		thread := r.NewThread(t)
		thread.Wait(rt.Say("A"))
		intact := thread.Head()
		if last := rt.RunID(thread.Wait(rt.Say("B"))); damaged {
			r.Exec(t, damageHead, last)
		}
		return thread, intact
	}
	fail := func(thread rt.Thread) testserver.Response {
		attempt := thread.Hold(rt.Held("failed"))
		attempt.End(enginetest.Raise("ValueError", "no"))
		return thread.Join(attempt.ID)
	}

	t.Run("damage", func(t *testing.T) {
		t.Parallel()
		r := rt.Start(t, testserver.Options{Env: map[string]string{"CAIRN_AUTO_RESTORE": "damage"}})
		thread, _ := start(t, r, true)
		result := thread.Wait(rt.Say("C"))
		rt.Equal(t, "the log of a run with input", result.Get("log").Str, "A C")
		rt.Equal(t, "its counters", r.Value(t, counters, rt.RunID(result)), "{2,0,0,1}")

		thread, intact := start(t, r, true)
		result = thread.Wait(rt.Say("C").With("command", rt.Body{"resume": "yes"}))
		rt.Equal(t, "the error of an answer", result.Get("__error__.[error,restored_checkpoint_id]").Raw, `["DamagedState","`+intact+`"]`)
		rt.Equal(t, "log", thread.Log(), "A")

		thread, _ = start(t, r, false)
		fail(thread)
		rt.Equal(t, "the log after a failure", thread.Log(), "A B failed")
	})
	t.Run("failure", func(t *testing.T) {
		t.Parallel()
		r := rt.Start(t, testserver.Options{Env: map[string]string{"CAIRN_AUTO_RESTORE": "failure"}})
		thread, _ := start(t, r, false)
		before := thread.Head()
		rt.Equal(t, "the error", fail(thread).Get("__error__.[error,restored_checkpoint_id]").Raw, `["ValueError","`+before+`"]`)
		rt.Equal(t, "the thread", thread.Row().Get("[status,values.log]").Raw, `["error","A B"]`)

		// The run is queued again, as if its server had died before it committed the end.
		run := thread.Get(thread.Path + "/runs").Get("0.run_id").Str
		r.Exec(t, `UPDATE cairn.runs SET status = 'pending' WHERE run_id = $1`, run)
		thread.MakeDue(run)
		rt.Contains(t, "the error of another attempt", thread.Join(run).Get("__error__.message").Str, "restored the thread")
		rt.Equal(t, "the next run's log", thread.Wait(rt.Say("C")).Get("log").Str, "A B C")

		thread = r.NewThread(t)
		rt.Equal(t, "the head after a first run", fail(thread).Get("__error__.restored_checkpoint_id").Raw, "null")
		rt.Equal(t, "its log", thread.Log(), "")

		thread, _ = start(t, r, true)
		rt.Equal(t, "the keys of an error about damage", len(thread.Wait(rt.Say("C")).Get("__error__").Map()), 2)
		rt.Equal(t, "the next run's error", thread.Wait(rt.Say("C")).Get("__error__.error").Str, "DamagedState")
	})
}

// faultySaver lets a test replace the writer of each claim.
type faultySaver struct {
	checkpoints.Saver
	writer func(checkpoints.Claim, checkpoints.Writer) (checkpoints.Writer, error)
}

func (s faultySaver) Writer(ctx context.Context, claim checkpoints.Claim) (checkpoints.Writer, error) {
	writer, err := s.Saver.Writer(ctx, claim)
	if err != nil {
		return nil, err
	}
	replaced, err := s.writer(claim, writer)
	if err != nil {
		writer.Close()
	}
	return replaced, err
}

func startFaulty(t *testing.T, writer func(checkpoints.Claim, checkpoints.Writer) (checkpoints.Writer, error)) *rt.Replica {
	t.Helper()
	return rt.Start(t, testserver.Options{
		Env:       map[string]string{"BG_JOB_MAX_RETRIES": "1"},
		WrapSaver: func(saver checkpoints.Saver) checkpoints.Saver { return faultySaver{saver, writer} },
	})
}

type stateRefuser struct{ checkpoints.Writer }

func (stateRefuser) PutState(context.Context, []byte, checkpoints.StateRef) (checkpoints.StateRef, error) {
	return nil, errors.New("no room")
}

func TestAnEndThatCannotBeStoredIsRetriedWithinTheLimit(t *testing.T) {
	t.Parallel()
	for failing, want := range map[int]string{1: `["success",2]`, 100: `["error",3,"RetriesExhausted"]`} {
		t.Run(fmt.Sprint(failing, " attempts"), func(t *testing.T) {
			t.Parallel()
			thread := startFaulty(t, func(claim checkpoints.Claim, writer checkpoints.Writer) (checkpoints.Writer, error) {
				if claim.Attempt <= failing {
					return stateRefuser{writer}, nil
				}
				return writer, nil
			}).NewThread(t)
			run := rt.RunID(thread.Wait(rt.Say("A")))
			rt.Equal(t, "the run", thread.Run(run).Get("[status,attempt,error.error]").Raw, want)
			rt.Equal(t, "log", thread.Log(), "A")
		})
	}
}

func TestAThreadWhoseRowIsOlderThanItsCheckpoints(t *testing.T) {
	t.Parallel()
	r := startFaulty(t, func(claim checkpoints.Claim, writer checkpoints.Writer) (checkpoints.Writer, error) {
		switch {
		case claim.Epoch <= 50:
			return nil, checkpoints.AheadError{Epoch: 50}
		case claim.Epoch > 1000:
			return nil, checkpoints.ErrErased
		}
		return writer, nil
	})
	r.OnNewThreads(t, rt.Cases{
		"takes new input": func(t *testing.T, thread rt.Thread) {
			result := thread.Wait(rt.Say("A"))
			rt.Equal(t, "log", result.Get("log").Str, "A")
			rt.Equal(t, "counters", r.Value(t, counters, rt.RunID(result)), "{2,0,0,1}")
		},
		"refuses an answer": func(t *testing.T, thread rt.Thread) {
			rt.Equal(t, "error", thread.Wait(rt.Say("A").With("command", rt.Body{"resume": "yes"})).Get("__error__.error").Str, "OutdatedState")
			rt.Equal(t, "words said", thread.Said(), "")
			rt.Equal(t, "status", thread.Status(), "idle")
		},
		"fails its runs if those were erased": func(t *testing.T, thread rt.Thread) {
			r.Exec(t, `UPDATE cairn.threads SET epoch = 1000 WHERE thread_id = $1`, thread.ID)
			rt.Contains(t, "error", thread.Wait(rt.Say("A")).Get("__error__.message").Str, "checkpoints have been deleted")
			rt.Equal(t, "runs", thread.Runs(), "error")
		},
	})
}

func TestAQueuedRunStartsOnlyIfItsCreatorMayStillReadTheThread(t *testing.T) {
	t.Parallel()
	const bob, root = "0123456789abcdef", "0123456789abcdeg"
	r := rt.Start(t, testserver.Options{Env: map[string]string{"CAIRN_API_KEYS": "bob:" + bob, "CAIRN_ADMIN_API_KEYS": "root:" + root}})
	for owner, want := range map[string]struct{ log, class string }{"bob": {"A B", ""}, "alice": {"A", "RunGone"}} {
		t.Run(owner, func(t *testing.T) {
			t.Parallel()
			thread := r.Thread(t, r.Client(t).Bearer(bob).Post("/threads", "{}").OK().Get("thread_id").Str)
			thread.Client = thread.Bearer(bob)
			thread.Wait(rt.Say("A"))
			run := thread.Start(rt.Say("B").Later())
			thread.Client = thread.Bearer(root)
			thread.Do(http.MethodPatch, thread.Path, rt.Body{"metadata": rt.Body{"owner": owner}}).OK()
			thread.MakeDue(run)
			rt.Equal(t, "error", thread.Join(run).Get("__error__.error").Str, want.class)
			rt.Equal(t, "the thread", thread.Row().Get("[status,values.log]").Raw, `["idle","`+want.log+`"]`)
		})
	}
}

func TestALargeInputReachesItsGraphFromTheQueue(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	thread, text := r.NewThread(t), incompressible(200_000)
	run := thread.Start(rt.Held("A").With("context", rt.Body{"text": text}).Later())
	rt.Equal(t, "whether it is stored large", r.Value(t, `SELECT pg_column_size(kwargs) > 65536 FROM cairn.runs`), "true")
	thread.MakeDue(run)
	attempt := r.Attempt(t, run)
	rt.Equal(t, "whether it arrived whole", attempt.Request.Context.Text("text") == text, true)
	attempt.End(nil)
	rt.Equal(t, "log", thread.Join(run).Get("log").Str, "A")
	rt.Equal(t, "counters", r.Value(t, counters, run), "{1,0,0,0}")
}

func incompressible(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}
