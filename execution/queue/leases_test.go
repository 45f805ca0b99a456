package queue

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jonboulle/clockwork"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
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

// claimedThread inserts a thread whose lease has run out.
func claimedThread(t *testing.T, database *db.DB) execution.Claim {
	t.Helper()
	const insert = `INSERT INTO cairn.threads (thread_id, metadata, metadata_index, epoch, lease_until)
		VALUES (gen_random_uuid(), '{}', '{}', 1, now() - interval '1 second') RETURNING ` + execution.ThreadColumns
	thread, err := db.One(t.Context(), database, execution.ScanThread, insert)
	if err != nil {
		t.Fatal(err)
	}
	return thread.Claim()
}

func TestTheReaperGivesHoldersTimeToRenew(t *testing.T) {
	t.Parallel()
	// With a lease of 100 seconds the grace is 40, and a pause of over 20 starts it again.
	const failure = 0
	for _, tc := range []struct {
		name string
		// looks are the seconds from each look to the next. Only the last may reap.
		looks []int
	}{
		{"after its start", []int{15, 15, 9, 1}},
		{"after it was frozen", []int{15, 15, 21, 20, 19, 1}},
		{"after an outage", []int{15, 15, failure, 15, 20, 19, 1}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			ctx, database, clock := t.Context(), testdb.New(t), clockwork.NewFakeClock()
			leases := NewLeases(New(database, db.NewNotices(database), 100*time.Second), clock)
			claim := claimedThread(t, database)
			failing, cancel := context.WithCancel(ctx)
			cancel()
			if err := leases.reap(ctx); err != nil {
				t.Fatal(err)
			}
			for i, seconds := range tc.looks {
				if err := claim.Check(ctx, database); err != nil {
					t.Fatalf("before look %d: %v", i, err)
				}
				clock.Advance(time.Duration(seconds) * time.Second)
				look := ctx
				if seconds == failure {
					look = failing
				}
				if err := leases.reap(look); (err != nil) != (seconds == failure) {
					t.Fatalf("look %d: error = %v", i, err)
				}
			}
			if err := claim.Check(ctx, database); !errors.Is(err, checkpoints.ErrFenced) {
				t.Errorf("after the last look: %v, want ErrFenced", err)
			}
		})
	}
}

func TestLeasesKeepWhatIsHeldAndReapTheRest(t *testing.T) {
	t.Parallel()
	ctx, database, clock := t.Context(), testdb.New(t), clockwork.NewFakeClock()
	leases := NewLeases(New(database, db.NewNotices(database), time.Hour), clock)
	kept, abandoned := claimedThread(t, database), claimedThread(t, database)
	held, done := leases.Hold(ctx, kept, nil)
	defer done()
	err := leases.renew(ctx)
	for range 10 {
		clock.Advance(3 * time.Minute)
		err = errors.Join(err, leases.reap(ctx))
	}
	lost, done := leases.Hold(ctx, abandoned, nil)
	defer done()
	if err := errors.Join(err, leases.poll(ctx)); err != nil {
		t.Fatal(err)
	}
	if held.Err() != nil || !errors.Is(context.Cause(lost), checkpoints.ErrFenced) {
		t.Errorf("the renewed claim ended with %v and the other with %v; want nil and ErrFenced", context.Cause(held), context.Cause(lost))
	}

	// Once nothing renews them, no claim may go on.
	running, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() { leases.Run(running) })
	stop()
	wg.Wait()
	late, done := leases.Hold(ctx, kept, nil)
	defer done()
	if held.Err() == nil || late.Err() == nil {
		t.Errorf("after Run, the old claim has %v and a new one %v; want both cancelled", held.Err(), late.Err())
	}
}
