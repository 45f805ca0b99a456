package queue_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/resources/resourcestest"
)

func TestMain(m *testing.M) { testserver.Main(m) }

// scene is a queue that only its test takes runs from.
type scene struct {
	resourcestest.Resources
	t     testing.TB
	db    *db.DB
	saver checkpoints.Saver
}

func newScene(t testing.TB) *scene {
	t.Helper()
	database := testdb.New(t)
	saver := checkpoints.New(postgres.New(database))
	s := &scene{resourcestest.New(t, database, saver), t, database, saver}
	s.Starter.NoSlots.Store(true)
	return s
}

func (s *scene) thread() uuid.UUID {
	s.t.Helper()
	thread, err := s.Threads.Create(s.t.Context(), auth.System, resources.NewThread{}, nil)
	rt.Must(s.t, err)
	return thread.ID
}

func newRun(thread uuid.UUID, name string) resources.NewRun {
	return resources.NewRun{ThreadID: thread, RunRequest: resources.RunRequest{
		AssistantID: "agent", MultitaskStrategy: "enqueue", Metadata: jsonx.Object{"name": jsonx.Encode(name)},
	}}
}

func (s *scene) add(request resources.NewRun) execution.Run {
	s.t.Helper()
	created, err := s.Runs.Create(s.t.Context(), auth.System, request)
	rt.Must(s.t, err)
	return created[0].Run
}

// claim returns the jobs by the names of their runs.
func (s *scene) claim(request queue.ClaimRequest) map[string]queue.Job {
	s.t.Helper()
	claimed, err := s.Queue.ClaimRuns(s.t.Context(), request)
	rt.Must(s.t, err)
	jobs := map[string]queue.Job{}
	for _, job := range claimed {
		jobs[job.Run.Metadata.Text("name")] = job
	}
	return jobs
}

func upTo(limit int) queue.ClaimRequest {
	return queue.ClaimRequest{Limit: limit, Graphs: []string{"agent"}, RemoteGraphs: []string{}, Release: resourcestest.Release}
}

func names(jobs map[string]queue.Job) string {
	return strings.Join(slices.Sorted(maps.Keys(jobs)), " ")
}

func (s *scene) finish(job queue.Job) {
	s.t.Helper()
	_, err := s.Queue.Finish(s.t.Context(), job, queue.Ending{Status: execution.RunSuccess, Result: []byte("{}")})
	rt.Must(s.t, err)
}

func (s *scene) exec(statement string, args ...any) {
	s.t.Helper()
	_, err := s.db.Exec(s.t.Context(), statement, args...)
	rt.Must(s.t, err)
}

func (s *scene) expect(want, query string) {
	s.t.Helper()
	rt.Equal(s.t, query, rt.Value(s.t, s.db, query), want)
}

func TestClaimsTakeTheOldestRunOfEachFreeThread(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	a, b, c := s.thread(), s.thread(), s.thread()
	delayed := newRun(c, "delayed")
	delayed.AfterSeconds = 3600
	for _, request := range []resources.NewRun{delayed, newRun(b, "b1"), newRun(b, "b2"), newRun(a, "a1"), newRun(c, "c1"), newRun(b, "b3")} {
		s.add(request)
	}
	first := s.claim(upTo(2))
	rt.Equal(t, "the first claim", names(first), "a1 b1")
	rt.Equal(t, "the second", names(s.claim(upTo(10))), "c1")
	rt.Equal(t, "a claim while all threads are taken", names(s.claim(upTo(10))), "")
	backlog, err := s.Queue.Backlog(t.Context())
	rt.Must(t, err)
	rt.Equal(t, "due, scheduled and running", [3]int{backlog.Due, backlog.Scheduled, backlog.Running}, [3]int{2, 1, 3})

	rt.Must(t, s.Queue.Requeue(t.Context(), first["b1"], queue.Retry{}))
	again := s.claim(upTo(10))
	rt.Equal(t, "the claim after a run came back", names(again), "b1")
	rt.Equal(t, "its previous epoch", again["b1"].PreviousEpoch, first["b1"].Epoch)
	s.finish(again["b1"])
	rt.Equal(t, "the claim after its end", names(s.claim(upTo(10))), "b2")
}

func TestConcurrentClaimsShareNoThread(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var want []string
	for i := range 10 {
		thread := s.thread()
		want = append(want, fmt.Sprint(i))
		s.add(newRun(thread, want[i]))
		s.add(newRun(thread, "second"))
	}
	claimed := strings.Fields(strings.Join(rt.Together(6, func(int) string { return names(s.claim(upTo(3))) }), " "))
	// A claim skips what another has locked, so some runs may be left.
	claimed = append(claimed, strings.Fields(names(s.claim(upTo(20))))...)
	slices.Sort(claimed)
	rt.Equal(t, "claimed runs", fmt.Sprint(claimed), fmt.Sprint(want))
}

