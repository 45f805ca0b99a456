package resources_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

var strategies = []string{"enqueue", "interrupt", "rollback", "reject"}

func answer(body rt.Body, resume any) rt.Body { return body.With("command", rt.Body{"resume": resume}) }

func TestMultitaskStrategies(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	replicas := []*rt.Replica{r, r.Beside(t, testserver.Options{})}
	replacing := func(strategy, log, runs string) func(*testing.T, rt.Thread) {
		return func(t *testing.T, thread rt.Thread) {
			thread.Wait(rt.Say("A"))
			thread.Hold(rt.Held("held"))
			thread.Start(rt.Say("queued"))
			rt.Equal(t, "log", replicas[1].Thread(t, thread.ID).Wait(rt.Say("B").With("multitask_strategy", strategy)).Get("log").Str, log)
			rt.Equal(t, "runs", thread.Runs(), runs)
		}
	}
	r.OnNewThreads(t, rt.Cases{
		"interrupt keeps the finished steps": replacing("interrupt", "A held B", "success interrupted interrupted success"),
		"rollback removes the earlier runs":  replacing("rollback", "A B", "success success"),
		"enqueue runs in order": func(t *testing.T, thread rt.Thread) {
			held := thread.Hold(rt.Held("held"))
			thread.Start(rt.Say("A"))
			last := thread.Start(rt.Say("B"))
			rt.Equal(t, "runs", thread.Runs(), "running pending pending")
			rt.Equal(t, "status", thread.Status(), "busy")
			held.End(nil)
			rt.Equal(t, "log", thread.Join(last).Get("log").Str, "held A B")
			rt.Equal(t, "status", thread.Status(), "idle")
		},
		"simultaneous runs lose no turn": func(t *testing.T, thread rt.Thread) {
			logs := rt.Together(8, func(i int) string { return replicas[i%2].Thread(t, thread.ID).Wait(rt.Say("A")).Get("log").Str })
			for i, log := range logs {
				rt.Equal(t, "log", log, strings.Repeat("A ", i)+"A")
			}
			rt.Equal(t, "words said", thread.Said(), logs[7])
		},
		"reject admits one of many": func(t *testing.T, thread rt.Thread) {
			statuses := rt.Together(6, func(i int) string {
				return fmt.Sprint(replicas[i%2].Thread(t, thread.ID).Create(rt.Held("A").With("multitask_strategy", "reject")).Status)
			})
			rt.Equal(t, "statuses", fmt.Sprint(statuses), "[200 409 409 409 409 409]")
			run := thread.Get(thread.Path + "/runs").Get("0.run_id").Str
			r.Attempt(t, run).End(nil)
			rt.Equal(t, "log", thread.Join(run).Get("log").Str, "A")
			rt.Equal(t, "runs", thread.Runs(), "success")
		},
		"a second click is the first": func(t *testing.T, thread rt.Thread) {
			run := same(t, rt.Together(6, func(i int) string {
				return thread.Start(answer(rt.Held("A"), "yes").With("multitask_strategy", strategies[i%3]))
			}))
			rt.Contains(t, "the refusal of another answer", thread.Create(answer(rt.Say("B"), "ok")).Want(http.StatusConflict).Body, run)
			r.Attempt(t, run).End(nil)
			thread.Join(run)
			rt.Equal(t, "runs", thread.Runs(), "success")
		},
		"a late answer does not stop the answer to a later question": func(t *testing.T, thread rt.Thread) {
			earlier, later := strings.Repeat("a", 32), strings.Repeat("b", 32)
			current := thread.Start(answer(rt.Say("A"), rt.Body{later: "yes"}).Later())
			for _, strategy := range []string{"interrupt", "rollback"} {
				thread.Create(answer(rt.Say("B"), rt.Body{earlier: "yes"}).With("multitask_strategy", strategy)).Want(http.StatusConflict)
			}
			rt.Equal(t, "runs", thread.Runs()+" "+thread.Run(current).Get("status").Str, "pending pending")
			thread.Wait(answer(rt.Say("C"), rt.Body{later: "no"}).With("multitask_strategy", "interrupt"))
			rt.Equal(t, "runs after another answer to the same question", thread.Runs(), "interrupted success")
		},
	})
}

