// Package cairn runs an Agent Server for a LangGraph project inside a Go program.
//
// [New] loads the project and opens its database, [App.Start] begins to execute runs, and
// [App.Stop] ends them in order. An App serves on [Config.Addr], or through [App.Handler] on a
// server of your own. What is not in [Config] comes from langgraph.json and the environment, as
// it does for the cairn command. Cairn logs through the default logger of [log/slog].
//
// This package is the only place where Cairn's other packages are wired together. Those packages
// are not an API, and may change in any release.
package cairn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/heap"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/internal/uibundle"
	"github.com/cairn-server/cairn/migrations"
)

const (
	// devShutdownGrace replaces the usual wait for runs in development. They carry on at the next start.
	devShutdownGrace = 2 * time.Second
	// requestShutdownTimeout is how long requests may go on once the runs have drained.
	requestShutdownTimeout = 2 * time.Second
)

// Role says what a replica does.
type Role string

// The roles of a replica.
const (
	RoleAll    Role = "all"    // It answers requests and executes runs.
	RoleAPI    Role = "api"    // It answers requests, and leaves the runs to other replicas.
	RoleWorker Role = "worker" // It executes runs, and answers only health checks, metrics and /info.
)

// Config says which project an App serves, and how.
type Config struct {
	// Project is the path of langgraph.json, or of its folder. The default is the working directory.
	Project string
	// DataDir holds the private PostgreSQL, which is used if the environment names no database,
	// and the prepared Python environment. The default is .cairn beside langgraph.json.
	DataDir string
	// Addr is the TCP address to serve on, such as "127.0.0.1:8123". Leave it empty to serve
	// [App.Handler] yourself. Unless it is a loopback address, New fails if neither auth nor
	// CAIRN_AUTH=none is configured.
	Addr string
	// Role defaults to [RoleAll].
	Role Role
	// Python and Node are the paths of the interpreters for the project's code. The defaults are
	// the project's own environment, and node on PATH.
	Python, Node string

	// Dev installs the project's dependencies, with progress on standard error, and makes
	// [App.Stop] wait only briefly for runs.
	Dev bool
	// Reload loads the project again whenever one of its files changes. If the new code does not
	// load, the old code goes on serving, and the error is printed on standard error.
	Reload bool
	// Standalone says that Cairn is the whole program, and may change the process: it sets the
	// default logger from LOG_LEVEL and LOG_JSON, paces the garbage collector, and hides the secrets
	// in its environment from the project's code.
	Standalone bool
}

// App is one replica of an Agent Server. It can be started once.
type App struct {
	config   Config
	project  *project.Project
	workers  *project.Workers
	services *services
	router   *api.Server
	reloader *reloader // nil without Config.Reload

	listener net.Listener // nil without Config.Addr
	server   *http.Server // nil without Config.Addr, and until Start
	failed   chan error   // receives the error that ended server, and that of watchSchema
	started  bool

	// closed ends when the App takes no more requests.
	closed     context.Context
	markClosed context.CancelFunc
	// cleanups release what New and Start acquired. They run last to first.
	cleanups            []func()
	drainOnce, stopOnce sync.Once
}

// New loads the project's code in worker processes, opens and migrates the database, and reserves
// Config.Addr. ctx bounds only this call. The App must be stopped, even if it was never started.
func New(ctx context.Context, config Config) (*App, error) {
	a := newApp(config)
	in, err := a.open(ctx)
	if err == nil {
		err = a.wire(ctx, in)
	}
	if err != nil {
		a.Stop(ctx)
		return nil, err
	}
	return a, nil
}

func newApp(config Config) *App {
	config.Project, config.Role = cmp.Or(config.Project, "langgraph.json"), cmp.Or(config.Role, RoleAll)
	a := &App{config: config, failed: make(chan error, 2)}
	a.closed, a.markClosed = context.WithCancel(context.Background())
	return a
}

func (a *App) onStop(cleanup func()) { a.cleanups = append(a.cleanups, cleanup) }

