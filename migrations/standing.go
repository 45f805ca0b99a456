package migrations

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/pressly/goose/v3"

	"github.com/cairn-server/cairn/internal/db"
)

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
