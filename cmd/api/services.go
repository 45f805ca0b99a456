package main

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/heap"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/maintenance/encryption"
	"github.com/cairn-server/cairn/openapi"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
)

// The roles of a replica.
const (
	roleAPI    = "api"
	roleWorker = "worker"
)

// services is a replica's parts, wired together.
type services struct {
	workers    *workers.Pool
	assistants *resources.Assistants
	runner     *runner.Runner
	api        *api.Server
	gate       *gate
	archives   *archive.Archives
	// dependencies are what readiness checks.
	dependencies []api.Dependency
	// loops run in the background until the replica has drained.
	loops []func(context.Context)
}

func newPool(settings config.Settings) *workers.Pool {
	return workers.NewPool(workers.Options{
		Size: settings.Workers, MemoryLimit: settings.WorkerMemory, IsolatedLoops: settings.IsolatedLoops,
		// In the worst case every run blocks a worker, and requests need one more. With fewer,
		// parents that block their workers while they wait could leave none for their children.
		MostWorkers: runner.MaxRuns(settings.Workers*settings.JobsPerWorker) + settings.Workers,
	})
}

// wire is for a command that serves nothing.
func wire(ctx context.Context, project *config.Project, settings config.Settings, role string, database *db.DB, pool *workers.Pool) (*services, error) {
	return new(gate).wire(ctx, project, settings, role, database, pool)
}

func (g *gate) wire(ctx context.Context, project *config.Project, settings config.Settings, role string, database *db.DB, pool *workers.Pool) (*services, error) {
	notices := db.NewNotices(database)
	log, err := eventLog(ctx, settings, database, notices)
	if err != nil {
		return nil, err
	}
	outbox, err := webhookOutbox(project, settings, database, notices)
	if err != nil {
		return nil, err
	}
	s := &services{workers: pool, gate: g}
	saver, err := s.openSaver(ctx, project, settings, database)
	if err != nil {
		return nil, err
	}
	hub := events.NewHub(events.Encrypted(log, settings.Keys), settings.ResumableTTL, notices.PollInterval())
	if err := checkIntegrity(settings.Integrity, saver); err != nil {
		return nil, err
	}
	assistants := resources.NewAssistants(database)
	threads := resources.NewThreads(database, notices, saver)
	queue := resources.NewQueue(database, notices, settings.Lease)
	runs := resources.NewRuns(assistants, queue, settings.Durability)
	runs.LimitQueue(settings.Limits.QueuedRuns)
	schedules := crons.New(database, notices, assistants, runs)
	slots := settings.Workers * settings.JobsPerWorker
	if role == roleAPI {
		slots = 0
	}

	s.assistants = assistants
	memory, err := s.openStore(ctx, project, database)
	if err != nil {
		return nil, err
	}
	guard, err := g.guard(ctx, settings.Auth, assistants.IsDefault)
	if err != nil {
		return nil, err
	}
	security, err := openapi.ParseSecurity(project.Auth.OpenAPI)
	if err != nil {
		return nil, err
	}
	// After all that can refuse: once a key is on record, no replica works without it.
	if err := encryption.Register(ctx, database, settings.Keys, settings.Lease); err != nil {
		return nil, err
	}
	s.runner = runner.New(runner.Options{
		Assistants: assistants, Threads: threads, Runs: runs, Queue: queue, Saver: saver, Store: memory,
		Workers: pool, Events: hub, Notices: notices, Webhooks: outbox, Guard: guard,
		Slots: slots, Lease: settings.Lease, RunTimeout: settings.RunTimeout, MaxRetries: settings.MaxRetries,
		Version: version, Integrity: settings.Integrity, LocalOnly: g.localOnly,
	})
	s.addCoreDependencies(settings, database, hub)
	s.archives = newArchives(project, settings, database, threads, saver)
	s.api = api.New(api.Options{
		Dependencies: s.dependencies, Limits: settings.Limits, LoggedHeaders: project.LoggedHeaders,
		Archives:   s.archives,
		Assistants: assistants, Threads: threads, Runs: runs, Runner: s.runner, Crons: schedules, Store: memory, Workers: pool, DB: database,
		Version: version, Heartbeat: settings.Heartbeat, MaxBodyBytes: settings.MaxBodyBytes,
		App: g.app, AppAuthenticated: project.App.Authenticated,
		Guard: guard, Security: security, Routes: project.Routes, LocalOnly: g.localOnly, AllowedHosts: settings.Auth.AllowedHosts,
		CORS: corsOf(project, settings, g.localOnly), Tracing: settings.Tracing, HealthOnly: role == roleWorker,
		DefaultCORS: project.CORS == nil && settings.CORSAllowOrigins == nil,
	})
	s.loops = append(s.loops, notices.Run, hub.Run, s.runner.Run, s.runner.Sweep, s.runner.Scrub, s.runner.EraseCredentials, schedules.Run, heap.Pace)
	s.loops = append(s.loops, func(ctx context.Context) { encryption.KeepInUse(ctx, database, settings.Lease) })
	if outbox != nil && role == roleWorker {
		s.loops = append(s.loops, func(ctx context.Context) { outbox.Run(ctx, nil) })
	} else if outbox != nil {
		s.loops = append(s.loops, func(ctx context.Context) { outbox.Run(ctx, s.api) })
	}
	return s, nil
}

