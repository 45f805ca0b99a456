package execution

import (
	"context"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// A top-level key of a thread's values is copied into its row, for filters, if it is
// this small and the row has room. Other keys are matched against the stored state itself.
const (
	maxIndexedValue = 512
	maxValuesIndex  = 4096
)

// Rendering is a state that has been stored beside the checkpoints, so that it can be read without its graph.
type Rendering struct {
	engines.State
	// Ref goes into the thread's row. It is nil for a thread without checkpoints.
	Ref checkpoints.StateRef
}

// QueueState queues a state on the host's writer, after the checkpoints from which it was rendered.
func QueueState(ctx context.Context, host engines.Host, state engines.State) (*Rendering, error) {
	if state.CheckpointID() == "" {
		return &Rendering{State: engines.State{Code: state.Code}}, nil
	}
	ref, err := host.Writer.PutState(ctx, state.Document(), host.StateRef)
	if err != nil {
		return nil, err
	}
	return &Rendering{State: state, Ref: ref}, nil
}

// StoreState commits a state, and with it all that the host's writer has queued.
func StoreState(ctx context.Context, host engines.Host, state engines.State) (*Rendering, error) {
	rendering, err := QueueState(ctx, host, state)
	if err != nil {
		return nil, err
	}
	return rendering, host.Writer.Flush(ctx)
}

// RestingStatus is the status of a thread that has this state and no active run.
func RestingStatus(state engines.State) string {
	if state.Paused() {
		return ThreadInterrupted
	}
	return ThreadIdle
}

// IndexValues returns the values that a thread's row holds, and the keys of those that are too large for it.
func IndexValues(s engines.State) (small db.Secret, large []string) {
	large = []string{}
	members := jsonx.Members(s.Values)
	if members == nil {
		return nil, large
	}
	room := maxValuesIndex
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if size := len(key) + len(members[key]); size <= min(maxIndexedValue, room) {
			room -= size
			continue
		}
		large = append(large, jsonx.CleanText(key))
		delete(members, key)
	}
	return db.Secret(listing.Indexed(members)), large
}
