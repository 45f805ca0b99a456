package cairn

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines/langgraph"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/feed"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/relay"
	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/execution/runner"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/internal/uibundle"
	"github.com/cairn-server/cairn/internal/vet"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/maintenance/encryption"
	"github.com/cairn-server/cairn/maintenance/integrity"
	"github.com/cairn-server/cairn/maintenance/retention"
	"github.com/cairn-server/cairn/openapi"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
	"github.com/cairn-server/cairn/store/cache"
)

func init() {
	wiring.New = func(ctx context.Context, in wiring.Inputs) (wiring.Replica, error) { return newServices(ctx, in) }
}

// services implements wiring.Replica.
type services struct {
	wiring.Inputs
	parts    wiring.Services
	outbox   *webhooks.Outbox // nil if webhooks are disabled
	guard    auth.Guard       // nil without auth
	security openapi.Security

	// dependencies are what readiness checks.
	dependencies []api.Dependency
	// claimLoops are the background work that claiming a thread needs, and loops all the rest.
	claimLoops, loops []func(context.Context)
	// closers release the connections that the services opened themselves.
	closers []func()
}

// newServices builds the core of a replica, for a server and for the commands alike. It starts nothing.
func newServices(ctx context.Context, in wiring.Inputs) (_ *services, err error) {
	s := &services{Inputs: in}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	settings, database, pool := in.Project.Settings, in.Database, in.Workers.Graphs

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
	if in.WrapSaver != nil {
		saver = in.WrapSaver(saver)
	}
	if err := settings.Keys.CheckHandlers(); err != nil {
		return nil, err
	}
	if s.parts.Store, err = s.openStore(ctx); err != nil {
		return nil, err
	}
	if database.ReadOnly() {
		s.parts.Store = store.WithoutWrites(s.parts.Store)
	}
	if in.NewGuard != nil {
		// The guard asks only once there are requests, by when the assistants exist.
		isDefault := func(id string) bool { return s.parts.Assistants.IsDefault(id) }
		if s.guard, err = in.NewGuard(ctx, isDefault); err != nil {
			return nil, err
		}
	}
	if s.security, err = openapi.ParseSecurity(in.Project.Auth.OpenAPI); err != nil {
		return nil, err
	}
	// This comes after everything that can fail, because once a key is on record no replica works without it.
	if err := encryption.Register(ctx, database, settings.Keys, settings.Lease); err != nil {
		return nil, err
	}
	hub := events.NewHub(events.Encrypted(log, settings.Keys), settings.ResumableTTL, notices.PollInterval())
	s.wireCore(notices, saver, hub)
	s.parts.UI = uibundle.New()
	s.closers = append(s.closers, s.parts.UI.Close)
	sharedCache := cache.New(database)
	in.Workers.UseCache(sharedCache)
	s.loops = append(s.loops, sharedCache.Run)

	s.dependencies = append(s.dependencies,
		api.Dependency{Name: "postgres", Check: s.checkPostgres}, api.Dependency{Name: "workers", Check: pool.Check})
	if in.Workers.App != nil && !in.Project.App.OwnRoutesOnly {
		s.dependencies = append(s.dependencies, api.Dependency{Name: "http.app", Check: s.checkMiddleware})
	}
	if settings.RedisURI != "" {
		// Runs still start and end without Redis, so its outage must not take every replica out of service.
		s.dependencies = append(s.dependencies, api.Dependency{Name: "redis", Check: hub.Ping, Optional: true})
	}
	return s, nil
}

