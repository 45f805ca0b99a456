package events

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/keyring"
)

const (
	batchBytes = 1 << 20
	// How long events are collected into one batch. It is shorter when another
	// replica waits for them.
	sharedLinger = 5 * time.Millisecond
	replayLinger = 40 * time.Millisecond
	// closedWriteTimeout is how long a closed attempt keeps trying to write its events.
	closedWriteTimeout = 2 * time.Minute
)

var errUnwritten = errors.New("the attempt has stopped writing")

// Attempt is one try at a run, under one claim of its thread.
type Attempt struct {
	Thread        int64 // the storage key
	Epoch         int64
	PreviousEpoch int64 // of the thread's attempt before this one, or 0
	Run           uuid.UUID
	First         bool // the run's first attempt
	Resumable     bool
	Shared        bool // another replica listens
	Encryption    keyring.Context
}

// Publisher emits an attempt's events. It must end with Close or Abandon, and
// ignores whatever comes after. It is safe for concurrent use.
type Publisher struct {
	thread   *thread
	attempt  Attempt
	flushNow chan struct{}

	held          []Event
	bytes         int
	counter       int64
	lastID        int64
	newestEvicted time.Time // when the last evicted event was emitted
	closedAt      time.Time
	abandoned     bool

	shared, spilled bool
	writing         bool // a writeOut goroutine is running
	fenced          bool
	written         int64
	awaited         int64
	progress        chan struct{} // closed when written or writing changes
}

// Publish begins an attempt's events.
func (h *Hub) Publish(attempt Attempt) *Publisher {
	t := h.acquire(attempt.Thread)
	p := &Publisher{thread: t, attempt: attempt, shared: attempt.Shared, flushNow: make(chan struct{}, 1), progress: make(chan struct{})}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.publishers = append(t.publishers, p)
	slices.SortFunc(t.publishers, func(a, b *Publisher) int { return cmp.Compare(a.attempt.Epoch, b.attempt.Epoch) })
	return p
}

// Emit adds an event. It keeps data, which the caller must not change afterwards, and waits for
// neither listeners nor the log.
func (p *Publisher) Emit(name string, data []byte) {
	p.thread.mu.Lock()
	defer p.thread.mu.Unlock()
	if p.ended() {
		return
	}
	// The last ID before the closing one is never used. Once IDs run out, the closing
	// event names it as its predecessor, and readers see the loss.
	if p.counter+1 >= closingCounter-1 {
		p.counter = closingCounter - 1
		return
	}
	p.add(p.counter+1, name, data)
}

// Share writes out what is still in memory and all that follows, for a listener on another replica.
func (p *Publisher) Share() {
	p.thread.mu.Lock()
	defer p.thread.mu.Unlock()
	// A new listener misses nothing if every evicted event was emitted before it subscribed.
	if !p.writes() && len(p.held) > 0 && time.Since(p.newestEvicted) > p.thread.hub.limits.joinTime {
		p.held[0].entry = true
	}
	p.shared = true
	p.startWriting()
}

