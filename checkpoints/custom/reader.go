package custom

import (
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

type reader struct {
	*saver
	key int64
}

func (s *saver) Reader(thread int64) checkpoints.Reader { return reader{s, thread} }

// read calls a reading method of the checkpointer, and repeats it if a rewrite has
// moved the thread meanwhile.
func read[T any](ctx context.Context, r reader, method string, with args) (none T, err error) {
	before, err := r.locate(ctx, r.key)
	for err == nil && before.activeID() != uuid.Nil {
		var answer T
		with["thread"] = before.activeID()
		if err = r.call(ctx, method, with, &answer); err != nil {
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
	return read[*checkpoints.Tuple](ctx, r, "get", args{"namespace": namespace, "checkpoint_id": id})
}

func (r reader) List(ctx context.Context, query checkpoints.Query) ([]checkpoints.Tuple, error) {
	return read[[]checkpoints.Tuple](ctx, r, "search", args{"query": query})
}

func (r reader) ChannelHistory(ctx context.Context, namespace, id string, channels []string) (map[string]checkpoints.History, error) {
	return read[map[string]checkpoints.History](ctx, r, "history", args{"namespace": namespace, "checkpoint_id": id, "channels": channels})
}

func (r reader) State(ctx context.Context, ref checkpoints.StateRef) ([]byte, error) {
	return r.states.Reader(r.key).State(ctx, ref)
}
