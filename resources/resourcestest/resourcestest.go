// Package resourcestest builds the resources without any background work, for tests that drive the queue by hand.
package resourcestest

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// Release is the one that New announces.
const Release = "v1"

// Resources has one graph, "agent". Nothing executes its runs.
type Resources struct {
	resources.Resources
	Runs    *resources.Runs
	Queue   *queue.Queue
	Graphs  *queue.Graphs
	Notices *db.Notices
	Starter *Starter
}

// Starter implements resources.Starter, and keeps the last job instead of executing it.
type Starter struct {
	// NoSlots leaves new runs in the queue.
	NoSlots atomic.Bool
	LastJob atomic.Pointer[queue.Job]
}

// WithSlot implements resources.Starter.
func (s *Starter) WithSlot(create func(held bool) *queue.Job) {
	if job := create(!s.NoSlots.Load()); job != nil {
		s.LastJob.Store(job)
	}
}

// WakeAfter implements resources.Starter.
func (*Starter) WakeAfter(time.Duration) {}

// New returns resources whose claims last an hour.
func New(t testing.TB, database *db.DB, saver checkpoints.Saver) Resources {
	t.Helper()
	notices, clock := db.NewNotices(database), clockwork.NewRealClock()
	r := Resources{Queue: queue.New(database, notices, time.Hour), Notices: notices, Starter: &Starter{}}
	r.Graphs = queue.NewGraphs(r.Queue, clock, queue.Executing)
	r.Resources = resources.New(resources.Options{
		DB: database, Notices: notices, Queue: r.Queue, Leases: queue.NewLeases(r.Queue, clock), Graphs: r.Graphs,
		Events: events.NewHub(events.NewPostgresLog(database, notices), time.Minute, time.Second),
		Saver:  saver, Engine: enginetest.Engine{"agent": enginetest.Echo},
	})
	r.Runs = resources.NewRuns(r.Resources, resources.RunOptions{Runner: r.Starter, Durability: "async"})
	if err := r.Assistants.SetGraphs(t.Context(), Release, []resources.Graph{{ID: "agent"}}); err != nil {
		t.Fatal(err)
	}
	return r
}
