package mongo

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	pingPause    = 500 * time.Millisecond
	pingPatience = 5 * time.Second
)

// errDown wraps no cause: that has addresses which are no client's business, and would pass for an outage of PostgreSQL.
var errDown = fault.New(fault.Unavailable, "MongoDB, which holds the checkpoints, cannot be reached; try again shortly")

// passingCodes are the server's refusals during a restart, an election or a partition: those that the driver itself
// retries, a timeout of the write concern or of a bulk write, and the loss of a cursor.
var passingCodes = []int{6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436, 64, 50, 43, 175, 237}

// outage reports whether an error of the driver may pass by itself.
func outage(err error) bool {
	if refusal, ok := errors.AsType[mongo.ServerError](err); ok && slices.ContainsFunc(passingCodes, refusal.HasErrorCode) {
		return true
	}
	_, noPrimary := errors.AsType[topology.ServerSelectionError](err)
	_, noConnection := errors.AsType[topology.ConnectionError](err)
	poolCleared := errors.As(err, new(driver.RetryablePoolError))
	return noPrimary || noConnection || poolCleared || mongo.IsNetworkError(err) || mongo.IsTimeout(err)
}

// health pings the primary, so that operations need not each find out that it is gone or frozen.
type health struct {
	// up ends with the present spell of answers.
	up   atomic.Pointer[context.Context]
	stop func()
}

func watch(client *mongo.Client) *health {
	life, end := context.WithCancel(context.Background())
	ended := make(chan struct{})
	h := &health{stop: func() { end(); <-ended }}
	rise := func() context.CancelFunc {
		up, fall := context.WithCancel(context.Background())
		h.up.Store(&up)
		return fall
	}
	fall := rise()
	go func() {
		defer close(ended)
		defer disconnect(client)
		for {
			select {
			case <-life.Done():
				return
			case <-time.After(pingPause):
			}
			ctx, cancel := context.WithTimeout(life, pingPatience)
			began := time.Now()
			err := panics.Catch("ping MongoDB", func() error { return client.Ping(ctx, nil) })
			cancel()
			switch down := (*h.up.Load()).Err() != nil; {
			case life.Err() != nil, time.Since(began) > pingPatience+time.Second: // it is this process that stood still
			case err != nil && !down:
				slog.Error("MongoDB cannot be reached; runs wait for it", "error", err)
				fall()
			case err == nil && down:
				slog.Info("MongoDB answers again")
				fall = rise()
			}
		}
	}()
	return h
}

// Reachable implements checkpoints.Backend.
func (b *Backend) Reachable() error {
	if (*b.health.up.Load()).Err() != nil {
		return errDown
	}
	return nil
}

// Transient implements checkpoints.Backend.
func (*Backend) Transient(err error) bool { return errors.Is(err, errDown) }

// do runs operations that each see what the one before saw, even across an election, and ends them if MongoDB goes down.
func (b *Backend) do(ctx context.Context, operations func(context.Context) error) error {
	if err := b.Reachable(); err != nil {
		return err
	}
	bounded, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(*b.health.up.Load(), cancel)()
	err := b.database.Client().UseSession(bounded, operations)
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case bounded.Err() != nil || outage(err):
		slog.Debug("an operation on MongoDB failed", "error", err)
		return errDown
	}
	return err
}
