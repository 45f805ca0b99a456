package queue_test

import (
	"context"
	"regexp"
	"testing"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	rt "github.com/cairn-server/cairn/internal/app/runtest"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

// underLock has a run end in a transaction, as one with a webhook does.
func underLock(context.Context, db.Querier, execution.Run) error { return nil }

// nearItsEnd starts a run, and completes its ending with a checkpoint and a state that are still to be committed.
func (s *scene) nearItsEnd(request resources.NewRun, ending queue.Ending, state engines.State) (queue.Job, queue.Ending) {
	s.t.Helper()
	ctx := s.t.Context()
	s.Starter.NoSlots.Store(false)
	s.add(request)
	job := *s.Starter.LastJob.Load()
	writer, err := s.saver.Writer(ctx, checkpoints.Claim{Thread: job.Key, Epoch: job.Epoch, Run: job.Run.ID, Hold: true})
	rt.Must(s.t, err)
	s.t.Cleanup(writer.Close)
	id := "checkpoint " + job.Run.ID.String()
	rt.Must(s.t, writer.Put(ctx, checkpoints.Checkpoint{ID: id}, nil))
	state.Values, state.Checkpoint = []byte(`{"paid":true}`), &engines.Checkpoint{ID: &id}
	ending.Writer = writer
	ending.Rendering, err = execution.QueueState(ctx, engines.Host{Writer: writer}, state)
	rt.Must(s.t, err)
	return job, ending
}

// byClock matches what depends on the time: timestamps, and storage keys.
var byClock = regexp.MustCompile(`\d{4}-\d\d-\d\dT[^"]+|"(storage_key|Key)":\d+`)

func TestBothWaysToEndARunLeaveTheSameRows(t *testing.T) {
	t.Parallel()
	failed := execution.NewError("ValueError", "no")
	// Each way has a database of its own, so that its rows can have the same ids.
	ways := [2]*scene{newScene(t), newScene(t)}
	for _, tc := range []struct {
		name   string
		ending queue.Ending
		state  engines.State
		queued bool
		status string
	}{
		{name: "success", ending: queue.Ending{Status: execution.RunSuccess}, status: "idle"},
		{name: "a pause", ending: queue.Ending{Status: execution.RunSuccess}, state: engines.State{Next: []string{"ask"}}, status: "interrupted"},
		{name: "an error", ending: queue.Ending{Status: execution.RunError, Error: failed, Traceback: []byte(`"here"`)}, status: "error"},
		{name: "a refusal", ending: queue.Ending{Status: execution.RunError, Error: failed, KeepThreadStatus: true, IgnoreConfig: true}, status: "idle"},
		{name: "an interrupt", ending: queue.Ending{Status: execution.RunInterrupted, Error: failed}, state: engines.State{Next: []string{"work"}}, status: "idle"},
		{name: "another run waits", ending: queue.Ending{Status: execution.RunSuccess}, queued: true, status: "busy"},
	} {
		thread, run := uuid.New(), uuid.New()
		var rows, commits [2]string
		for i, s := range ways {
			_, err := s.Threads.Create(t.Context(), auth.System, resources.NewThread{ID: &thread}, nil)
			rt.Must(t, err)
			request := newRun(thread, tc.name)
			request.ID = run
			job, ending := s.nearItsEnd(request, tc.ending, tc.state)
			if tc.queued {
				s.add(newRun(thread, "next"))
			}
			if i == 1 {
				ending.InCommit = underLock
			}
			_, err = s.Queue.Finish(t.Context(), job, ending)
			rt.Must(t, err)

			const joined = `FROM cairn.runs r JOIN cairn.threads t USING (thread_id) JOIN cairn.checkpoint_records c USING (storage_key) WHERE r.run_id = $1`
			rows[i] = byClock.ReplaceAllString(rt.Value(t, s.db, `SELECT json_agg(json_build_array(r, t, c) ORDER BY seq) `+joined, run), "time")
			commits[i] = rt.Value(t, s.db, `SELECT CASE WHEN bool_and(r.xmin = c.xmin) THEN 'one' ELSE 'two' END `+joined, run)
			rt.Equal(t, tc.name+": the thread's status", rt.Value(t, s.db, `SELECT min(t.status) `+joined, run), tc.status)
		}
		rt.Equal(t, tc.name+": commits", commits, [2]string{"one", "two"})
		rt.Equal(t, tc.name+": the rows after one commit", rows[0], rows[1])
	}
}

// BenchmarkFinishRun shows what ending a run in the commit of its last checkpoints saves.
func BenchmarkFinishRun(b *testing.B) {
	for name, way := range map[string]queue.Ending{
		"one statement": {Status: execution.RunSuccess},
		"locked":        {Status: execution.RunSuccess, InCommit: underLock},
	} {
		b.Run(name, func(b *testing.B) {
			s := newScene(b)
			for b.Loop() {
				b.StopTimer()
				job, ending := s.nearItsEnd(newRun(s.thread(), "run"), way, engines.State{})
				b.StartTimer()
				_, err := s.Queue.Finish(b.Context(), job, ending)
				rt.Must(b, err)
			}
		})
	}
}
