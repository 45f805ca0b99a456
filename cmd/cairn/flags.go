package main

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"strconv"

	"github.com/cairn-server/cairn"
	"github.com/cairn-server/cairn/cmd/internal/offline"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/process"
)

// projectFlags say where the project and its data are.
type projectFlags struct {
	Config  string `help:"The project's langgraph.json." default:"langgraph.json" placeholder:"PATH"`
	DataDir string `help:"Where the private PostgreSQL and the prepared environment live. Default: .cairn beside the config." placeholder:"DIR"`
}

// load reads the project, and sets up logging as it asks.
func (f projectFlags) load() (*project.Project, error) {
	p, err := project.Load(f.Config, f.DataDir)
	if err != nil {
		return nil, err
	}
	process.SetUpLogging(p.Settings)
	p.LogWarnings()
	return p, nil
}

// openData loads the project and opens its database, which it makes only with create.
func (f projectFlags) openData(ctx context.Context, create bool) (offline.Data, error) {
	p, err := f.load()
	if err != nil {
		return offline.Data{}, err
	}
	return offline.Open(ctx, p, create)
}

// openDatabase needs no project if the environment has a database's URI, as in a deployment's script.
func (f projectFlags) openDatabase(ctx context.Context, create bool) (*project.Database, error) {
	settings, err := config.ReadSettings(os.Getenv)
	if _, missing := os.Stat(f.Config); !errors.Is(missing, fs.ErrNotExist) || err == nil && settings.DatabaseURI == "" {
		data, err := f.openData(ctx, create)
		return data.Database, err
	}
	if err != nil {
		return nil, err
	}
	return project.OpenDatabase(ctx, settings, "", create)
}

// runtimeFlags name what runs the project's code.
type runtimeFlags struct {
	Python string `help:"The Python that runs the project's Python code. Default: the project's environment." placeholder:"PATH"`
	Node   string `help:"The Node.js that runs its JavaScript and TypeScript. Default: node on PATH." placeholder:"PATH"`
}

func (f runtimeFlags) runtimes() project.Runtimes { return project.Runtimes(f) }

type addressFlags struct {
	Host string `help:"Address to listen on." default:"127.0.0.1" env:"LANGGRAPH_SERVER_HOST"`
	Port uint16 `help:"Port to listen on; 0 picks a free one." default:"8123" env:"LANGGRAPH_SERVER_PORT,PORT"`
}

func (f addressFlags) address() string { return net.JoinHostPort(f.Host, strconv.Itoa(int(f.Port))) }

// serverFlags are those of serve, dev and doctor.
type serverFlags struct {
	projectFlags
	addressFlags
	runtimeFlags
}

func (f serverFlags) config() cairn.Config {
	return cairn.Config{Project: f.Config, DataDir: f.DataDir, Addr: f.address(), Python: f.Python, Node: f.Node, Standalone: true}
}
