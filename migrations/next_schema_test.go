package migrations_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/migrations"
)

// useEverything writes and reads each kind of resource. Its runs are made on one replica and awaited on the other.
func useEverything(t *testing.T, one, other *testserver.Server) {
	a, b := one.Client(t), other.Client(t)
	assistant := a.Post("/assistants", `{"graph_id": "agent"}`).OK().Get("assistant_id").Str
	b.Do(http.MethodPatch, "/assistants/"+assistant, `{"name": "second"}`).OK()
	a.Post("/assistants/"+assistant+"/versions", `{}`).Has(`{"#": 2}`)

	id := a.With("Idempotency-Key", assistant).Post("/threads", `{}`).OK().Get("thread_id").Str
	thread, request := "/threads/"+id, fmt.Sprintf(`{"assistant_id": %q, "input": {"n": 1}, "stream_resumable": true}`, assistant)
	run := a.Post(thread+"/runs", request).OK().Get("run_id").Str
	b.Get(thread + "/runs/" + run + "/join").Is(`{"n": 1}`)
	b.Post("/runs/wait", request).Is(`{"n": 1}`)
	a.Post(thread+"/state", `{"values": {"n": 2}}`).OK()
	b.Post(thread+"/history", `{"limit": 5}`).Has(`{"#.values.n": [2, 1]}`)
	b.Get(thread + "/runs").Has(`{"#.attempt": [1]}`)
	a.Post("/threads/search", `{"values": {"n": 2}}`).OK()
	b.Get("/threads/" + a.Post(thread+"/copy", nil).OK().Get("thread_id").Str + "/state").Has(`{"values.n": 2}`)

	a.Do(http.MethodPut, "/store/items", fmt.Sprintf(`{"namespace": ["n"], "key": %q, "value": {"n": 3}}`, id)).Want(http.StatusNoContent)
	b.Get("/store/items?namespace=n&key=" + id).Has(`{"value.n": 3}`)
	a.Post("/store/items/search", `{"namespace_prefix": ["n"]}`).OK()
	a.Post(thread+"/runs/crons", fmt.Sprintf(`{"assistant_id": %q, "schedule": "0 0 29 2 *"}`, assistant)).OK()
	b.Post("/runs/crons/search", fmt.Sprintf(`{"thread_id": %q}`, id)).Has(`{"#": 1}`)

	a.Do(http.MethodDelete, thread, nil).Want(http.StatusNoContent)
	b.Do(http.MethodDelete, "/assistants/"+assistant, nil).Want(http.StatusNoContent)
}

func TestReplicasGoOnAndRestartWhileTheNextSchemaIsApplied(t *testing.T) {
	t.Parallel()
	uri := ownDatabase(t)
	replica := func(t *testing.T) *testserver.Server {
		return testserver.Start(t, testserver.Options{Database: start(t, uri)})
	}
	first, second := replica(t), replica(t)
	// The connections now have statements that were prepared for the old schema.
	useEverything(t, first, second)
	next := allowedChanges(readCatalog(t, first.DB))

	var done atomic.Bool
	var users sync.WaitGroup
	defer users.Wait()
	defer done.Store(true)
	for range 2 {
		users.Go(func() {
			t.Run("load", func(t *testing.T) {
				for !done.Load() {
					useEverything(t, first, second)
				}
			})
		})
	}

	// An open transaction keeps the next version from altering the table of runs, part of the way through its migrations.
	reader, err := pgx.Connect(t.Context(), uri)
	must(t, err)
	defer reader.Close(t.Context())
	_, err = reader.Exec(t.Context(), `BEGIN; LOCK cairn.runs IN ACCESS SHARE MODE`)
	must(t, err)
	newer, sources, migrated := connect(t, uri), withLater(t, next...), make(chan error, 1)
	go func() {
		_, err := migrations.ApplyFrom(t.Context(), newer, sources)
		migrated <- err
	}()
	awaitLockRequest(t, first.DB, "cairn.runs")
	useEverything(t, first, second)
	useEverything(t, replica(t), first)
	_, err = reader.Exec(t.Context(), `ROLLBACK`)
	must(t, err)

	must(t, <-migrated)
	useEverything(t, first, second)
	done.Store(true)
	users.Wait()
	first.Stop()
	useEverything(t, second, replica(t))
	if status, err := migrations.StatusOf(t.Context(), second.DB); err != nil || status.Unknown != len(next) {
		t.Errorf("status = %+v, %v, want %d migrations that this version does not know", status, err, len(next))
	}
}

func awaitLockRequest(t *testing.T, database *db.DB, table string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for {
		const query = `SELECT EXISTS (SELECT FROM pg_locks WHERE relation = $1::text::regclass AND mode = 'AccessExclusiveLock' AND NOT granted)`
		waits, err := db.One(ctx, database, pgx.RowTo[bool], query, table)
		if must(t, err); waits {
			return
		}
		loop.Sleep(ctx, 10*time.Millisecond)
	}
}

func TestReplicasThatStartTogetherDoNotHoldUpAConcurrentIndex(t *testing.T) {
	t.Parallel()
	uri := ownDatabase(t)
	database, sources := start(t, uri), withLater(t, concurrently("INDEX", "runs_updated", "runs (updated_at)"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var replicas sync.WaitGroup
	for range 3 {
		replicas.Go(func() {
			if _, err := migrations.ApplyFrom(ctx, database, sources); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
}

func TestNewerSchemaIsRefusedOnlyIfAMigrationSaysSo(t *testing.T) {
	t.Parallel()
	database := testdb.New(t)
	later := []string{`ALTER TABLE cairn.runs ADD note text;`, `ALTER TABLE cairn.runs DROP depth;` + declare(firstLater)}
	_, err := migrations.ApplyFrom(t.Context(), database, withLater(t, later[0]))
	must(t, err)
	if applied, err := migrations.Apply(t.Context(), database); applied != 0 || err != nil {
		t.Fatalf("on a newer schema: applied %d, error = %v", applied, err)
	}

	_, err = migrations.ApplyFrom(t.Context(), database, withLater(t, later...))
	must(t, err)
	if _, err := migrations.ApplyFrom(t.Context(), database, withLater(t, later[0])); err != nil {
		t.Errorf("the version that knows the declared migration: %v", err)
	}
	_, err = migrations.Apply(t.Context(), database)
	if !errors.Is(err, migrations.ErrTooNew) || !strings.Contains(err.Error(), fmt.Sprint("schema version ", firstLater)) {
		t.Errorf("a start: error = %v, want advice to upgrade", err)
	}
	if err := migrations.Watch(t.Context(), database); !errors.Is(err, migrations.ErrTooNew) {
		t.Errorf("a running replica: error = %v, want advice to upgrade", err)
	}
}
