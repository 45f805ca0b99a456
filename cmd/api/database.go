package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/localpg"
	"github.com/cairn-server/cairn/migrations"
)

// database is an open, migrated PostgreSQL.
type database struct {
	*db.DB
	// private is nil if the operator named a database.
	private *localpg.Server
	applied int
}

// openDatabase makes Cairn's schema only with create, so that a check or a backup of the wrong database cannot succeed.
// With create it also needs a server that takes writes.
func openDatabase(ctx context.Context, settings config.Settings, dataDir string, create bool) (_ *database, err error) {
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
	options := db.Options{URI: uri, Schema: settings.Schema, MaxConns: settings.PoolSize, Keys: settings.Keys, RequireWritable: create}
	if d.DB, err = db.Open(ctx, options); err != nil {
		return nil, err
	}
	if !create {
		if standing, err := migrations.StandingOf(ctx, d.DB); err != nil {
			return nil, err
		} else if standing.Applied == 0 {
			return nil, fmt.Errorf("the database has no Cairn data in the schema %q: check DATABASE_URI and CAIRN_SCHEMA", d.Schema())
		}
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