// wireCore connects the packages through which a run goes, from the bottom up.
func (s *services) wireCore(notices *db.Notices, saver checkpoints.Saver, hub *events.Hub) {
	settings, database, p := s.Project.Settings, s.Database, &s.parts
	clock := cmp.Or(s.Clock, clockwork.NewRealClock())
	slots := 0
	if s.ExecutesRuns {
		slots = settings.Workers * settings.JobsPerWorker
	}

	role := queue.Command
	if slots > 0 {
		role = queue.Executing
	} else if s.NewGuard != nil {
		role = queue.Serving
	}

	engine := s.Engine
	if engine == nil {
		graphs := langgraph.New(s.Workers.Graphs, langgraph.Options{Store: s.storeFor, GuardsStore: auth.DividesStore(s.guard) || database.ReadOnly()})
		engine, s.closers = graphs, append(s.closers, graphs.Close)
	}
	p.Events, p.Queue = hub, queue.New(database, notices, settings.Lease)
	leases, graphs := queue.NewLeases(p.Queue, clock), queue.NewGraphs(p.Queue, clock, role)
	p.Graphs, p.Releases = graphs, releases.New(database)
	outcomes, calls := releases.NewOutcomes(p.Releases), relay.New(database, notices, p.Queue.Replica(), graphs)
	p.Resources = resources.New(resources.Options{
		DB: database, Notices: notices, Queue: p.Queue, Leases: leases, Graphs: graphs, Events: hub,
		Saver: saver, Engine: engine, Store: s.storeFor, Relay: calls, Version: Version(),
	})
	p.Feeds = feed.New(feed.Options{DB: database, Notices: notices, Queue: p.Queue, Events: hub, States: p.States, Clock: clock})
	p.Runner = runner.New(runner.Options{
		DB: database, Notices: notices, Queue: p.Queue, Leases: leases, Graphs: graphs, Events: hub,
		Outcomes: outcomes, Hosts: p.Hosts, Clock: clock, Webhooks: s.outbox, Guard: s.guard,
		GraphConfig: p.States.GraphConfig, LoadElsewhere: p.States.LoadElsewhere, ThreadDeleted: p.Threads.WakePurge, Followed: p.Feeds.Followed,
		Slots: slots, RunTimeout: settings.RunTimeout, MaxRetries: settings.MaxRetries, ResumeDrained: settings.ResumeDrained,
		Integrity: settings.Integrity, LocalOnly: s.LocalOnly, APIURL: settings.APIURL,
	})
	p.Runs = resources.NewRuns(p.Resources, resources.RunOptions{
		Runner: p.Runner, Feeds: p.Feeds, Webhooks: s.outbox, Durability: settings.Durability, MaxQueued: settings.Limits.QueuedRuns,
	})
	p.Crons = crons.New(database, notices, graphs, p.Assistants, p.Runs)
	p.Retention, p.Integrity = retention.New(database, p.Resources), integrity.New(database, p.Resources)
	p.Archives = &archive.Archives{
		DB: database, Threads: p.Threads, States: p.States, Editor: p.Editor,
		Saver: saver, Version: Version(), Lease: settings.Lease, UploadLimit: settings.MaxBodyBytes,
		Rules: vet.New(s.Project.Serde.AllowedMsgpackModules, s.Project.Serde.AllowedJSONModules),
	}

	s.claimLoops = append(s.claimLoops, notices.Run, leases.Run)
	s.loops = append(s.loops, hub.Run, graphs.Run, p.Runner.Run, p.Feeds.Run, p.Threads.RunPurge, p.Retention.Run, s.keepKeysInUse)
	s.loops = append(s.loops, outcomes.Run, func(ctx context.Context) { calls.Serve(ctx, p.States.Answer) })
	if !settings.CronsDisabled {
		s.loops = append(s.loops, p.Crons.Run)
	}
	if interval := settings.Integrity.ScrubInterval; interval > 0 {
		s.loops = append(s.loops, func(ctx context.Context) { p.Integrity.Scrub(ctx, interval) })
	}
}

// storeFor implements engines.Stores.
func (s *services) storeFor(ticket string) (store.Store, error) {
	return auth.StoreFor(s.guard, ticket, s.parts.Store)
}

func (s *services) Services() wiring.Services { return s.parts }

func (s *services) keepKeysInUse(ctx context.Context) {
	encryption.KeepInUse(ctx, s.Database, s.Project.Settings.Lease)
}

func (s *services) checkPostgres(ctx context.Context) error {
	if err := s.Database.CheckWritable(ctx); err != nil {
		return err
	}
	return encryption.Ready(ctx, s.Database)
}

