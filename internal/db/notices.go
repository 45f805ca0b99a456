package db

import (
	"context"
	"crypto/rand"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/panics"
)

// Notices carries wake-ups between replicas over NOTIFY. A notice only says
// "look now": it may be lost, so every listener also polls.
type Notices struct {
	db     *DB
	sender string
	outbox chan string

	mu        sync.RWMutex
	listeners map[string][]func(key string)
}

// NewNotices returns notices that reach other replicas while Run runs.
func NewNotices(db *DB) *Notices {
	return &Notices{db: db, sender: rand.Text(), outbox: make(chan string, 4096), listeners: map[string][]func(string){}}
}

// DB is the database that carries the notices.
func (n *Notices) DB() *DB { return n.db }

// PollInterval is how often listeners should look without being told. Behind a
// pooler LISTEN hears nothing, so polling is all there is.
func (n *Notices) PollInterval() time.Duration {
	if n.db.pools.behindPooler {
		return 100 * time.Millisecond
	}
	return time.Second
}

// Listen calls fn, which must not block, for each notice on topic from any replica, this one included.
func (n *Notices) Listen(topic string, fn func(key string)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[topic] = append(n.listeners[topic], fn)
}

// Send announces something that is already committed. It does not block.
func (n *Notices) Send(topic, key string) {
	n.deliver(topic, key)
	select {
	case n.outbox <- n.sender + " " + topic + " " + key:
	default:
	}
}

func (n *Notices) deliver(topic, key string) {
	n.mu.RLock()
	listeners := n.listeners[topic]
	n.mu.RUnlock()
	for _, fn := range listeners {
		panics.Contain("handle a notice", func() { fn(key) })
	}
}

// Run sends and receives until ctx ends.
func (n *Notices) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { panics.Loop(ctx, "send notices", n.send) })
	for !n.db.pools.behindPooler && ctx.Err() == nil {
		if err := panics.Catch("receive notices", func() error { return n.receive(ctx) }); ctx.Err() == nil {
			slog.Debug("listening for notices failed; polling meanwhile", "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(500 * time.Millisecond):
		}
	}
	wg.Wait()
}

// send issues NOTIFY outside the transactions that cause notices, because NOTIFY holds a
// cluster-wide lock until its commit is on disk.
func (n *Notices) send(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case first := <-n.outbox:
			batch := []string{first}
			for len(n.outbox) > 0 {
				batch = append(batch, <-n.outbox)
			}
			const query = `SELECT set_config('synchronous_commit', 'off', true), pg_notify($1, notice) FROM unnest($2::text[]) notice`
			bounded, cancel := context.WithTimeout(ctx, requestTimeout)
			if _, err := n.db.Exec(bounded, query, n.db.schema, batch); err != nil && ctx.Err() == nil {
				slog.Debug("sending notices failed", "error", err)
			}
			cancel()
		}
	}
}

func (n *Notices) receive(ctx context.Context) error {
	// A server that has turned read-only keeps this connection open, and never notifies on it again.
	ctx, cancel := n.db.pools.untilReset(ctx)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, n.db.ConnConfig())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	if _, err := conn.Exec(ctx, "LISTEN "+pgx.Identifier{n.db.schema}.Sanitize()); err != nil {
		return err
	}
	for {
		quiet, cancel := context.WithTimeout(ctx, 30*time.Second)
		notice, err := conn.WaitForNotification(quiet)
		cancel()
		if err != nil {
			if err := WithTimeout(requestTimeout, conn.Ping)(ctx); err != nil {
				return err
			}
			continue
		}
		if parts := strings.SplitN(notice.Payload, " ", 3); len(parts) == 3 && parts[0] != n.sender {
			n.deliver(parts[1], parts[2])
		}
	}
}
