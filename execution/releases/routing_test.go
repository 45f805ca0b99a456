package releases_test

import (
	"context"
	"maps"
	"net/http"
	"testing"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/jsonx"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func named(release string) testserver.Options {
	return testserver.Options{Env: map[string]string{"CAIRN_RELEASE": release}}
}

// deploy starts a replica beside others, and returns once all of them have heard of it.
func deploy(t *testing.T, options testserver.Options, others ...*rt.Replica) *rt.Replica {
	t.Helper()
	started := others[0].Beside(t, options)
	for _, other := range others {
		rt.Must(t, other.Graphs.Share(t.Context()))
	}
	return started
}

// stop ends a replica as a deploy does.
func stop(t *testing.T, replica *rt.Replica) {
	t.Helper()
	now, cancel := context.WithCancel(t.Context())
	cancel()
	replica.Runner.Drain(now)
	replica.Stop()
}

var answer = rt.Body{"assistant_id": "agent", "command": map[string]any{"resume": "yes"}}

// ranOn makes a run through a replica, and returns the release that executed it.
func ranOn(t *testing.T, through *rt.Replica, thread rt.Thread, body rt.Body) string {
	t.Helper()
	thread = through.Thread(t, thread.ID)
	return thread.Run(rt.RunID(thread.Wait(body))).OK().Get("release").Str
}

func use(t *testing.T, through *rt.Replica, release string) {
	t.Helper()
	through.Client(t).Post("/releases/use", map[string]any{"release": release}).OK()
}

func TestAnAnswerGoesToTheReleaseThatAskedWhileItLives(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	first, second, unrecorded := v1.NewThread(t), v1.NewThread(t), v1.NewThread(t)
	for _, thread := range []rt.Thread{first, second, unrecorded} {
		thread.Pause("ask")
	}
	v1.Exec(t, `UPDATE cairn.threads SET release = NULL WHERE thread_id = $1`, unrecorded.ID)
	v2 := deploy(t, named("v2"), v1)
	v3 := deploy(t, named("v3"), v1, v2)
	use(t, v3, "v2")

	rt.Equal(t, "the answer", ranOn(t, v2, first, answer), "v1")
	rt.Equal(t, "the answer to a thread from before releases", ranOn(t, v2, unrecorded, answer), "v1")
	rt.Equal(t, "the next input", ranOn(t, v1, first, rt.Say("more")), "v2")
	stop(t, v1)
	rt.Equal(t, "the answer after the stop", ranOn(t, v3, second, answer), "v2")
	// That run made no checkpoint, and the thread still waits.
	use(t, v3, "v3")
	rt.Equal(t, "the answer after that", ranOn(t, v3, second, answer), "v2")
}

func TestNewInputNeverGoesBackUnlessThatIsChosen(t *testing.T) {
	t.Parallel()
	oneSlot := func(release string) testserver.Options {
		options := named(release)
		options.Env["N_JOBS_PER_WORKER"] = "1"
		return options
	}
	v1 := rt.Start(t, oneSlot("v1"))
	thread, behind := v1.NewThread(t), v1.NewThread(t)
	behind.Wait(rt.Say("one"))
	busy := v1.NewThread(t).Hold(rt.Held(""))
	v2 := deploy(t, oneSlot("v2"), v1)
	rt.Equal(t, "while v1 is full", ranOn(t, v1, thread, rt.Say("one")), "v2")

	blocker := v1.NewThread(t).Hold(rt.Held(""))
	busy.End(nil)
	queued := thread.Start(rt.Say("two"))
	rt.Equal(t, "a thread that v2 has not touched", ranOn(t, v2, behind, rt.Say("two")), "v1")
	thread.Run(queued).OK().Has(`{"status": "pending", "release": null}`)
	blocker.End(nil)
	thread.Join(queued)
	thread.Run(queued).OK().Has(`{"release": "v2"}`)

	use(t, v2, "v1")
	rt.Equal(t, "after going back", ranOn(t, v2, thread, rt.Say("three")), "v1")
	rt.Equal(t, "the checkpoint's release", thread.State().Get("metadata.cairn_release").Str, "v1")
	stop(t, v1)
	rt.Equal(t, "once the chosen release has stopped", ranOn(t, v2, thread, rt.Say("four")), "v2")
}

