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

// topicGraphs says that a replica has come or gone, or has other code now.
const topicGraphs = "graphs"

// RunGraph is the SQL for the graph of run r. A run from schema 17 has it only in its metadata,
// in which the escapes that PostgreSQL's operators refuse are first replaced by a harmless one.
const RunGraph = `coalesce(r.graph_id, regexp_replace(r.metadata::text, '\\u(0000|d[89a-f]..)', '\\ufffd', 'gi')::json->>'graph_id')`

// Role is what a program does with its graphs.
type Role int

// The roles.
const (
	// Command is a program that other replicas do not hear of.
	Command Role = iota
	// Serving is a replica that only answers requests.
	Serving
	// Executing is a replica that takes runs.
	Executing
)

// Code is what a replica has loaded.
type Code struct {
	Release string
	// Graphs are ids, and Fingerprints those of the code that renders their states.
	Graphs, Fingerprints []string
}

// neighbours is what a replica has learnt of the others.
type neighbours struct {
	// Graphs includes those of replicas that have been silent for a while, and LiveGraphs does not.
	Graphs, LiveGraphs []string
	OtherReleases      bool
}

// Graphs knows which graphs and release this replica has, and which the others execute. They differ during a deploy.
type Graphs struct {
	queue    *Queue
	clock    clockwork.Clock
	role     Role
	local    atomic.Pointer[Code]
	remote   atomic.Pointer[neighbours]
	stopping atomic.Bool
	outages  outageClock
	changed  loop.Signal
	// sharing keeps an older announcement from overtaking a newer one.
	sharing sync.Mutex
}

// NewGraphs returns a registry that knows no graph yet.
func NewGraphs(queue *Queue, clock clockwork.Clock, role Role) *Graphs {
	g := &Graphs{queue: queue, clock: clock, role: role, changed: loop.NewSignal()}
	g.local.Store(&Code{Graphs: []string{}})
	g.remote.Store(&neighbours{Graphs: []string{}})
	queue.notices.Listen(topicGraphs, func(string) { g.changed.Raise() })
	return g
}

// SetLocal says what this replica has loaded. Other replicas learn of it at the next Share.
func (g *Graphs) SetLocal(code Code) { g.local.Store(&code) }

// StopExecuting tells the other replicas that this one takes no more runs, so that its release's work need not wait for it.
func (g *Graphs) StopExecuting() {
	g.stopping.Store(true)
	g.changed.Raise()
}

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
	if err := g.share(control, false); err != nil {
		slog.Debug("could not withdraw this replica's graphs", "error", err)
	}
}

// Share tells other replicas which release and graphs this one has, and learns theirs.
func (g *Graphs) Share(ctx context.Context) error { return g.share(ctx, g.role != Command) }

// Release returns this replica's.
func (g *Graphs) Release() string { return g.local.Load().Release }

// Local returns the graphs of this replica's langgraph.json.
func (g *Graphs) Local() []string { return g.local.Load().Graphs }

// Executed returns the graphs for which this replica takes work.
func (g *Graphs) Executed() []string {
	if g.role != Executing || g.stopping.Load() {
		return []string{}
	}
	return g.Local()
}

// Remote returns the graphs that other replicas execute, as of the last Share.
func (g *Graphs) Remote() []string { return g.remote.Load().Graphs }

// IsLiveElsewhere reports whether a replica that is neither silent nor stopping executes the graph, as of the last Share.
func (g *Graphs) IsLiveElsewhere(id string) bool {
	return slices.Contains(g.remote.Load().LiveGraphs, id)
}

// HasOtherReleases reports whether a replica of another release is up, as of the last Share.
func (g *Graphs) HasOtherReleases() bool { return g.remote.Load().OtherReleases }

// Grace is how long ago a live replica's row may have expired. It is 0 except for one lease after an outage of the database.
func (g *Graphs) Grace() time.Duration {
	return g.outages.excused(g.clock.Now(), g.queue.lease, g.queue.lease)
}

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

// tolerance is how long ago another replica's row may have expired for its graphs to be remembered.
func (c *outageClock) tolerance(now time.Time, gap time.Duration) time.Duration {
	return graphGrace + c.excused(now, gap, graphGrace)
}

