package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/panics"
)

// gate is what decides who gets in, from before the workers start.
type gate struct {
	// localOnly says that nothing but being on loopback protects the server.
	localOnly bool
	// handlers and custom are nil without auth.path.
	handlers *workers.Pool
	custom   *auth.Custom
	// app is nil without http.app.
	app *workers.Pool

	loopback workers.Loopback
	private  *http.Server
	// routes is nil until the server is wired.
	routes atomic.Pointer[http.Handler]
}

// openGate refuses a server that would be open to the network by mistake.
func openGate(ctx context.Context, public net.Addr, project *config.Project, settings config.Settings) (*gate, error) {
	builtin, custom := settings.Auth.Builtin(), project.Auth.Path != nil
	address, _ := public.(*net.TCPAddr)
	g := &gate{localOnly: !builtin && !custom && address.IP.IsLoopback()}
	switch {
	case custom && builtin:
		return nil, fmt.Errorf("%s: auth.path cannot be combined with CAIRN_JWT_* or API keys; remove one or the other", project.File)
	case custom && settings.Auth.None:
		return nil, fmt.Errorf("%s: auth.path is set, and so is CAIRN_AUTH=none; remove one or the other", project.File)
	case builtin || custom || g.localOnly:
	case settings.Auth.None:
		slog.Warn("there is no auth: whoever reaches this address can read and change everything", "address", public.String())
	default:
		return nil, fmt.Errorf("refusing to listen on %s without auth, since anyone could read and change everything: "+
			"set CAIRN_JWT_SECRET, CAIRN_API_KEYS or auth.path, or CAIRN_AUTH=none if something else guards the port", public)
	}
	if err := g.listen(ctx, settings); err != nil {
		return nil, err
	}
	g.app = newAppPool(project)
	if custom {
		g.handlers = workers.NewPool(workers.Options{Size: 1, MostWorkers: 4, MemoryLimit: settings.WorkerMemory})
		g.custom = auth.NewCustom(g.handlers, project.Auth.Cache)
		g.custom.Shared = settings.Auth.Shared
	}
	return g, nil
}

// listen opens the port for the SDK clients that the project's code makes without a URL.
func (g *gate) listen(ctx context.Context, settings config.Settings) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("listen for the project's own clients: %w", err)
	}
	g.loopback = workers.Loopback{URL: "http://" + listener.Addr().String(), Token: rand.Text()}
	g.private = &http.Server{Handler: g, ReadHeaderTimeout: settings.Limits.ClientTimeout, IdleTimeout: time.Minute}
	go func() { _ = g.private.Serve(listener) }()
	return nil
}

// ServeHTTP answers code that calls the server as it is imported, which would otherwise wait for itself.
func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if routes := g.routes.Load(); routes != nil {
		(*routes).ServeHTTP(w, r)
		return
	}
	http.Error(w, "the server is still loading the project", http.StatusServiceUnavailable)
}

func (g *gate) close() {
	g.endWorkers()
	_ = g.private.Close()
}

func (g *gate) endWorkers() {
	for _, pool := range []*workers.Pool{g.app, g.handlers} {
		if pool != nil {
			pool.Close()
		}
	}
}

// load starts the program's graphs in pool, and meanwhile its auth handlers and its app.
func (g *gate) load(ctx context.Context, pool *workers.Pool, program workers.Program) error {
	return g.replace(ctx, pool, program, func() error { return nil })
}

// replace loads the program in every pool or in none. try runs once the new code serves, and its failure brings the old back.
func (g *gate) replace(ctx context.Context, pool *workers.Pool, program workers.Program, try func() error) error {
	program.Loopback = &g.loopback
	stages := []func(context.Context, workers.Program) (*workers.Staged, error){pool.Stage, g.stageHandlers, g.stageApp}
	staged, errs := make([]*workers.Staged, len(stages)), make([]error, len(stages))
	var loading sync.WaitGroup
	for i, stage := range stages {
		loading.Go(func() {
			errs[i] = panics.Catch("load the project", func() (err error) {
				staged[i], err = stage(ctx, program)
				return err
			})
		})
	}
	loading.Wait()
	each := func(step func(*workers.Staged)) {
		for _, part := range staged {
			step(part)
		}
		if g.custom != nil {
			g.custom.Forget()
		}
	}
	err := cmp.Or(errs...) // the first only, since all three may import the same file
	if err == nil {
		each((*workers.Staged).Activate)
		err = panics.Catch("start the project", try)
	}
	if err != nil {
		each((*workers.Staged).Rollback)
		return err
	}
	each((*workers.Staged).Commit)
	return nil
}

func (g *gate) stageHandlers(ctx context.Context, program workers.Program) (*workers.Staged, error) {
	if g.handlers == nil || program.Project.Auth.Path == nil {
		return nil, nil
	}
	return g.handlers.Stage(ctx, program.AuthHandlers())
}

// guard is nil without auth.
func (g *gate) guard(ctx context.Context, settings config.Auth, isDefault func(assistantID string) bool) (guard auth.Guard, err error) {
	switch {
	case g.private == nil: // a command that serves nothing
	case g.custom != nil:
		guard = g.custom
	case settings.Builtin():
		// The keys stay fresh while the server drains.
		guard, err = auth.NewBuiltin(context.WithoutCancel(ctx), settings, isDefault)
	}
	return guard, err
}

func (g *gate) serve(routes *api.Server) { g.routes.Store(new(routes.Loopback(g.loopback.Token))) }
