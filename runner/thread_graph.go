package runner

import (
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// restoreGraph gives the thread its earlier graph back if the run leaves nothing on it. It returns the state
// to store, which is then the one that the earlier graph reads, or nil if that graph cannot be asked here.
func (a *attempt) restoreGraph(ctx context.Context, state *renderedState, ending resources.Ending) (*renderedState, error) {
	run, rolledBack := a.job.Run, ending.Status == resources.RunRollback
	// A run that ends before begin has switched the graph has not touched the thread either.
	if !rolledBack && !ending.Harmless && !a.job.SwitchesGraph || run.Kwargs.Temporary {
		return state, nil
	}
	thread, err := a.options.Queue.RestoreGraph(ctx, a.job.Claim, run.ID, resources.GraphRestore{RunStays: !rolledBack})
	if err != nil || thread.GraphID() == "" || thread.GraphID() == run.Kwargs.Configurable().Text("graph_id") {
		return state, err
	}
	config, err := a.graphConfig(ctx, thread)
	if err == nil {
		state, err = a.renderHead(a.host(ctx, run.ThreadID, a.job.Key).writingTo(a.writer, a.job.StateRef), config)
	}
	if err != nil {
		a.log.Warn("could not read the thread's state with its earlier graph", "error", err)
		return nil, a.writer.Flush(ctx)
	}
	return state, nil
}

// restoreGraph is for a run whose checkpoints have just been deleted.
func (c *claimedThread) restoreGraph(run uuid.UUID) error {
	var restore resources.GraphRestore
	// A head that cannot be read must not keep a run from being deleted.
	if head, _ := c.reader.Get(c.ctx, "", ""); head != nil {
		restore.Head = jsonx.AsObject(head.Metadata)
	}
	thread, err := c.runner.options.Queue.RestoreGraph(c.ctx, c.thread.Claim(), run, restore)
	if err == nil {
		c.thread.Metadata = thread.Metadata
	}
	return err
}
