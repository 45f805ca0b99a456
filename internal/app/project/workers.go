package project

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/handlerpool"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/runner"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/store"
	"github.com/cairn-server/cairn/store/cache"
)

// Workers are the processes that run a project's code, and the private port on which that code calls the server.
type Workers struct {
	// Graphs runs the graphs, and the project's own store, checkpointer and embeddings.
	Graphs *workers.Pool
	// App serves the custom routes. It is nil without http.app.
	App *workers.Pool

	project *Project
	// encryption is nil without encryption.path.
	encryption *workers.Pool
	// authHandlers and customAuth are nil without auth.path.
	authHandlers *workers.Pool
	customAuth   *auth.Custom

	// loopback and loopbackServer are nil until ListenOnLoopback, and loopbackRoutes until ServeLoopback.
	loopback       *workers.Loopback
	loopbackServer *http.Server
	loopbackRoutes atomic.Pointer[http.Handler]
	address        workers.Address

	cache atomic.Pointer[cache.Cache]
}

// NewWorkers returns workers for the graphs and the encryption handlers. No process starts before Load.
func (p *Project) NewWorkers() *Workers {
	settings := p.Settings
	return &Workers{project: p, encryption: p.newEncryptionPool(), Graphs: workers.NewPool(workers.Options{
		Size: settings.Workers, MemoryLimit: settings.WorkerMemory, IsolatedLoops: settings.IsolatedLoops,
		// In the worst case every run blocks a worker, and requests need one more. With fewer,
		// parents that block their workers while they wait could leave none for their children.
		MaxWorkers: runner.MaxRuns(settings.Workers*settings.JobsPerWorker) + settings.Workers,
	})}
}

// NewServerWorkers is NewWorkers with what a server also needs: the auth handlers, the custom routes and the private port.
func (p *Project) NewServerWorkers(ctx context.Context) (*Workers, error) {
	w := p.NewWorkers()
	if err := w.ListenOnLoopback(ctx); err != nil {
		w.Close()
		return nil, err
	}
	if p.App.Code != nil {
		// With one process of their own, all requests see the same globals, and no node can block them.
		w.App = workers.NewPool(workers.Options{Size: 1, MaxWorkers: 1})
		w.App.OnUnattended(w.Graphs.ServeUnattended)
	}
	if p.Auth.Path != nil {
		w.authHandlers = workers.NewPool(workers.Options{Size: 1, MaxWorkers: 4, MemoryLimit: p.Settings.WorkerMemory})
		w.authHandlers.OnUnattended(w.Graphs.ServeUnattended) // The app's lifespan runs there too, and may use the Store.
		w.customAuth = auth.NewCustom(handlerpool.New(w.authHandlers), p.Auth.Cache)
		w.customAuth.Shared = p.Settings.Auth.Shared
	}
	return w, nil
}

// ListenOnLoopback opens the port for the SDK clients that the project's code makes without a URL.
func (w *Workers) ListenOnLoopback(ctx context.Context) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return fmt.Errorf("listen for the project's own clients: %w", err)
	}
	w.loopback = &workers.Loopback{URL: "http://" + listener.Addr().String(), Token: rand.Text()}
	w.loopbackServer = &http.Server{
		Handler: http.HandlerFunc(w.answerLoopback), ReadHeaderTimeout: w.project.Settings.Limits.ClientTimeout, IdleTimeout: time.Minute,
	}
	go func() { _ = w.loopbackServer.Serve(listener) }()
	return nil
}

// ServeLoopback sends the requests on the private port to router.
func (w *Workers) ServeLoopback(router *api.Server) {
	if w.loopback != nil {
		w.loopbackRoutes.Store(new(router.Loopback(w.loopback.Token)))
	}
}

func (w *Workers) answerLoopback(response http.ResponseWriter, request *http.Request) {
	routes := w.loopbackRoutes.Load()
	if routes == nil {
		// Code that calls the server as it is imported would otherwise wait for itself.
		http.Error(response, "the server is still loading the project", http.StatusServiceUnavailable)
		return
	}
	(*routes).ServeHTTP(response, request)
}

// UseAddress tells the code that is loaded from now on where the API listens. Its URL is given only if the
// server is localOnly: under auth, a client that is made with a URL is refused where one without is let in.
func (w *Workers) UseAddress(address net.Addr, localOnly bool) {
	_, w.address.Port, _ = net.SplitHostPort(address.String())
	if localOnly {
		w.address.URL = "http://" + address.String() + w.project.Routes.MountPrefix
	}
}

