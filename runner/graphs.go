package runner

import (
	"context"
	"log/slog"
	"time"

	"github.com/cairn-server/cairn/internal/db"
)

const (
	// missingGraphInterval is how often work that waits for a graph is reported.
	missingGraphInterval = time.Minute
	// withdrawTimeout is short, because a replica's graphs expire anyway.
	withdrawTimeout = time.Second
)

// ShareGraphs tells other replicas which graphs this one executes, and learns theirs. Run repeats it.
func (r *Runner) ShareGraphs(ctx context.Context) error {
	var executed []string
	if r.options.Slots > 0 {
		executed = r.options.Assistants.LocalGraphs()
	}
	return r.options.Runs.ShareGraphs(ctx, executed)
}

func (r *Runner) keepSharingGraphs(ctx context.Context) {
	// A full pool must not make this replica's graphs look gone.
	ctx = db.OnPool(ctx, db.Control)
	every(ctx, r.options.Lease/renewalsPerLease, r.graphsChanged, "share the list of graphs", db.Within(queryPatience, r.ShareGraphs))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawTimeout)
	defer cancel()
	if err := r.options.Runs.ShareGraphs(ctx, nil); err != nil {
		slog.Debug("could not withdraw this replica's graphs", "error", err)
	}
}

// warnOfMissingGraphs allows a lease for the replica that has the graph to come up.
func (r *Runner) warnOfMissingGraphs(ctx context.Context) error {
	return r.options.Runs.WarnOfMissingGraphs(ctx, r.options.Lease)
}
