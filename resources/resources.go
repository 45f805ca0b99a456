// Package resources keeps assistants, threads and runs: their rows, and the rules for creating, reading, changing and deleting them.
// It leaves claims and the execution of runs to the packages under execution, and all that needs a graph to an engine.
package resources

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/relay"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

// Options is what the resources work with.
type Options struct {
	DB      *db.DB
	Notices *db.Notices
	Queue   *queue.Queue
	Leases  *queue.Leases
	Graphs  *queue.Graphs
	Events  *events.Hub
	Saver   checkpoints.Saver
	Engine  engines.Engine
	Store   engines.Stores
	Relay   *relay.Relay
	// Version is the server's.
	Version string
}

// Resources are the services that need no runner. They are made together, because a graph
// that reads one thread may change another through its checkpointer. NewRuns adds the runs.
type Resources struct {
	Assistants *Assistants
	Threads    *Threads
	States     *States
	Editor     *Editor
	// Hosts lets a graph reach other threads through these services.
	Hosts execution.Hosts
}

// New returns the services. They know no graph until Assistants.SetGraphs.
func New(o Options) Resources {
	assistants, threads, states, editor := &Assistants{}, &Threads{}, &States{}, &Editor{}
	hosts := execution.Hosts{Engine: o.Engine, Saver: o.Saver, Store: o.Store, Threads: otherThreads{threads}, Version: o.Version, Release: o.Graphs.Release}
	*assistants = Assistants{db: o.DB, graphs: o.Graphs, queue: o.Queue, hosts: hosts, threads: threads}
	*states = States{db: o.DB, graphs: o.Graphs, queue: o.Queue, hosts: hosts, relay: o.Relay, assistants: assistants, editor: editor}
	*editor = Editor{queue: o.Queue, leases: o.Leases, hosts: hosts, states: states}
	*threads = Threads{
		db: o.DB, notices: o.Notices, graphs: o.Graphs, queue: o.Queue, saver: o.Saver, events: o.Events,
		states: states, editor: editor, purgeWanted: loop.NewSignal(),
	}
	return Resources{Assistants: assistants, Threads: threads, States: states, Editor: editor, Hosts: hosts}
}

// DeploymentID returns an id that is unique to this database. It keeps deployments apart in a service that they share, such as Valkey.
func DeploymentID(ctx context.Context, database *db.DB) (uuid.UUID, error) {
	return db.One(ctx, database, pgx.RowTo[uuid.UUID], `SELECT deployment_id FROM cairn.deployment`)
}
