package runner_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution/queue"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/fault"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func withSlots(count int) testserver.Options {
	return testserver.Options{Env: map[string]string{"N_JOBS_PER_WORKER": strconv.Itoa(count)}}
}

// childOf returns a new thread whose requests come from the code of a run.
func childOf(t *testing.T, r *rt.Replica, parent string) rt.Thread {
	t.Helper()
	thread := r.NewThread(t)
	thread.Client = thread.With("X-Cairn-Parent-Run", parent)
	return thread
}

// takeAway ends a thread's claim as the reaper does when its lease has run out.
func takeAway(t *testing.T, r *rt.Replica, thread rt.Thread) {
	t.Helper()
	const expire = `UPDATE cairn.threads SET lease_until = now() - interval '1 second' WHERE thread_id = $1 AND epoch::text = $2`
	const epochOf = `SELECT epoch FROM cairn.threads WHERE thread_id = $1`
	epoch := r.Value(t, epochOf, thread.ID)
	rt.Eventually(t, "the claim to be reaped", func() bool {
		r.Exec(t, expire, thread.ID, epoch)
		_, err := r.Queue.Reap(t.Context())
		rt.Must(t, err)
		return r.Value(t, epochOf, thread.ID) != epoch
	})
}

// drain starts to drain a replica, and returns a channel that is closed when that has ended.
func drain(ctx context.Context, t *testing.T, r *rt.Replica) <-chan struct{} {
	t.Helper()
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.Runner.Drain(ctx)
	}()
	rt.Eventually(t, "the drain to begin", r.Runner.Draining)
	return done
}

func TestRunsTakeTheSlotsInTheOrderOfTheirCreation(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, withSlots(2))
	var runs []string
	for range 5 {
		runs = append(runs, r.NewThread(t).Start(rt.Held("A")))
	}
	const statuses = `SELECT string_agg(left(status, 1), '' ORDER BY created_at) FROM cairn.runs`
	r.Attempt(t, runs[0])
	for i, want := range []string{"rrppp", "rsrpp", "rssrp", "rsssr"} {
		attempt := r.Attempt(t, runs[i+1])
		rt.Equal(t, "statuses", r.Value(t, statuses), want)
		attempt.End(nil)
	}
}

func TestADelayedRunStartsWhenItIsDue(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	rt.Equal(t, "log", r.NewThread(t).Wait(rt.Say("A").With("after_seconds", 0.05)).Get("log").Str, "A")
	rt.Equal(t, "whether it waited", r.Value(t, `SELECT started_at >= created_at + interval '50 ms' FROM cairn.runs`), "true")
}

type unreachableSaver struct {
	checkpoints.Saver
	down *atomic.Bool
	// asked counts the looks at a saver that is down.
	asked *atomic.Int32
}

func (s unreachableSaver) Reachable() error {
	if !s.down.Load() {
		return nil
	}
	s.asked.Add(1)
	return fault.New(fault.Unavailable, "down")
}

func TestRunsStayInTheQueueWhileCheckpointsCannotBeStored(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	var asked atomic.Int32
	down.Store(true)
	r := rt.Start(t, testserver.Options{WrapSaver: func(saver checkpoints.Saver) checkpoints.Saver { return unreachableSaver{saver, &down, &asked} }})
	thread := r.NewThread(t)
	thread.Post(thread.Path+"/runs/wait", rt.Say("refused")).Want(http.StatusServiceUnavailable)
	run := thread.Start(rt.Say("A"))
	before := asked.Load()
	rt.Eventually(t, "two looks at the queue", func() bool {
		r.Queue.Announce(true, false)
		return asked.Load() >= before+2
	})
	rt.Equal(t, "runs", thread.Runs(), "pending")
	down.Store(false)
	rt.Equal(t, "log", thread.Join(run).Get("log").Str, "A")
}

func TestAnotherReplicaTakesOverFromADeadOne(t *testing.T) {
	t.Parallel()
	dead := rt.Start(t, testserver.Options{})
	thread := dead.NewThread(t)
	first := thread.Hold(rt.Held("A"))
	survivor := dead.Beside(t, testserver.Options{})
	dead.Stop()
	thread = survivor.Thread(t, thread.ID)
	queued := thread.Start(rt.Say("C"))
	rt.Equal(t, "runs before the lease runs out", thread.Runs(), "running pending")

	takeAway(t, survivor, thread)
	second := survivor.Attempt(t, first.ID)
	second.End(second.Say(t.Context(), "B"))
	rt.Equal(t, "log", thread.Join(queued).Get("log").Str, "A B C")
	rt.Equal(t, "counters", survivor.Value(t, counters, first.ID), "{2,1,0,1}")
	rt.Equal(t, "the setback", survivor.Value(t, `SELECT setbacks[1]->'error'->>'error' FROM cairn.runs WHERE run_id = $1`, first.ID), "ServerLost")
}

