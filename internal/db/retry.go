package db

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// requestTimeout is how long a request waits for the database to come back.
const requestTimeout = 15 * time.Second

// PostgreSQL's error codes.
const (
	readOnlyTransaction    = "25006"
	idleTransactionTimeout = "25P03"
	serializationFailure   = "40001"
	deadlockDetected       = "40P01"
	noSpaceLeft            = "53100"
	tooManyConnections     = "53300"
	lockNotAvailable       = "55P03"
)

// errStalled is returned for work that took too long, as on a connection that died silently.
var errStalled = errors.New("the database did not answer in time")

// WithTimeout returns fn with a time limit on each call. It is for background work, which no client
// would cancel. The error for a timeout is Transient.
func WithTimeout(limit time.Duration, fn func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		bounded, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err := fn(bounded)
		if err != nil && bounded.Err() != nil && ctx.Err() == nil {
			return errStalled
		}
		return err
	}
}

// Transient reports whether err may pass by itself: a lost connection, a restart, a failover, a deadlock, a full disk.
func Transient(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	if DiskFull(err) || errors.Is(err, errLocked) {
		return true
	}
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch pgErr.Code {
		case serializationFailure, deadlockDetected, tooManyConnections, idleTransactionTimeout, readOnlyTransaction,
			"57P01", "57P02", "57P03", "57P05":
			return true
		}
		return strings.HasPrefix(pgErr.Code, "08")
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[*net.OpError](err)
	return connecting || network || errors.Is(err, errStalled) || pgconn.SafeToRetry(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// Explain says why a Transient error happened. The text is safe to show to a client: it names no
// host, user or table.
func Explain(err error) string {
	switch cause := UnwritableReason(err); {
	case cause != "":
		return cause
	case hasCode(err, tooManyConnections):
		return "the database has no connection to spare"
	case hasCode(err, serializationFailure, deadlockDetected), errors.Is(err, errLocked):
		return "the database is busy with other work on the same data"
	case hasCode(err, idleTransactionTimeout):
		return "the server is too busy to finish a transaction in time"
	case errors.Is(err, errStalled):
		return errStalled.Error()
	default:
		return "the database cannot be reached"
	}
}

func hasCode(err error, codes ...string) bool {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.Contains(codes, pgErr.Code)
}

// Retry repeats fn while it fails transiently, until ctx ends.
func Retry(ctx context.Context, fn func() error) error {
	return retry(ctx, fn, func(error) bool { return true })
}

// retryBriefly is Retry for a request, and gives up after requestTimeout. It does not retry for a
// full disk, which only an operator can fix. It waits for a lock without limit, as a statement does
// on a direct connection.
func retryBriefly(ctx context.Context, fn func() error) error {
	start := time.Now()
	return retry(ctx, fn, func(err error) bool {
		return errors.Is(err, errLocked) || !DiskFull(err) && time.Since(start) < requestTimeout
	})
}

func retry(ctx context.Context, fn func() error, again func(error) bool) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := fn()
		if !Transient(err) || !again(err) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
