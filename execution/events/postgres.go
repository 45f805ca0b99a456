package events

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

const noticeTopic = "events"

// One statement expires at most this many attempts and batches.
const (
	maxExpiredAttempts = 200
	maxExpiredBatches  = 2000
)

type postgresLog struct {
	db      *db.DB
	notices *db.Notices
	waker   waker
}

// NewPostgresLog returns a log in Cairn's own database.
func NewPostgresLog(database *db.DB, notices *db.Notices) Log {
	return &postgresLog{db: database, notices: notices, waker: newWaker()}
}

// append waits for the disk only on final batches. If a crash loses any other batch, that leaves a
// hole before the closing event, which readers report as a gap.
func (l *postgresLog) append(ctx context.Context, b batch, ttl time.Duration) error {
	const query = `
		WITH allowed AS (
			SELECT CASE WHEN NOT $9 THEN set_config('synchronous_commit', 'off', true) END
			WHERE $9 OR EXISTS (SELECT FROM cairn.threads WHERE storage_key = $1 AND epoch = $2)
		), attempt AS (
			INSERT INTO cairn.event_attempts AS a (storage_key, epoch, run_id, resumable, last_id, largest_batch, expires_at)
			SELECT $1, $2, $3::uuid, $4::boolean, $5::bigint, $6::bigint, now() + $8::interval FROM allowed
			ON CONFLICT (storage_key, epoch) DO UPDATE SET
				last_id = greatest(a.last_id, excluded.last_id),
				largest_batch = greatest(a.largest_batch, excluded.largest_batch),
				expires_at = excluded.expires_at
		), batch AS (
			INSERT INTO cairn.event_batches (storage_key, epoch, last_id, events)
			SELECT $1, $2, $5, $7::bytea FROM allowed
			ON CONFLICT DO NOTHING
		), earlier_attempts AS (
			UPDATE cairn.event_attempts SET expires_at = now() + $8 FROM allowed
			WHERE NOT $10 AND storage_key = $1 AND epoch < $2 AND run_id = $3
		)
		SELECT EXISTS (SELECT FROM allowed)`

	var allowed bool
	row := l.db.QueryRow(ctx, query, b.Thread, b.Epoch, b.Run, b.Resumable, b.lastID, b.size, b.encoded, ttl, b.final, b.First)
	if err := row.Scan(&allowed); err != nil {
		return err
	}
	if !allowed {
		return errFenced
	}
	l.notices.Send(noticeTopic, l.waker.message(b.Thread))
	return nil
}

func (l *postgresLog) attempts(ctx context.Context, thread, fromEpoch int64) ([]storedAttempt, error) {
	const query = `
		SELECT run_id, resumable, last_id, largest_batch FROM cairn.event_attempts
		WHERE storage_key = $1 AND epoch >= $2 ORDER BY epoch`

	return db.All(ctx, l.db, func(row pgx.CollectableRow) (a storedAttempt, err error) {
		err = row.Scan(&a.run, &a.resumable, &a.lastID, &a.largestBatch)
		return a, err
	}, query, thread, fromEpoch)
}

func (l *postgresLog) read(ctx context.Context, thread, epoch, afterID int64, limit int) ([][]byte, error) {
	const query = `
		SELECT events FROM cairn.event_batches
		WHERE storage_key = $1 AND epoch = $2 AND last_id > $3 ORDER BY last_id LIMIT $4`

	return db.All(ctx, l.db, pgx.RowTo[[]byte], query, thread, epoch, afterID, limit)
}

// stamps adds up the attempts' last IDs. The highest ID alone would not change when an earlier
// attempt closes late.
func (l *postgresLog) stamps(ctx context.Context, threads []int64) (map[int64]int64, error) {
	const query = `
		SELECT storage_key, (sum(last_id) % 9223372036854775807)::bigint FROM cairn.event_attempts
		WHERE storage_key = ANY($1) GROUP BY storage_key`

	rows, err := l.db.Query(ctx, query, threads)
	if err != nil {
		return nil, err
	}
	stamps := map[int64]int64{}
	var thread, stamp int64
	_, err = pgx.ForEachRow(rows, []any{&thread, &stamp}, func() error {
		stamps[thread] = stamp
		return nil
	})
	return stamps, err
}

// renew skips locked rows: an append renews them itself, and waiting could deadlock.
func (l *postgresLog) renew(ctx context.Context, scopes []scope, ttl time.Duration) error {
	const query = `
		UPDATE cairn.event_attempts SET expires_at = now() + $4::interval
		WHERE (storage_key, epoch) IN (
			SELECT a.storage_key, a.epoch
			FROM unnest($1::bigint[], $2::uuid[]) AS scope (storage_key, run_id)
			JOIN cairn.event_attempts a ON a.storage_key = scope.storage_key AND scope.run_id IN (a.run_id, $3)
			FOR UPDATE OF a SKIP LOCKED)`

	threads, runs := make([]int64, len(scopes)), make([]uuid.UUID, len(scopes))
	for i, s := range scopes {
		threads[i], runs[i] = s.thread, s.run
	}
	_, err := l.db.Exec(ctx, query, threads, runs, uuid.Nil, ttl)
	return err
}

// expire keeps the events of a run that waits for its retry, since no replica renews them during
// that time. An attempt's row is deleted only after all its batches.
func (l *postgresLog) expire(ctx context.Context) (more bool, err error) {
	const query = `
		WITH expired AS (
			SELECT storage_key, epoch FROM cairn.event_attempts a
			WHERE expires_at < now()
			  AND NOT EXISTS (SELECT FROM cairn.runs r WHERE r.run_id = a.run_id AND r.status IN ('pending', 'running'))
			LIMIT $1 FOR UPDATE SKIP LOCKED
		), batches AS (
			DELETE FROM cairn.event_batches WHERE ctid = ANY (ARRAY (
				SELECT b.ctid FROM expired JOIN cairn.event_batches b USING (storage_key, epoch) LIMIT $2))
			RETURNING 1
		), attempts AS (
			DELETE FROM cairn.event_attempts
			WHERE (storage_key, epoch) IN (TABLE expired) AND (SELECT count(*) FROM batches) < $2
		)
		SELECT (SELECT count(*) FROM expired) = $1 OR (SELECT count(*) FROM batches) = $2`

	err = l.db.QueryRow(ctx, query, maxExpiredAttempts, maxExpiredBatches).Scan(&more)
	return more, err
}

func (l *postgresLog) delete(ctx context.Context, threads []int64) error {
	const query = `
		WITH attempts AS (DELETE FROM cairn.event_attempts WHERE storage_key = ANY($1))
		DELETE FROM cairn.event_batches WHERE storage_key = ANY($1)`

	_, err := l.db.Exec(ctx, query, threads)
	return err
}

func (l *postgresLog) listen(ctx context.Context, wake func(thread int64)) {
	l.notices.Listen(noticeTopic, func(message string) { l.waker.receive(message, wake) })
	<-ctx.Done()
}

// close does nothing: the pool is the caller's.
func (l *postgresLog) close() {}
