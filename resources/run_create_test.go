package resources_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/resources/resourcestest"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// byClock matches what depends on the time: timestamps, and storage keys.
var byClock = regexp.MustCompile(`\d{4}-\d\d-\d\dT[^"]+|"(storage_key|Key)":\d+`)

func newResources(t testing.TB) (resourcestest.Resources, *db.DB) {
	t.Helper()
	database := testdb.New(t)
	return resourcestest.New(t, database, checkpoints.New(postgres.New(database))), database
}

func TestBothWaysToCreateARunLeaveTheSameRows(t *testing.T) {
	t.Parallel()
	cases := []struct {
		name, graph, want string
		claim             bool
		delay             float64
	}{
		{name: "started at once", claim: true, want: "running agent"},
		{name: "queued", want: "pending agent"},
		{name: "delayed", claim: true, delay: 60, want: "pending agent"},
		{name: "started on another graph's thread", graph: "other", claim: true, want: "running agent"},
		{name: "queued on another graph's thread", graph: "other", want: "pending other"},
	}
	// Each way has a database of its own, so that its rows can have the same ids.
	left := map[string][]string{}
	for way, create := range resources.CreateWays {
		r, database := newResources(t)
		for _, tc := range cases {
			id, metadata := uuid.NewSHA1(uuid.Nil, []byte(tc.name)), jsonx.Object{"topic": jsonx.Encode("rent")}
			if tc.graph != "" {
				metadata["graph_id"] = jsonx.Encode(tc.graph)
			}
			_, _, err := r.Threads.Insert(t.Context(), auth.System, resources.NewThread{ID: &id, Metadata: metadata}, 0)
			rt.Must(t, err)
			created, err := create(t.Context(), r.Runs, resources.NewRun{ID: id, ThreadID: id, RunRequest: resources.RunRequest{
				AssistantID: "agent", MultitaskStrategy: "enqueue", Input: []byte(`{"pay":1}`), AfterSeconds: tc.delay,
			}}, tc.claim)
			rt.Must(t, err)

			const joined = ` FROM cairn.runs r JOIN cairn.threads t USING (thread_id) WHERE run_id = $1`
			rt.Equal(t, way+", "+tc.name, rt.Value(t, database, `SELECT r.status || ' ' || (t.metadata->>'graph_id')`+joined, id), tc.want)
			rows := rt.Value(t, database, `SELECT json_build_array(r, t, due_at - r.created_at, lease_until - r.created_at)`+joined, id)
			left[way] = append(left[way], byClock.ReplaceAllString(rows+string(jsonx.Encode([]any{created, created.Job()})), "time"))
		}
	}
	for i, tc := range cases {
		rt.Equal(t, tc.name+", without a lock", left["unlocked"][i], left["locked"][i])
	}
}

// BenchmarkCreateRun shows what creating a run without a lock saves.
func BenchmarkCreateRun(b *testing.B) {
	for way, create := range resources.CreateWays {
		b.Run(way, func(b *testing.B) {
			r, _ := newResources(b)
			for b.Loop() {
				b.StopTimer()
				thread, err := r.Threads.Create(b.Context(), auth.System, resources.NewThread{}, nil)
				rt.Must(b, err)
				b.StartTimer()
				request := resources.RunRequest{AssistantID: "agent", MultitaskStrategy: "enqueue"}
				_, err = create(b.Context(), r.Runs, resources.NewRun{ThreadID: thread.ID, RunRequest: request}, true)
				rt.Must(b, err)
			}
		})
	}
}

// same returns the one result that all calls had.
func same(t *testing.T, results []string) string {
	t.Helper()
	if results = slices.Compact(results); len(results) != 1 {
		t.Fatalf("the results differ: %q", results)
	}
	return results[0]
}

