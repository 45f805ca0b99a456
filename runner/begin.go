package runner

import (
	"context"

	"github.com/cairn-server/cairn/resources"
)

// begin comes before the graph is called. It returns errHeadMoved if the run must not go on.
func (a *attempt) begin(ctx context.Context) error {
	if err := a.requireHead(ctx); err != nil || !a.job.SwitchesGraph {
		return err
	}
	err := a.options.Queue.AssignGraph(ctx, a.job)
	a.job.SwitchesGraph = err != nil
	return err
}

// staleOutcome ends a run whose if_checkpoint_id no longer holds.
func staleOutcome() outcome {
	result := failure(resources.RunError, "StaleCheckpointError", errHeadMoved.Error())
	result.ending.Harmless = true
	return result
}
