package runner_test

import (
	"context"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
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

func TestARunWhoseAttemptsPanicFailsWithinItsRetries(t *testing.T) {
	t.Parallel()
	r := startPanicking(t, 100)
	thread, err := r.Threads.Create(t.Context(), auth.System, resources.NewThread{}, nil)
	rt.Must(t, err)
	// The second run shows that the slot and the thread are free again.
	for range 2 {
		request := resources.NewRun{ThreadID: thread.ID, RunRequest: resources.RunRequest{AssistantID: "agent", MultitaskStrategy: "enqueue"}}
		followed, err := r.Runs.CreateAndFollow(t.Context(), auth.System, request, events.Live)
		rt.Must(t, err)
		rt.Must(t, followed.WaitUntilOver(t.Context()))
		followed.Close()
		run, _, err := r.Runs.Get(t.Context(), auth.System, uuid.Nil, followed.Run.ID)
		rt.Must(t, err)
		if run.Status != execution.RunError || run.Failures != 2 || !strings.Contains(string(run.Error), "ServerError") {
			t.Errorf("the run is %s after %d failures, with %s; want a ServerError after 2", run.Status, run.Failures, run.Error)
		}
	}
}

func TestAChangeThatPanicsReleasesItsThread(t *testing.T) {
	t.Parallel()
	r := startPanicking(t, 0) // work that is not a run has attempt 0
	thread, err := r.Threads.Create(t.Context(), auth.System, resources.NewThread{}, nil)
	rt.Must(t, err)
	if _, err := r.States.PutCheckpoint(t.Context(), auth.System, thread.ID, resources.NewCheckpoint{}); err == nil {
		t.Error("the change succeeded")
	}
	thread, err = r.Threads.Get(t.Context(), auth.System, thread.ID)
	if rt.Must(t, err); thread.Claimed {
		t.Error("the thread is still claimed")
	}
}

// startPanicking returns a replica with one slot and one retry.
func startPanicking(t *testing.T, attempts int) *testserver.Server {
	t.Helper()
	return testserver.Start(t, testserver.Options{
		Env:       map[string]string{"CAIRN_WORKERS": "1", "N_JOBS_PER_WORKER": "1", "BG_JOB_MAX_RETRIES": "1"},
		WrapSaver: func(saver checkpoints.Saver) checkpoints.Saver { return panickingSaver{saver, attempts} },
	})
}
