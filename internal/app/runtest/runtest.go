// Package runtest lets a test drive runs step by step, on replicas that package testserver starts.
//
// Every graph adds the word in its input to the state's "log". A run that was made with Held then
// waits, and the test gets its Attempt, on which it plays the rest of the graph.
package runtest

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/engines/enginetest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/db"
)

// timeout only keeps a broken test from hanging.
const timeout = time.Minute

// Replica is a server whose graphs the test controls.
type Replica struct {
	*testserver.Server
	script *script
}

// Start starts a replica with a database of its own. Without graphs it has "agent" and "other".
func Start(t testing.TB, options testserver.Options, graphs ...string) *Replica {
	t.Helper()
	return start(t, &script{testEnded: t.Context().Done(), attempts: map[string]chan *Attempt{}, said: map[string][]string{}}, options, graphs)
}

// Beside starts another replica on the same database.
func (r *Replica) Beside(t testing.TB, options testserver.Options, graphs ...string) *Replica {
	t.Helper()
	options.Database = r.DB
	return start(t, r.script, options, graphs)
}

func start(t testing.TB, s *script, options testserver.Options, graphs []string) *Replica {
	t.Helper()
	if graphs == nil {
		graphs = []string{"agent", "other"}
	}
	r := &Replica{script: s}
	options.Graphs = enginetest.Engine{}
	for _, id := range graphs {
		options.Graphs[id] = func(ctx context.Context, run *enginetest.Run) error { return s.play(ctx, r, run) }
	}
	// The lease is long, so that none runs out on a busy machine.
	env := map[string]string{"CAIRN_WORKERS": "1", "CAIRN_LEASE_SECONDS": "60"}
	maps.Copy(env, options.Env)
	options.Env = env
	r.Server = testserver.Start(t, options)
	return r
}

// Exec executes a statement.
func (r *Replica) Exec(t testing.TB, statement string, args ...any) {
	t.Helper()
	_, err := r.DB.Exec(t.Context(), statement, args...)
	Must(t, err)
}

// Value returns the result of a scalar query as text.
func (r *Replica) Value(t testing.TB, query string, args ...any) string {
	t.Helper()
	return Value(t, r.DB, query, args...)
}

// Await waits until a scalar query has the wanted result.
func (r *Replica) Await(t testing.TB, want, query string, args ...any) {
	t.Helper()
	Eventually(t, query+" to be "+want, func() bool { return r.Value(t, query, args...) == want })
}

// Value returns the result of a scalar query as text, which is "" for NULL.
func Value(t testing.TB, q db.Querier, query string, args ...any) string {
	t.Helper()
	value, err := db.One(t.Context(), q, pgx.RowTo[string], `SELECT coalesce((`+query+`)::text, '')`, args...)
	Must(t, err)
	return value
}

// Must ends the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails the test unless got is what it wants.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s = %v, want %v", what, got, want)
	}
}

// Contains fails the test unless got has the part.
func Contains(t testing.TB, what, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Errorf("%s = %s, want it to contain %s", what, got, part)
	}
}

// Eventually polls until the condition holds.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting for " + what)
		}
		time.Sleep(pause)
	}
}

// Receive waits for a channel's next value.
func Receive[T any](t testing.TB, what string, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(timeout):
		t.Fatal("timed out waiting for " + what)
	}
	return value
}

// Together calls action from several goroutines at once, and returns the results in sorted order.
func Together(count int, action func(i int) string) []string {
	results := make([]string, count)
	var wg sync.WaitGroup
	for i := range count {
		wg.Go(func() { results[i] = action(i) })
	}
	wg.Wait()
	slices.Sort(results)
	return results
}
