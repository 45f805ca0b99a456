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
	pingInterval = 500 * time.Millisecond
	pingTimeout  = 5 * time.Second
)

// errDown does not wrap its cause, which has addresses that clients must not see, and would be
// mistaken for an outage of PostgreSQL.
var errDown = fault.New(fault.Unavailable, "MongoDB, which holds the checkpoints, cannot be reached; try again shortly")

var errFull = fault.New(fault.Unavailable, "MongoDB holds the checkpoints, and its disk is full or its writes are blocked; try again shortly")

// fullCodes are OutOfDiskSpace, and UserWritesBlocked, by which a managed service keeps a disk from filling up.
var fullCodes = []int{14031, 371}

// diskFullPeriod is how long the disk counts as full after a refused write. Waiting runs keep
// retrying their writes, which extends it.
const diskFullPeriod = 2 * time.Second

func outOfSpace(err error) bool {
	serverErr, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(fullCodes, serverErr.HasErrorCode)
}

// transientCodes are the server's refusals during a restart, an election or a partition: those that the driver itself
// retries, a timeout of the write concern or of a bulk write, and the loss of a cursor.
var transientCodes = []int{6, 7, 89, 91, 134, 189, 262, 9001, 10107, 11600, 11602, 13435, 13436, 64, 50, 43, 175, 237}

// isOutage reports whether an error of the driver may go away by itself.
func isOutage(err error) bool {
	if serverErr, ok := errors.AsType[mongo.ServerError](err); ok && slices.ContainsFunc(transientCodes, serverErr.HasErrorCode) {
		return true
	}
	_, noPrimary := errors.AsType[topology.ServerSelectionError](err)
	_, noConnection := errors.AsType[topology.ConnectionError](err)
	poolCleared := errors.As(err, new(driver.RetryablePoolError))
	return noPrimary || noConnection || poolCleared || mongo.IsNetworkError(err) || mongo.IsTimeout(err)
}

// health pings the primary, so that operations need not each find out that it is gone or frozen.
type health struct {
	// up is cancelled when MongoDB stops answering, and replaced when it answers again.
	up   atomic.Pointer[context.Context]
	stop func()
	// lastFull is when a write was last refused for lack of space.
	lastFull atomic.Pointer[time.Time]
}

func watch(client *mongo.Client) *health {
	lifetime, end := context.WithCancel(context.Background())
	ended := make(chan struct{})
	h := &health{stop: func() { end(); <-ended }}
	markUp := func() context.CancelFunc {
		up, markDown := context.WithCancel(context.Background())
		h.up.Store(&up)
		return markDown
	}
	markDown := markUp()
	go func() {
		defer close(ended)
		defer disconnect(client)
		for {
			select {
			case <-lifetime.Done():
				return
			case <-time.After(pingInterval):
			}
			ctx, cancel := context.WithTimeout(lifetime, pingTimeout)
			began := time.Now()
			err := panics.Catch("ping MongoDB", func() error { return client.Ping(ctx, nil) })
			cancel()
			switch down := h.down(); {
			case lifetime.Err() != nil, time.Since(began) > pingTimeout+time.Second: // this process was paused, so the ping says nothing
			case err != nil && !down:
				slog.Error("MongoDB cannot be reached; runs wait for it", "error", err)
				markDown()
			case err == nil && down:
				slog.Info("MongoDB answers again")
				markDown = markUp()
			}
		}
	}()
	return h
}

func (h *health) down() bool { return (*h.up.Load()).Err() != nil }

func (h *health) fullWithin(period time.Duration) bool {
	last := h.lastFull.Load()
	return last != nil && time.Since(*last) < period
}

// Reachable implements checkpoints.Backend.
func (b *Backend) Reachable() error {
	switch {
	case b.health.down():
		return errDown
	case b.health.fullWithin(diskFullPeriod):
		return errFull
	}
	return nil
}

// Transient implements checkpoints.Backend.
func (*Backend) Transient(err error) bool { return errors.Is(err, errDown) || errors.Is(err, errFull) }

// do runs operations in a causally consistent session, so that each sees what the one before saw,
// even across an election. It cancels them if MongoDB goes down.
func (b *Backend) do(ctx context.Context, operations func(context.Context) error) error {
	if b.health.down() {
		return errDown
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
	case outOfSpace(err):
		if !b.health.fullWithin(time.Minute) {
			slog.Error("MongoDB refuses writes for lack of space; runs wait for it", "error", err)
		}
		b.health.lastFull.Store(new(time.Now()))
		return errFull
	case bounded.Err() != nil || isOutage(err):
		slog.Debug("an operation on MongoDB failed", "error", err)
		return errDown
	}
	return err
}
