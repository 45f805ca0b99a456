package events

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"go.uber.org/goleak"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/testdb"
)

func TestMain(m *testing.M) {
	// The client of a Redis cluster cannot cancel the short sleep before it looks at the nodes again.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/valkey-io/valkey-go.(*call).DelayDo.func1"))
}

const (
	testThread int64 = 7
	testPoll         = 20 * time.Millisecond
	// testTimeout only ends a test that has already failed.
	testTimeout = 30 * time.Second
)

// cluster is a thread, the log of one kind, and the replicas that share them.
type cluster struct {
	t     testing.TB
	db    *db.DB
	redis *redisServer // nil when PostgreSQL is the log
	epoch int64
}

func onBothLogs(t *testing.T, test func(*testing.T, *cluster)) {
	t.Parallel()
	for _, kind := range []string{"postgres", "redis"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newCluster(t, kind))
		})
	}
}

func newCluster(t testing.TB, kind string) *cluster {
	c := &cluster{t: t, db: testdb.New(t)}
	if kind == "redis" {
		c.redis = startRedis(t)
	}
	c.exec(`INSERT INTO cairn.threads (thread_id, storage_key, metadata, metadata_index) VALUES (gen_random_uuid(), $1, '{}', '{}')`, testThread)
	return c
}

func (c *cluster) exec(sql string, args ...any) {
	c.t.Helper()
	if _, err := c.db.Exec(c.t.Context(), sql, args...); err != nil {
		c.t.Fatal(err)
	}
}

// claim raises the thread's epoch for the first attempt of a new run.
func (c *cluster) claim(a Attempt) Attempt {
	a.Thread, a.PreviousEpoch = testThread, c.epoch
	c.epoch += 2 // state updates take epochs too
	a.Epoch = c.epoch
	a.First = a.Run == uuid.Nil
	if a.First {
		a.Run = uuid.New()
	}
	c.exec(`UPDATE cairn.threads SET epoch = $1`, c.epoch)
	return a
}

type replica struct {
	*Hub
	t   testing.TB
	spy *spyLog
}

func (c *cluster) replica(options ...func(*Hub)) replica {
	c.t.Helper()
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	c.t.Cleanup(func() { stop(); running.Wait() })
	spy := &spyLog{}
	if c.redis == nil {
		notices := db.NewNotices(c.db)
		running.Go(func() { notices.Run(ctx) })
		spy.Log = NewPostgresLog(c.db, notices)
	} else {
		var err error
		if spy.Log, err = NewRedisLog(ctx, c.redis.uri(), "test:"); err != nil {
			c.t.Fatal(err)
		}
	}
	hub := NewHub(spy, time.Minute, testPoll)
	hub.limits.gapTimeout = 100 * time.Millisecond
	for _, option := range options {
		option(hub)
	}
	running.Go(func() { hub.Run(ctx) })
	return replica{hub, c.t, spy}
}

func waitsForGaps(h *Hub) { h.limits.gapTimeout = time.Hour }
func neverPolls(h *Hub)   { h.pollInterval = time.Hour }
func shortLived(h *Hub)   { h.retention = 2 * time.Second }
func deaf(h *Hub)         { h.log.(*spyLog).deaf = true }
func littleMemory(h *Hub) {
	h.limits.tailBytes, h.limits.spillBytes = 2<<10, 8<<10
}

// spyLog counts the calls to a real log, and can cut it off.
type spyLog struct {
	Log
	deaf                  bool
	down, loseReply       atomic.Bool
	appends, reads, polls atomic.Int64
	polled                atomic.Int64 // threads in the latest poll
}

var errDown = errors.New("the log is down")

func (l *spyLog) append(ctx context.Context, b batch, ttl time.Duration) error {
	defer l.appends.Add(1)
	if l.down.Load() {
		return errDown
	}
	err := l.Log.append(ctx, b, ttl)
	if l.loseReply.Swap(false) {
		return errDown
	}
	return err
}

func (l *spyLog) attempts(ctx context.Context, thread, fromEpoch int64) ([]storedAttempt, error) {
	defer l.reads.Add(1)
	if l.down.Load() {
		return nil, errDown
	}
	return l.Log.attempts(ctx, thread, fromEpoch)
}

func (l *spyLog) stamps(ctx context.Context, threads []int64) (map[int64]int64, error) {
	defer l.polls.Add(1)
	l.polled.Store(int64(len(threads)))
	return l.Log.stamps(ctx, threads)
}

func (l *spyLog) listen(ctx context.Context, wake func(int64)) {
	if !l.deaf {
		l.Log.listen(ctx, wake)
	}
}

func (r replica) subscribe(q Query) *Subscription {
	r.t.Helper()
	if q.Thread == 0 {
		q.Thread = testThread
	}
	s, err := r.Subscribe(r.t.Context(), q)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(s.Close)
	return s
}