// open acquires what the services stand on: the project, the port, the workers and the database.
func (a *App) open(ctx context.Context) (wiring.Inputs, error) {
	if !slices.Contains([]Role{RoleAll, RoleAPI, RoleWorker}, a.config.Role) {
		return wiring.Inputs{}, fmt.Errorf("the role must be all, api or worker, not %q", a.config.Role)
	}
	if a.config.Standalone {
		process.HideSecrets()
	}
	if a.config.Reload {
		a.reloader = newReloader(a)
		a.onStop(a.reloader.stop)
	}
	p, program, err := a.loadProject(ctx)
	if err != nil {
		return wiring.Inputs{}, err
	}
	if a.config.Role == RoleWorker && p.Settings.JobsPerWorker == 0 {
		return wiring.Inputs{}, errors.New("with the role worker and N_JOBS_PER_WORKER=0, this replica would take neither requests nor runs; change one of them")
	}
	// The port comes before the workers and the database, so that a port in use is reported at once.
	var address net.Addr
	if a.config.Addr != "" {
		if a.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", a.config.Addr); err != nil {
			return wiring.Inputs{}, fmt.Errorf("%w; choose another with --host and --port", err)
		}
		a.onStop(func() { _ = a.listener.Close() })
		address = a.listener.Addr()
	}
	localOnly, err := p.CheckAccess(address)
	if err != nil {
		return wiring.Inputs{}, err
	}
	stopTracing, err := p.StartTracing(ctx, Version())
	if err != nil {
		return wiring.Inputs{}, err
	}
	a.onStop(stopTracing)

	processes, err := p.NewServerWorkers(ctx)
	if err != nil {
		return wiring.Inputs{}, err
	}
	a.onStop(processes.Close)
	if address != nil && a.config.Role != RoleWorker {
		processes.UseAddress(address, localOnly)
	}
	loaded := make(chan error, 1)
	go func() { loaded <- processes.Load(ctx, program) }()
	database, err := project.OpenDatabase(ctx, p.Settings, p.DataDir, true)
	if err == nil {
		a.onStop(database.Close)
	}
	if err := errors.Join(err, <-loaded); err != nil {
		return wiring.Inputs{}, err
	}
	return wiring.Inputs{
		Project: p, Database: database.DB, Workers: processes,
		ExecutesRuns: a.config.Role != RoleAPI, HealthOnly: a.config.Role == RoleWorker,
		NewGuard: processes.NewGuard, LocalOnly: localOnly,
	}, nil
}

// loadProject reads the project's configuration, and finds or installs what runs its code.
func (a *App) loadProject(ctx context.Context) (p *project.Project, program workers.Program, err error) {
	if p, err = project.Load(a.config.Project, a.config.DataDir); err != nil {
		return nil, program, err
	}
	if a.config.Standalone {
		process.SetUpLogging(p.Settings)
	}
	p.LogWarnings()
	if a.reloader != nil {
		// Watching begins before the graphs are imported, so that no edit is missed in between.
		if err := a.reloader.watch(p); err != nil {
			return nil, program, err
		}
	}
	runtimes := project.Runtimes{Python: a.config.Python, Node: a.config.Node}
	if !a.config.Dev {
		program, err = p.FindProgram(ctx, runtimes)
		return p, program, err
	}
	if p.Getenv("BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS") == "" {
		p.Settings.ShutdownGrace = devShutdownGrace
	}
	program, err = p.InstallProgram(ctx, runtimes)
	return p, program, err
}

// wire builds the services and the router. It starts no process and opens no port.
func (a *App) wire(ctx context.Context, in wiring.Inputs) (err error) {
	a.project, a.workers = in.Project, in.Workers
	if a.services, err = newServices(ctx, in); err != nil {
		return err
	}
	a.onStop(a.services.Close)
	a.router = a.services.NewRouter()
	return nil
}

// Start begins to execute runs and crons, starts the project's custom routes, and serves on
// Config.Addr. It returns once the App takes requests, and stops the App if it fails. ctx bounds
// only this call.
func (a *App) Start(ctx context.Context) (err error) {
	if a.started || a.closed.Err() != nil {
		return errors.New("an App can be started only once")
	}
	defer func() {
		if err != nil {
			a.Stop(ctx)
		}
	}()
	if err := a.services.PublishGraphs(ctx, a.project.Project); err != nil {
		return err
	}
	a.workers.ServeLoopback(a.router)
	if a.config.Standalone {
		a.services.loops = append(a.services.loops, heap.Pace)
	}
	a.onStop(a.services.Start(a.router))
	a.onStop(a.workers.StopApp)
	if err := a.workers.StartApp(ctx, a.project.Project, a.services.LocalOnly); err != nil {
		return err
	}

	a.buildUI(a.project)

	a.started = true
	if a.listener != nil {
		a.server = &http.Server{
			Handler: a.router, ReadHeaderTimeout: a.project.Settings.Limits.ClientTimeout, IdleTimeout: 10 * time.Minute,
			ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelError),
		}
		go func() { a.failed <- a.server.Serve(a.listener) }()
	}
	a.onStop(startLoops([]func(context.Context){a.watchSchema}))
	if a.reloader != nil {
		a.reloader.start()
	}
	if !a.config.Dev {
		slog.Info("serving", "url", a.URL(), "role", string(a.config.Role), "graphs", len(a.project.Graphs), "release", a.services.parts.Graphs.Release(), "version", Version())
	}
	return nil
}

