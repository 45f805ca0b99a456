package runner_test

import (
	"net/http"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestCancelAtEveryStage(t *testing.T) {
	t.Parallel()
	home := rt.Start(t, testserver.Options{})
	away := home.Beside(t, testserver.Options{APIOnly: true})
	for _, stage := range []struct {
		name string
		// reach makes a run, and returns its id once it is at the stage.
		reach func(*testing.T, rt.Thread) string
		// log is what an interrupt keeps.
		log string
	}{
		{"pending", func(_ *testing.T, thread rt.Thread) string { return thread.Start(rt.Say("B").Later()) }, "A"},
		{"before its first step", func(_ *testing.T, thread rt.Thread) string { return thread.Hold(rt.Held("")).ID }, "A"},
		{"after a step", func(_ *testing.T, thread rt.Thread) string { return thread.Hold(rt.Held("B")).ID }, "A B"},
		{"in its second attempt", func(t *testing.T, thread rt.Thread) string {
			first := thread.Hold(rt.Held("B"))
			first.End(&engines.Crash{Status: "killed"})
			return home.Attempt(t, first.ID).ID
		}, "A B"},
	} {
		for where, replica := range map[string]*rt.Replica{"here": home, "elsewhere": away} {
			for action, want := range map[string]struct{ runs, log string }{
				"interrupt": {"success interrupted", stage.log},
				"rollback":  {"success", "A"},
			} {
				t.Run(stage.name+"/"+action+" "+where, func(t *testing.T) {
					t.Parallel()
					thread := home.NewThread(t)
					thread.Wait(rt.Say("A"))
					run := stage.reach(t, thread)
					rt.Equal(t, "status before", thread.Status(), "busy")
					rt.Equal(t, "whether the run is pending", thread.Run(run).Get("status").Str == "pending", stage.name == "pending")
					replica.Thread(t, thread.ID).Cancel(run, action)

					rt.Equal(t, "runs", thread.Runs(), want.runs)
					rt.Equal(t, "status", thread.Status(), "idle")
					rt.Equal(t, "stored log", thread.Row().Get("values.log").Str, want.log)
					rt.Equal(t, "words said", thread.Said(), stage.log)
					if action == "rollback" {
						thread.Run(run).Want(http.StatusNotFound)
						rt.Equal(t, "its records", home.Value(t, `SELECT count(*) FROM cairn.checkpoint_records WHERE run_id = $1 AND kind < 3`, run), "0")
					}
					rt.Equal(t, "the next run's log", thread.Wait(rt.Say("C")).Get("log").Str, want.log+" C")
				})
			}
		}
	}
}

func TestCancel(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	r.OnNewThreads(t, rt.Cases{
		"takes effect when its notice is lost": func(t *testing.T, thread rt.Thread) {
			run := thread.Hold(rt.Held("A")).ID
			r.Exec(t, `UPDATE cairn.runs SET cancel_action = 'interrupt', cancel_reason = 'unannounced' WHERE run_id = $1`, run)
			thread.Join(run)
			rt.Equal(t, "runs", thread.Runs(), "interrupted")
		},
		"a rollback overtakes a graph that has succeeded": func(t *testing.T, thread rt.Thread) {
			thread.Wait(rt.Say("A"))
			attempt := thread.Hold(rt.Stuck("B"))
			thread.Post(thread.Path+"/runs/"+attempt.ID+"/cancel?action=rollback", nil).Want(http.StatusAccepted)
			attempt.End(nil)
			rt.Eventually(t, "the rollback", func() bool { return thread.Status() == "idle" })
			rt.Equal(t, "runs", thread.Runs(), "success")
			rt.Equal(t, "log", thread.Log(), "A")
		},
		"a rollback outranks an earlier interrupt": func(t *testing.T, thread rt.Thread) {
			attempt := thread.Hold(rt.Stuck("A"))
			for _, action := range []string{"interrupt", "rollback", "interrupt"} {
				thread.Post(thread.Path+"/runs/"+attempt.ID+"/cancel?action="+action, nil).Want(http.StatusAccepted)
				rt.Receive(t, "the stop", attempt.Stopped)
			}
			attempt.End(engines.ErrStopped)
			rt.Eventually(t, "the rollback", func() bool { return thread.Status() == "idle" })
			rt.Equal(t, "runs", thread.Runs(), "")
		},
		"a rollback of the first run leaves an empty thread": func(t *testing.T, thread rt.Thread) {
			thread.Cancel(thread.Hold(rt.Held("A")).ID, "rollback")
			rt.Equal(t, "checkpoints", thread.Get(thread.Path+"/history").OK().Get("#").Int(), 0)
			rt.Equal(t, "values", len(thread.Row().Get("values").Map()), 0)
		},
		"a rollback that cannot be done ends the run": func(t *testing.T, thread rt.Thread) {
			earlier := rt.RunID(thread.Wait(rt.Say("A")))
			run := thread.Hold(rt.Held("B")).ID
			r.Exec(t, `UPDATE cairn.checkpoint_records SET data = '\x00ff' WHERE kind = 1 AND run_id = $1`, earlier)
			thread.Cancel(run, "rollback")
			rt.Equal(t, "the run", thread.Run(run).Get("[status,attempt,error.error]").Raw, `["error",1,"DamagedState"]`)
			thread.Do(http.MethodDelete, thread.Path, nil).Want(http.StatusNoContent)
		},
		"is refused for a run that has ended or is unknown": func(t *testing.T, thread rt.Thread) {
			run := rt.RunID(thread.Wait(rt.Say("A")))
			thread.Post(thread.Path+"/runs/"+run+"/cancel?action=rollback", nil).Refused(http.StatusNotFound, "already ended")
			thread.Post(thread.Path+"/runs/"+uuid.NewString()+"/cancel", nil).Want(http.StatusNotFound)
			rt.Equal(t, "runs", thread.Runs(), "success")
		},
		"records its reason": func(t *testing.T, thread rt.Thread) {
			run := thread.Hold(rt.Held("A")).ID
			cancel := thread.Path + "/runs/" + run + "/cancel?reason=taken"
			thread.Post(cancel+"&action=rollback", nil).Want(http.StatusUnprocessableEntity)
			thread.Post(cancel+"&wait=1", nil).Want(http.StatusNoContent)
			rt.Equal(t, "the reason's start", thread.Run(run).Get("cancel_reason").Str[:6], "taken:")
		},
		"deleting the thread stops its run": func(t *testing.T, thread rt.Thread) {
			attempt := thread.Hold(rt.Held("A"))
			key := r.Value(t, `SELECT storage_key FROM cairn.threads WHERE thread_id = $1`, thread.ID)
			thread.Do(http.MethodDelete, thread.Path, nil).Want(http.StatusNoContent)
			rt.Receive(t, "the stop", attempt.Stopped)
			r.Await(t, "0", `SELECT count(*) FROM cairn.checkpoint_records WHERE storage_key::text = $1`, key)
			thread.Run(attempt.ID).Want(http.StatusNotFound)
			rt.Equal(t, "the log of a new thread with its id", thread.Wait(rt.Say("B").With("if_not_exists", "create")).Get("log").Str, "B")
		},
		"deleting an assistant interrupts its runs": func(t *testing.T, thread rt.Thread) {
			assistant := thread.Post("/assistants", `{"graph_id":"agent"}`).OK().Get("assistant_id").Str
			thread.Hold(rt.Held("A").With("assistant_id", assistant))
			thread.Start(rt.Say("B").With("assistant_id", assistant))
			other := thread.Start(rt.Say("C"))
			thread.Do(http.MethodDelete, "/assistants/"+assistant, nil).Want(http.StatusNoContent)
			rt.Equal(t, "log", thread.Join(other).Get("log").Str, "A C")
			rt.Equal(t, "runs", thread.Runs(), "interrupted interrupted success")
		},
	})
}

func TestCancelOfManyRuns(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	one, other := r.NewThread(t), r.NewThread(t)
	one.Hold(rt.Held("A"))
	other.Hold(rt.Held("A"))
	named := one.Start(rt.Say("B"))
	other.Start(rt.Say("B"))
	runs := func() string { return one.Runs() + ", " + other.Runs() }

	one.Post("/runs/cancel", rt.Body{"thread_id": one.ID, "run_ids": []string{named}}).Want(http.StatusNoContent)
	rt.Equal(t, "runs", runs(), "running interrupted, running pending")
	one.Post("/runs/cancel", `{"status":"pending"}`).Want(http.StatusNoContent)
	rt.Equal(t, "runs", runs(), "running interrupted, running interrupted")
	one.Post("/runs/cancel", `{"status":"all"}`).Want(http.StatusNoContent)
	rt.Eventually(t, "all runs to stop", func() bool { return runs() == "interrupted interrupted, interrupted interrupted" })
	one.Post("/runs/cancel", `{}`).Want(http.StatusUnprocessableEntity)
}
