// Package offline opens a project's data for a command that serves no clients and takes no runs.
//
// The services come from package cairn, which registers its wiring here when it is imported.
// That gives the commands the same services as a server, and keeps those out of cairn's public API.
package offline

import (
	"context"
	"fmt"
	"os"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/localpg"
	"github.com/cairn-server/cairn/internal/project"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/runner"
)

// Services are what the commands work with.
type Services struct {
	Runner   *runner.Runner
	Archives *archive.Archives
}

// Options are what the services stand on.
type Options struct {
	Project  *project.Project
	Database *db.DB
	Workers  *project.Workers
	// Program, if set, is loaded in Workers, and its code can call the services on the private port.
	Program *workers.Program
}

var wiring func(context.Context, Options, func(Services) error) error

// Register is how package cairn provides Run.
func Register(run func(context.Context, Options, func(Services) error) error) { wiring = run }

// Run builds the services, calls work with them, and stops them. The program must import package cairn.
func Run(ctx context.Context, options Options, work func(Services) error) error {
	return wiring(ctx, options, work)
}

// Data is a project with its open database.
type Data struct {
	Project  *project.Project
	Database *project.Database
}

// Open shares a private PostgreSQL that is running, or starts it. It makes a new database only with create.
func Open(ctx context.Context, p *project.Project, create bool) (Data, error) {
	settings := p.Settings
	if settings.DatabaseURI == "" {
		if _, err := os.Stat(p.DataDir); err != nil && !create {
			return Data{}, fmt.Errorf("there is no database: set DATABASE_URI or --data-dir (%w)", err)
		}
		settings.DatabaseURI = localpg.Running(p.DataDir)
	}
	if settings.PoolSize == 1 {
		settings.PoolSize = 2 // An export holds one connection throughout.
	}
	database, err := project.OpenDatabase(ctx, settings, p.DataDir, create)
	return Data{Project: p, Database: database}, err
}

// Close closes the database.
func (d Data) Close() { d.Database.Close() }

// ReadOnly keeps a command that writes nothing from putting its key on record, which would stop replicas that lack it.
func (d Data) ReadOnly() Data {
	d.Project = new(*d.Project)
	d.Project.Settings.Keys = d.Project.Settings.Keys.ReadOnly()
	return d
}

// With calls work with services that can claim threads. It starts no worker and builds no router.
func (d Data) With(ctx context.Context, work func(Services) error) error {
	return d.WithGraphs(ctx, nil, work)
}

// WithGraphs is With for work that also needs the program's graphs.
func (d Data) WithGraphs(ctx context.Context, program *workers.Program, work func(Services) error) error {
	processes := d.Project.NewWorkers()
	defer processes.Close()
	return Run(ctx, Options{Project: d.Project, Database: d.Database.DB, Workers: processes, Program: program}, work)
}
