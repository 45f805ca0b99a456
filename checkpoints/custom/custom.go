// Package custom keeps checkpoints in the project's own Python checkpointer, which
// checkpointer.path names.
//
// PostgreSQL keeps what such a checkpointer cannot store: rendered states, which run made which
// write, and the progress of a rewrite.
package custom

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
)

const (
	callTimeout = time.Minute
	// copyTimeout is for a call that goes through a whole thread.
	copyTimeout = 10 * time.Minute
)

type saver struct {
	db   *db.DB
	host *workers.Pool
	// states keeps the rendered states, and no checkpoints.
	states checkpoints.Saver
}

// New returns a Saver on the checkpointer in host. states must be on PostgreSQL.
func New(database *db.DB, host *workers.Pool, states checkpoints.Saver) checkpoints.Saver {
	return &saver{db: database, host: host, states: states}
}

func (s *saver) Capabilities() checkpoints.Capabilities {
	support := map[bool]checkpoints.Support{true: checkpoints.Native, false: checkpoints.Fallback}
	has := s.host.SaverFeatures()
	return checkpoints.Capabilities{
		Backend: config.BackendCustom, Fencing: "best_effort",
		CopyThread: support[has.CopyThread], Prune: support[has.Prune], DeleteForRuns: support[has.DeleteForRuns],
	}
}

func (s *saver) Reachable() error { return s.states.Reachable() }

func (s *saver) Usage(context.Context, int64) (checkpoints.Usage, error) {
	return checkpoints.Usage{}, checkpoints.RequireRecords(s, "measuring storage")
}

func (s *saver) Verify(context.Context, int64, checkpoints.StateRef) (checkpoints.Report, error) {
	return checkpoints.Report{}, checkpoints.RequireRecords(s, "verifying hashes")
}

// call runs a method of the project's checkpointer in its worker. It is never cancelled halfway,
// because few checkpointers are written to handle that.
func (s *saver) call(ctx context.Context, with method, answer any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	timeout := callTimeout
	switch with.(type) {
	case copyCall, nativeCall:
		timeout = copyTimeout
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout)
	defer cancel()
	reply, err := s.host.Do(ctx, workers.Call{Op: opSaver, Args: saverCall{Method: with.name(), With: with}})
	if err == nil && answer != nil {
		return json.Unmarshal(reply.Blobs[0], answer)
	} else if err == nil {
		return nil
	}
	kind := fault.Unavailable
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		slog.Error("the project's checkpointer raised "+raised.Class, "traceback", raised.Traceback)
		if raised.Class == "ValueError" || raised.Class == "TypeError" || raised.Class == "NotImplementedError" {
			kind = fault.Unsuitable
		}
	}
	// Keep only the text, or the error would be mistaken for a failure of the graph
	// or of its worker.
	text := errors.New(err.Error())
	if kind == fault.Unavailable {
		text = errortext.Private(err.Error())
	}
	return fault.New(kind, "the project's checkpointer (checkpointer.path) failed: %w", text)
}

func (s *saver) erase(ctx context.Context, thread uuid.UUID) error {
	return s.call(ctx, nativeDeleteThread(thread), nil)
}

type reader struct {
	*saver
	key int64
}

func (s *saver) Reader(thread int64) checkpoints.Reader { return reader{s, thread} }

// read calls a reading method of the checkpointer, and repeats it if a rewrite has
// moved the thread meanwhile.
func read[T any](ctx context.Context, r reader, methodFor func(thread uuid.UUID) method) (none T, err error) {
	before, err := r.locate(ctx, r.key)
	for err == nil && before.activeID() != uuid.Nil {
		var answer T
		if err = r.call(ctx, methodFor(before.activeID()), &answer); err != nil {
			break
		}
		turn := before.Turn
		if before, err = r.locate(ctx, r.key); err == nil && before.Turn == turn {
			return answer, nil
		}
	}
	return none, err
}

func (r reader) Get(ctx context.Context, namespace, id string) (*checkpoints.Tuple, error) {
	return read[*checkpoints.Tuple](ctx, r, func(thread uuid.UUID) method {
		return getCall{Thread: thread, Namespace: namespace, CheckpointID: id}
	})
}

func (r reader) List(ctx context.Context, query checkpoints.Query) ([]checkpoints.Tuple, error) {
	return read[[]checkpoints.Tuple](ctx, r, func(thread uuid.UUID) method {
		return searchCall{Thread: thread, Query: query}
	})
}

func (r reader) ChannelHistory(ctx context.Context, namespace, id string, channels []string) (map[string]checkpoints.History, error) {
	return read[map[string]checkpoints.History](ctx, r, func(thread uuid.UUID) method {
		return historyCall{Thread: thread, Namespace: namespace, CheckpointID: id, Channels: channels}
	})
}

func (r reader) State(ctx context.Context, ref checkpoints.StateRef) ([]byte, error) {
	return r.states.Reader(r.key).State(ctx, ref)
}