func TestAReplicaClaimsOnlyWhatItCanExecute(t *testing.T) {
	t.Parallel()
	const cancel = `UPDATE cairn.runs SET cancel_action = 'interrupt'`
	for _, tc := range []struct {
		name, change  string
		local, remote string
		want          string
	}{
		{"another's graph", "", "other", "agent", ""},
		{"nobody's graph", "", "other", "third", ""},
		{"its graph, named only in the metadata", `UPDATE cairn.runs SET graph_id = NULL`, "agent", "other", "run"},
		{"another's graph, named only in the metadata", `UPDATE cairn.runs SET graph_id = NULL`, "other", "agent", ""},
		{"a cancelled run of another's graph", cancel, "other", "agent", ""},
		{"a cancelled run of nobody's graph", cancel, "other", "third", "run"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			request := newRun(s.thread(), "run")
			request.Metadata["awkward"] = jsonx.Encode("\x00 \\u0000")
			s.add(request)
			if tc.change != "" {
				s.exec(tc.change)
			}
			claim := upTo(1)
			claim.Graphs, claim.RemoteGraphs = []string{tc.local}, []string{tc.remote}
			rt.Equal(t, "claimed", names(s.claim(claim)), tc.want)
		})
	}
}

func TestAClaimThatWasReapedCanChangeNothing(t *testing.T) {
	t.Parallel()
	s, ctx := newScene(t), t.Context()
	s.add(newRun(s.thread(), "lost"))
	s.add(newRun(s.thread(), "kept"))
	jobs := s.claim(upTo(2))
	stale := jobs["lost"]
	s.exec(`UPDATE cairn.threads SET lease_until = now() - interval '1 second' WHERE thread_id = $1`, stale.ThreadID)
	reaped, err := s.Queue.Reap(ctx)
	rt.Must(t, err)
	rt.Equal(t, "reaped", reaped, 1)
	current := s.claim(upTo(2))["lost"]
	rt.Equal(t, "attempts and failures", [2]int{current.Run.Attempt, current.Run.Failures}, [2]int{2, 1})

	_, finishErr := s.Queue.Finish(ctx, stale, queue.Ending{Status: execution.RunError})
	_, restoreErr := s.Queue.RestoreGraph(ctx, stale.Claim, stale.Run.ID, queue.GraphRestore{})
	for name, err := range map[string]error{
		"Finish": finishErr, "RestoreGraph": restoreErr, "Check": stale.Check(ctx, s.db),
		"Requeue": s.Queue.Requeue(ctx, stale, queue.Retry{}), "CatchUp": s.Queue.CatchUp(ctx, stale, queue.Retry{Epoch: 50}),
		"Release": s.Queue.Release(ctx, stale.Claim, queue.Change{}), "AssignGraph": s.Queue.AssignGraph(ctx, stale),
		"ReplaceStateRef": s.Queue.ReplaceStateRef(ctx, stale.Claim, nil),
	} {
		if !errors.Is(err, checkpoints.ErrFenced) {
			t.Errorf("%s = %v, want ErrFenced", name, err)
		}
	}
	s.finish(current)
	s.finish(jobs["kept"])
	s.expect("{success,success}", `SELECT array_agg(status) FROM cairn.runs`)
}

func TestOtherWorkAndRunsExcludeEachOther(t *testing.T) {
	t.Parallel()
	s, ctx := newScene(t), t.Context()
	id := s.thread()
	thread, err := s.Queue.ClaimThread(ctx, auth.System, id)
	rt.Must(t, err)
	_, err = s.Queue.ClaimThread(ctx, auth.System, id)
	rt.Equal(t, "whether a second claim gets ErrClaimed", errors.Is(err, queue.ErrClaimed), true)

	s.Starter.NoSlots.Store(false)
	s.add(newRun(id, "run"))
	rt.Equal(t, "claimed meanwhile", names(s.claim(upTo(1))), "")
	s.expect("pending", `SELECT status FROM cairn.runs`)
	rt.Must(t, s.Queue.Release(ctx, thread.Claim(), queue.Change{}))
	s.expect("busy", `SELECT status FROM cairn.threads`)
	_, err = s.Queue.ClaimThread(ctx, auth.System, id)
	rt.Equal(t, "whether a busy thread is a lasting conflict", fault.Is(err, fault.Conflict) && !errors.Is(err, queue.ErrClaimed), true)
	rt.Equal(t, "claimed afterwards", names(s.claim(upTo(1))), "run")
}

