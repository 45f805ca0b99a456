package db

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// patience is how long a request waits for the database to come back.
const patience = 15 * time.Second

// errStalled is the end of work that took too long, as on a connection that died without a word.
var errStalled = errors.New("the database did not answer in time")

// Within bounds each call of fn, for background work that no client's patience would end. Running out is Transient.
func Within(limit time.Duration, fn func(context.Context) error) func(context.Context) error {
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

// Transient reports whether err may pass by itself: a lost connection, a restart, a deadlock.
func Transient(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		switch refusal.Code {
		case "40001", "40P01", "53300", "25P03", "25006", "57P01", "57P02", "57P03", "57P05":
			return true
		}
		return strings.HasPrefix(refusal.Code, "08")
	}
	_, connecting := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[*net.OpError](err)
	return connecting || network || errors.Is(err, errStalled) || pgconn.SafeToRetry(err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// Retry repeats fn while it fails transiently, until ctx ends.
func Retry(ctx context.Context, fn func() error) error {
	return retry(ctx, fn, func() bool { return true })
}

func retryBriefly(ctx context.Context, fn func() error) error {
	start := time.Now()
	return retry(ctx, fn, func() bool { return time.Since(start) < patience })
}

func retry(ctx context.Context, fn func() error, again func() bool) error {
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := fn()
		if !Transient(err) || !again() {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
