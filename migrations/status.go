package migrations

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
)

// watchInterval is how soon a running replica learns that a migration has left it behind.
const watchInterval = 5 * time.Second

// ErrTooNew means that a migration has declared that this program cannot use the schema.
var ErrTooNew = errors.New("upgrade Cairn")

// Status compares a schema with the migrations of this version.
type Status struct {
	// Unknown counts the migrations that a newer version has applied.
	Applied, Pending, Unknown int
	// known is this program's last migration, and required the one that a program must know.
	known, required int64
}

// Check returns ErrTooNew if this program may not use the schema.
func (s Status) Check() error {
	if s.required > s.known {
		return fmt.Errorf("a newer Cairn has migrated the database, which now needs a program that knows schema version %d, and this one knows only %d: %w",
			s.required, s.known, ErrTooNew)
	}
	return nil
}

// StatusOf counts the applied and pending migrations, and changes nothing.
func StatusOf(ctx context.Context, database *db.DB) (Status, error) {
	return statusOf(ctx, database, files)
}

func statusOf(ctx context.Context, database *db.DB, sources fs.FS) (Status, error) {
	entries, err := fs.ReadDir(sources, ".")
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
		version, _ := goose.NumericComponent(entry.Name())
		status.known = max(status.known, version)
		if slices.Contains(applied, version) {
			status.Unknown--
		} else {
			status.Pending++
		}
	}
	// Only a migration that this program does not know can ask for more than it knows.
	if err == nil && status.Unknown > 0 && status.Pending == 0 {
		status.required, err = db.One(ctx, database, pgx.RowTo[int64], `SELECT min_schema_version FROM cairn.deployment`)
	}
	return status, err
}

func usableStatus(ctx context.Context, database *db.DB, sources fs.FS) (Status, error) {
	status, err := statusOf(ctx, database, sources)
	if err != nil {
		return status, fmt.Errorf("read the schema's version: %w", err)
	}
	return status, status.Check()
}

// Watch returns ErrTooNew once this program may no longer use the schema, or nil when ctx ends.
func Watch(ctx context.Context, database *db.DB) (tooNew error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	loop.Every(ctx, watchInterval, nil, "check the schema's version", db.WithTimeout(loop.QueryTimeout, func(ctx context.Context) error {
		status, err := StatusOf(ctx, database)
		if tooNew = status.Check(); tooNew != nil {
			stop()
		}
		return err
	}))
	return tooNew
}
