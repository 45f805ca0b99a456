package releases_test

import (
	"net/http"
	"testing"

	"github.com/cairn-server/cairn/engines/enginetest"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

func overview(t *testing.T, through *rt.Replica) testserver.Response {
	t.Helper()
	return through.Client(t).Get("/releases").OK()
}

// endWith makes a stateless run, which leaves no row, and returns the replica that executed it.
func endWith(t *testing.T, through *rt.Replica, err error) *rt.Replica {
	t.Helper()
	run := through.Client(t).Post("/runs", rt.Held("word")).OK().Get("run_id").Str
	attempt := through.Attempt(t, run)
	attempt.End(err)
	through.Await(t, "0", `SELECT count(*) FROM cairn.runs WHERE run_id = $1`, run)
	return attempt.Replica
}

func TestTheOverviewSaysWhatEachReleaseIsNeededFor(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"), "agent", "retired")
	paused := v1.NewThread(t)
	paused.Pause("ask")
	running := v1.NewThread(t).Hold(rt.Held(""))
	endWith(t, v1, enginetest.Raise("ValueError", "no"))
	v2 := deploy(t, named("v2"), v1)
	deploy(t, named("v2"), v1, v2)
	v1.Await(t, "2", `SELECT sum(runs) FROM cairn.release_outcomes`)

	found := overview(t, v2).Has(`{"choice": null, "history": []}`)
	testserver.HasJSON(t, found.Get("releases.0").Raw, `{"name": "v1", "replicas": 1, "running_runs": 1, "waiting_threads": 1, "runs": 2, "failures": 1, "failure_rate": 0.5,
		"can_stop": false, "needed_for": ["no other release has the graph \"retired\"", "1 run is running", "1 thread waits on it"]}`)
	testserver.HasJSON(t, found.Get("releases.1").Raw, `{"name": "v2", "replicas": 2, "failure_rate": null, "can_stop": false, "needed_for": ["it is the newest release"]}`)

	running.End(nil)
	use(t, v2, "v1")
	found = overview(t, v2)
	testserver.HasJSON(t, found.Get("choice").Raw, `{"action": "use", "release": "v1", "ramp": null}`)
	rt.Equal(t, "v1's first need", found.Get("releases.0.needed_for.0").Str, "it is the chosen release")
	testserver.HasJSON(t, found.Get("releases.1").Raw, `{"needed_for": ["no other release has the graph \"other\""]}`)

	v2.Client(t).Post("/releases/reset", nil).OK()
	stop(t, v1)
	found = overview(t, v2).Has(`{"choice": null}`)
	testserver.HasJSON(t, found.Get("releases.0").Raw, `{"name": "v1", "replicas": 0, "waiting_threads": 1}`)
	deploy(t, named("v3"), v2)
	testserver.HasJSON(t, overview(t, v2).Get("releases.1").Raw, `{"name": "v2", "can_stop": true, "needed_for": []}`)
}

func TestARampThatFailsTooOftenIsTakenBack(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	v2 := deploy(t, named("v2"), v1)
	client, failure := v1.Client(t), enginetest.Raise("ValueError", "no")
	client.Post("/releases/ramp", `{"release": "v2", "percent": 1, "max_failure_rate": 0.5, "min_runs": 3}`).OK()
	raised := client.Post("/releases/ramp", `{"release": "v2", "percent": 100}`).OK()
	testserver.HasJSON(t, raised.Get("ramp").Raw, `{"max_failure_rate": 0.5, "min_runs": 3}`)

	late, refused := enginetest.Raise("UnknownInterruptError", "a second click"), enginetest.Raise("ValidationError", "a new field is missing")
	late.Refused, refused.Refused = true, true
	for _, err := range []error{nil, late, failure, late, nil, refused} {
		rt.Equal(t, "the replica", endWith(t, v1, err), v2)
	}
	v1.Await(t, "4", `SELECT sum(runs) FROM cairn.release_choices`)
	testserver.HasJSON(t, overview(t, v1).Get("choice.ramp").Raw, `{"runs": 4, "failures": 2}`)

	endWith(t, v1, failure)
	v1.Await(t, "3", `SELECT count(*) FROM cairn.release_choices`)
	testserver.HasJSON(t, overview(t, v1).Get("choice").Raw, `{"action": "take_back", "release": "v1", "ramp": null,
		"reason": "3 of 5 runs of release v2 failed, which is above the ramp's failure rate of 0.5"}`)
	rt.Equal(t, "the replica afterwards", endWith(t, v2, nil), v1)
	client.Post("/releases/ramp", `{"release": "v1", "percent": 10}`).Refused(http.StatusConflict, "is the chosen one")
}

func TestABadChoiceIsRefusedAndChangesNothing(t *testing.T) {
	t.Parallel()
	client := rt.Start(t, named("v1")).Client(t)
	for _, tc := range []struct {
		route, body string
		status      int
		detail      string
	}{
		{"use", `{}`, http.StatusUnprocessableEntity, "release"},
		{"use", `{"release": "v\u0000"}`, http.StatusNotFound, "choose from: v1"},
		{"ramp", `{"release": "v1"}`, http.StatusUnprocessableEntity, "percent"},
		{"ramp", `{"release": "v1", "percent": 101}`, http.StatusUnprocessableEntity, "percent: must be from 0 to 100"},
		{"ramp", `{"release": "v1", "percent": 5, "max_failure_rate": 5}`, http.StatusUnprocessableEntity, "max_failure_rate: must be at least 0 and below 1"},
		{"ramp", `{"release": "v1", "percent": 5, "min_runs": 5}`, http.StatusUnprocessableEntity, "no effect without max_failure_rate"},
		{"ramp", `{"release": "v1", "percent": 5, "max_failure_rate": 0, "min_runs": 0}`, http.StatusUnprocessableEntity, "min_runs: must be from 1"},
		{"ramp", `{"release": "v1", "percent": 5, "max_failure_rat": 0.1}`, http.StatusUnprocessableEntity, `no field "max_failure_rat"`},
		{"ramp", `{"release": "v2", "percent": 5}`, http.StatusNotFound, "choose from: v1"},
		{"ramp", `{"release": "v1", "percent": 5}`, http.StatusConflict, "needs another"},
	} {
		client.Post("/releases/"+tc.route, tc.body).Refused(tc.status, tc.detail)
	}
	client.Get("/releases").OK().Has(`{"history": []}`)
}

func TestOnlyReleasesThatNothingNeedsAreForgotten(t *testing.T) {
	t.Parallel()
	v1 := rt.Start(t, named("v1"))
	v1.NewThread(t).Pause("ask")
	v2 := deploy(t, named("v2"), v1)
	stop(t, v1)
	v2.Exec(t, `INSERT INTO cairn.releases (name) VALUES ('v0')`)
	v2.Exec(t, `UPDATE cairn.releases SET last_seen_at = now() - interval '1 year'`)
	rt.Must(t, v2.Graphs.Share(t.Context()))
	rt.Must(t, v2.Releases.DeleteExpired(t.Context()))
	rt.Equal(t, "releases", v2.Value(t, `SELECT string_agg(name, ' ' ORDER BY name) FROM cairn.releases`), "v1 v2")
}
