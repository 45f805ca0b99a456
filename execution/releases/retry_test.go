package releases_test

import (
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