func TestIfCheckpointID(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	replicas := []*rt.Replica{r, r.Beside(t, testserver.Options{})}
	at := func(head string, body rt.Body) rt.Body { return body.With("if_checkpoint_id", head) }
	refused := func(t *testing.T, response testserver.Response, status int) {
		t.Helper()
		rt.Equal(t, "the refusal's subject", strings.Split(response.Want(status).Get("detail").Str, ":")[0], "if_checkpoint_id")
	}
	r.OnNewThreads(t, rt.Cases{
		"a stale request writes nothing": func(t *testing.T, thread rt.Thread) {
			thread.Wait(rt.Say("A"))
			seen := thread.Head()
			thread.Wait(at(seen, rt.Say("B")))
			before := thread.Row().Body + thread.Runs()
			for _, route := range []string{"/runs", "/runs/wait", "/runs/stream"} {
				refused(t, thread.Post(thread.Path+route, at(seen, rt.Say("C"))), http.StatusConflict)
			}
			refused(t, thread.Post(thread.Path+"/state", at(seen, rt.Body{"values": rt.Body{"log": "edit"}})), http.StatusConflict)
			rt.Equal(t, "the thread", thread.Row().Body+thread.Runs(), before)
		},
		"a run in progress is neither followed nor stopped": func(t *testing.T, thread rt.Thread) {
			held := thread.Hold(rt.Held("A"))
			for _, strategy := range strategies {
				refused(t, thread.Create(at(thread.Head(), rt.Say("B")).With("multitask_strategy", strategy)), http.StatusConflict)
			}
			held.End(nil)
			rt.Equal(t, "log", thread.Join(held.ID).Get("log").Str, "A")
			rt.Equal(t, "runs", thread.Runs(), "success")
		},
		"a run that is due later is no obstacle": func(t *testing.T, thread rt.Thread) {
			thread.Pause("A")
			thread.Start(rt.Say("reminder").Later())
			yes := at(thread.Head(), answer(rt.Say("B"), "yes"))
			refused(t, thread.Create(yes.With("after_seconds", 7200)), http.StatusConflict)
			rt.Equal(t, "log", thread.Wait(yes).Get("log").Str, "A B")
		},
		"a delayed run checks again as it starts": func(t *testing.T, thread rt.Thread) {
			thread.Pause("A")
			first, second := thread.Start(at(thread.Head(), rt.Say("B")).Later()), thread.Start(at(thread.Head(), rt.Say("C")).With("after_seconds", 1800))
			thread.MakeDue(first)
			rt.Equal(t, "the first run's log", thread.Join(first).Get("log").Str, "A B")
			thread.MakeDue(second)
			rt.Equal(t, "the second's error", thread.Join(second).Get("__error__.error").Str, "StaleCheckpointError")
			rt.Equal(t, "the thread", thread.Row().Get("[status,values.log]").Raw, `["idle","A B"]`)
		},
		"a retry is not stopped by its own checkpoints": func(t *testing.T, thread rt.Thread) {
			first := thread.Hold(at("", rt.Held("A")))
			first.End(&engines.Crash{})
			r.Attempt(t, first.ID).End(nil)
			rt.Equal(t, "log", thread.Join(first.ID).Get("log").Str, "A")
		},
		"the empty string stands for a thread without checkpoints": func(t *testing.T, thread rt.Thread) {
			refused(t, thread.Create(at(uuid.NewString(), rt.Say("A"))), http.StatusConflict)
			thread.Wait(at("", rt.Say("A")))
			refused(t, thread.Create(at("", rt.Say("A"))), http.StatusConflict)

			missing, body := r.Thread(t, uuid.NewString()), rt.Say("A").With("if_not_exists", "create")
			refused(t, missing.Create(at(thread.Head(), body)), http.StatusConflict)
			missing.Get(missing.Path).Want(http.StatusNotFound)
			missing.Start(at("", body))
		},
		"the head counts, and not an outdated stored state": func(t *testing.T, thread rt.Thread) {
			thread.Wait(rt.Say("A"))
			old, stored := thread.Head(), r.Value(t, `SELECT encode(state, 'hex') FROM cairn.threads WHERE thread_id = $1`, thread.ID)
			thread.Wait(rt.Say("B"))
			r.Exec(t, `UPDATE cairn.threads SET state = decode($1, 'hex'), state_epoch = 1 WHERE thread_id = $2`, stored, thread.ID)
			refused(t, thread.Create(at(old, rt.Say("C"))), http.StatusConflict)
			thread.Start(at(thread.Head(), rt.Say("C")))
		},
		"a repeated key gets its first result": func(t *testing.T, thread rt.Thread) {
			thread.Pause("A")
			yes := at(thread.Head(), answer(rt.Say("B"), "yes"))
			thread.Client = thread.With("Idempotency-Key", "click")
			first := thread.Wait(yes)
			rt.Equal(t, "the repeat's result", strings.TrimSpace(thread.Wait(yes).Body), strings.TrimSpace(first.Body))
			rt.Equal(t, "words said", thread.Said(), "A B")
		},
		"batches and commands take it": func(t *testing.T, thread rt.Thread) {
			thread.Wait(rt.Say("A"))
			other, stale := r.NewThread(t), at("", rt.Say("B"))
			thread.Post("/runs/batch", []rt.Body{rt.Say("B").With("thread_id", other.ID), stale.With("thread_id", thread.ID)}).Want(http.StatusConflict)
			command := thread.Post(thread.Path+"/commands", rt.Body{"id": 1, "method": "run.start", "params": stale})
			rt.Equal(t, "the refusal's subject", strings.Split(command.Get("message").Str, ":")[0], "if_checkpoint_id")
			rt.Equal(t, "runs", thread.Runs()+","+other.Runs(), "success,")
		},
		"stateless runs and crons refuse it": func(t *testing.T, thread rt.Thread) {
			yearly := rt.Say("A").With("schedule", "@yearly")
			cron := thread.Post(thread.Path+"/runs/crons", yearly).OK().Get("cron_id").Str
			refused(t, thread.Post("/runs", at("", rt.Say("A"))), http.StatusUnprocessableEntity)
			refused(t, thread.Post(thread.Path+"/runs/crons", at("", yearly)), http.StatusUnprocessableEntity)
			refused(t, thread.Do(http.MethodPatch, "/runs/crons/"+cron, at("", rt.Say("A"))), http.StatusUnprocessableEntity)
		},
		"one of several racing requests wins across replicas": func(t *testing.T, thread rt.Thread) {
			bodies := map[string]rt.Body{"/runs": answer(rt.Say("B"), "yes"), "/state": {"values": rt.Body{"note": "edit"}}}
			for _, routes := range [][2]string{{"/runs", "/runs"}, {"/state", "/state"}, {"/runs", "/state"}} {
				thread.Pause("A")
				seen := thread.Head()
				statuses := rt.Together(4, func(i int) string {
					return fmt.Sprint(replicas[i%2].Client(t).Post(thread.Path+routes[i/2], at(seen, bodies[routes[i/2]])).Status)
				})
				rt.Equal(t, fmt.Sprint("statuses of ", routes), fmt.Sprint(statuses), "[200 409 409 409]")
			}
		},
	})
}
