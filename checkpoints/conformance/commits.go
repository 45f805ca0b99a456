package conformance

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

func (t *thread) fails(what string, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("%s: error = %v, want %v", what, err, want)
	}
}

func fencing(t *thread) {
	stale := t.begin()
	stale.put("", "1", "", nil)
	t.ok(stale.Flush(t.Context()))
	pruner, deleter, owner := t.begin(), t.begin(), t.begin()

	stale.put("", "stale", "1", nil)
	t.fails("flush", stale.Flush(t.Context()), checkpoints.ErrFenced)
	t.fails("a later put", stale.Put(t.Context(), checkpoints.Checkpoint{ID: "later"}, nil), checkpoints.ErrFenced)
	t.fails("prune", pruner.Prune(t.Context(), 0, nil), checkpoints.ErrFenced)
	t.fails("rollback", deleter.DeleteRuns(t.Context(), []uuid.UUID{stale.run}, nil), checkpoints.ErrFenced)
	owner.put("", "2", "1", nil)
	owner.end()
	t.equal("stored", t.ids(checkpoints.Query{}), []string{"2", "1"})

	batch := func(thread, epoch int64) checkpoints.Batch {
		record := checkpoints.Record{Seq: epoch<<32 | 99, Kind: checkpoints.KindValue, Data: []byte("x")}
		return checkpoints.Batch{Claim: checkpoints.Claim{Thread: thread, Epoch: epoch}, Records: []checkpoints.Record{record}}
	}
	fenced, err := t.Backend.Commit(t.Context(), []checkpoints.Batch{batch(t.key, 1), batch(t.key, t.epoch), batch(404, 1)})
	t.ok(err)
	t.equal("fenced in one group", fenced, []bool{true, false, true})
	t.equal("values", []int64{t.usage().Values, t.sibling(404).usage().Values}, []int64{1, 0})
}

func hold(t *thread) {
	spy := t.spy()
	s := t.beginAs(checkpoints.Claim{Run: t.newID(), Hold: true})
	s.put("", "0", "", channels{"a": value(t.noise(9000))})
	for i := range 400 {
		s.put("", strconv.Itoa(i+1), strconv.Itoa(i), nil, "a")
	}
	t.get(s, "new:task", "")
	t.equal("commits before a read that needs one", spy.commits.Load(), int64(0))
	t.equal("newest", t.get(s, "", "").ID, "400")
	s.put("", "dropped", "400", nil)
	s.Close()
	if s.Flush(t.Context()) == nil {
		t.Error("a closed writer claims to have flushed")
	}
	t.equal("commits", spy.commits.Load(), int64(1))
	t.equal("checkpoints", t.usage().Checkpoints, int64(401))
}

func lingeringWritesCommitUnasked(t *thread) {
	committed := make(chan error)
	t.spy().commit = func(ctx context.Context, batches []checkpoints.Batch) ([]bool, error) {
		fenced, err := t.Backend.Commit(ctx, batches)
		committed <- err
		return fenced, err
	}
	s := t.beginAs(checkpoints.Claim{Run: t.newID(), Linger: true})
	s.put("", "1", "", nil)
	t.ok(<-committed)
	s.put("", "2", "1", nil)
	// A refused write does not discard the writes before it.
	if s.Put(t.Context(), checkpoints.Checkpoint{}, nil) == nil {
		t.Error("a checkpoint without an id was accepted")
	}
	t.ok(<-committed)
	t.equal("stored", t.ids(checkpoints.Query{}), []string{"2", "1"})
}

func ambiguousCommit(t *thread) {
	spy := t.spy()
	spy.commit = func(ctx context.Context, batches []checkpoints.Batch) ([]bool, error) {
		fenced, err := t.Backend.Commit(ctx, batches)
		if spy.commits.Load()%3 != 0 {
			return nil, errOutage
		}
		return fenced, err
	}
	want := channels{"a": value(t.noise(5000))}
	s := t.begin()
	s.put("", "1", "", want)
	s.put("", "2", "1", nil, "a")
	s.end()
	t.equal("records", len(t.records()), 3)
	t.equal("channels", t.get(t.reader(), "", "2").Channels, want)
}

func outageBoundsLagAndEndsOnClose(t *thread) {
	t.spy().commit = func(context.Context, []checkpoints.Batch) ([]bool, error) { return nil, errOutage }
	s := t.begin()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	var err error
	for i := 0; i < 1000 && err == nil; i++ {
		err = s.Put(cancelled, checkpoints.Checkpoint{ID: strconv.Itoa(i)}, nil)
	}
	t.fails("putting without end", err, context.Canceled)
	flushed := make(chan error)
	go func() { flushed <- s.Flush(t.Context()) }()
	s.Close()
	if <-flushed == nil {
		t.Error("Flush succeeded with nothing committed")
	}
}

func failureStaysWithItsThread(t *thread) {
	const threads, poisoned = 12, 10
	refused := errors.New("refused")
	gate := make(chan struct{})
	var shared atomic.Bool
	t.spy().commit = func(ctx context.Context, batches []checkpoints.Batch) ([]bool, error) {
		<-gate
		if slices.ContainsFunc(batches, func(b checkpoints.Batch) bool { return b.Claim.Thread == poisoned }) {
			shared.CompareAndSwap(false, len(batches) > 1)
			return nil, refused
		}
		return t.Backend.Commit(ctx, batches)
	}
	// The first few take up every committer, so the rest share a group.
	var sessions []session
	for key := range int64(threads) {
		s := t.sibling(key).begin()
		s.put("", "1", "", nil)
		sessions = append(sessions, s)
	}
	close(gate)
	for key, s := range sessions {
		if err := s.Flush(t.Context()); key == poisoned {
			t.fails("the thread at fault", err, refused)
		} else {
			t.ok(err)
			t.equal("stored", s.t.ids(checkpoints.Query{}), []string{"1"})
		}
	}
	t.equal("the failing batch was in a group", shared.Load(), true)
}

func secondWriterOfAClaimIsRefused(t *thread) {
	s := t.begin()
	s.put("", "1", "", nil)
	s.end()
	second, err := t.saver.Writer(t.Context(), checkpoints.Claim{Thread: t.key, Epoch: t.epoch})
	if err == nil {
		defer second.Close()
		t.ok(second.Put(t.Context(), checkpoints.Checkpoint{ID: "2"}, nil))
		err = second.Flush(t.Context())
	}
	if !errors.Is(err, checkpoints.ErrSecondWriter) && !errors.Is(err, checkpoints.AheadError{Epoch: t.epoch}) {
		t.Errorf("error = %v, want a refusal of the writer or of its checkpoint", err)
	}
	t.equal("stored", t.ids(checkpoints.Query{}), []string{"1"})
}