func TestARunIsHandedOverWithinItsReleaseFirst(t *testing.T) {
	t.Parallel()
	first := rt.Start(t, named("v1"))
	thread := first.NewThread(t)
	run := thread.Hold(rt.Held("one")).ID
	second := deploy(t, named("v1"), first)
	v2 := deploy(t, named("v2"), first, second)
	use(t, v2, "v2")

	stop(t, first)
	rt.Equal(t, "the second attempt's replica", v2.Attempt(t, run).Replica, second)
	stop(t, second)
	last := v2.Attempt(t, run)
	rt.Equal(t, "the third attempt's replica", last.Replica, v2)
	last.End(nil)
	thread = v2.Thread(t, thread.ID)
	thread.Join(run)
	thread.Run(run).OK().Has(`{"status": "success", "release": "v2"}`)
}

func TestARunLeavesItsReleaseOnlyForAGraphThatItLacks(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"), "agent")
	v2 := deploy(t, named("v2"), v1)
	use(t, v1, "v1")
	rt.Equal(t, "a new graph", ranOn(t, v1, v1.NewThread(t), rt.Say("one").With("assistant_id", "other")), "v2")
	rt.Equal(t, "an old graph", ranOn(t, v2, v1.NewThread(t), rt.Say("one")), "v1")
}

func TestARollbackGivesAThreadItsReleaseBack(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	thread := v1.NewThread(t)
	thread.Pause("ask")
	v2 := deploy(t, named("v2"), v1)
	use(t, v2, "v2")
	attempt := thread.Hold(rt.Held("mistake"))
	rt.Equal(t, "new input's replica", attempt.Replica, v2)
	thread.Cancel(attempt.ID, "rollback")
	rt.Equal(t, "the answer", ranOn(t, v2, thread, answer), "v1")

	copied := v2.Thread(t, thread.Post(thread.Path+"/copy", nil).OK().Get("thread_id").Str)
	rt.Equal(t, "a copy's answer", ranOn(t, v2, copied, answer), "v1")
}

func TestARampPicksByThread(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	v2 := deploy(t, named("v2"), v1)
	threads := make([]rt.Thread, 40)
	for i := range threads {
		threads[i] = v1.NewThread(t)
	}
	ramped := func(percent int, through *rt.Replica) map[string]bool {
		through.Client(t).Post("/releases/ramp", map[string]any{"release": "v2", "percent": percent}).OK().Has(`{"release": "v1"}`)
		onV2 := map[string]bool{}
		for _, thread := range threads {
			if ranOn(t, through, thread, rt.Say("word")) == "v2" {
				onV2[thread.ID] = true
			}
		}
		return onV2
	}
	rt.Equal(t, "threads at 0%", len(ramped(0, v2)), 0)
	half := ramped(50, v1)
	if len(half) == 0 || len(half) == len(threads) || !maps.Equal(half, ramped(50, v2)) {
		t.Errorf("%d of %d threads were ramped at 50%%, or they were others the second time", len(half), len(threads))
	}
	more := ramped(75, v1)
	for id := range half {
		rt.Equal(t, "a ramped thread stays ramped", more[id], true)
	}
	rt.Equal(t, "threads at 100%", len(ramped(100, v1)), len(threads))
}

func TestAReplicaThatTakesNoRunsHoldsNoWork(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	thread := v1.NewThread(t)
	thread.Pause("ask")
	apiOnly := named("v1")
	apiOnly.APIOnly = true
	api := deploy(t, apiOnly, v1)
	deploy(t, named("v2"), v1, api)
	stop(t, v1)
	rt.Equal(t, "the answer", ranOn(t, api, thread, answer), "v2")
	api.Client(t).Post("/releases/use", `{"release": "v1"}`).Refused(http.StatusNotFound, `no replica of release "v1" takes runs; start one, or choose from: v2`)
}

