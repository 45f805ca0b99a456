package resources_test

import (
	"net/http"
	"testing"

	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestAThreadHasTheGraphThatWroteIt(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	other := func(body rt.Body) rt.Body { return body.With("assistant_id", "other") }
	graphOf := func(thread rt.Thread) string { return thread.Row().Get("metadata.graph_id").Str }
	deleteRun := func(thread rt.Thread, run string) {
		thread.Do(http.MethodDelete, thread.Path+"/runs/"+run, nil).Want(http.StatusNoContent)
	}
	// leavesNoTrace returns a case in which act must leave a paused thread of "agent" as it found it.
	leavesNoTrace := func(act func(*testing.T, rt.Thread)) func(*testing.T, rt.Thread) {
		return func(t *testing.T, thread rt.Thread) {
			view := func() string {
				return thread.Row().Get("[metadata,status,values,interrupts]").Raw + thread.State().Body
			}
			thread.Pause("A")
			before := view()
			act(t, thread)
			rt.Equal(t, "the thread", view(), before)
		}
	}
	neverStarted := func(action string) func(*testing.T, rt.Thread) {
		return leavesNoTrace(func(t *testing.T, thread rt.Thread) {
			before := thread.State().Body
			run := thread.Start(other(rt.Say("B")).Later())
			rt.Equal(t, "the state while it waits", thread.State().Body, before)
			thread.Cancel(run, action)
		})
	}
	deleted := func(order ...int) func(*testing.T, rt.Thread) {
		return leavesNoTrace(func(t *testing.T, thread rt.Thread) {
			runs := []string{rt.RunID(thread.Wait(other(rt.Say("B")))), rt.RunID(thread.Wait(other(rt.Say("C"))))}
			for _, i := range order {
				rt.Equal(t, "graph", graphOf(thread), "other")
				deleteRun(thread, runs[i])
			}
		})
	}
	r.OnNewThreads(t, rt.Cases{
		"a run is interrupted before it starts": neverStarted("interrupt"),
		"a run is rolled back before it starts": neverStarted("rollback"),
		"runs are deleted in their order":       deleted(0, 1),
		"runs are deleted in reverse":           deleted(1, 0),
		"a started run is rolled back": leavesNoTrace(func(t *testing.T, thread rt.Thread) {
			run := thread.Hold(other(rt.Held("B"))).ID
			rt.Equal(t, "graph", graphOf(thread), "other")
			thread.Cancel(run, "rollback")
		}),
		"a run is refused": leavesNoTrace(func(_ *testing.T, thread rt.Thread) {
			attempt, refusal := thread.Hold(other(rt.Held(""))), enginetest.Raise("UnknownInterruptError", "no")
			refusal.Refused = true
			attempt.End(refusal)
			thread.Join(attempt.ID)
		}),
		"an empty thread has its run's graph until that is rolled back": func(t *testing.T, thread rt.Thread) {
			thread.Start(rt.Say("A").Later())
			rt.Equal(t, "graph", graphOf(thread), "agent")
			run := thread.Start(other(rt.Say("A")).Later().With("multitask_strategy", "rollback"))
			rt.Equal(t, "graph", graphOf(thread), "other")
			thread.Cancel(run, "rollback")
			rt.Equal(t, "metadata", thread.Row().Get("metadata").Raw, "{}")
		},
		"the run that started last decides": func(t *testing.T, thread rt.Thread) {
			first, second := thread.Start(rt.Say("A").Later()), thread.Start(rt.Say("A").Later())
			thread.Wait(other(rt.Say("B")))
			thread.Cancel(first, "rollback")
			rt.Equal(t, "graph", graphOf(thread), "other")
			thread.MakeDue(second)
			thread.Join(second)
			rt.Equal(t, "graph", graphOf(thread), "agent")
		},
		"deleting a run leaves the graph of a later update": func(t *testing.T, thread rt.Thread) {
			thread.Pause("A")
			run := rt.RunID(thread.Wait(other(rt.Say("B"))))
			thread.Post(thread.Path+"/state", `{"values":{"log":"edit"}}`).OK()
			deleteRun(thread, run)
			rt.Equal(t, "graph", graphOf(thread), "other")
		},
	})
}
