package releases_test

import (
	"net/http"
	"testing"

	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
)

func TestTheRetryOfAFailedRunGoesToTheCurrentRelease(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	thread := v1.NewThread(t)
	attempt := thread.Hold(rt.Held("one"))
	attempt.End(enginetest.Raise("ValueError", "a bug"))
	v1.Await(t, "error", `SELECT status FROM cairn.runs`)
	deploy(t, named("v2"), v1)

	retry := v1.Client(t).Post("/runs/retry", `{"release":"v1"}`).Has(`{"runs.#.outcome":["continued"]}`).Get("runs.0.retry_run_id").Str
	thread.Join(retry)
	thread.Run(retry).Has(`{"release":"v2"}`)
}

func TestASearchRetriesAChildOnlyIfItsParentHasNotFailed(t *testing.T) {
	t.Parallel()
	r := rt.Start(t, named("v1"))
	for _, parentsEnd := range []error{enginetest.Raise("ValueError", "the child failed"), nil} {
		parent, thread := r.NewThread(t).Hold(rt.Held("parent")), r.NewThread(t)
		thread.Client = thread.With("X-Cairn-Parent-Run", parent.ID)
		child := thread.Hold(rt.Held("child"))
		child.End(enginetest.Raise("ValueError", "a bug"))
		thread.Join(child.ID)
		parent.End(parentsEnd)
		r.Await(t, "0", `SELECT count(*) FROM cairn.runs WHERE status = 'running'`)
	}
	client := r.Client(t)
	client.Post("/runs/retry", `{"release": "v1", "dryRun": true}`).Refused(http.StatusUnprocessableEntity, `no field "dryRun"`)
	report := client.Post("/runs/retry", `{"release": "v1"}`).Has(`{"runs.#.outcome": ["skipped", "continued", "continued"], "runs.0.reason": "is_child"}`)
	client.Post("/runs/retry", `{"run_ids": [`+report.Get("runs.0.run_id").Raw+`]}`).Has(`{"runs.#.outcome": ["continued"]}`)
}