// watchSchema ends Wait if a migration declares that this version may no longer use the database.
func (a *App) watchSchema(ctx context.Context) {
	if err := migrations.Watch(ctx, a.services.Database); err != nil {
		a.failed <- err
	}
}

// buildUI begins to build the project's generative UI components, unless the replica serves none.
func (a *App) buildUI(p *project.Project) {
	if !a.services.HealthOnly {
		bundler := uibundle.Bundler{Node: a.config.Node, DataDir: p.DataDir, Install: a.config.Dev}
		a.services.parts.UI.Build(p.Project, bundler.Build)
	}
}

// Handler returns the HTTP API, for a server of your own. Serve it after [App.Start], and leave
// Config.Addr empty: an App on a loopback address may have no auth. To serve it under a path, set
// http.mount_prefix in langgraph.json.
func (a *App) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if a.closed.Err() != nil {
			http.Error(w, "the server has stopped", http.StatusServiceUnavailable)
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		keepOpen := context.AfterFunc(a.closed, cancel)
		a.router.ServeHTTP(w, r.WithContext(ctx))
		if !keepOpen() {
			// Stop ended the request. See closeConnections for why the response must not end cleanly.
			panic(http.ErrAbortHandler)
		}
	})
}

// URL is where a client on this machine reaches Config.Addr. It is empty without one.
func (a *App) URL() string {
	if a.listener == nil {
		return ""
	}
	if address, ok := a.listener.Addr().(*net.TCPAddr); ok && address.IP.IsUnspecified() {
		return "http://127.0.0.1:" + strconv.Itoa(address.Port)
	}
	return "http://" + a.listener.Addr().String()
}

// Wait returns nil once ctx ends or the App stops, or the error if serving on Config.Addr fails first.
// It also returns an error if a newer Cairn has migrated the database beyond what this one may use.
func (a *App) Wait(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-a.closed.Done():
	case err := <-a.failed:
		if !errors.Is(err, http.ErrServerClosed) {
			return err
		}
	}
	return nil
}

// Drain takes no more runs, and waits until those under way have ended or have been handed over between steps. Steps that
// outlast ctx, or BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS, are cut off, and run again on another replica or at the next start.
// Requests are still answered, so that clients can follow and cancel their runs.
//
// [App.Stop] drains too. Call Drain yourself only to shut down a server of your own between the two.
func (a *App) Drain(ctx context.Context) {
	if !a.started {
		return
	}
	a.drainOnce.Do(func() {
		if a.reloader != nil {
			a.reloader.stop()
		}
		slog.Info("shutting down")
		ctx, cancel := context.WithTimeout(ctx, a.project.Settings.ShutdownGrace)
		defer cancel()
		a.services.parts.Runner.Drain(ctx)
	})
}

// Stop drains the App, cuts off the requests that remain, and releases its workers, port and
// database. Ending ctx only shortens the wait for runs. Stop may be called more than once, but not
// while Start is running.
func (a *App) Stop(ctx context.Context) {
	a.stopOnce.Do(func() {
		a.Drain(ctx)
		a.closeConnections(context.WithoutCancel(ctx))
		for _, cleanup := range slices.Backward(a.cleanups) {
			cleanup()
		}
	})
}

// closeConnections lets ordinary requests finish, and cuts off the streams that are left. An SDK
// reconnects after a broken stream, but would take a clean end for the end of the run.
func (a *App) closeConnections(ctx context.Context) {
	if a.server != nil {
		ctx, cancel := context.WithTimeout(ctx, requestShutdownTimeout)
		defer cancel()
		_ = a.server.Shutdown(ctx)
		defer a.server.Close()
	}
	if a.started {
		a.router.Closing()
	}
	a.markClosed()
}
