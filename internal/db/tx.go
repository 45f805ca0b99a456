package db

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// PostgreSQL ends a transaction that has been idle for its timeout, which frees the locks of a replica that
// froze half-way. A replica that is only busy must not lose its transaction that way, so:
//
//   - between statements it pings the connection;
//   - before it sends large arguments, which counts as idle until the last byte, it raises the timeout;
//   - if it is still too slow, as when it decodes a large row, it tries again with longIdleTimeout.
const (
	defaultIdleTimeout = 5 * time.Second
	longIdleTimeout    = 2 * time.Minute
	pingInterval       = time.Second
)

// Tx runs fn in a transaction. After a transient failure short of the commit it
// runs fn again, so fn must be safe to repeat.
func (d *DB) Tx(ctx context.Context, fn func(Querier) error) error { return d.runTx(ctx, false, fn) }

// IdempotentTx is Tx for an fn that recognizes its own earlier commit, as by an idempotency key.
// It therefore also runs fn again after a commit that got no answer, and may have happened.
func (d *DB) IdempotentTx(ctx context.Context, fn func(Querier) error) error {
	return d.runTx(ctx, true, fn)
}

func (d *DB) runTx(ctx context.Context, idempotent bool, fn func(Querier) error) error {
	var commitErr error
	try := func(idleTimeout time.Duration) (tooSlow bool, err error) {
		if err := d.share.acquire(ctx); err != nil {
			return false, err
		}
		defer func() { err = d.share.release(err) }()
		tx, err := d.pools.begin(ctx, idleTimeout, d.share.lockTimeout())
		if err != nil {
			return false, err
		}
		defer tx.rollback(ctx)
		if err = fn(d.on(tx)); err == nil && tx.slow() {
			// A commit that fails cannot be repeated, so learn first whether the transaction is still there.
			err = tx.ping(ctx)
		}
		if err == nil && idempotent {
			err = tx.commit(ctx)
		} else if err == nil {
			commitErr = tx.commit(ctx)
		}
		return tx.slow() && connectionLost(err), err
	}
	err := retryBriefly(ctx, func() error {
		tooSlow, err := try(defaultIdleTimeout)
		if tooSlow && ctx.Err() == nil {
			_, err = try(longIdleTimeout)
		}
		return err
	})
	if err != nil {
		return err
	}
	return commitErr
}

// connectionLost reports whether err may be an idle timeout. That often looks like a lost
// connection, because PostgreSQL's own message is lost with it.
func connectionLost(err error) bool {
	return Transient(err) && !DiskFull(err) && !hasCode(err, deadlockDetected, serializationFailure)
}

// transaction is a Querier that pings its connection while it is idle.
type transaction struct {
	tx          pgx.Tx
	began       time.Time
	idleTimeout time.Duration

	// mu is held during a ping.
	mu      sync.Mutex
	pings   *time.Timer
	running int
	ended   bool
}

// begin starts a transaction. If lockTimeout is 0, it leaves PostgreSQL's lock_timeout as it is.
func (p *pools) begin(ctx context.Context, idleTimeout, lockTimeout time.Duration) (*transaction, error) {
	query := `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = ` + milliseconds(idleTimeout)
	if lockTimeout > 0 {
		query += `; SET LOCAL lock_timeout = ` + milliseconds(lockTimeout)
	}
	tx, err := p.choose(ctx).BeginTx(ctx, pgx.TxOptions{BeginQuery: query})
	if err != nil {
		return nil, err
	}
	t := &transaction{tx: tx, began: time.Now(), idleTimeout: idleTimeout}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pings = time.AfterFunc(pingInterval, func() { t.keepAlive(ctx) })
	return t, nil
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

func (t *transaction) keepAlive(ctx context.Context) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ended {
		return
	}
	// After a failure the connection is closed, which the next statement reports.
	if t.running > 0 || Detached(ctx, t.tx.Conn().Ping) == nil {
		t.pings.Reset(pingInterval)
	}
}

// slow reports whether the transaction is old enough to have hit the idle timeout.
func (t *transaction) slow() bool { return time.Since(t.began) >= defaultIdleTimeout }

func (t *transaction) ping(ctx context.Context) error {
	t.addRunning(1)
	return t.finish(t.tx.Conn().Ping(ctx))
}

func (t *transaction) addRunning(statements int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running += statements
}

// start takes the connection for a statement, until finish.
func (t *transaction) start(ctx context.Context, args []any) error {
	t.addRunning(1)
	needed := defaultIdleTimeout + sendTime(args)
	if needed <= t.idleTimeout {
		return nil
	}
	t.idleTimeout = needed
	// A transaction that has turned the timeout off keeps it off.
	const raise = `SELECT set_config('%[1]s', '%[2]s', true) WHERE current_setting('%[1]s') <> '0'`
	if _, err := t.tx.Exec(ctx, fmt.Sprintf(raise, "idle_in_transaction_session_timeout", milliseconds(needed))); err != nil {
		return t.finish(err)
	}
	return nil
}

func (t *transaction) finish(err error) error {
	t.addRunning(-1)
	return err
}

// end stops the pings.
func (t *transaction) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.pings.Stop()
}

func (t *transaction) commit(ctx context.Context) error {
	t.end()
	return Detached(ctx, t.tx.Commit)
}

// rollback does nothing after a commit.
func (t *transaction) rollback(ctx context.Context) {
	t.end()
	_ = t.tx.Rollback(ctx) // if it fails, the connection is closed, which also rolls back
}

func (t *transaction) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := t.start(ctx, args); err != nil {
		return pgconn.CommandTag{}, err
	}
	tag, err := t.tx.Exec(ctx, sql, args...)
	return tag, t.finish(err)
}

func (t *transaction) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := t.start(ctx, args); err != nil {
		return nil, err
	}
	rows, err := t.tx.Query(ctx, sql, args...)
	return watchRows(rows, err, t.finish)
}

func (t *transaction) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, err := t.Query(ctx, sql, args...)
	return firstRow{rows, err}
}
