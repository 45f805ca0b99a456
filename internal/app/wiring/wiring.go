// Package wiring lets the commands and the tests use package cairn's wiring, without making that a public API.
// Package cairn sets New when it is imported.
package wiring

import (
	"context"
	"net/http"

	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/execution/runner"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/uibundle"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/maintenance/integrity"
	"github.com/cairn-server/cairn/maintenance/retention"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
)

// Inputs are what a replica stands on. The caller opens and closes them.
type Inputs struct {
	Project  *project.Project
	Database *db.DB
	Workers  *project.Workers
	// ExecutesRuns is false for a replica that only answers requests, and HealthOnly is true for one that only executes runs.
	ExecutesRuns, HealthOnly bool
	// NewGuard is nil for a command that serves no clients, and returns nil for a server without auth.
	NewGuard func(ctx context.Context, isDefaultAssistant func(id string) bool) (auth.Guard, error)
	// LocalOnly says that the server has no auth, and is protected only by listening on loopback.
	LocalOnly bool

	// Engine, if set, runs the graphs in place of Workers.
	Engine engines.Engine
	// Clock, if set, measures the replica's timeouts. Leases and schedules always go by the database's clock.
	Clock clockwork.Clock
	// WrapSaver, if set, stands between the replica and its checkpoints.
	WrapSaver func(checkpoints.Saver) checkpoints.Saver
}

// Services are the parts of a replica below HTTP.
type Services struct {
	resources.Resources
	Runs      *resources.Runs
	Queue     *queue.Queue
	Graphs    *queue.Graphs
	Releases  *releases.Releases
	Runner    *runner.Runner
	Feeds     *feed.Feeds
	Events    *events.Hub
	Crons     *crons.Crons
	Store     store.Store
	Archives  *archive.Archives
	Retention *retention.Retention
	Integrity *integrity.Checker
	// UI has no namespaces until its Build is called.
	UI *uibundle.Bundles
}

// Replica is a set of services with the means to run them.
type Replica interface {
	Services() Services
	NewRouter() *api.Server
	// PublishGraphs gives a project's graphs their default assistants, and threads their default TTL.
	PublishGraphs(ctx context.Context, p *config.Project) error
	// Start runs all background work. Webhooks with a relative URL are delivered to router. stop waits until the work has ended.
	Start(router http.Handler) (stop func())
	// StartClaims runs only the background work that claiming a thread needs. It is for a command, instead of Start.
	StartClaims() (stop func())
	// Close releases the connections that the services opened themselves.
	Close()
}

// New builds a replica, and starts nothing.
var New func(context.Context, Inputs) (Replica, error)
