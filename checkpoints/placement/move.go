package placement

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
)

const (
	moveBatch           = 100
	maxConcurrentCopies = 4
	// markerDelay is how long it takes until every server has seen a new marker.
	markerDelay = markerTTL + time.Second
	// A move deletes nothing in MongoDB, because a deployment that was restored from a PostgreSQL
	// backup cannot tell whether the live one still uses that database.
	dropAdvice = "Once no copy of this deployment uses it, drop its collections cairn_records, cairn_heads and cairn_deployment"
)

// Move takes a deployment's checkpoints to another backend. It can be stopped at any moment,
// because the old backend stays complete and in use until the new one has everything.
type Move struct {
	Database  *db.DB
	Documents *mongo.Backend
	// To is postgres or mongo.
	To string
	// Reap ends the claims whose lease has run out.
	Reap func(context.Context) (int, error)
	// Report is told how far the move is.
	Report func(format string, args ...any)
}

// Run begins or resumes the move. If the checkpoints are already in the target backend, it abandons
// any unfinished move away from it.
func (m Move) Run(ctx context.Context) error {
	release, err := m.lockMove(ctx)
	if err != nil {
		return err
	}
	defer release()
	found, err := readMarker(ctx, m.Database)
	if err != nil {
		return err
	}
	if found.Backend == config.BackendCustom {
		return errors.New("this deployment's checkpoints are in the project's own checkpointer, from which Cairn does not move them")
	}
	if found.Backend != m.To {
		if err := m.copyAll(ctx, found); err != nil {
			return err
		}
	}
	if err := m.mark(ctx, m.To, ""); err != nil {
		return err
	}
	m.Report("The checkpoints are in %s. Serve with the backend %s.", titles[m.To], m.To)
	if owner, err := m.Documents.Owner(ctx); owner != found.Deployment {
		return err
	}
	if m.To == config.BackendPostgres {
		m.Report("MongoDB database %q is left as it is. %s.", m.Documents.Database(), dropAdvice)
		return nil
	}
	if err := sleep(ctx, markerDelay); err != nil {
		return err
	}
	if err := m.emptyPostgres(ctx); err != nil {
		return err
	}
	m.Report("None are left in PostgreSQL.")
	return nil
}

// lockMove makes sure that only one move runs. It holds a transaction's lock on a connection of its
// own, which also works behind a pooler.
func (m Move) lockMove(ctx context.Context) (release func(), err error) {
	conn, err := pgx.ConnectConfig(ctx, m.Database.ConnConfig())
	if err != nil {
		return nil, err
	}
	release = func() { _ = conn.Close(context.WithoutCancel(ctx)) }
	free := false
	if _, err = conn.Exec(ctx, `BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0`); err == nil {
		err = conn.QueryRow(ctx, `SELECT pg_try_advisory_xact_lock(hashtext('cairn checkpoints'), hashtext($1))`, m.Database.Schema()).Scan(&free)
	}
	if err == nil && !free {
		err = errors.New("another `cairn migrate-checkpoints` is at work on this deployment")
	}
	if err != nil {
		release()
	}
	return release, err
}

func (m Move) mark(ctx context.Context, backend, movingTo string) error {
	const query = `UPDATE cairn.deployment SET checkpoint_backend = $1, checkpoints_moving_to = $2, checkpoints_moved_through = 0`
	_, err := m.Database.Exec(ctx, query, backend, movingTo)
	return err
}

func (m Move) emptyPostgres(ctx context.Context) error {
	_, err := m.Database.Exec(ctx, `TRUNCATE cairn.checkpoint_records`)
	return err
}

// begin makes sure that the new backend is empty, and marks the move.
func (m Move) begin(ctx context.Context, from string) error {
	if m.To == config.BackendPostgres {
		if err := m.emptyPostgres(ctx); err != nil {
			return err
		}
	} else if taken, err := m.Documents.HasRecords(ctx); err != nil {
		return err
	} else if taken {
		return fmt.Errorf("MongoDB database %q already has checkpoints, of an earlier move or of another copy of this deployment. %s; or name another in the URI's path",
			m.Documents.Database(), dropAdvice)
	}
	return m.mark(ctx, from, m.To)
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}