// Flush waits until the events emitted so far are in the log, if they are resumable or shared.
func (p *Publisher) Flush(ctx context.Context) error {
	t := p.thread
	t.mu.Lock()
	defer t.mu.Unlock()
	if !p.attempt.Resumable && !p.shared {
		return nil
	}
	target := p.lastID
	p.awaited = target
	for p.written < target {
		if err := ctx.Err(); err != nil {
			return fmt.Errorf("write out events: %w", err)
		}
		if p.fenced {
			return fmt.Errorf("write out events: %w", errFenced)
		}
		if !p.writing {
			return fmt.Errorf("write out events: %w", errUnwritten)
		}
		notify(p.flushNow)
		progress := p.progress
		t.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
	return nil
}

// Close emits the closing event and flushes. If ctx ends first, writing goes on in
// the background. The thread may already be released, or gone.
func (p *Publisher) Close(ctx context.Context, name string, data []byte) {
	p.thread.mu.Lock()
	open := !p.ended()
	if open {
		p.closedAt, p.fenced = time.Now(), false
		p.add(closingCounter, name, data)
	}
	p.thread.mu.Unlock()
	if open {
		_ = p.Flush(ctx) // the writer reports its failures
	}
}

// Abandon ends an attempt that lost its claim. Nothing more is written.
func (p *Publisher) Abandon() {
	t := p.thread
	t.mu.Lock()
	defer t.mu.Unlock()
	if !p.ended() {
		p.abandoned = true
		t.trim()
		t.wakeAll()
	}
}

func (p *Publisher) closed() bool { return !p.closedAt.IsZero() }

func (p *Publisher) ended() bool { return p.closed() || p.abandoned }

func (p *Publisher) writes() bool {
	return !p.abandoned && (p.attempt.Resumable || p.shared || p.spilled)
}

// evictableThrough returns the ID up to which events need not stay in memory for the log's sake.
func (p *Publisher) evictableThrough() int64 {
	if p.writes() {
		return p.written
	}
	return math.MaxInt64
}

func (p *Publisher) add(counter int64, name string, data []byte) {
	t, base := p.thread, p.attempt.Epoch<<counterBits
	e := Event{
		ID: base | counter, Run: p.attempt.Run, Name: name, Data: data, Closing: counter == closingCounter,
		previous: base | p.counter, resumable: p.attempt.Resumable, emitted: time.Now(),
	}
	if p.counter == 0 {
		e.previous, e.entry, e.startsRun = closingID(p.attempt.PreviousEpoch), true, p.attempt.First
	}
	p.held = append(p.held, e)
	p.counter = counter
	p.lastID = e.ID
	p.bytes += e.size()
	t.bytes += e.size()
	t.largestEvent = max(t.largestEvent, e.size())
	p.startWriting()
	t.trim()
	t.wakeAll()
}

// spill starts writing events to the log for a slow listener. It stays on, so that the log also
// gets the end of the attempt.
func (p *Publisher) spill() {
	p.spilled = true
	p.startWriting()
	notify(p.flushNow)
}

func (p *Publisher) unwritten() []Event {
	if !p.writes() || p.fenced {
		return nil
	}
	return after(p.held, p.written)
}

func (p *Publisher) startWriting() {
	if !p.writing && len(p.unwritten()) > 0 {
		p.writing = p.thread.hub.start(p.writeOut)
	}
}

// writeOut appends batches until none is left, and retries through any outage.
func (p *Publisher) writeOut() {
	h := p.thread.hub
	var err error
	for more, backlog := true, false; more; {
		failing := err != nil
		if failing {
			sleep(h.lifetime, retryInterval, nil)
		} else if !backlog {
			sleep(h.lifetime, p.linger(), p.flushNow)
		}
		var b batch
		// The batch is built only once there is a slot, so that it can grow during the wait.
		err = h.writing.do(h.lifetime, func(ctx context.Context) error {
			b = p.nextBatch()
			if b.encoded == nil {
				return nil
			}
			return h.log.append(ctx, b, h.retention)
		})
		fenced := errors.Is(err, errFenced)
		if fenced {
			err = nil
		} else if err != nil && !failing && h.lifetime.Err() == nil {
			slog.Warn("writing out events failed; retrying", "run_id", p.attempt.Run, "error", err)
		}
		more, backlog = p.noteWrite(b, fenced, err), b.size >= batchBytes
	}
}

// noteWrite takes the result of appending a batch, and reports whether another is to follow.
func (p *Publisher) noteWrite(b batch, fenced bool, err error) (more bool) {
	t := p.thread
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case fenced:
		// The run may just have ended. If so, Close writes the rest.
		p.fenced = !p.closed()
		t.wakeAll()
	case err == nil:
		p.written = max(p.written, b.lastID)
	case p.closed() && time.Since(p.closedAt) > closedWriteTimeout:
		p.abandoned = true
	}
	t.trim()
	p.writing = len(p.unwritten()) > 0 && t.hub.lifetime.Err() == nil
	close(p.progress)
	p.progress = make(chan struct{})
	return p.writing
}

func (p *Publisher) linger() time.Duration {
	p.thread.mu.Lock()
	defer p.thread.mu.Unlock()
	switch {
	case p.closed() || p.awaited > p.written:
		return 0
	case p.shared:
		return sharedLinger
	default:
		return replayLinger
	}
}

func (p *Publisher) nextBatch() batch {
	p.thread.mu.Lock()
	b := batch{Attempt: p.attempt, final: p.closed()}
	unwritten := p.unwritten()
	count := 0
	for size := 0; count < len(unwritten) && size < batchBytes; count++ {
		size += unwritten[count].size()
	}
	events := slices.Clone(unwritten[:count])
	p.thread.mu.Unlock()
	if count > 0 {
		b.lastID = events[count-1].ID
		b.encoded, b.size = encodeBatch(events)
	}
	return b
}
