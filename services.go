package cairn

import (
	"cmp"
	"context"
	"net/http"
	"sync"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/internal/project"
	"github.com/cairn-server/cairn/internal/vet"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/maintenance/encryption"
	"github.com/cairn-server/cairn/openapi"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
	"github.com/cairn-server/cairn/store"
)

// inputs are what the services stand on. The caller opens and closes them.
type inputs struct {
	project  *project.Project
	role     Role
	database *db.DB
	workers  *project.Workers
	// newGuard is nil for a command that serves no clients, and returns nil for a server without auth.
	newGuard func(ctx context.Context, isDefaultAssistant func(id string) bool) (auth.Guard, error)
	// localOnly says that the server has no auth, and is protected only by listening on loopback.
	localOnly bool
}

// services are the parts of a replica below HTTP.
type services struct {
	inputs

	assistants *resources.Assistants
	threads    *resources.Threads
	runs       *resources.Runs
	runner     *runner.Runner
	crons      *crons.Crons
	store      store.Store
	archives   *archive.Archives
	outbox     *webhooks.Outbox // nil if webhooks are disabled
	guard      auth.Guard       // nil without auth
	security   openapi.Security

	// dependencies are what readiness checks.
	dependencies []api.Dependency
	// loops run in the background from start until the replica has drained.
	loops []func(context.Context)
	// closers release the connections that the services opened themselves.
	closers []func()
}

// newServices builds the core of a replica, for a server and for the commands alike. It starts nothing.
func newServices(ctx context.Context, in inputs) (_ *services, err error) {
	s := &services{inputs: in}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	settings, database, pool := in.project.Settings, in.database, in.workers.Graphs

	notices := db.NewNotices(database)
	log, err := s.openEventLog(ctx, notices)
	if err != nil {
		return nil, err
	}
	if s.outbox, err = s.newOutbox(notices); err != nil {
		return nil, err
	}
	saver, err := s.openSaver(ctx)
	if err != nil {
		return nil, err
	}
	if s.store, err = s.openStore(ctx); err != nil {
		return nil, err
	}
	s.assistants = resources.NewAssistants(database)
	if in.newGuard != nil {
		if s.guard, err = in.newGuard(ctx, s.assistants.IsDefault); err != nil {
			return nil, err
		}
	}
	if s.security, err = openapi.ParseSecurity(in.project.Auth.OpenAPI); err != nil {
		return nil, err
	}
	// This comes after everything that can fail, because once a key is on record no replica works without it.
	if err := encryption.Register(ctx, database, settings.Keys, settings.Lease); err != nil {
		return nil, err
	}

	slots := settings.Workers * settings.JobsPerWorker
	if in.role == RoleAPI {
		slots = 0
	}
	hub := events.NewHub(events.Encrypted(log, settings.Keys), settings.ResumableTTL, notices.PollInterval())
	queue := resources.NewQueue(database, notices, settings.Lease)
	s.threads = resources.NewThreads(database, notices, saver)
	s.runs = resources.NewRuns(s.assistants, queue, settings.Durability)
	s.runs.LimitQueue(settings.Limits.QueuedRuns)
	s.crons = crons.New(database, notices, s.assistants, s.runs)
	s.runner = runner.New(runner.Options{
		Assistants: s.assistants, Threads: s.threads, Runs: s.runs, Queue: queue, Saver: saver, Store: s.store,
		Workers: pool, Events: hub, Notices: notices, Webhooks: s.outbox, Guard: s.guard,
		Slots: slots, Lease: settings.Lease, RunTimeout: settings.RunTimeout, MaxRetries: settings.MaxRetries,
		Version: Version(), Integrity: settings.Integrity, LocalOnly: in.localOnly,
	})
	s.archives = &archive.Archives{
		DB: database, Threads: s.threads, Saver: saver, Version: Version(), UploadLimit: settings.MaxBodyBytes,
		Rules: vet.New(in.project.Serde.AllowedMsgpackModules, in.project.Serde.AllowedJSONModules),
	}
	s.loops = append(s.loops, notices.Run, hub.Run, s.runner.Run, s.runner.Sweep, s.runner.Scrub, s.runner.EraseCredentials, s.crons.Run, s.keepKeysInUse)

	s.dependencies = append(s.dependencies,
		api.Dependency{Name: "postgres", Check: s.checkPostgres}, api.Dependency{Name: "workers", Check: pool.Check})
	if settings.RedisURI != "" {
		// Runs still start and end without Redis, so its outage must not take every replica out of service.
		s.dependencies = append(s.dependencies, api.Dependency{Name: "redis", Check: hub.Ping, Optional: true})
	}
	return s, nil
}

