package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/localpg"
	"github.com/cairn-server/cairn/migrations"
)

// projectFlags say where the project and its data are.
type projectFlags struct {
	Config  string `help:"The project's langgraph.json." default:"langgraph.json" placeholder:"PATH"`
	DataDir string `help:"Where the private PostgreSQL and the prepared environment live. Default: .cairn beside the config." placeholder:"DIR"`
}

func (f projectFlags) load() (*config.Project, config.Settings, error) {
	project, err := config.Load(f.Config)
	if err != nil {
		return nil, config.Settings{}, err
	}
	settings, err := project.Settings()
	if err != nil {
		return nil, settings, err
	}
	setUpLogging(settings)
	for _, warning := range project.Warnings {
		slog.Warn(warning)
	}
	return project, settings, nil
}

func (f projectFlags) dataDir(projectDir string) string {
	dir := f.DataDir
	if dir == "" {
		dir = filepath.Join(projectDir, ".cairn")
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}

// database is an open, migrated PostgreSQL.
type database struct {
	*db.DB
	// private is nil if the operator named a database.
	private *localpg.Server
	applied int
}

func openDatabase(ctx context.Context, settings config.Settings, dataDir string) (_ *database, err error) {
	d, uri := &database{}, settings.DatabaseURI
	defer func() {
		if err != nil {
			d.close()
		}
	}()
	if uri == "" {
		if d.private, err = localpg.Start(ctx, dataDir); err != nil {
			return nil, err
		}
		uri = d.private.URI()
	}
	if d.DB, err = db.Open(ctx, db.Options{URI: uri, Schema: settings.Schema, MaxConns: settings.PoolSize, Keys: settings.Keys}); err != nil {
		return nil, err
	}
	if d.applied, err = migrations.Apply(ctx, d.DB); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *database) close() {
	if d.DB != nil {
		d.Close()
	}
	if d.private != nil {
		if err := d.private.Stop(); err != nil {
			slog.Warn("stopping the private PostgreSQL failed", "error", err)
		}
	}
}

type migrateCommand struct {
	projectFlags
}

func (c *migrateCommand) Run(signals signals) error {
	// A deployment's migration step often has the database's URI and no project.
	settings, err := config.ReadSettings(os.Getenv)
	projectDir := "."
	if _, missing := os.Stat(c.Config); !errors.Is(missing, fs.ErrNotExist) || settings.DatabaseURI == "" {
		var project *config.Project
		if project, settings, err = c.load(); err == nil {
			projectDir = project.Dir
		}
	}
	if err != nil {
		return err
	}
	opened, err := openDatabase(signals.stop, settings, c.dataDir(projectDir))
	if err != nil {
		return err
	}
	defer opened.close()
	_, err = fmt.Printf("Schema %s is up to date (%d migrations applied).\n", opened.Schema(), opened.applied)
	return err
}
