package queue

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/loop"
)

// topicGraphs says that a replica has come or gone, or has other graphs now.
const topicGraphs = "graphs"

// RunGraph is the SQL for the graph of run r. A run from schema 17 has it only in its metadata,
// in which the escapes that PostgreSQL's operators refuse are first replaced by a harmless one.
const RunGraph = `coalesce(r.graph_id, regexp_replace(r.metadata::text, '\\u(0000|d[89a-f]..)', '\\ufffd', 'gi')::json->>'graph_id')`

// Graphs knows which graphs this replica has, and which the others execute. They differ during a rolling deploy.
type Graphs struct {
	queue         *Queue
	clock         clockwork.Clock
	executes      bool
	local, remote atomic.Pointer[[]string]
	outages       outageClock
	changed       loop.Signal
}

// NewGraphs returns a registry that knows no graph yet. executes is false for a replica that only serves requests.
func NewGraphs(queue *Queue, clock clockwork.Clock, executes bool) *Graphs {
	g := &Graphs{queue: queue, clock: clock, executes: executes, changed: loop.NewSignal()}
	g.local.Store(&[]string{})
	g.remote.Store(&[]string{})
	queue.notices.Listen(topicGraphs, func(string) { g.changed.Raise() })
	return g
}

// SetLocal says which graphs this replica has. Other replicas learn of it at the next Share.
func (g *Graphs) SetLocal(ids []string) { g.local.Store(&ids) }

// Run keeps sharing the graphs until ctx ends, and then withdraws them.
func (g *Graphs) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		loop.Every(ctx, time.Minute, nil, "look for work without a graph", db.WithTimeout(loop.QueryTimeout, g.warnOfMissing))
	})

	// A full pool must not make this replica's graphs look gone.
	control := db.OnPool(ctx, db.Control)
	loop.Every(control, g.queue.lease/RenewalsPerLease, g.changed, "share the list of graphs", db.WithTimeout(loop.QueryTimeout, g.Share))
	// The timeout is short, because the graphs expire anyway.
	control, cancel := context.WithTimeout(context.WithoutCancel(control), time.Second)
	defer cancel()
	if err := g.share(control, nil); err != nil {
		slog.Debug("could not withdraw this replica's graphs", "error", err)
	}
}

// Share tells other replicas which graphs this one executes, and learns theirs.
func (g *Graphs) Share(ctx context.Context) error {
	if !g.executes {
		return g.share(ctx, nil)
	}
	return g.share(ctx, g.Local())
}

// Local returns the graphs of this replica's langgraph.json.
func (g *Graphs) Local() []string { return *g.local.Load() }

// Remote returns the graphs that other replicas execute, as of the last Share.
func (g *Graphs) Remote() []string { return *g.remote.Load() }

// Deployed returns the graphs of this replica and of all others.
func (g *Graphs) Deployed() []string {
	graphs := append([]string{}, g.Local()...)
	for _, id := range g.Remote() {
		if !slices.Contains(graphs, id) {
			graphs = append(graphs, id)
		}
	}
	return graphs
}

// Has reports whether this replica has the graph.
func (g *Graphs) Has(id string) bool { return slices.Contains(g.Local(), id) }

// RequireDeployed fails unless some replica has the graph. That is enough for work that only writes rows.
func (g *Graphs) RequireDeployed(id string) error {
	if g.Has(id) || slices.Contains(g.Remote(), id) {
		return nil
	}
	return fault.New(fault.NotFound, "graph %q not found; the graphs are: %s", id, strings.Join(g.Deployed(), ", "))
}

// RequireLocal fails unless this replica has the graph, for work that calls it here.
// If another replica has it the fault is Unavailable, because the next try may reach that one.
func (g *Graphs) RequireLocal(id string) error {
	if err := g.RequireDeployed(id); err != nil || g.Has(id) {
		return err
	}
	return fault.New(fault.Unavailable, "this replica does not have graph %q, but another does; try again", id)
}

