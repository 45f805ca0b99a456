package db

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// diskFullPeriod is how long the disk counts as full after a statement has failed for lack of
	// space. Small writes may still fit meanwhile, and waiting runs keep retrying theirs.
	diskFullPeriod = 2 * time.Second

	// probeInterval bounds how often CheckWritable adds a page to the database, since anyone may ask for readiness.
	probeInterval = time.Second
	maxProbeBytes = 1 << 20
)

// ErrDiskFull means that PostgreSQL has refused a write for lack of space.
var ErrDiskFull = errors.New("the database's disk is full")

var errReadOnly = errors.New("the server is read-only: Cairn needs the primary")

// UnwritableReason returns the cause, in words for a client, if err means that the database answers
// but accepts no writes. Otherwise it returns "".
func UnwritableReason(err error) string {
	switch {
	case DiskFull(err):
		return ErrDiskFull.Error()
	case hasCode(err, readOnlyTransaction), errors.Is(err, errReadOnly):
		return "the database is read-only, as during a failover"
	default:
		return ""
	}
}

// onlyWritable makes a new connection skip the read-only servers among the URI's hosts and their
// addresses. A standby refuses writes, and its reads may be out of date. asked is the check for the
// URI's target_session_attrs, or nil.
func onlyWritable(asked pgconn.ValidateConnectFunc) pgconn.ValidateConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		err := pgconn.ValidateConnectTargetSessionAttrsReadWrite(ctx, conn)
		if errors.Is(err, pgconn.ErrReadOnlyConnection) {
			return errReadOnly
		}
		if err != nil || asked == nil {
			return err
		}
		return asked(ctx, conn)
	}
}

// DiskFull reports whether err is a write that PostgreSQL refused for lack of space.
func DiskFull(err error) bool {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		// Exceeding a file system's quota has no error code of its own, but fails in
		// the same routines.
		return pgErr.Code == noSpaceLeft || pgErr.Routine == "mdextend" || pgErr.Routine == "mdzeroextend"
	}
	return errors.Is(err, ErrDiskFull)
}

// diskState holds when a write was last refused for lack of space, and when a probe
// was last stored.
type diskState struct {
	refused, probed atomic.Pointer[time.Time]
}

func isRecent(moment *time.Time, within time.Duration) bool {
	return moment != nil && time.Since(*moment) < within
}

func (s *diskState) noteFull(err error) {
	if before := s.refused.Swap(new(time.Now())); !isRecent(before, time.Minute) {
		slog.Error("PostgreSQL's disk is full; requests that write are refused, and runs wait for space", "error", err)
	}
}

// CheckSpace returns ErrDiskFull if a write has just been refused for lack of space. It does not ask the database.
func (d *DB) CheckSpace() error {
	if isRecent(d.pools.disk.refused.Load(), diskFullPeriod) {
		return ErrDiskFull
	}
	return nil
}

// CheckWritable commits a write that needs a new page. It fails if the server is read-only or its disk is full,
// and it blocks while commits wait for a synchronous standby.
func (d *DB) CheckWritable(ctx context.Context) error {
	if err := d.CheckSpace(); err != nil {
		return err
	}
	// A read-only server refuses this even when it has no row to insert.
	const query = `
		WITH probe AS (INSERT INTO cairn.write_probes (padding) SELECT repeat('.', 500) WHERE $1)
		SELECT pg_relation_size('cairn.write_probes')`
	due := !isRecent(d.pools.disk.probed.Load(), probeInterval)
	var size int64
	err := d.QueryRow(ctx, query, due).Scan(&size)
	if Transient(err) && !DiskFull(err) && ctx.Err() == nil {
		// The connection may have been to a server that is gone.
		err = d.QueryRow(ctx, query, due).Scan(&size)
	}
	if err != nil || !due {
		return err
	}
	d.pools.disk.probed.Store(new(time.Now()))
	if size > maxProbeBytes {
		// A backup locks the table for as long as it takes. The next probe tries again.
		const empty = `DO $$ BEGIN LOCK cairn.write_probes NOWAIT; TRUNCATE cairn.write_probes; EXCEPTION WHEN lock_not_available THEN END $$`
		if _, err := d.Exec(ctx, empty); err != nil {
			slog.Debug("could not empty the table of write probes", "error", err)
		}
	}
	return nil
}
