package runner

import (
	"context"
	"log/slog"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/resources"
)

// ImportThread makes a thread from an upload, or makes nothing.
func (r *Runner) ImportThread(ctx context.Context, caller auth.Caller, archives *archive.Archives, upload archive.Upload) (resources.Thread, error) {
	made, err := archives.Receive(ctx, upload, r.options.Lease)
	if err != nil {
		return made, err
	}
	// The archive's rendering may show other values than its checkpoints hold, so the graph is asked.
	err = r.changeClaimed(made, func(claimed *claimedThread) (resources.Change, error) {
		claimed.actFor(caller)
		if rendering := claimed.rerender(); rendering != nil {
			return resources.Change{Rendering: rendering, KeepStatus: true}, nil
		}
		state, err := r.options.Threads.StoredState(claimed.ctx, made)
		if err != nil || state.Rest == nil {
			return resources.Change{}, err
		}
		// It is no code's, so it is shown only while there is no graph to ask.
		unproven := renderedState{State: state.InThread(made.ID), code: made.StateCode}
		rendering, err := unproven.store(claimed.ctx, claimed.writer, claimed.stateRef)
		if err != nil {
			return resources.Change{}, err
		}
		return resources.Change{Rendering: rendering, KeepStatus: true}, nil
	})
	if err != nil {
		slog.Warn("could not store the state of an imported thread", "thread_id", made.ID, "error", err)
	}
	return r.options.Threads.Get(ctx, auth.System, made.ID)
}