func TestAReplicaThatLostItsClaimChangesNothing(t *testing.T) {
	t.Parallel()
	for name, lastAct := range map[string]func(*testing.T, *rt.Attempt){
		"a write": func(t *testing.T, stale *rt.Attempt) {
			err := stale.Say(t.Context(), "stale")
			rt.Equal(t, "whether the write is fenced", errors.Is(err, checkpoints.ErrFenced), true)
			stale.End(err)
		},
		"its end": func(_ *testing.T, stale *rt.Attempt) { stale.End(nil) },
		"nothing": func(t *testing.T, stale *rt.Attempt) {
			rt.Receive(t, "the stale attempt to be stopped", stale.Stopped)
			stale.End(context.Canceled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			frozen := rt.Start(t, withSlots(1))
			thread := frozen.NewThread(t)
			stale := thread.Hold(rt.Stuck("A"))
			other := frozen.Beside(t, testserver.Options{})
			takeAway(t, other, thread)
			current := other.Attempt(t, stale.ID)
			rt.Equal(t, "whether the other replica has the run", current.Replica == other, true)

			lastAct(t, stale)
			frozen.Runner.Drain(t.Context())
			rt.Equal(t, "runs", thread.Runs(), "running")
			current.End(current.Say(t.Context(), "B"))
			rt.Equal(t, "log", thread.Join(stale.ID).Get("log").Str, "A B")
		})
	}
}

func TestADrainFinishesItsRunsAndTheirChildrenOnly(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, withSlots(1))
	running, waiting := r.NewThread(t), r.NewThread(t)
	parent := running.Hold(rt.Held("A"))
	waiting.Start(rt.Say("B"))
	drained := drain(t.Context(), t, r)

	thread := childOf(t, r, parent.ID)
	child := thread.Hold(rt.Held("child"))
	rt.Equal(t, "the grandchild's log", childOf(t, r, child.ID).Wait(rt.Say("grandchild")).Get("log").Str, "grandchild")
	child.End(nil)
	parent.End(nil)
	rt.Receive(t, "the drain", drained)
	waiting.Start(rt.Say("C"))
	rt.Equal(t, "runs", running.Runs()+", "+thread.Runs()+", "+waiting.Runs(), "success, success, pending pending")
}

func TestAHandOverCostsNoRetry(t *testing.T) {
	t.Parallel()
	noRetries := testserver.Options{Env: map[string]string{"BG_JOB_MAX_RETRIES": "0"}}
	leaving := rt.Start(t, noRetries)
	thread, cancelled := leaving.NewThread(t), leaving.NewThread(t)
	first, doomed := thread.Hold(rt.Held("A")), cancelled.Hold(rt.Held("A"))
	rt.Equal(t, "whether it will be retried", first.Request.WillRetry(), false)
	over, end := context.WithCancel(t.Context())
	end()
	leaving.Runner.Drain(over)
	rt.Equal(t, "whether it will be retried now", first.Request.WillRetry(), true)
	rt.Equal(t, "runs", thread.Runs(), "pending")
	rt.Equal(t, "status", thread.Status(), "busy")
	cancelled.Post(cancelled.Path+"/runs/"+doomed.ID+"/cancel?action=rollback", nil).Want(http.StatusAccepted)

	next := leaving.Beside(t, noRetries)
	second := next.Attempt(t, first.ID)
	second.End(second.Say(t.Context(), "B"))
	rt.Equal(t, "log", thread.Join(first.ID).Get("log").Str, "A B")
	rt.Equal(t, "counters", next.Value(t, counters, first.ID), "{2,0,0,1}")
	rt.Eventually(t, "the rollback of a run that was cancelled between attempts", func() bool { return cancelled.Runs() == "" })
	rt.Equal(t, "its log", cancelled.Log(), "")
}

func TestADrainGivesUpOnARunThatDoesNotStop(t *testing.T) {
	t.Parallel()
	clock := clockwork.NewFakeClock()
	r := rt.Start(t, testserver.Options{Clock: clock})
	thread := r.NewThread(t)
	attempt := thread.Hold(rt.Stuck("A"))
	over, end := context.WithCancel(t.Context())
	end()
	drained := drain(over, t, r)
	rt.Receive(t, "the stop", attempt.Stopped)
	rt.Eventually(t, "the drain", func() bool {
		clock.Advance(time.Second)
		select {
		case <-drained:
			return true
		default:
			return false
		}
	})
	rt.Equal(t, "runs", thread.Runs(), "running")
}

