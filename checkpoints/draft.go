package checkpoints

import (
	"context"

	"github.com/google/uuid"
)

// DraftEpoch is the epoch of all that a Draft writes.
const DraftEpoch = 1

// Draft returns a writer for an unused key, which no thread has yet and so nobody can claim. It cannot sweep.
func Draft(ctx context.Context, saver Saver, thread int64) (Writer, error) {
	own, ok := saver.(*storage)
	if !ok {
		return nil, RequireRecords(saver, "import")
	}
	draft := *own
	draft.backend = unfencedBackend{own.backend}
	draft.committer = &committer{backend: draft.backend}
	return draft.Writer(ctx, Claim{Thread: thread, Epoch: DraftEpoch, Run: uuid.New()})
}

// unfencedBackend is a backend whose commits need no claim.
type unfencedBackend struct{ Backend }

func (unfencedBackend) Fence(context.Context, Claim) error { return nil }

func (u unfencedBackend) Commit(ctx context.Context, batches []Batch) ([]bool, error) {
	for _, batch := range batches {
		if err := u.Fill(ctx, batch.Claim.Thread, batch.Records); err != nil {
			return nil, err
		}
	}
	return make([]bool, len(batches)), nil
}
