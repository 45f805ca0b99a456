package postgres_test

import (
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.uber.org/goleak"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/conformance"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const claim = `
	INSERT INTO cairn.threads (thread_id, storage_key, epoch, metadata, metadata_index)
	VALUES (lpad(to_hex($1::bigint), 32, '0')::uuid, $1, $2, '{}', '{}')
	ON CONFLICT (thread_id) DO UPDATE SET epoch = excluded.epoch`

func open(tb testing.TB) conformance.Fixture {
	database := testdb.New(tb)
	return conformance.Fixture{
		Backend: postgres.New(database),
		Claim: func(thread, epoch int64) error {
			_, err := database.Exec(tb.Context(), claim, thread, epoch)
			return err
		},
		DiskBytes: func() (int64, error) {
			return db.One(tb.Context(), database, pgx.RowTo[int64], `SELECT pg_total_relation_size('cairn.checkpoint_records')`)
		},
	}
}

func TestConformance(t *testing.T) { conformance.Run(t, open) }

func BenchmarkChat(b *testing.B) { conformance.Benchmark(b, open(b)) }

func TestCommitThatMeetsAClaimUnderWayIsFenced(t *testing.T) {
	t.Parallel()
	database, ctx := testdb.New(t), t.Context()
	if _, err := database.Exec(ctx, claim, 1, 1); err != nil {
		t.Fatal(err)
	}
	writer, err := checkpoints.New(postgres.New(database)).Writer(ctx, checkpoints.Claim{Thread: 1, Epoch: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	err = database.Tx(ctx, func(tx db.Querier) error {
		pid, err := db.One(ctx, tx, pgx.RowTo[int], `UPDATE cairn.threads SET epoch = 2 RETURNING pg_backend_pid()`)
		if err == nil {
			err = writer.Put(ctx, checkpoints.Checkpoint{ID: "stale"}, nil)
		}
		for waits := false; !waits && err == nil; {
			waits, err = db.One(ctx, database, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND $1 = ANY (pg_blocking_pids(pid)))`, pid)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := writer.Flush(ctx); !errors.Is(err, checkpoints.ErrFenced) {
		t.Errorf("error = %v, want ErrFenced", err)
	}
}
