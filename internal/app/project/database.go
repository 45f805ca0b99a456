package project

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/localpg"
	"github.com/cairn-server/cairn/migrations"
)

// Database is an open, migrated PostgreSQL.
type Database struct {
	*db.DB
	// private is nil if the operator named a database.
	private *localpg.Server
	// Applied counts the migrations that opening applied.
	Applied int
}

// OpenDatabase starts the private PostgreSQL in dataDir if the settings name no database.
// It makes Cairn's schema only with create, so that a check or a backup of the wrong database cannot succeed.
// With create it also needs a server that takes writes.
func OpenDatabase(ctx context.Context, settings config.Settings, dataDir string, create bool) (*Database, error) {
	d, err := connect(ctx, settings, dataDir, db.Options{RequireWritable: create})
	if err != nil {
		return nil, err
	}
	if d.Applied, err = migrations.Apply(ctx, d.DB); err == nil && d.private != nil {
		// Only one server uses a private PostgreSQL. One that was killed would otherwise keep its threads for a lease.
		err = queue.ForgetReplicas(ctx, d.DB)
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// OpenDatabaseToRead is OpenDatabase without any write. The schema may therefore lack migrations.
func OpenDatabaseToRead(ctx context.Context, settings config.Settings, dataDir string) (*Database, error) {
	return connect(ctx, settings, dataDir, db.Options{ReadOnly: true})
}

// connect completes the options from the settings. Unless they have RequireWritable, Cairn's schema must exist.
func connect(ctx context.Context, settings config.Settings, dataDir string, options db.Options) (_ *Database, err error) {
	d := &Database{}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	options.URI, options.Schema, options.MaxConns, options.Keys = settings.DatabaseURI, settings.Schema, settings.PoolSize, settings.Keys
	if options.URI == "" {
		if d.private, err = localpg.Start(ctx, dataDir); err != nil {
			return nil, err
		}
		options.URI = d.private.URI()
	}
	if d.DB, err = db.Open(ctx, options); err != nil {
		return nil, err
	}
	if !options.RequireWritable {
		if standing, err := migrations.StatusOf(ctx, d.DB); err != nil {
			return nil, err
		} else if standing.Applied == 0 {
			return nil, fmt.Errorf("the database has no Cairn data in the schema %q: check DATABASE_URI and CAIRN_SCHEMA", d.Schema())
		}
	}
	return d, nil
}

// Close also stops the private PostgreSQL, if OpenDatabase started it.
func (d *Database) Close() {
	if d.DB != nil {
		d.DB.Close()
	}
	if d.private != nil {
		if err := d.private.Stop(); err != nil {
			slog.Warn("stopping the private PostgreSQL failed", "error", err)
		}
	}
}
