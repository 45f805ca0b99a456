package runner

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
)

// panickingSaver stands for a bug that the first attempts of a run meet.
type panickingSaver struct {
	checkpoints.Saver
	attempts int
}

func (s panickingSaver) Writer(ctx context.Context, claim checkpoints.Claim) (checkpoints.Writer, error) {
	if claim.Attempt <= s.attempts {
		panic("a bug")
	}
	return s.Saver.Writer(ctx, claim)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// startPanicking returns a runner with one slot and one retry.
func startPanicking(t *testing.T, attempts int) *Runner {
	t.Helper()
	database := testdb.New(t)
	notices, assistants := db.NewNotices(database), resources.NewAssistants(database)
	must(t, assistants.SetGraphs(t.Context(), []resources.Graph{{ID: "agent"}}))
	saver := panickingSaver{checkpoints.New(postgres.New(database)), attempts}
	queue, pool := resources.NewQueue(database, notices, time.Hour), workers.NewPool(workers.Options{})
	t.Cleanup(pool.Close)
	r := New(Options{
		Assistants: assistants, Threads: resources.NewThreads(database, notices, saver), Runs: resources.NewRuns(assistants, queue, "async"),
		Queue: queue, Saver: saver, Workers: pool, Notices: notices, Slots: 1, MaxRetries: 1, Lease: time.Hour,
		Events: events.NewHub(events.NewPostgresLog(database, notices), time.Minute, time.Second),
	})
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return r
}

func TestARunWhoseAttemptsPanicFailsWithinItsRetries(t *testing.T) {
	t.Parallel()
	r := startPanicking(t, 100)
	thread, err := r.CreateThread(t.Context(), auth.System, resources.NewThread{}, nil)
	must(t, err)
	// The second run shows that the slot and the thread are free again.
	for range 2 {
		request := resources.NewRun{ThreadID: thread.ID, RunRequest: resources.RunRequest{AssistantID: "agent", MultitaskStrategy: "enqueue"}}
		created, err := r.CreateRuns(t.Context(), auth.System, request)
		must(t, err)
		over, done := r.followers.await(created[0].Run.ID)
		<-over.Done()
		done()
		run, _, err := r.options.Runs.Get(t.Context(), auth.System, uuid.Nil, created[0].Run.ID)
		must(t, err)
		if run.Status != resources.RunError || run.Failures != 2 || !strings.Contains(string(run.Error), "ServerError") {
			t.Errorf("the run is %s after %d failures, with %s; want a ServerError after 2", run.Status, run.Failures, run.Error)
		}
	}
}

func TestAChangeThatPanicsReleasesItsThread(t *testing.T) {
	t.Parallel()
	r := startPanicking(t, 0) // work that is not a run has attempt 0
	thread, err := r.CreateThread(t.Context(), auth.System, resources.NewThread{}, nil)
	must(t, err)
	if _, err := r.PutCheckpoint(t.Context(), auth.System, thread.ID, NewCheckpoint{}); err == nil {
		t.Error("the change succeeded")
	}
	thread, err = r.options.Threads.Get(t.Context(), auth.System, thread.ID)
	if must(t, err); thread.Claimed {
		t.Error("the thread is still claimed")
	}
}

func TestALoopGoesOnAfterAPanic(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	var steps atomic.Int32
	every(ctx, time.Millisecond, nil, "count", func(context.Context) error {
		if steps.Add(1) == 1 {
			panic("a bug")
		}
		cancel()
		return nil
	})
}
