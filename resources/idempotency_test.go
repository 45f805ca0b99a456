package resources_test

import (
	"context"
	"testing"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
)

// interleaved calls between once, after it has passed on the given number of reads.
type interleaved struct {
	db.Querier
	reads   int
	between func()
}

func (q *interleaved) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if q.reads--; q.reads == -1 {
		q.between()
	}
	return q.Querier.Query(ctx, sql, args...)
}

func TestARepeatFindsAStatelessRunWheneverItEnds(t *testing.T) {
	t.Parallel()
	owned := jsonx.Object{"owner": jsonx.Encode("ada")}
	owner := auth.System.With(auth.ThreadsRead, auth.Filter{{Contains: owned}})
	for reads, name := range []string{"before the key is read", "before the run is read", "before its owner is read"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testdb.New(t))
			request := s.request()
			request.ThreadID, request.OnCompletion, request.Metadata = uuid.Nil, "delete", owned
			request.Once = queue.NewIdempotency(owner, "runs", "key", nil)
			job := s.start(request)
			ending := queue.Ending{Status: execution.RunSuccess, Result: []byte(`{"paid":true}`)}

			var ended <-chan error
			var repeat resources.Created
			s.ok(s.db.Tx(t.Context(), func(tx db.Querier) (err error) {
				repeat, err = s.Runs.CreateIn(t.Context(), &interleaved{tx, reads, func() {
					ended = s.untilBlocked(tx, func() error {
						_, err := s.Queue.Finish(t.Context(), job, ending)
						return err
					})
				}}, owner, request)
				return err
			}))
			if ended == nil {
				t.Fatalf("the repeat made no more than %d reads", reads)
			}
			s.ok(<-ended)
			if !repeat.Repeated || repeat.Run.ID != job.Run.ID {
				t.Errorf("the repeat gave run %s, want %s", repeat.Run.ID, job.Run.ID)
			}
			if late := s.create(request); string(late.Result) != string(ending.Result) {
				t.Errorf("a later repeat gave %s, want %s", late.Result, ending.Result)
			}
		})
	}
}
