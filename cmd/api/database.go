package main

import (
	"context"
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
