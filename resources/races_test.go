package resources_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/resources/resourcestest"
)

const marker = "cut-here"

// scene is one thread, and what its runs need.
type scene struct {
	*testing.T
	db    *db.DB
	saver checkpoints.Saver
	resourcestest.Resources
	thread uuid.UUID
}

func newScene(t *testing.T, database *db.DB) *scene {
	t.Helper()
	s := &scene{T: t, db: database, saver: checkpoints.New(postgres.New(database))}
	s.Resources = resourcestest.New(t, database, s.saver)
	thread, err := s.Threads.Create(t.Context(), auth.System, resources.NewThread{}, nil)
	s.ok(err)
	s.thread = thread.ID
	return s
}

func (s *scene) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) expect(want, query string) {
	s.Helper()
	if got, err := db.One(s.Context(), s.db, pgx.RowTo[string], `SELECT (`+query+`)::text`); got != want {
		s.Errorf("%s = %s, %v; want %s", query, got, err, want)
	}
}

const (
	runStatuses  = `SELECT array_agg(status ORDER BY due_at) FROM cairn.runs`
	threadStatus = `SELECT status FROM cairn.threads`
	recordCount  = `SELECT count(*) FROM cairn.checkpoint_records`
)

func (s *scene) request() resources.NewRun {
	return resources.NewRun{ThreadID: s.thread, RunRequest: resources.RunRequest{AssistantID: "agent", MultitaskStrategy: "enqueue"}}
}

func (s *scene) create(request resources.NewRun) resources.Created {
	s.Helper()
	created, err := s.Runs.Create(s.Context(), auth.System, request)
	s.ok(err)
	return created[0]
}

// start creates a run that is claimed at once.
func (s *scene) start(request resources.NewRun) queue.Job {
	s.Helper()
	s.create(request)
	return *s.Starter.LastJob.Load()
}

// nearItsEnd starts a run that has a checkpoint and a ledger left to commit.
func (s *scene) nearItsEnd() (finish func() error) {
	job := s.start(s.request())
	writer, err := s.saver.Writer(s.Context(), checkpoints.Claim{Thread: job.Key, Epoch: job.Epoch, Run: job.Run.ID, Hold: true})
	s.ok(err)
	s.Cleanup(writer.Close)
	s.ok(writer.Put(s.Context(), checkpoints.Checkpoint{ID: "last"}, nil))
	state := engines.State{Values: []byte(`{"paid":true}`), Checkpoint: &engines.Checkpoint{ID: new("last")}, Code: marker}
	ref, err := writer.PutState(s.Context(), state.Document(), nil)
	s.ok(err)
	ending := queue.Ending{Status: execution.RunSuccess, Writer: writer, Rendering: &execution.Rendering{State: state, Ref: ref}}
	return func() error {
		_, err := s.Queue.Finish(s.Context(), job, ending)
		return err
	}
}

// untilBlocked starts work, and returns once that has ended or waits for a lock of tx.
func (s *scene) untilBlocked(tx db.Querier, work func() error) <-chan error {
	s.Helper()
	result := make(chan error, 1)
	go func() { result <- work() }()
	const blocking = `SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid)))`
	for waits := false; !waits && len(result) == 0; {
		var err error
		if waits, err = db.One(s.Context(), tx, pgx.RowTo[bool], blocking); err != nil {
			s.Error(err)
			break
		}
	}
	return result
}

// racing commits change only once work waits for one of its locks, and returns work's error.
func (s *scene) racing(work func() error, change func(db.Querier) error) error {
	s.Helper()
	var result <-chan error
	s.ok(s.db.Tx(s.Context(), func(tx db.Querier) error {
		err := change(tx)
		result = s.untilBlocked(tx, work)
		return err
	}))
	return <-result
}

// creating leaves its run in the queue, as a cron does.
func (s *scene) creating(tx db.Querier) error {
	_, err := s.Runs.CreateIn(s.Context(), tx, auth.System, s.request())
	return err
}

func (s *scene) executing(statement string) func(db.Querier) error {
	return func(tx db.Querier) error {
		_, err := tx.Exec(s.Context(), statement)
		return err
	}
}

func TestARunEndsInTheCommitOfItsLastCheckpoints(t *testing.T) {
	t.Parallel()
	s := newScene(t, testdb.New(t))
	s.ok(s.nearItsEnd()())
	s.expect("{success}", runStatuses)
	s.expect("idle", threadStatus)
	s.expect("2", recordCount)
	s.expect("1", `SELECT count(DISTINCT xmin::text) FROM (
		SELECT xmin FROM cairn.runs UNION ALL SELECT xmin FROM cairn.threads UNION ALL SELECT xmin FROM cairn.checkpoint_records) written`)
}

