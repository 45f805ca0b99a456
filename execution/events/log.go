package events

import (
	"context"
	"crypto/rand"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

var errFenced = errors.New("the thread has been claimed again or deleted")

// Log is where events are written out: PostgreSQL or Redis. It stores each attempt separately,
// because the end of one attempt may arrive after the beginning of the next.
type Log interface {
	// append stores a batch, keeps the events of its run for ttl from now, and wakes
	// the other replicas. It is safe to repeat. It may return errFenced.
	append(ctx context.Context, b batch, ttl time.Duration) error
	// attempts lists a thread's attempts from an epoch on, in order.
	attempts(ctx context.Context, thread, fromEpoch int64) ([]storedAttempt, error)
	// read returns an attempt's first batches that end after an ID, in order. They may overlap.
	read(ctx context.Context, thread, epoch, afterID int64, limit int) ([][]byte, error)
	// stamps returns, for each thread that has events, a number that every append changes.
	stamps(ctx context.Context, threads []int64) (map[int64]int64, error)
	// renew keeps events for ttl from now.
	renew(ctx context.Context, scopes []scope, ttl time.Duration) error
	// expire removes a bounded number of expired events, and reports whether to go on.
	expire(ctx context.Context) (more bool, err error)
	delete(ctx context.Context, threads []int64) error
	// listen passes on other replicas' wake-ups until ctx ends. Some may be lost.
	listen(ctx context.Context, wake func(thread int64))
	close()
}

// batch is consecutive events of one attempt.
type batch struct {
	Attempt
	lastID  int64
	encoded []byte
	size    int
	// final is set once the attempt has closed. It has released the thread by then, so no fence applies.
	final bool
}

type storedAttempt struct {
	run          uuid.UUID
	resumable    bool
	lastID       int64
	largestBatch int
}

// scope is one run of a thread, or with uuid.Nil all of them.
type scope struct {
	thread int64
	run    uuid.UUID
}

func (s scope) covers(run uuid.UUID) bool { return s.run == uuid.Nil || s.run == run }

// waker identifies this replica in its wake-up messages, so that it can ignore its own.
type waker string

func newWaker() waker { return waker(rand.Text()) }

func (w waker) message(thread int64) string { return string(w) + ":" + strconv.FormatInt(thread, 10) }

func (w waker) receive(message string, wake func(thread int64)) {
	sender, key, _ := strings.Cut(message, ":")
	if thread, err := strconv.ParseInt(key, 10, 64); err == nil && sender != string(w) {
		wake(thread)
	}
}
