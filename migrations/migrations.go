// Package migrations holds Cairn's numbered SQL and applies it beside replicas that are serving.
// docs/migrations.md has the rules that let a release work on the schema of the next.
package migrations

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

//go:embed *.sql
var files embed.FS

const (
	// lockTimeout is how long a migration waits for a table, and so how long the queries behind it wait.
	lockTimeout = "200ms"
	// The pause after a lock timeout doubles from the first of these to the second.
	firstPause, maxPause = 100 * time.Millisecond, 5 * time.Second
	turnPollInterval     = 50 * time.Millisecond

	upAnnotation            = "-- +goose Up\n"
	noTransactionAnnotation = "-- +goose NO TRANSACTION\n"
)

// Apply brings the schema up to date and returns how many migrations that took. Replicas that call it
// together take turns. A newer schema is left as it is, and is an error only if Status.Check says so.
func Apply(ctx context.Context, database *db.DB) (int, error) { return apply(ctx, database, files) }

func apply(ctx context.Context, database *db.DB, sources fs.FS) (int, error) {
	// A program with nothing to apply does not wait for its turn, because a newer one may be building an index for hours.
	status, err := usableStatus(ctx, database, sources)
	if err != nil || status.Pending == 0 {
		return 0, err
	}
	endTurn, err := takeTurn(ctx, database)
	if err != nil {
		return 0, fmt.Errorf("wait for the turn to migrate: %w", err)
	}
	defer endTurn()
	if status, err = usableStatus(ctx, database, sources); err != nil || status.Pending == 0 {
		return 0, err
	}
	if err := createSchema(ctx, database); err != nil {
		return 0, fmt.Errorf("create schema %s: %w", database.Schema(), err)
	}
	if sources, err = prepared(database, sources, status.Applied == 0); err != nil {
		return 0, err
	}
	if err := migrate(ctx, database, sources); err != nil {
		return 0, fmt.Errorf("migrate: %w", err)
	}
	return status.Pending, nil
}

// takeTurn takes a lock that belongs to a transaction on a connection of its own. Unlike a session lock,
// that also works behind a pooler.
//
// CREATE INDEX CONCURRENTLY waits for every older snapshot, so neither the lock's holder nor those who wait
// for it may keep one. That is why it polls, and why it uses the simple protocol, which leaves no portal open.
func takeTurn(ctx context.Context, database *db.DB) (end func(), err error) {
	conn, err := pgx.ConnectConfig(ctx, database.ConnConfig())
	if err != nil {
		return nil, err
	}
	end = func() { _ = conn.Close(ctx) }
	_, err = conn.Exec(ctx, `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0`)
	for err == nil {
		const query = `SELECT pg_try_advisory_xact_lock(hashtext('cairn migrations'), hashtext($1))`
		taken := false
		if err = conn.QueryRow(ctx, query, pgx.QueryExecModeSimpleProtocol, database.Schema()).Scan(&taken); taken {
			return end, nil
		}
		loop.Sleep(ctx, turnPollInterval)
	}
	end()
	return nil, err
}

// migrate applies what is pending. A migration that does not get its lock gives way, and is tried again until ctx ends.
func migrate(ctx context.Context, database *db.DB, sources fs.FS) error {
	conns := stdlib.OpenDB(*database.ConnConfig())
	defer func() { _ = conns.Close() }()
	provider, err := goose.NewProvider(goose.DialectPostgres, conns, sources, goose.WithTableName(database.Schema()+".migrations"))
	if err != nil {
		return err
	}
	// An index that is built concurrently has no lock timeout, so nothing else would say what takes so long.
	defer time.AfterFunc(maxPause, func() {
		slog.Info("still migrating; an index is built only once older transactions, such as a backup, have ended")
	}).Stop()
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		_, err := provider.Up(ctx)
		failed, ok := errors.AsType[*goose.PartialError](err)
		if !ok || !metLock(failed.Err) {
			return err
		}
		if len(failed.Applied) > 0 {
			pause = firstPause
		}
		if pause == maxPause {
			slog.Warn("a migration waits for a table that a long transaction, a backup or a vacuum is using; trying on", "migration", failed.Failed.Source.Path)
		}
		loop.Sleep(ctx, pause)
	}
}

func metLock(err error) bool {
	const lockNotAvailable, deadlockDetected = "55P03", "40P01"
	refused, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refused.Code == lockNotAvailable || refused.Code == deadlockDetected)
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

// prepared points the migrations at the configured schema, and gives each transaction the lock timeout.
// In a new schema indexes are built the plain way, which does not wait for the database's other users.
func prepared(database *db.DB, sources fs.FS, newSchema bool) (fs.FS, error) {
	entries, err := fs.ReadDir(sources, ".")
	if err != nil {
		return nil, err
	}
	ready := fstest.MapFS{}
	for _, entry := range entries {
		data, err := fs.ReadFile(sources, entry.Name())
		if err != nil {
			return nil, err
		}
		text := database.Qualify(string(data))
		if !strings.Contains(text, noTransactionAnnotation) {
			text = strings.Replace(text, upAnnotation, upAnnotation+"SET LOCAL lock_timeout = '"+lockTimeout+"';\n", 1)
		} else if newSchema {
			text = strings.ReplaceAll(text, "INDEX CONCURRENTLY", "INDEX")
		}
		ready[entry.Name()] = &fstest.MapFile{Data: []byte(text)}
	}
	return ready, nil
}