func TestALargeInputIsLeftOutOfItsClaim(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	large := newRun(s.thread(), "large")
	var ids []uuid.UUID
	for range 5000 {
		ids = append(ids, uuid.New())
	}
	large.Input = jsonx.Encode(ids)
	s.add(large)
	s.add(newRun(s.thread(), "small"))
	// A partial job has no metadata, and so no name.
	jobs := s.claim(upTo(2))
	rt.Equal(t, "whether they are partial", [2]bool{jobs[""].Partial, jobs["small"].Partial}, [2]bool{true, false})
	rt.Equal(t, "the claimed input's size", len(jobs[""].Run.Kwargs.Input), 0)
	loaded, err := s.Queue.LoadKwargs(t.Context(), jobs[""])
	rt.Must(t, err)
	rt.Equal(t, "whether it is whole once loaded", !loaded.Partial && string(loaded.Run.Kwargs.Input) == string(large.Input), true)
	rt.Equal(t, "its name once loaded", loaded.Run.Metadata.Text("name"), "large")
}

func TestOnlyARunningParentMakesAChildAwaited(t *testing.T) {
	t.Parallel()
	s, ctx := newScene(t), t.Context()
	s.add(newRun(s.thread(), "parent"))
	parent := s.claim(upTo(1))["parent"]
	s.add(newRun(s.thread(), "bystander"))
	for _, request := range []resources.NewRun{newRun(parent.ThreadID, "on the parent's thread"), newRun(s.thread(), "first"), newRun(s.thread(), "second")} {
		_, err := s.Runs.Create(resources.WithParent(ctx, parent.Run.ID), auth.System, request)
		rt.Must(t, err)
	}
	depths := func() string {
		found, err := s.Queue.AwaitedDepths(ctx)
		rt.Must(t, errors.Join(err, s.Queue.ForgetEndedParents(ctx)))
		return fmt.Sprint(found)
	}
	rt.Equal(t, "awaited depths", depths(), "[1]")
	children := upTo(1)
	children.Depth, children.Parents = 1, []uuid.UUID{uuid.New()}
	rt.Equal(t, "another run's children", names(s.claim(children)), "")
	children.Parents = nil
	rt.Equal(t, "children", names(s.claim(children)), "first")

	s.finish(parent)
	rt.Equal(t, "children of a parent that has ended", names(s.claim(children)), "")
	rt.Equal(t, "awaited depths", depths(), "[]")
	s.expect("0", `SELECT count(*) FROM cairn.runs WHERE status = 'pending' AND (depth > 0 OR parent_ids IS NOT NULL)`)
}

func TestOnlyExpiredRowsAreDeleted(t *testing.T) {
	t.Parallel()
	s, ctx := newScene(t), t.Context()
	end := func(name string) {
		request := newRun(uuid.Nil, name)
		request.OnCompletion, request.Once = "delete", queue.NewIdempotency(auth.System, "runs", name, nil)
		s.add(request)
		s.finish(s.claim(upTo(1))[name])
	}
	end("old")
	s.exec(`UPDATE cairn.idempotency_keys SET created_at = now() - interval '25 hours'`)
	s.exec(`UPDATE cairn.stateless_endings SET ended_at = now() - interval '2 hours'`)
	end("new")
	rt.Must(t, errors.Join(s.Queue.Watch(ctx, []int64{1}, -time.Second), s.Queue.Watch(ctx, []int64{2}, time.Hour)))
	rt.Must(t, s.Queue.DeleteExpired(ctx, time.Hour))
	s.expect("{2}", `SELECT array_agg(storage_key) FROM cairn.watchers`)
	for _, table := range []string{"idempotency_keys", "stateless_endings"} {
		s.expect("{new}", `SELECT array_agg(run->'Metadata'->>'name') FROM cairn.`+table)
	}
}

func TestTheLimitCountsOnlyRunsThatWait(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	runs := resources.NewRuns(s.Resources.Resources, resources.RunOptions{Runner: s.Starter, MaxQueued: 2})
	create := func(count int) error {
		requests := make([]resources.NewRun, count)
		for i := range requests {
			requests[i] = newRun(s.thread(), "run")
		}
		_, err := runs.Create(t.Context(), auth.System, requests...)
		return err
	}
	rt.Contains(t, "the error of a batch", fmt.Sprint(create(3)), "CAIRN_MAX_QUEUED_RUNS (2)")
	s.expect("0", `SELECT count(*) FROM cairn.runs`)
	rt.Must(t, errors.Join(create(1), create(1)))
	rt.Contains(t, "the error of a third run", fmt.Sprint(create(1)), "CAIRN_MAX_QUEUED_RUNS (2)")
	s.Starter.NoSlots.Store(false)
	rt.Must(t, create(1))
	s.expect("{pending,pending,running}", `SELECT array_agg(status ORDER BY created_at) FROM cairn.runs`)

	s.Starter.NoSlots.Store(true)
	s.claim(upTo(1))
	rt.Eventually(t, "room in the queue", func() bool { return create(1) == nil })
}