func (m Move) copyAll(ctx context.Context, found marker) error {
	begun := found.MovingTo != ""
	if err := pair(ctx, m.Database, m.Documents, found.Deployment, begun || found.Backend == config.BackendMongo); err != nil {
		return err
	}
	if !begun {
		if err := m.begin(ctx, found.Backend); err != nil {
			return err
		}
	}
	if err := m.waitForClaims(ctx); err != nil {
		return err
	}
	backends := map[string]checkpoints.Backend{config.BackendPostgres: postgres.New(m.Database), config.BackendMongo: m.Documents}
	// A copy or an import that is under way has no thread yet, only its mark for deletion.
	const threads = `(SELECT storage_key, epoch, thread_id FROM cairn.threads UNION ALL SELECT storage_key, 0, NULL FROM cairn.deletions) t`
	type count struct{ Done, All int }
	progress, err := db.One(ctx, m.Database, pgx.RowToStructByPos[count], `SELECT count(*) FILTER (WHERE storage_key <= $1), count(*) FROM `+threads, found.MovedThrough)
	if err != nil {
		return err
	}
	for through, reported := found.MovedThrough, time.Now(); ; {
		const next = `SELECT storage_key, epoch, coalesce(thread_id::text, 'a deleted one') FROM ` + threads + ` WHERE storage_key > $1 ORDER BY storage_key LIMIT $2`
		batch, err := db.All(ctx, m.Database, pgx.RowToStructByPos[movedThread], next, through, moveBatch)
		if err != nil {
			return err
		}
		if len(batch) == 0 {
			m.Report("Copied and compared %d threads.", progress.Done)
			return nil
		}
		if err := copyThreads(ctx, backends[found.Backend], backends[m.To], batch); err != nil {
			return fmt.Errorf("%w; the move is unfinished, and no checkpoint can change: run it again, or give it up with `--to %s` and look at the thread with `cairn verify`", err, found.Backend)
		}
		last := batch[len(batch)-1].Key
		if err := m.noteCopied(ctx, through, last); err != nil {
			return err
		}
		through, progress.Done = last, progress.Done+len(batch)
		if time.Since(reported) >= time.Second {
			reported = time.Now()
			m.Report("%d of %d threads", progress.Done, max(progress.Done, progress.All))
		}
	}
}

// noteCopied records the progress of the move. If a thread's row has an older epoch than the
// records that were copied to PostgreSQL, it raises the epoch, so that the next claim is above
// them. It ignores a sequence too high to import, which can only be damage.
func (m Move) noteCopied(ctx context.Context, after, through int64) error {
	if m.To == config.BackendPostgres {
		const catchUp = `
			UPDATE cairn.threads t SET epoch = copied.epoch
			FROM (
				SELECT storage_key, max(seq) >> 32 AS epoch FROM cairn.checkpoint_records
				WHERE storage_key > $1 AND storage_key <= $2 AND seq >> 32 <= $3 GROUP BY 1
			) copied
			WHERE t.storage_key = copied.storage_key AND t.epoch < copied.epoch`
		if _, err := m.Database.Exec(ctx, catchUp, after, through, checkpoints.LastImportedEpoch); err != nil {
			return err
		}
	}
	_, err := m.Database.Exec(ctx, `UPDATE cairn.deployment SET checkpoints_moved_through = $1`, through)
	return err
}

// waitForClaims returns once nothing can change a checkpoint any more.
func (m Move) waitForClaims(ctx context.Context) error {
	for wait, before := markerDelay, 0; ; wait = 200 * time.Millisecond {
		if err := sleep(ctx, wait); err != nil {
			return err
		}
		if _, err := m.Reap(ctx); err != nil {
			return err
		}
		claimed, err := db.One(ctx, m.Database, pgx.RowTo[int], `SELECT count(*) FROM cairn.threads WHERE lease_until IS NOT NULL`)
		if err != nil || claimed == 0 {
			return err
		}
		if claimed != before {
			m.Report("Waiting for the work in progress on %d threads.", claimed)
		}
		before = claimed
	}
}

type movedThread struct {
	Key, Epoch int64
	Name       string
}

func copyThreads(ctx context.Context, from, to checkpoints.Backend, threads []movedThread) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxConcurrentCopies)
	for _, thread := range threads {
		group.Go(func() error {
			if err := thread.copy(ctx, from, to); err != nil {
				return fmt.Errorf("thread %s: %w", thread.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (t movedThread) copy(ctx context.Context, from, to checkpoints.Backend) error {
	// Fence both backends. In the old one, a replica that froze during a run may wake up. The new
	// one must learn the thread's epoch.
	for _, backend := range []checkpoints.Backend{from, to} {
		if err := backend.Fence(ctx, checkpoints.Claim{Thread: t.Key, Epoch: t.Epoch}); err != nil && !errors.Is(err, checkpoints.ErrFenced) {
			return err
		}
	}
	return checkpoints.Transfer(ctx, from, to, t.Key)
}
