// Package project opens what a LangGraph project needs from its machine: its settings,
// interpreters, worker processes and database. Package cairn and the commands both begin here.
package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/nodeenv"
	"github.com/cairn-server/cairn/internal/pyenv"
	"github.com/cairn-server/cairn/internal/tracing"
)

// Project is a langgraph.json with the settings of its environment.
type Project struct {
	*config.Project
	Settings config.Settings
	// DataDir holds the private PostgreSQL and the prepared Python environment.
	DataDir string
}

// Load reads the project at path. An empty dataDir means .cairn beside its langgraph.json.
func Load(path, dataDir string) (*Project, error) {
	file, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	settings, err := file.Settings()
	if err != nil {
		return nil, err
	}
	dataDir, err = filepath.Abs(cmp.Or(dataDir, filepath.Join(file.Dir, ".cairn")))
	if err != nil {
		return nil, err
	}
	return &Project{Project: file, Settings: settings, DataDir: dataDir}, nil
}

// LogWarnings logs what the configuration asks for that Cairn ignores.
func (p *Project) LogWarnings() {
	for _, warning := range p.Warnings {
		slog.Warn(warning)
	}
}

// HasAuth reports whether requests need credentials, by the built-in auth or the project's own.
func (p *Project) HasAuth() bool { return p.Settings.Auth.Builtin() || p.Auth.Path != nil }

// CheckAccess refuses a server that would be open to the network by mistake. address is nil if
// another program does the listening. localOnly says that only being on loopback protects the server.
func (p *Project) CheckAccess(address net.Addr) (localOnly bool, err error) {
	const advice = "since anyone could read and change everything: " +
		"set CAIRN_JWT_SECRET, CAIRN_API_KEYS or auth.path, or CAIRN_AUTH=none if something else guards the port"

	tcp, _ := address.(*net.TCPAddr)
	switch custom, settings := p.Auth.Path != nil, p.Settings.Auth; {
	case custom && settings.Builtin():
		return false, fmt.Errorf("%s: auth.path cannot be combined with CAIRN_JWT_* or API keys; remove one or the other", p.File)
	case custom && settings.None:
		return false, fmt.Errorf("%s: auth.path is set, and so is CAIRN_AUTH=none; remove one or the other", p.File)
	case p.HasAuth():
		return false, nil
	case tcp == nil && settings.None:
		return false, nil
	case tcp == nil:
		return false, errors.New("refusing to serve on an unknown address without auth, " + advice)
	case tcp.IP.IsLoopback():
		return true, nil
	case settings.None:
		slog.Warn("there is no auth: whoever reaches this address can read and change everything", "address", tcp.String())
		return false, nil
	default:
		return false, fmt.Errorf("refusing to listen on %s without auth, %s", tcp, advice)
	}
}

// StartTracing sends spans to the collector that the environment names, if any, until stop is called.
func (p *Project) StartTracing(ctx context.Context, version string) (stop func(), err error) {
	if p.Settings.OTelDisabled {
		return func() {}, nil
	}
	return tracing.SetUp(ctx, p.Env, version)
}

// Runtimes are the paths of the interpreters that the user chose. An empty one is looked for,
// but only if the project has code in that language.
type Runtimes struct{ Python, Node string }

// FindProgram returns what the workers need to run the project, and changes nothing.
func (p *Project) FindProgram(ctx context.Context, chosen Runtimes) (workers.Program, error) {
	return p.program(
		func() (string, error) { return pyenv.Find(p.Project, chosen.Python, p.DataDir) },
		func() (string, error) { return nodeenv.Find(ctx, p.Project, chosen.Node) })
}

// InstallProgram is FindProgram after installing the project's dependencies.
func (p *Project) InstallProgram(ctx context.Context, chosen Runtimes) (workers.Program, error) {
	return p.program(
		func() (string, error) { return pyenv.Prepare(ctx, p.Project, chosen.Python, p.DataDir, os.Stderr) },
		func() (string, error) { return nodeenv.Prepare(ctx, p.Project, chosen.Node, os.Stderr) })
}

func (p *Project) program(python, node func() (string, error)) (program workers.Program, err error) {
	program.Project = p.Project
	program.Credentials = p.HasAuth() || len(p.Routes.Headers.Includes) > 0
	for _, language := range p.Languages() {
		if language == config.Python {
			program.Python, err = python()
		} else {
			program.Node, err = node()
		}
		if err != nil {
			return workers.Program{}, err
		}
	}
	return program, nil
}