func TestASilentReleaseKeepsItsWorkUntilItsLeaseEnds(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	thread := v1.NewThread(t)
	thread.Pause("ask")
	v2 := deploy(t, named("v2"), v1)
	stop(t, v1)
	v2.Exec(t, `INSERT INTO cairn.replicas (replica_id, graph_ids, expires_at, release) VALUES (gen_random_uuid(), '{agent}', now() + '1 hour', 'v1')`)
	thread = v2.Thread(t, thread.ID)
	run := thread.Start(answer)
	history := make(chan testserver.Response)
	go func() { history <- thread.Get(thread.Path + "/history") }()
	v2.Await(t, "1", `SELECT count(*) FROM cairn.relayed_calls`)
	v2.NewThread(t).Wait(rt.Say("past it"))
	thread.Run(run).OK().Has(`{"status": "pending"}`)

	v2.Exec(t, `UPDATE cairn.replicas SET expires_at = now() WHERE release = 'v1'`)
	thread.Join(run)
	thread.Run(run).OK().Has(`{"release": "v2"}`)
	rt.Equal(t, "states in the history", rt.Receive(t, "the history", history).OK().Get("#").Int(), 2)
}

func TestARunStaysWithAStoppingReplicaIfTheNextReleaseLacksItsNode(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	fits, misfit := v1.NewThread(t).Hold(rt.Held("one")), v1.NewThread(t).Hold(rt.Held("one"))
	v2 := deploy(t, named("v2"), v1)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		v1.Runner.Drain(t.Context())
	}()

	rt.Must(t, misfit.Step(t.Context(), jsonx.Object{enginetest.LostNode: jsonx.Encode(true)}))
	for attempt, want := range map[*rt.Attempt]*rt.Replica{fits: v2, misfit: v1} {
		rt.Receive(t, "the request to hand over", attempt.Request.HandOver)
		attempt.End(engines.ErrHandedOver)
		next := v2.Attempt(t, attempt.ID)
		rt.Equal(t, "the replica that goes on", next.Replica, want)
		rt.Equal(t, "whether it knows of the first steps", engines.MovedHead(next.Request.Earlier) && !next.Host.Empty, true)
		next.End(nil)
	}
	rt.Receive(t, "the drain", drained)
	v2.Await(t, "v1 v2", `SELECT string_agg(release, ' ' ORDER BY release) FROM cairn.runs WHERE status = 'success'`)
}

func TestOnlyAPausedThreadStaysWithItsRelease(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	paused, idle, failed := v1.NewThread(t), v1.NewThread(t), v1.NewThread(t)
	paused.Pause("ask")
	idle.Wait(rt.Say("one"))
	failed.Hold(rt.Held("one")).End(enginetest.Raise("ValueError", "a bug"))
	v1.Await(t, "1", `SELECT count(*) FROM cairn.runs WHERE status = 'error'`)
	use(t, deploy(t, named("v2"), v1), "v2")

	rt.Equal(t, "a failed thread's next try", ranOn(t, v1, failed, rt.Body{"assistant_id": "agent"}), "v2")
	for want, thread := range map[string]rt.Thread{"v1": paused, "v2": idle} {
		thread.Post(thread.Path+"/state", `{"values": {"n": 1}}`).OK()
		rt.Equal(t, "the update's release", thread.State().Get("metadata.cairn_release").Str, want)
	}
}

func TestTheChosenReleaseSeedsAThread(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	v2 := deploy(t, named("v2"), v1)
	use(t, v2, "v1")
	seed := func(values string) testserver.Response {
		return v2.Client(t).Post("/threads", `{"metadata": {"graph_id": "agent"}, "supersteps": [{"updates": [{"as_node": "a", "values": `+values+`}]}]}`)
	}
	seed(`[1]`).Refused(http.StatusUnprocessableEntity, "supersteps: the graph refused")
	rt.Equal(t, "threads after a refusal", v2.Value(t, `SELECT count(*) FROM cairn.threads`), "0")
	thread := v2.Thread(t, seed(`{"n": 1}`).OK().Has(`{"values": {"n": 1}}`).Get("thread_id").Str)
	rt.Equal(t, "the checkpoint's release", thread.State().Get("metadata.cairn_release").Str, "v1")
}
