package queue

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Claimable returns a request for the runs that this replica can execute. It has no Limit yet.
func (g *Graphs) Claimable() ClaimRequest {
	local := g.local.Load()
	return ClaimRequest{Graphs: local.Graphs, RemoteGraphs: g.Remote(), Release: local.Release, Grace: g.Grace()}
}

// IsAloneWith reports whether this replica can tell, without a query, that no other release has a claim to a thread's work.
// It looks at the thread too, because a release may have come and worked on it since the last Share.
func (g *Graphs) IsAloneWith(thread execution.Thread) bool {
	return !g.HasOtherReleases() && (thread.Release == "" || thread.Release == g.Release())
}

// Route says where a thread is read or updated.
type Route struct {
	// Release is "" if that is to be done here.
	Release string
	// RenderedState says that the code of that release has rendered the thread's stored state.
	RenderedState bool
}

// RouteOf finds the release that is to read or update a thread. A command does all with its own code.
func (g *Graphs) RouteOf(ctx context.Context, thread execution.Thread) (Route, error) {
	if g.role == Command || g.IsAloneWith(thread) {
		return Route{}, nil
	}
	query := `
		WITH ` + releases.RoutingTables("$1", "$2") + `
		SELECT picked, EXISTS (SELECT FROM cairn.replicas WHERE release = picked AND $6 = ANY(fingerprints))
		FROM cairn.threads t, LATERAL ` + releases.ForThread("$3", "$4") + ` p (picked) WHERE t.thread_id = $5 AND picked <> $4`
	routes, err := db.All(ctx, g.queue.db, pgx.RowToStructByPos[Route], query,
		g.queue.replica, g.Grace(), jsonx.CleanText(thread.GraphID()), g.Release(), thread.ID, thread.StateCode)
	if len(routes) == 0 {
		return Route{}, err
	}
	return routes[0], nil
}
