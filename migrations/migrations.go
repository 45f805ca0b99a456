// Package migrations holds Cairn's numbered SQL and applies it.
package migrations

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"slices"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/cairn-server/cairn/internal/db"
)

//go:embed *.sql
var files embed.FS

// Apply brings the schema up to date and returns how many migrations that took.
// Replicas that call it together take turns.
func Apply(ctx context.Context, database *db.DB) (int, error) {
	conns := stdlib.OpenDB(*database.ConnConfig())
	defer func() { _ = conns.Close() }()

	// The lock belongs to a transaction on a connection of its own. Unlike a session lock, that
	// also works behind a pooler.
	lockTx, err := conns.BeginTx(ctx, nil)
	if err != nil {
		return 0, fmt.Errorf("start migrating: %w", err)
	}
	defer func() { _ = lockTx.Rollback() }()
	if _, err := lockTx.ExecContext(ctx, `SELECT pg_advisory_xact_lock(hashtext('cairn migrations'), hashtext($1))`, database.Schema()); err != nil {
		return 0, fmt.Errorf("wait for the turn to migrate: %w", err)
	}
	if err := createSchema(ctx, database); err != nil {
		return 0, fmt.Errorf("create schema %s: %w", database.Schema(), err)
	}
	sources, err := qualified(database)
	if err != nil {
		return 0, err
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, conns, sources, goose.WithTableName(database.Schema()+".migrations"))
	if err != nil {
		return 0, fmt.Errorf("read migrations: %w", err)
	}
	current, known, err := provider.GetVersions(ctx)
	if err != nil {
		return 0, fmt.Errorf("read the schema's version: %w", err)
	}
	if current > known {
		return 0, fmt.Errorf("the database is at schema version %d and this Cairn knows only %d: upgrade Cairn", current, known)
	}
	applied, err := provider.Up(ctx)
	if err != nil {
		return 0, fmt.Errorf("migrate: %w", err)
	}
	return len(applied), nil
}

// createSchema checks first whether the schema exists, because even CREATE SCHEMA IF NOT EXISTS
// needs the right to create schemas.
func createSchema(ctx context.Context, database *db.DB) error {
	exists, err := db.One(ctx, database, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, database.Schema())
	if err == nil && !exists {
		_, err = database.Exec(ctx, "CREATE SCHEMA "+pgx.Identifier{database.Schema()}.Sanitize())
	}
	return err
}

func qualified(database *db.DB) (fs.FS, error) {
	entries, err := files.ReadDir(".")
	if err != nil {
		return nil, err
	}
	sources := fstest.MapFS{}
	for _, entry := range entries {
		text, err := files.ReadFile(entry.Name())
		if err != nil {
			return nil, err
		}
		sources[entry.Name()] = &fstest.MapFile{Data: []byte(database.Qualify(string(text)))}
	}
	return sources, nil
}

// Status compares a schema with the migrations of this version.
type Status struct {
	// Unknown counts the migrations that a newer version has applied.
	Applied, Pending, Unknown int
}

// StatusOf counts the applied and pending migrations, and changes nothing.
func StatusOf(ctx context.Context, database *db.DB) (Status, error) {
	entries, err := files.ReadDir(".")
	if err != nil {
		return Status{}, err
	}
	var applied []int64
	begun, err := db.One(ctx, database, pgx.RowTo[bool], `SELECT to_regclass('cairn.migrations') IS NOT NULL`)
	if begun {
		applied, err = db.All(ctx, database, pgx.RowTo[int64], `SELECT DISTINCT version_id FROM cairn.migrations WHERE version_id > 0`)
	}
	status := Status{Applied: len(applied), Unknown: len(applied)}
	for _, entry := range entries {
		if version, _ := goose.NumericComponent(entry.Name()); slices.Contains(applied, version) {
			status.Unknown--
		} else {
			status.Pending++
		}
	}
	return status, err
}