// excused is the time since the last outage began, if that ended less than toRenew ago. An outage is a longer time than gap without a success.
func (c *outageClock) excused(now time.Time, gap, toRenew time.Duration) time.Duration {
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
	if c.outageBegan.IsZero() || now.Sub(c.resumed) >= toRenew {
		return 0
	}
	return now.Sub(c.outageBegan)
}

func (c *outageClock) succeeded(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastSuccess = now
}

// share records for the length of a lease what this replica executes, or that it is gone. It learns what the others do.
func (g *Graphs) share(ctx context.Context, present bool) error {
	const query = `
		WITH mine AS (
			-- A replica that lacks a key claims nothing, so no work must wait for it.
			SELECT CASE WHEN EXISTS (SELECT FROM cairn.encryption_keys WHERE key_id <> ALL($8)) THEN '{}' ELSE $2::text[] END AS graph_ids WHERE $5
		), announced AS (
			INSERT INTO cairn.releases (name) SELECT $6 FROM mine
			WHERE NOT EXISTS (SELECT FROM cairn.releases WHERE name = $6 AND last_seen_at > now() - interval '1 hour')
			ON CONFLICT (name) DO UPDATE SET last_seen_at = now()
		), renewed AS (
			INSERT INTO cairn.replicas (replica_id, graph_ids, expires_at, release, fingerprints) SELECT $1, graph_ids, now() + $3::interval, $6, $7 FROM mine
			ON CONFLICT (replica_id) DO UPDATE
			SET graph_ids = excluded.graph_ids, expires_at = excluded.expires_at, release = excluded.release, fingerprints = excluded.fingerprints
		), removed AS (
			DELETE FROM cairn.replicas WHERE replica_id IN (
				SELECT replica_id FROM cairn.replicas
				WHERE CASE WHEN replica_id = $1 THEN NOT $5 ELSE expires_at < now() - $4::interval - interval '1 day' END FOR UPDATE SKIP LOCKED)
		), others AS (
			SELECT graph_ids, release, expires_at > now() - $9::interval AS live FROM cairn.replicas WHERE replica_id <> $1 AND expires_at > now() - $4
		)
		SELECT (SELECT graph_ids || release FROM cairn.replicas WHERE replica_id = $1 AND expires_at > now()) IS DISTINCT FROM (SELECT graph_ids || $6 FROM mine),
			array(SELECT DISTINCT unnest(graph_ids) FROM others ORDER BY 1), array(SELECT DISTINCT unnest(graph_ids) FROM others WHERE live),
			EXISTS (SELECT FROM others WHERE live AND release <> $6),
			EXISTS (SELECT FROM cairn.replicas WHERE replica_id <> $1 AND expires_at > now() AND release = $6 AND NOT fingerprints && $7)`
	g.sharing.Lock()
	defer g.sharing.Unlock()
	local, tolerance := g.local.Load(), g.outages.tolerance(g.clock.Now(), g.queue.lease)
	var changed, nameIsReused bool
	var others neighbours
	_, err := db.One(ctx, g.queue.db, func(row pgx.CollectableRow) (bool, error) {
		return true, row.Scan(&changed, &others.Graphs, &others.LiveGraphs, &others.OtherReleases, &nameIsReused)
	}, query, g.queue.replica, g.Executed(), g.queue.lease, tolerance, present, local.Release,
		append([]string{}, local.Fingerprints...), g.queue.db.Keys().IDs(), g.Grace())
	if err != nil {
		return err
	}
	g.outages.succeeded(g.clock.Now())
	g.remote.Store(&others)
	if changed {
		g.queue.notices.Send(topicGraphs, "")
		g.queue.notices.Send(TopicQueue, "")
	}
	if changed && nameIsReused && present && !g.stopping.Load() {
		slog.Warn("another replica has other code under the same CAIRN_RELEASE, so the two share all work; give each version its own name", "release", local.Release)
	}
	return nil
}

// ForgetReplicas is for a caller who knows that no replica is up.
func ForgetReplicas(ctx context.Context, q db.Querier) error {
	_, err := q.Exec(ctx, `DELETE FROM cairn.replicas`)
	return err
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