// checkMiddleware fails if requests must pass middleware that cannot run.
func (s *services) checkMiddleware(ctx context.Context) error {
	if len(s.Workers.App.LoadedFor("").App.Middleware) == 0 {
		return nil
	}
	return s.Workers.App.Check(ctx)
}

func (s *services) NewRouter() *api.Server {
	p, settings := s.Project, s.Project.Settings
	var app *api.App
	if s.Workers.App != nil {
		app = &api.App{Workers: s.Workers.App, Settings: p.App}
	}
	parts := s.parts
	return api.New(api.Options{
		Assistants: parts.Assistants, Threads: parts.Threads, States: parts.States, Runs: parts.Runs, Feeds: parts.Feeds,
		Crons: parts.Crons, Store: parts.Store, Archives: parts.Archives, Retention: parts.Retention, Integrity: parts.Integrity,
		Releases: parts.Releases,
		Draining: parts.Runner.Draining, Checkpointer: parts.Hosts.Saver.Capabilities, Workers: s.Workers.Graphs, DB: s.Database,
		Dependencies: s.dependencies, Limits: settings.Limits, LoggedHeaders: p.LoggedHeaders,
		Version: Version(), Heartbeat: settings.Heartbeat, MaxBodyBytes: settings.MaxBodyBytes,
		App: app, UI: parts.UI, HasUI: len(p.UI.Entries) > 0,
		Guard: s.guard, Security: s.security, Routes: p.Routes, LocalOnly: s.LocalOnly, AllowedHosts: settings.Auth.AllowedHosts,
		CORS: s.cors(), DefaultCORS: p.CORS == nil && settings.CORSAllowOrigins == nil,
		Keys: settings.Keys, Tracing: settings.Tracing, HealthOnly: s.HealthOnly,
	})
}

func (s *services) cors() config.CORS {
	switch origins := s.Project.Settings.CORSAllowOrigins; {
	case s.Project.CORS != nil:
		return *s.Project.CORS
	case origins != nil:
		return config.CORS{AllowOrigins: origins, MaxAge: 600}
	case s.LocalOnly:
		return api.LocalCORS
	default:
		return config.CORS{AllowOrigins: []string{"*"}, MaxAge: 600}
	}
}

func (s *services) PublishGraphs(ctx context.Context, p *config.Project) error {
	names := s.Workers.Graphs.Loaded().Names
	graphs := make([]resources.Graph, len(p.Graphs))
	for i, graph := range p.Graphs {
		graphs[i] = resources.Graph{ID: graph.ID, Name: cmp.Or(names[graph.ID], graph.ID), Description: graph.Description}
		// A command may run in a shell that lacks the servers' LANGGRAPH_CONFIG, and must not undo it.
		if s.NewGuard != nil {
			graphs[i].Config = jsonx.Merge(jsonx.AsObject(graph.DefaultConfig))
		}
	}
	if err := s.parts.Retention.Configure(ctx, p.ThreadTTL); err != nil {
		return err
	}
	return s.parts.Assistants.SetGraphs(ctx, s.Project.Settings.Release, graphs)
}

func (s *services) Start(router http.Handler) (stop func()) {
	if s.HealthOnly {
		router = nil
	}
	loops := slices.Concat(s.claimLoops, s.loops)
	if s.outbox != nil {
		loops = append(loops, func(ctx context.Context) { s.outbox.Run(ctx, router) })
	}
	return startLoops(loops)
}

func (s *services) StartClaims() (stop func()) {
	if len(s.Project.Settings.Keys.WritingIDs()) > 0 {
		// An import can outlast a lease, and `cairn reencrypt` must not retire the key meanwhile.
		return startLoops(append(s.claimLoops, s.keepKeysInUse))
	}
	return startLoops(s.claimLoops)
}

func startLoops(loops []func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for _, loop := range loops {
		wg.Go(func() { panics.Loop(ctx, "run a background loop", loop) })
	}
	return func() {
		cancel()
		wg.Wait()
	}
}

func (s *services) Close() {
	for _, release := range s.closers {
		release()
	}
}
