package db_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

// testPoolSize is that of testdb.
const testPoolSize = 10

// occupy keeps connections until the test ends, by leaving their rows unread.
func occupy(t *testing.T, database *db.DB, connections int) {
	t.Helper()
	for range connections {
		rows, err := database.Query(context.Background(), `SELECT 1`)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(rows.Close)
	}
}

func wantFull(t *testing.T, database *db.DB) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := database.Exec(ctx, `SELECT 1`); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("error = %v, want it to wait for a connection", err)
	}
}

func wantRoom(ctx context.Context, t *testing.T, database *db.DB) {
	t.Helper()
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := database.Exec(ctx, `SELECT 1`); err != nil {
		t.Fatal(err)
	}
}

func TestReservedConnectionsWorkWhileThePoolIsFull(t *testing.T) {
	t.Parallel()
	database := testdb.Empty(t)
	occupy(t, database, testPoolSize)
	wantFull(t, database)
	wantRoom(db.OnPool(t.Context(), db.Leases), t, database)
	wantRoom(db.OnPool(t.Context(), db.Control), t, database)
}

func TestAShareLeavesHalfOfThePool(t *testing.T) {
	t.Parallel()
	database := testdb.Empty(t)
	share := database.Share()
	occupy(t, share, testPoolSize/2)
	wantFull(t, share)
	wantRoom(t.Context(), t, database)
}

func TestAShareGetsItsPlacesBackAfterFailures(t *testing.T) {
	t.Parallel()
	share := testdb.Empty(t).Share()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	for range testPoolSize {
		_, _ = share.Exec(ctx, `not SQL`)
		_, _ = db.All(ctx, share, pgx.RowTo[int], `not SQL`)
		_, _ = db.All(ctx, share, pgx.RowTo[int], `SELECT 1 / (2 - n) FROM generate_series(1, 3) n`)
		_ = share.QueryRow(ctx, `SELECT 1 WHERE false`).Scan(new(int))
		_ = share.QueryRow(ctx, `SELECT 'no number'`).Scan(new(int))
		_ = share.Tx(ctx, func(db.Querier) error { return errors.New("refused") })
	}
	wantRoom(ctx, t, share)
}

func TestWriteProbesDoNotPileUp(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	if _, err := database.Exec(t.Context(), `INSERT INTO cairn.write_probes SELECT repeat('.', 500) FROM generate_series(1, 200)`); err != nil {
		t.Fatal(err)
	}
	if err := database.CheckWritable(t.Context()); err != nil {
		t.Fatal(err)
	}
	if left, err := db.One(t.Context(), database, pgx.RowTo[int], `SELECT count(*) FROM cairn.write_probes`); left != 0 || err != nil {
		t.Errorf("%d probes are left; error = %v", left, err)
	}
}

func TestAReadOnlyServerIsOpenedOnlyForWorkThatMayNotWrite(t *testing.T) {
	t.Parallel()
	uri, err := url.Parse(testdb.URI(t))
	if err != nil {
		t.Fatal(err)
	}
	query := uri.Query()
	query.Set("default_transaction_read_only", "on")
	uri.RawQuery = query.Encode()

	if _, err := db.Open(t.Context(), db.Options{URI: uri.String(), RequireWritable: true}); !strings.Contains(db.Explain(err), "read-only") {
		t.Errorf("error = %v, want it to be refused as read-only", err)
	}
	database, err := db.Open(t.Context(), db.Options{URI: uri.String()})
	if err != nil {
		t.Fatal(err)
	}
	defer database.Close()
	wantRoom(t.Context(), t, database)
}
