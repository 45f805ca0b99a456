package db

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A pooler may have fewer server connections than a share has slots, and all replicas use them. So
// behind a pooler, a statement waits for a lock only for lockTimeout, and then its slot stays
// unused for lockPause.
const (
	lockTimeout = 100 * time.Millisecond
	lockPause   = 900 * time.Millisecond
)

var errLocked = errors.New("a lock in the database was not granted in time")

// Share returns a DB that uses at most half of the pool at once. When its tables are locked or its
// statements are slow, its callers wait for each other and the rest of the server goes on.
// Behind a pooler each of its statements runs in a transaction.
func (d *DB) Share() *DB {
	s := &share{pools: d.pools, slots: make(chan struct{}, max(1, d.pools.all[general].Config().MaxConns/2))}
	return &DB{qualified: d.on(s), pools: d.pools, share: s}
}

type share struct {
	pools *pools
	slots chan struct{}
}

func (s *share) lockTimeout() time.Duration {
	if s != nil && s.pools.behindPooler {
		return lockTimeout
	}
	return 0
}

// acquire waits for a slot. A nil share has no limit.
func (s *share) acquire(ctx context.Context) error {
	if s == nil {
		return nil
	}
	select {
	case s.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// release frees the slot. It takes the error of the work that used the slot, and
// returns the error to report.
func (s *share) release(err error) error {
	switch {
	case s == nil:
	case s.lockTimeout() > 0 && hasCode(err, lockNotAvailable):
		time.AfterFunc(lockPause, func() { <-s.slots })
		return errLocked
	default:
		<-s.slots
	}
	return err
}

// open returns where to run one statement, and the function to call with its outcome.
func (s *share) open(ctx context.Context) (_ Querier, end func(error) error, err error) {
	if err := s.acquire(ctx); err != nil {
		return nil, nil, err
	}
	if s.lockTimeout() == 0 {
		return s.pools, s.release, nil
	}
	// A pooler keeps no session settings, so the timeout needs a transaction.
	tx, err := s.pools.begin(ctx, defaultIdleTimeout, s.lockTimeout())
	if err != nil {
		return nil, nil, s.release(err)
	}
	return tx, func(err error) error {
		if err == nil {
			return s.release(tx.commit(ctx))
		}
		tx.rollback(ctx)
		return s.release(err)
	}, nil
}

func (s *share) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	q, end, err := s.open(ctx)
	if err != nil {
		return pgconn.CommandTag{}, err
	}
	tag, err := q.Exec(ctx, sql, args...)
	return tag, end(err)
}

func (s *share) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	q, end, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := q.Query(ctx, sql, args...)
	return watchRows(rows, err, end)
}

func (s *share) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, err := s.Query(ctx, sql, args...)
	return firstRow{rows, err}
}