// UseCache gives the project's code, in every pool, the cache of langgraph_sdk.
func (w *Workers) UseCache(shared *cache.Cache) { w.cache.Store(shared) }

// Load starts the program's graphs, auth handlers and custom routes, all at once.
func (w *Workers) Load(ctx context.Context, program workers.Program) error {
	return w.Replace(ctx, program, func() error { return nil })
}

// Replace loads the program in every pool or in none. It calls activated once the new code
// serves, and brings the old code back if that fails.
func (w *Workers) Replace(ctx context.Context, program workers.Program, activated func() error) error {
	program.Loopback, program.Address, program.Cache = w.loopback, w.address, w.cache.Load
	stages := []func(context.Context, workers.Program) (*workers.Staged, error){w.Graphs.Stage, w.stageAuthHandlers, w.stageEncryption, w.stageApp}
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
		if w.customAuth != nil {
			w.customAuth.Forget()
		}
	}
	// Only the first error is reported, since several pools may have failed on the same file.
	err := cmp.Or(errs...)
	if err == nil {
		each((*workers.Staged).Activate)
		err = panics.Catch("start the project", activated)
	}
	if err != nil {
		each((*workers.Staged).Rollback)
		return err
	}
	each((*workers.Staged).Commit)
	return nil
}

func (w *Workers) stageAuthHandlers(ctx context.Context, program workers.Program) (*workers.Staged, error) {
	if w.authHandlers == nil || program.Project.Auth.Path == nil {
		return nil, nil
	}
	return w.authHandlers.Stage(ctx, program.AuthHandlers())
}

func (w *Workers) stageApp(ctx context.Context, program workers.Program) (*workers.Staged, error) {
	if w.App == nil || program.Project.App.Code == nil {
		return nil, nil
	}
	return w.App.Stage(ctx, program.CustomRoutes())
}

// StartApp begins the lifespan of the loaded project's http.app, which may call the server.
func (w *Workers) StartApp(ctx context.Context, loaded *config.Project, localOnly bool) error {
	if w.App == nil || loaded.App.Code == nil {
		return nil
	}
	if !localOnly && !loaded.App.Authenticated {
		slog.Warn("the routes of http.app ask for no credentials; http.enable_custom_route_auth puts them behind the server's auth")
	}
	_, err := w.App.Do(ctx, workers.Call{Op: workers.OpStartApp, Args: struct{}{}})
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		err = errors.New(raised.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: http.app (%s) failed to start:\n%w", loaded.File, loaded.App.Code.Reference, err)
	}
	return nil
}

// StopApp ends every process that runs the lifespan of http.app. Call it while the server still
// answers, because the end of a lifespan may call the server.
func (w *Workers) StopApp() {
	if w.App != nil {
		w.closePools()
	}
}

// Close ends every process and closes the private port. It may be called more than once.
func (w *Workers) Close() {
	w.closePools()
	// It ends last, because the others may store something as they end.
	if w.encryption != nil {
		w.encryption.Close()
	}
	if w.loopbackServer != nil {
		_ = w.loopbackServer.Close()
	}
}

func (w *Workers) closePools() {
	for _, pool := range []*workers.Pool{w.App, w.authHandlers, w.Graphs} {
		if pool != nil {
			pool.Close()
		}
	}
}

// NewGuard returns the project's auth handlers or the built-in auth, or nil if there is no auth.
func (w *Workers) NewGuard(ctx context.Context, isDefaultAssistant func(id string) bool) (guard auth.Guard, err error) {
	switch settings := w.project.Settings.Auth; {
	case w.customAuth != nil:
		guard = w.customAuth
	case settings.Builtin():
		// The key set must still be refreshed while the server drains, after ctx has ended.
		guard, err = auth.NewBuiltin(context.WithoutCancel(ctx), settings, isDefaultAssistant)
	}
	return guard, err
}

// StoreIndex returns the project's store.index with the workers as its embedder, or nil if there is none.
func (w *Workers) StoreIndex() *store.IndexOptions {
	index := w.project.Store.Index
	if index == nil {
		return nil
	}
	return &store.IndexOptions{Dims: index.Dims, Fields: index.Fields, Model: index.Embed, Embed: langgraph.Embedder(w.Graphs)}
}