// graphGrace is how long a replica's graphs are remembered after its row has expired. Queueing a run for a
// replica that is frozen or restarting is harmless, whereas a client takes a 404 as final.
const graphGrace = time.Minute

// outageClock keeps the time in which this replica could not reach the database from counting against the others.
type outageClock struct {
	mu sync.Mutex
	// outageBegan is the last success before a gap, and resumed the first after it.
	lastSuccess, outageBegan, resumed time.Time
}

// tolerance is how long ago another replica's row may have expired. After a gap, the others get graphGrace to renew.
func (c *outageClock) tolerance(now time.Time, gap time.Duration) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.resumed) >= graphGrace {
		c.outageBegan = time.Time{}
	}
	if !c.lastSuccess.IsZero() && now.Sub(c.lastSuccess) > gap {
		if c.outageBegan.IsZero() {
			c.outageBegan = c.lastSuccess
		}
		c.resumed = now
	}
	if c.outageBegan.IsZero() {
		return graphGrace
	}
	return graphGrace + now.Sub(c.outageBegan)
}

func (c *outageClock) succeeded(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSuccess = now
}

// share records for the length of a lease which graphs this replica executes, and learns those of the others.
func (g *Graphs) share(ctx context.Context, executed []string) error {
	const query = `
		WITH earlier AS (
			SELECT graph_ids FROM cairn.replicas WHERE replica_id = $1 AND expires_at > now()
		), renewed AS (
			INSERT INTO cairn.replicas SELECT $1, $2, now() + $3::interval WHERE cardinality($2::text[]) > 0
			ON CONFLICT (replica_id) DO UPDATE SET graph_ids = excluded.graph_ids, expires_at = excluded.expires_at
		), removed AS (
			DELETE FROM cairn.replicas WHERE replica_id IN (
				SELECT replica_id FROM cairn.replicas
				WHERE CASE WHEN replica_id = $1 THEN cardinality($2) = 0 ELSE expires_at < now() - $4::interval - interval '1 day' END FOR UPDATE SKIP LOCKED)
		)
		SELECT coalesce((SELECT graph_ids FROM earlier), '{}') <> $2,
			array(SELECT DISTINCT unnest(graph_ids) FROM cairn.replicas WHERE replica_id <> $1 AND expires_at > now() - $4 ORDER BY 1)`
	type row struct {
		Changed bool
		Remote  []string
	}
	tolerance := g.outages.tolerance(g.clock.Now(), g.queue.lease)
	shared, err := db.One(ctx, g.queue.db, pgx.RowToStructByPos[row], query, g.queue.replica, append([]string{}, executed...), g.queue.lease, tolerance)
	if err != nil {
		return err
	}
	g.outages.succeeded(g.clock.Now())
	g.remote.Store(&shared.Remote)
	if shared.Changed {
		g.queue.notices.Send(topicGraphs, "")
	}
	return nil
}

// warnOfMissing logs the work that has waited for a graph that no replica has. It allows one lease for such a replica to come up.
func (g *Graphs) warnOfMissing(ctx context.Context) error {
	const query = `
		SELECT graph_id, count(*) FILTER (WHERE is_run), count(*) FILTER (WHERE NOT is_run) FROM (
			SELECT ` + RunGraph + ` AS graph_id, true AS is_run FROM cairn.runs r WHERE status = 'pending' AND due_at < now() - $2::interval
			UNION ALL
			SELECT graph_id, false FROM cairn.crons JOIN cairn.assistants USING (assistant_id) WHERE next_run_date < now() - $2::interval
		) waiting WHERE graph_id <> ALL($1) GROUP BY graph_id`
	type row struct {
		Graph       string
		Runs, Crons int
	}
	missing, err := db.All(ctx, g.queue.db, pgx.RowToStructByPos[row], query, g.Deployed(), g.queue.lease)
	for _, graph := range missing {
		slog.Warn("work is waiting for a graph that no replica has; deploy it, or cancel the runs and delete the crons",
			"graph", graph.Graph, "runs", graph.Runs, "crons", graph.Crons)
	}
	return err
}