func TestIdempotencyKeys(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	keyed := func(thread rt.Thread) testserver.Client { return thread.With("Idempotency-Key", thread.ID) }
	cases := rt.Cases{
		"a batch": func(t *testing.T, thread rt.Thread) {
			send := func(int) string {
				return keyed(thread).Post("/runs/batch", []rt.Body{rt.Say("A"), rt.Say("A")}).OK().Get("#.run_id").Raw
			}
			runs := strings.Split(strings.Trim(same(t, append(rt.Together(4, send), send(0))), "[]"), ",")
			rt.Equal(t, "different runs", len(slices.Compact(runs)), 2)
			keyed(thread).Post("/runs/batch", []rt.Body{rt.Say("A")}).Want(http.StatusUnprocessableEntity)
		},
		"a thread": func(t *testing.T, thread rt.Thread) {
			const body = `{"metadata":{"made":"once"}}`
			same(t, rt.Together(5, func(int) string { return keyed(thread).Post("/threads", body).OK().Get("thread_id").Str }))
			rt.Equal(t, "threads", strings.TrimSpace(thread.Post("/threads/count", body).OK().Body), "1")
			keyed(thread).Post("/threads", "{}").Want(http.StatusUnprocessableEntity)
		},
		"a refused request does not use up its key": func(t *testing.T, thread rt.Thread) {
			held, body := thread.Hold(rt.Held("A")).ID, rt.Say("B").With("multitask_strategy", "reject")
			keyed(thread).Post(thread.Path+"/runs/wait", body).Want(http.StatusConflict)
			thread.Cancel(held, "interrupt")
			rt.Equal(t, "log", keyed(thread).Post(thread.Path+"/runs/wait", body).OK().Get("log").Str, "A B")
		},
		"a run that was rolled back is not made again": func(_ *testing.T, thread rt.Thread) {
			thread.Client = keyed(thread)
			thread.Cancel(thread.Start(rt.Say("A").Later()), "rollback")
			thread.Create(rt.Say("A").Later()).Want(http.StatusConflict)
		},
		"a stream that joins late gets the final values": func(t *testing.T, thread rt.Thread) {
			run := keyed(thread).Post(thread.Path+"/runs", rt.Held("A")).OK().Get("run_id").Str
			r.Attempt(t, run)
			repeat := keyed(thread).Open(http.MethodPost, thread.Path+"/runs/stream", rt.Held("A"))
			thread.Cancel(run, "interrupt")
			rt.Contains(t, "the stream", repeat.ReadAll().Body, `{"log":"A"}`)
		},
		"a cancelled stateless run is not revived": func(t *testing.T, thread rt.Thread) {
			first := keyed(thread).Post("/runs", rt.Say("A").Later()).OK()
			run := first.Get("run_id").Str
			r.Thread(t, first.Get("thread_id").Str).Cancel(run, "interrupt")
			rt.Equal(t, "the repeat", keyed(thread).Post("/runs", rt.Say("A").Later()).OK().Get("[run_id,status]").Raw, `["`+run+`","interrupted"]`)
		},
		"a stateless run that was replaced is answered": func(t *testing.T, thread rt.Thread) {
			first := keyed(thread).Post("/runs", rt.Say("A").Later()).OK()
			r.Thread(t, first.Get("thread_id").Str).Wait(rt.Say("B").With("multitask_strategy", "interrupt"))
			rt.Equal(t, "the repeat's run", rt.RunID(keyed(thread).Post("/runs/wait", rt.Say("A").Later()).OK()), first.Get("run_id").Str)
		},
	}
	for _, route := range []string{"/runs", "/runs/wait", "/runs/stream"} {
		for _, stateless := range []bool{false, true} {
			cases[fmt.Sprint(route[1:], ", stateless ", stateless)] = func(t *testing.T, thread rt.Thread) {
				client, path := keyed(thread), thread.Path+route
				if stateless {
					path = route
				}
				send := func(int) string {
					response, want := client.Post(path, rt.Say("A")).OK(), `{"log":"A"}`
					if route == "/runs" {
						want = rt.RunID(response)
					}
					rt.Contains(t, "the response", response.Body, want)
					return rt.RunID(response)
				}
				run := same(t, append(rt.Together(8, send), send(0)))
				if stateless {
					thread = r.Thread(t, r.Value(t, `SELECT thread_id FROM cairn.idempotency_keys WHERE run_id = $1`, run))
					awaitGone(t, r, thread)
					rt.Equal(t, "the run of a repeat after its end", send(0), run)
				} else {
					thread.Join(run)
					rt.Equal(t, "runs", thread.Runs(), "success")
				}
				rt.Equal(t, "words said", thread.Said(), "A")
				rt.Contains(t, "the refusal of another request", client.Post(path, rt.Say("B")).Want(http.StatusUnprocessableEntity).Body, "Idempotency-Key")
			}
		}
	}
	r.OnNewThreads(t, cases)
}

// awaitGone waits until nothing is left of a stateless run's thread.
func awaitGone(t *testing.T, r *rt.Replica, thread rt.Thread) {
	t.Helper()
	rt.Eventually(t, "the thread to go", func() bool { return thread.Get(thread.Path).Status == http.StatusNotFound })
	r.Await(t, "0", `SELECT count(*) FROM cairn.checkpoint_records WHERE storage_key NOT IN (SELECT storage_key FROM cairn.threads)`)
	rt.Equal(t, "its runs", r.Value(t, `SELECT count(*) FROM cairn.runs WHERE thread_id = $1`, thread.ID), "0")
}

func TestAStatelessRunKeepsItsThreadOnlyIfAsked(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, testserver.Options{})
	client := r.Client(t)
	for _, completion := range []string{"keep", "delete"} {
		waiting := client.Open(http.MethodPost, "/runs/wait", rt.Held("A").With("on_completion", completion))
		attempt := r.Attempt(t, rt.RunID(waiting.Response))
		rt.Equal(t, "whether its graph is told", attempt.Request.Stateless, completion == "delete")
		attempt.End(nil)
		rt.Equal(t, "log", waiting.ReadAll().Get("log").Str, "A")
		if thread := r.Thread(t, attempt.Host.ThreadID.String()); completion == "keep" {
			rt.Equal(t, "the thread's log", thread.Log(), "A")
		} else {
			awaitGone(t, r, thread)
		}
	}

	waiting := client.Open(http.MethodPost, "/runs/wait", rt.Say("A").Later())
	client.Post(strings.TrimSuffix(waiting.Header.Get("Location"), "/join")+"/cancel", nil).Want(http.StatusAccepted)
	rt.Equal(t, "the result of a run that was cancelled before it started", strings.TrimSpace(waiting.ReadAll().Body), "{}")
}