func (s *services) keepKeysInUse(ctx context.Context) {
	encryption.KeepInUse(ctx, s.database, s.project.Settings.Lease)
}

func (s *services) checkPostgres(ctx context.Context) error {
	if err := s.database.CheckWritable(ctx); err != nil {
		return err
	}
	return encryption.Ready(ctx, s.database)
}

func (s *services) newRouter() *api.Server {
	p, settings := s.project, s.project.Settings
	var app *api.App
	if s.workers.App != nil {
		app = &api.App{Workers: s.workers.App, Authenticated: p.App.Authenticated}
	}
	return api.New(api.Options{
		Assistants: s.assistants, Threads: s.threads, Runs: s.runs, Runner: s.runner, Crons: s.crons, Store: s.store,
		Archives: s.archives, Workers: s.workers.Graphs, DB: s.database,
		Dependencies: s.dependencies, Limits: settings.Limits, LoggedHeaders: p.LoggedHeaders,
		Version: Version(), Heartbeat: settings.Heartbeat, MaxBodyBytes: settings.MaxBodyBytes,
		App: app,
		Guard: s.guard, Security: s.security, Routes: p.Routes, LocalOnly: s.localOnly, AllowedHosts: settings.Auth.AllowedHosts,
		CORS: s.cors(), DefaultCORS: p.CORS == nil && settings.CORSAllowOrigins == nil,
		Tracing: settings.Tracing, HealthOnly: s.role == RoleWorker,
	})
}

func (s *services) cors() config.CORS {
	switch origins := s.project.Settings.CORSAllowOrigins; {
	case s.project.CORS != nil:
		return *s.project.CORS
	case origins != nil:
		return config.CORS{AllowOrigins: origins, MaxAge: 600}
	case s.localOnly:
		return api.LocalCORS
	default:
		return config.CORS{AllowOrigins: []string{"*"}, MaxAge: 600}
	}
}

// publishGraphs gives the graphs that the workers have loaded their default assistants, and threads their default TTL.
func (s *services) publishGraphs(ctx context.Context, p *config.Project) error {
	names := s.workers.Graphs.Loaded().Names
	graphs := make([]resources.Graph, len(p.Graphs))
	for i, graph := range p.Graphs {
		graphs[i] = resources.Graph{ID: graph.ID, Name: cmp.Or(names[graph.ID], graph.ID), Description: graph.Description}
	}
	if err := s.runner.SetRetention(ctx, p.ThreadTTL); err != nil {
		return err
	}
	if err := s.assistants.SetGraphs(ctx, graphs); err != nil {
		return err
	}
	return s.runner.ShareGraphs(ctx)
}

// start runs the background loops, and returns a function that stops them and waits.
// Webhooks with a relative URL are delivered to router.
func (s *services) start(router http.Handler) (stop func()) {
	if s.role == RoleWorker {
		router = nil // It has only the health routes.
	}
	if s.outbox != nil {
		s.loops = append(s.loops, func(ctx context.Context) { s.outbox.Run(ctx, router) })
	}
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for _, loop := range s.loops {
		wg.Go(func() { panics.Loop(ctx, "run a background loop", loop) })
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

func (s *services) close() {
	for _, release := range s.closers {
		release()
	}
}
