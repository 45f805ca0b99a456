package queue

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestRenewWaitsForAThreadThatARequestHasLocked(t *testing.T) {
	t.Parallel()
	ctx, database := t.Context(), testdb.New(t)
	notices := db.NewNotices(database)
	const insert = `INSERT INTO cairn.threads (thread_id, metadata, metadata_index, epoch, lease_until)
		VALUES (gen_random_uuid(), '{}', '{}', 1, now() + interval '1 second') RETURNING storage_key, epoch`
	claim, err := db.One(ctx, database, pgx.RowToStructByPos[claimKey], insert)
	if err != nil {
		t.Fatal(err)
	}
	renewed := make(chan error, 1)
	err = database.Tx(ctx, func(tx db.Querier) error {
		if _, err := tx.Exec(ctx, `SELECT FROM cairn.threads FOR NO KEY UPDATE`); err != nil {
			return err
		}
		go func() {
			renewed <- New(database, notices, time.Hour).renew(ctx, []claimKey{claim})
		}()
		const blocking = `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))`
		for waits := false; !waits && len(renewed) == 0 && err == nil; {
			waits, err = db.One(ctx, tx, pgx.RowTo[bool], blocking)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := <-renewed; err != nil {
		t.Fatal(err)
	}
	long, err := db.One(ctx, database, pgx.RowTo[bool], `SELECT lease_until > now() + interval '30 minutes' FROM cairn.threads`)
	if err != nil || !long {
		t.Errorf("lease renewed = %v, %v; want true", long, err)
	}
}
