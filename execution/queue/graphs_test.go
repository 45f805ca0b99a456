package queue

import (
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestASilentReplicasGraphsAreForgottenLate(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name            string
		expired, outage time.Duration
		known           bool
	}{
		{"frozen for a few leases", 30 * time.Second, 0, true},
		{"dead", time.Hour, 0, false},
		{"not yet back after an outage", time.Hour, time.Hour, true},
		{"dead before the outage", 2 * time.Hour, time.Hour, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			database := testdb.New(t)
			graphs := NewGraphs(New(database, db.NewNotices(database), 10*time.Second), clockwork.NewRealClock(), Executing)
			graphs.SetLocal(Code{Release: "v1", Graphs: []string{"agent"}})
			const insert = `INSERT INTO cairn.replicas VALUES (gen_random_uuid(), '{extra}', now() - $1::interval)`
			if _, err := database.Exec(t.Context(), insert, tc.expired); err != nil {
				t.Fatal(err)
			}
			graphs.outages.succeeded(time.Now().Add(-tc.outage))
			// The second look comes right after a success, and must still allow for the outage.
			for range 2 {
				if err := graphs.Share(t.Context()); err != nil {
					t.Fatal(err)
				}
				if known := graphs.RequireDeployed("extra") == nil; known != tc.known {
					t.Errorf("known = %v, want %v", known, tc.known)
				}
			}
		})
	}
}

func TestAnOutageIsAllowedForOnlyForAWhile(t *testing.T) {
	t.Parallel()
	var clock outageClock
	resumed := time.Now()
	clock.succeeded(resumed.Add(-time.Hour))
	for since := time.Duration(0); since <= graphGrace; since += time.Second {
		now := resumed.Add(since)
		if extended := clock.tolerance(now, 10*time.Second) > graphGrace; extended != (since < graphGrace) {
			t.Errorf("%v after the outage: extended = %v", since, extended)
		}
		clock.succeeded(now)
	}
}
