package resources

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// TopicGraphs says that a replica has come or gone, or has other graphs now.
const TopicGraphs = "graphs"

// runGraph is the graph of run r. Without the column it is read from the metadata, in
// which the escapes that PostgreSQL's operators refuse are first replaced by a harmless one.
const runGraph = `coalesce(r.graph_id, regexp_replace(r.metadata::text, '\\u(0000|d[89a-f]..)', '\\ufffd', 'gi')::json->>'graph_id')`

// LocalGraphs are those of this replica's langgraph.json.
func (a *Assistants) LocalGraphs() []string { return *a.graphs.Load() }

// RemoteGraphs are those that other replicas execute, as of the last Runs.ShareGraphs.
func (a *Assistants) RemoteGraphs() []string { return *a.remoteGraphs.Load() }

// DeployedGraphs are those of this replica and of all others. They differ during a rolling deploy.
func (a *Assistants) DeployedGraphs() []string {
	graphs := append([]string{}, a.LocalGraphs()...)
	for _, id := range a.RemoteGraphs() {
		if !slices.Contains(graphs, id) {
			graphs = append(graphs, id)
		}
	}
	return graphs
}

// HasGraph reports whether this replica has the graph.
func (a *Assistants) HasGraph(id string) bool { return slices.Contains(a.LocalGraphs(), id) }

// RequireDeployedGraph fails unless some replica has the graph. That is enough for work that only writes rows.
func (a *Assistants) RequireDeployedGraph(id string) error {
	if a.HasGraph(id) || slices.Contains(a.RemoteGraphs(), id) {
		return nil
	}
	return fault.New(fault.NotFound, "graph %q not found; the graphs are: %s", id, strings.Join(a.DeployedGraphs(), ", "))
}

// RequireGraph fails unless this replica has the graph, for work that calls it here.
// If another replica has it the fault is Unavailable, because the next try may reach that one.
func (a *Assistants) RequireGraph(id string) error {
	if err := a.RequireDeployedGraph(id); err != nil || a.HasGraph(id) {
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

// ShareGraphs records for the length of a lease which graphs this replica executes, and learns those of the others.
func (r *Runs) ShareGraphs(ctx context.Context, executed []string) error {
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
	tolerance := r.assistants.outages.tolerance(time.Now(), r.queue.lease)
	shared, err := db.One(ctx, r.db, pgx.RowToStructByPos[row], query, r.queue.replica, append([]string{}, executed...), r.queue.lease, tolerance)
	if err != nil {
		return err
	}
	r.assistants.outages.succeeded(time.Now())
	r.assistants.remoteGraphs.Store(&shared.Remote)
	if shared.Changed {
		r.notices.Send(TopicGraphs, "")
	}
	return nil
}

// WarnOfMissingGraphs logs the work that has waited for longer than overdue for a graph that no replica has.
func (r *Runs) WarnOfMissingGraphs(ctx context.Context, overdue time.Duration) error {
	const query = `
		SELECT graph_id, count(*) FILTER (WHERE is_run), count(*) FILTER (WHERE NOT is_run) FROM (
			SELECT ` + runGraph + ` AS graph_id, true AS is_run FROM cairn.runs r WHERE status = 'pending' AND due_at < now() - $2::interval
			UNION ALL
			SELECT graph_id, false FROM cairn.crons JOIN cairn.assistants USING (assistant_id) WHERE next_run_date < now() - $2::interval
		) waiting WHERE graph_id <> ALL($1) GROUP BY graph_id`
	type row struct {
		Graph       string
		Runs, Crons int
	}
	missing, err := db.All(ctx, r.db, pgx.RowToStructByPos[row], query, r.assistants.DeployedGraphs(), overdue)
	for _, graph := range missing {
		slog.Warn("work is waiting for a graph that no replica has; deploy it, or cancel the runs and delete the crons",
			"graph", graph.Graph, "runs", graph.Runs, "crons", graph.Crons)
	}
	return err
}