func TestAnEndSeesWhatItWaitedFor(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, change          string
		err                   error
		runs, status, records string
	}{
		{"another run", "", nil, "{success,pending}", "busy", "2"},
		{"a takeover", `UPDATE cairn.threads SET epoch = epoch + 1`, checkpoints.ErrFenced, "{running}", "busy", "0"},
		{"a rollback", `UPDATE cairn.runs SET cancel_action = 'rollback'`, queue.ErrRollbackAsked, "{running}", "busy", "2"},
		{"a renewal", `UPDATE cairn.threads SET lease_until = now()`, nil, "{success}", "idle", "2"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testdb.New(t))
			change := s.creating
			if tc.change != "" {
				change = s.executing(tc.change)
			}
			if err := s.racing(s.nearItsEnd(), change); !errors.Is(err, tc.err) {
				t.Errorf("error = %v, want %v", err, tc.err)
			}
			s.expect(tc.runs, runStatuses)
			s.expect(tc.status, threadStatus)
			s.expect(tc.records, recordCount)
		})
	}
}

func TestANewRunSeesWhatItWaitedFor(t *testing.T) {
	t.Parallel()
	s := newScene(t, testdb.New(t))
	request := s.request()
	request.MultitaskStrategy = "reject"
	create := func() error {
		_, err := s.Runs.Create(t.Context(), auth.System, request)
		return err
	}
	if err := s.racing(create, s.creating); !fault.Is(err, fault.Conflict) {
		t.Errorf("error = %v, want a conflict", err)
	}
	s.expect("{pending}", runStatuses)

	s = newScene(t, testdb.New(t))
	request = s.request()
	s.ok(s.racing(create, s.executing(`UPDATE cairn.threads SET metadata = '{"topic":"rent"}'`)))
	s.expect("rent", `SELECT metadata->>'topic' FROM cairn.threads`)
	s.expect("rent", `SELECT metadata->>'topic' FROM cairn.runs`)
}

func TestABrokenConnectionNeitherLosesNorRepeats(t *testing.T) {
	t.Parallel()
	marked := jsonx.Object{"note": jsonx.Encode(marker)}
	for name, test := range map[string]func(*scene, *testdb.Cut){
		"a thread": func(s *scene, _ *testdb.Cut) {
			thread, made, err := s.Threads.Insert(s.Context(), auth.System, resources.NewThread{Metadata: marked}, 0)
			s.ok(err)
			s.expect(fmt.Sprint(made), `SELECT array_agg(thread_id) = '{`+thread.ID.String()+`}' FROM cairn.threads WHERE metadata_index ? 'note'`)
		},
		"a run": func(s *scene, _ *testdb.Cut) {
			request := s.request()
			request.Metadata = marked
			s.expect("{"+s.create(request).Run.ID.String()+"}", `SELECT array_agg(run_id) FROM cairn.runs`)
		},
		"its end": func(s *scene, _ *testdb.Cut) {
			s.ok(s.nearItsEnd()())
			s.expect("{success}", runStatuses)
			s.expect("2", recordCount)
		},
		"its end, with the next run under way": func(s *scene, cut *testdb.Cut) {
			finish := s.nearItsEnd()
			cut.Meanwhile.Store(new(func() { _, _ = s.Runs.Create(s.Context(), auth.System, s.request()) }))
			s.ok(finish())
			s.expect(map[bool]string{true: "{success,running}", false: "{success,pending}"}[cut.Delivered], runStatuses)
			s.expect("2", recordCount)
		},
	} {
		for _, delivered := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", delivered ", delivered), func(t *testing.T) {
				t.Parallel()
				cut := &testdb.Cut{Marker: marker, Delivered: delivered}
				test(newScene(t, cut.Open(t)), cut)
			})
		}
	}
}

// A graph that waits for a child run does not retry, so a 503 here would fail its own run.
func TestARequestWithAKeyOutlivesTheLossOfItsCommit(t *testing.T) {
	t.Parallel()
	marked, key := jsonx.Object{"note": jsonx.Encode(marker)}, queue.NewIdempotency(auth.System, "scope", "key", nil)
	for name, test := range map[string]func(*scene){
		"a thread": func(s *scene) {
			thread, err := s.Threads.Create(s.Context(), auth.System, resources.NewThread{Metadata: marked, Once: key}, nil)
			s.ok(err)
			s.expect("{"+thread.ID.String()+"}", `SELECT array_agg(thread_id) FROM cairn.threads WHERE metadata_index ? 'note'`)
		},
		"a run": func(s *scene) {
			request := s.request()
			request.Metadata, request.Once = marked, key
			s.expect("{"+s.create(request).Run.ID.String()+"}", `SELECT array_agg(run_id) FROM cairn.runs`)
		},
	} {
		for _, delivered := range []bool{true, false} {
			t.Run(fmt.Sprint(name, ", delivered ", delivered), func(t *testing.T) {
				t.Parallel()
				cut := &testdb.Cut{Marker: marker, AtCommit: true, Delivered: delivered}
				test(newScene(t, cut.Open(t)))
			})
		}
	}
}
