// Package offline opens a project's data for a command that serves no clients and takes no runs.
// The program must import package cairn, which provides the services.
package offline

import (
	"context"
	"fmt"
	"os"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/localpg"
)

// Options are what the services stand on.
type Options struct {
	Project  *project.Project
	Database *db.DB
	Workers  *project.Workers
	// Program, if set, is loaded in Workers, and its code can call the services on the private port.
	Program *workers.Program
}

// Run builds services that can claim threads but take no runs, calls work with them, and stops them.
func Run(ctx context.Context, options Options, work func(wiring.Services) error) error {
	processes := options.Workers
	if err := processes.LoadEncryption(ctx, options.Program); err != nil {
		return err
	}
	replica, err := wiring.New(ctx, wiring.Inputs{Project: options.Project, Database: options.Database, Workers: processes})
	if err != nil {
		return err
	}
	defer replica.Close()
	defer replica.StartClaims()()
	if options.Program != nil {
		// A lifespan or a factory may make a client without a URL, which would otherwise fail or reach another server.
		if err := processes.ListenOnLoopback(ctx); err != nil {
			return err
		}
		// The workers end first, because a lifespan may call the services as it ends.
		defer processes.Close()
		if err := processes.Load(ctx, *options.Program); err != nil {
			return err
		}
		if err := replica.PublishGraphs(ctx, options.Project.Project); err != nil {
			return err
		}
		processes.ServeLoopback(replica.NewRouter())
	}
	return work(replica.Services())
}

// Data is a project with its open database.
type Data struct {
	Project  *project.Project
	Database *project.Database
}

// Open shares a private PostgreSQL that is running, or starts it. It makes a new database only with create.
func Open(ctx context.Context, p *project.Project, create bool) (Data, error) {
	settings, err := databaseSettings(p, create)
	if err != nil {
		return Data{}, err
	}
	database, err := project.OpenDatabase(ctx, settings, p.DataDir, create)
	return Data{Project: p, Database: database}, err
}

func databaseSettings(p *project.Project, create bool) (config.Settings, error) {
	settings := p.Settings
	if settings.DatabaseURI == "" {
		if _, err := os.Stat(p.DataDir); err != nil && !create {
			return settings, fmt.Errorf("there is no database: set DATABASE_URI or --data-dir (%w)", err)
		}
		settings.DatabaseURI = localpg.Running(p.DataDir)
	}
	if settings.PoolSize == 1 {
		settings.PoolSize = 2 // An export holds one connection throughout.
	}
	return settings, nil
}

// Close closes the database.
func (d Data) Close() { d.Database.Close() }

// ReadOnly keeps a command that writes nothing from putting its key on record, which would stop replicas that lack it.
func (d Data) ReadOnly() Data {
	d.Project = new(*d.Project)
	d.Project.Settings.Keys = d.Project.Settings.Keys.ReadOnly()
	return d
}

// With calls work with services that can claim threads. It starts no worker but that of the encryption handlers, and builds no router.
func (d Data) With(ctx context.Context, work func(wiring.Services) error) error {
	return d.WithGraphs(ctx, nil, work)
}

// WithGraphs is With for work that also needs the program's graphs.
func (d Data) WithGraphs(ctx context.Context, program *workers.Program, work func(wiring.Services) error) error {
	processes := d.Project.NewWorkers()
	defer processes.Close()
	return Run(ctx, Options{Project: d.Project, Database: d.Database.DB, Workers: processes, Program: program}, work)
}