// run publishes a whole attempt, which closes with "end".
func (r replica) run(a Attempt, names ...string) {
	p := r.Publish(a)
	emit(p, names...)
	p.Close(r.t.Context(), "end", []byte("end"))
}

func (r replica) stored() []storedAttempt {
	r.t.Helper()
	found, err := r.spy.Log.attempts(r.t.Context(), testThread, 0)
	if err != nil {
		r.t.Fatal(err)
	}
	return found
}

func (r replica) heldBytes() (bytes int) {
	for _, t := range r.snapshot() {
		t.mu.Lock()
		bytes += t.bytes
		t.mu.Unlock()
	}
	return bytes
}

// emit gives each event its name as data.
func emit(p *Publisher, names ...string) {
	for _, name := range names {
		p.Emit(name, []byte(name))
	}
}

func flush(t testing.TB, p *Publisher) {
	t.Helper()
	if err := p.Flush(bounded(t)); err != nil {
		t.Fatal(err)
	}
}

func numbered(from, to int) (names []string) {
	for i := from; i <= to; i++ {
		names = append(names, strconv.Itoa(i))
	}
	return names
}

func bounded(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(cancel)
	return ctx
}

func namesOf(events []Event) (names []string) {
	for _, e := range events {
		names = append(names, e.Name)
	}
	return names
}

func readUntil(t testing.TB, s *Subscription, done func([]Event) bool) (got []Event) {
	t.Helper()
	for ctx := bounded(t); len(got) == 0 || !done(got); {
		events, err := s.Next(ctx)
		if err != nil {
			t.Fatalf("after %.200s: %v", fmt.Sprint(namesOf(got)), err)
		}
		got = append(got, events...)
	}
	return got
}

func untilClosing(got []Event) bool { return got[len(got)-1].Closing }

func expect(t testing.TB, s *Subscription, want ...string) []Event {
	t.Helper()
	got := readUntil(t, s, func(got []Event) bool { return len(got) >= len(want) })
	check(t, got, want)
	return got
}

func expectPending(t testing.TB, s *Subscription, want ...string) {
	t.Helper()
	var got []Event
	for ctx := bounded(t); ; {
		events, err := s.Pending(ctx)
		if err != nil {
			t.Fatal(err)
		}
		if len(events) == 0 {
			break
		}
		got = append(got, events...)
	}
	check(t, got, want)
}

func check(t testing.TB, got []Event, want []string) {
	t.Helper()
	if !slices.Equal(namesOf(got), want) {
		t.Fatalf("events = %v, want %v", namesOf(got), want)
	}
	var last int64
	for _, e := range got {
		switch {
		case e.Name == Gap:
			if e.ID != 0 || string(e.Data) != "{}" {
				t.Fatalf("gap = %+v", e)
			}
			continue
		case e.ID <= last:
			t.Fatalf("ID %d follows %d", e.ID, last)
		case string(e.Data) != e.Name || e.Closing != (e.Name == "end") || e.Run == uuid.Nil:
			t.Fatalf("event = %+v", e)
		}
		last = e.ID
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for ctx := bounded(t); !holds(); {
		if !sleep(ctx, 5*time.Millisecond, nil) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}

type redisServer struct {
	t       testing.TB
	socket  string
	options []string
	process *exec.Cmd
}

// startRedis uses a Unix socket, which no other process can take during a restart.
func startRedis(t testing.TB, options ...string) *redisServer {
	if testing.Short() {
		t.Skip("needs Valkey: `make test-all` runs it")
	}
	dir, err := os.MkdirTemp("", "redis") // t.TempDir is too long for a socket's name
	if err != nil {
		t.Fatal(err)
	}
	server := &redisServer{t: t, socket: filepath.Join(dir, "socket"), options: options}
	t.Cleanup(func() {
		server.kill()
		_ = os.RemoveAll(dir)
	})
	server.start()
	return server
}

func (r *redisServer) uri() string { return "unix://" + r.socket }

func (r *redisServer) start() {
	program, err := exec.LookPath("valkey-server")
	if err != nil {
		program = "redis-server"
	}
	process := exec.Command(program, append([]string{"--port", "0", "--unixsocket", r.socket, "--save", "", "--dir", filepath.Dir(r.socket)}, r.options...)...)
	if err := process.Start(); err != nil {
		r.t.Fatalf("the tests need valkey-server or redis-server on PATH: %v", err)
	}
	r.process = process
	eventually(r.t, "Redis listens", func() bool {
		conn, err := net.Dial("unix", r.socket)
		return err == nil && conn.Close() == nil
	})
}

func (r *redisServer) kill() {
	if r.process != nil {
		_ = r.process.Process.Kill()
		_ = r.process.Wait()
		r.process = nil
	}
}
