package runner

import (
	"context"
	"log/slog"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// CopyThread makes a thread with all of another's checkpoints, or only its latest, or makes nothing.
// With nil metadata it has the original's.
func (r *Runner) CopyThread(ctx context.Context, caller auth.Caller, id uuid.UUID, metadata jsonx.Object, latestOnly bool) (resources.Thread, error) {
	return r.copyThread(ctx, caller, id, resources.CopyRequest{Metadata: metadata, LatestOnly: latestOnly})
}

func (r *Runner) copyThread(ctx context.Context, caller auth.Caller, id uuid.UUID, request resources.CopyRequest) (resources.Thread, error) {
	made, err := r.options.Threads.Copy(ctx, caller, id, request, r.options.Lease)
	if err != nil {
		return resources.Thread{}, err
	}
	err = r.changeClaimed(made.Thread, func(claimed *claimedThread) (resources.Change, error) {
		claimed.actFor(caller)
		if !made.StateHolds {
			return resources.Change{Rendering: claimed.rerender()}, nil
		}
		state, err := r.options.Threads.StoredState(claimed.ctx, made.Thread)
		if err != nil {
			return resources.Change{}, err
		}
		renamed := renderedState{State: state.InThread(made.ID), code: made.StateCode}
		rendering, err := renamed.store(claimed.ctx, claimed.writer, claimed.stateRef)
		if err != nil {
			return resources.Change{}, err
		}
		return resources.Change{Rendering: rendering, KeepStatus: true}, nil
	})
	if err != nil {
		// The copy is whole all the same: until its state is stored, the graph is asked for it.
		slog.Warn("could not store the state of a thread's copy", "thread_id", made.ID, "error", err)
	}
	return r.options.Threads.Get(ctx, auth.System, made.ID)
}