func TestChildrenHaveSlotsOfTheirOwn(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, withSlots(1))
	ended := rt.RunID(r.NewThread(t).Wait(rt.Say("A")))
	parent := r.NewThread(t).Hold(rt.Held("parent"))
	var orphans []rt.Thread
	for _, claimed := range []string{ended, uuid.NewString(), "nonsense"} {
		orphans = append(orphans, childOf(t, r, claimed))
		orphans[len(orphans)-1].Start(rt.Say("orphan"))
	}

	// Each depth has two slots for every ordinary one.
	first := childOf(t, r, parent.ID).Hold(rt.Held("child"))
	second := childOf(t, r, parent.ID).Hold(rt.Held("child"))
	third := childOf(t, r, parent.ID)
	waiting := third.Start(rt.Say("child"))
	// A RemoteGraph names its parent in the config.
	grandchild := rt.Say("grandchild").With("config", rt.Body{"configurable": rt.Body{"run_id": first.ID}})
	rt.Equal(t, "the grandchild's log", r.NewThread(t).Wait(grandchild).Get("log").Str, "grandchild")
	rt.Equal(t, "the third child", third.Runs(), "pending")
	first.End(nil)
	rt.Equal(t, "its log", third.Join(waiting).Get("log").Str, "child")
	for _, orphan := range orphans {
		rt.Equal(t, "a run without a running parent", orphan.Runs(), "pending")
	}

	second.End(nil)
	parent.End(nil)
	r.Await(t, "success", `SELECT string_agg(DISTINCT status, ' ') FROM cairn.runs`)
}

func TestAQueuedRunStartsIfAParentWaitsForItOrBehindIt(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, withSlots(1))
	parent := r.NewThread(t).Hold(rt.Held("parent"))
	bystander, joined, shared := r.NewThread(t), r.NewThread(t), r.NewThread(t)
	bystander.Start(rt.Say("A"))
	run := joined.Start(rt.Say("A"))
	shared.Start(rt.Say("A"))

	joined.Client = joined.With("X-Cairn-Parent-Run", parent.ID)
	shared.Client = joined.Client
	rt.Equal(t, "the joined run's log", joined.Join(run).Get("log").Str, "A")
	rt.Equal(t, "the log of a child behind another run", shared.Wait(rt.Say("B")).Get("log").Str, "A B")
	rt.Equal(t, "a run that nobody waits for", bystander.Runs(), "pending")
}

func TestNestingIsBoundedButAChainIsNot(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, withSlots(1))
	nest := []*rt.Attempt{r.NewThread(t).Hold(rt.Held(""))}
	for depth := range queue.MaxDepth {
		nest = append(nest, childOf(t, r, nest[depth].ID).Hold(rt.Held("")))
	}
	deepest := childOf(t, r, nest[queue.MaxDepth].ID)
	rt.Contains(t, "the refusal", deepest.Create(rt.Say("A")).Want(http.StatusUnprocessableEntity).Body, "nested only 20 deep")

	for _, ancestor := range nest[:queue.MaxDepth] {
		ancestor.End(nil)
	}
	r.Await(t, "1", `SELECT count(*) FROM cairn.runs WHERE status = 'running'`)
	rt.Equal(t, "the log of the chain's next run", deepest.Wait(rt.Say("A")).Get("log").Str, "A")
}

func TestReplicasWithDifferentGraphs(t *testing.T) {
	t.Parallel()
	full := rt.Start(t, withSlots(1))
	lacking := full.Beside(t, withSlots(1), "other")
	stateless := lacking.Client(t)
	rt.Eventually(t, "the replicas to meet", func() bool { return stateless.Get("/assistants/agent").Status == http.StatusOK })

	thread := lacking.NewThread(t)
	first := thread.Wait(rt.Say("A"))
	rt.Equal(t, "log", first.Get("log").Str, "A")
	rt.Equal(t, "the state", thread.Log(), "A")
	rt.Equal(t, "a stateless run's log", stateless.Post("/runs/wait", rt.Say("A")).OK().Get("log").Str, "A")
	rt.Equal(t, "a new assistant's graph", stateless.Post("/assistants", `{"graph_id":"agent"}`).OK().Get("graph_id").Str, "agent")
	stateless.Post("/runs", `{"assistant_id":"nobody's"}`).Want(http.StatusNotFound)
	for _, refused := range []testserver.Response{
		thread.Get("/assistants/agent/schemas"),
		thread.Do(http.MethodDelete, thread.Path+"/runs/"+rt.RunID(first), nil),
	} {
		rt.Contains(t, "the refusal", refused.Want(http.StatusServiceUnavailable).Get("detail").Str, `does not have graph "agent"`)
	}
	rt.Equal(t, "the state after the refusals", thread.Log(), "A")
	rt.Equal(t, "the newest state in the history", thread.Get(thread.Path+"/history").OK().Get("0.values.log").Str, "A")
	edited := lacking.NewThread(t)
	edited.Wait(rt.Say("A"))
	edited.Post(edited.Path+"/state", `{"values":{"log":"edit"}}`).OK()
	rt.Equal(t, "the updated state", edited.Log(), "edit")

	// The queue is served in order, so by the end of the later run the earlier one has been passed over.
	holder := full.NewThread(t).Hold(rt.Held("A"))
	queued := thread.Start(rt.Say("B"))
	parent := lacking.NewThread(t).Hold(rt.Held("A").With("assistant_id", "other"))
	rt.Equal(t, "runs while only the lacking replica was free", thread.Runs(), "success pending")
	child := childOf(t, lacking, parent.ID).Hold(rt.Held("A"))
	rt.Equal(t, "whether the full replica took a child that only it can execute", child.Replica == full, true)
	holder.End(nil)
	rt.Equal(t, "log", thread.Join(queued).Get("log").Str, "A B")
}
