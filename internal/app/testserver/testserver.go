// Package testserver starts replicas for Go tests. A replica has package cairn's real wiring, the real
// router and a schema in a real PostgreSQL. Only its graphs are scripted, so it starts no process.
//
// It imports nearly every package, so only external test packages (package x_test) can use it.
package testserver

import (
	"context"
	"flag"
	"log/slog"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jonboulle/clockwork"
	"go.uber.org/goleak"

	_ "github.com/cairn-server/cairn" // It sets wiring.New.
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
)

// Options says how a replica differs from the default.
type Options struct {
	// Graphs are the project's. The default is one graph, "agent", which is enginetest.Echo.
	Graphs enginetest.Engine
	// Config has members for langgraph.json, and Env the environment's settings.
	Config map[string]any
	Env    map[string]string
	// Database, if set, is another replica's.
	Database *db.DB
	// APIOnly keeps the replica from executing runs.
	APIOnly bool
	// Clock, if set, measures the replica's timeouts.
	Clock clockwork.Clock
	// Handlers, if set, stand for the project's auth handlers. For the built-in auth, set Env.
	Handlers  auth.Handlers
	WrapSaver func(checkpoints.Saver) checkpoints.Saver
	// WrapEngine, if set, stands between the replica and Graphs.
	WrapEngine func(engines.Engine) engines.Engine
}

// Server is a running replica. It stops when its test ends.
type Server struct {
	wiring.Services
	DB *db.DB
	// URL is where its router listens, on loopback.
	URL string
	// Stop ends the replica at once, as a crash would. Its claims are left to run out.
	Stop func()
}

// Start starts a replica.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	if options.Graphs == nil {
		options.Graphs = enginetest.Engine{"agent": enginetest.Echo}
	}
	if options.Database == nil {
		options.Database = testdb.New(t)
	}
	p := loadProject(t, options)
	workers := p.NewWorkers()
	t.Cleanup(workers.Close)
	newGuard := workers.NewGuard
	if options.Handlers != nil {
		newGuard = func(context.Context, func(string) bool) (auth.Guard, error) {
			custom := auth.NewCustom(options.Handlers, p.Auth.Cache)
			custom.Shared = p.Settings.Auth.Shared
			return custom, nil
		}
	}
	var engine engines.Engine = options.Graphs
	if options.WrapEngine != nil {
		engine = options.WrapEngine(engine)
	}
	replica, err := wiring.New(t.Context(), wiring.Inputs{
		Project: p, Database: options.Database, Workers: workers, ExecutesRuns: !options.APIOnly,
		NewGuard: newGuard, LocalOnly: !p.HasAuth() && options.Handlers == nil,
		Engine: engine, Clock: options.Clock, WrapSaver: options.WrapSaver,
	})
	must(t, err)
	t.Cleanup(replica.Close)
	must(t, replica.PublishGraphs(t.Context(), p.Project))

	router := replica.NewRouter()
	stopLoops, listener := replica.Start(router), httptest.NewServer(router)
	stop := sync.OnceFunc(func() {
		router.Closing()
		listener.CloseClientConnections()
		listener.Close()
		stopLoops()
	})
	t.Cleanup(stop)
	return &Server{Services: replica.Services(), DB: options.Database, URL: listener.URL, Stop: stop}
}

// loadProject writes the files of a project that names the scripted graphs, and loads it as a server would.
func loadProject(t testing.TB, options Options) *project.Project {
	t.Helper()
	graphs := map[string]string{}
	for id := range options.Graphs {
		graphs[id] = "./graph.py:graph"
	}
	document := map[string]any{"dependencies": []string{"."}, "graphs": graphs}
	if options.Env != nil {
		document["env"] = options.Env
	}
	maps.Copy(document, options.Config)

	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "graph.py"), nil, 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "langgraph.json"), jsonx.Encode(document), 0o600))
	p, err := project.Load(dir, "")
	must(t, err)
	return p
}

// Main runs a package's tests, and fails if they leave a goroutine behind. Call it from TestMain.
// It discards the log, unless the tests are verbose.
func Main(m *testing.M) {
	if flag.Parse(); !testing.Verbose() {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
	goleak.VerifyTestMain(m)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