func eventLog(ctx context.Context, settings config.Settings, database *db.DB, notices *db.Notices) (events.Log, error) {
	if settings.RedisURI == "" {
		return events.NewPostgresLog(database, notices), nil
	}
	// Storage keys repeat across databases that share one Redis.
	deployment, err := resources.DeploymentID(ctx, database)
	if err != nil {
		return nil, err
	}
	log, err := events.NewRedisLog(ctx, settings.RedisURI, settings.RedisKeyPrefix+deployment.String()+":")
	if err != nil {
		return nil, fmt.Errorf("REDIS_URI: %w", err)
	}
	return log, nil
}

// webhookOutbox returns nil if webhooks are disabled.
func webhookOutbox(project *config.Project, settings config.Settings, database *db.DB, notices *db.Notices) (outbox *webhooks.Outbox, err error) {
	policy, err := webhooks.ParseConfig(project.Webhooks, project.Getenv)
	if err == nil && !project.DisableWebhooks && (settings.Auth.Builtin() || project.Auth.Path != nil) {
		err = policy.ProtectSecrets()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", project.File, err)
	}
	if err := webhooks.CheckSecret(settings.WebhookSecret); err != nil {
		return nil, fmt.Errorf("CAIRN_WEBHOOK_SECRET: %w", err)
	}
	if !project.DisableWebhooks {
		outbox = webhooks.New(database, notices, policy, settings.WebhookSecret)
	}
	return outbox, nil
}

func corsOf(project *config.Project, settings config.Settings, localOnly bool) config.CORS {
	switch {
	case project.CORS != nil:
		return *project.CORS
	case settings.CORSAllowOrigins != nil:
		return config.CORS{AllowOrigins: settings.CORSAllowOrigins, MaxAge: 600}
	case localOnly:
		return api.LocalCORS
	default:
		return config.CORS{AllowOrigins: []string{"*"}, MaxAge: 600}
	}
}

// start runs the background loops. The function that it returns stops them and waits.
func (s *services) start() (stop func()) {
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

// publish gives the graphs that the workers have loaded their default assistants, and threads their default TTL.
func (s *services) publish(ctx context.Context, project *config.Project) error {
	names := s.workers.Loaded().Names
	graphs := make([]resources.Graph, len(project.Graphs))
	for i, graph := range project.Graphs {
		graphs[i] = resources.Graph{ID: graph.ID, Name: cmp.Or(names[graph.ID], graph.ID), Description: graph.Description}
	}
	if err := s.runner.SetRetention(ctx, project.ThreadTTL); err != nil {
		return err
	}
	if err := s.assistants.SetGraphs(ctx, graphs); err != nil {
		return err
	}
	return s.runner.ShareGraphs(ctx)
}
