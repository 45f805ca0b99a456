package runner

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// emptyStep is the step of a thread that has no checkpoint yet.
const emptyStep = -2

// possibleRefusal is a worker's word that an attempt failed before any node began,
// and that its exception came neither from the server nor from a router.
type possibleRefusal struct {
	// StartNode says that the graph spends a step on applying its input, as a StateGraph does.
	StartNode bool `json:"start_node"`
}

// undoIfRefused removes what a run wrote if it failed before any node ran. The libraries store an input or a command
// before a schema or a reducer sees it, so a refused one would replace a pending question and fail later runs.
func (a *attempt) undoIfRefused(ctx context.Context, ending *resources.Ending) {
	kwargs := a.job.Run.Kwargs
	newInput := kwargs.Command == nil && !jsonx.IsNull(kwargs.Input)
	if a.refusal == nil || ending.Status != resources.RunError || ending.Harmless || kwargs.Temporary || !newInput && kwargs.Command == nil {
		return
	}
	err := db.Retry(ctx, func() error {
		progress, err := a.writer.Progress(ctx)
		if err != nil {
			return err
		}
		from, err := a.firstStep(ctx, progress)
		if err != nil || ranNode(progress, from, newInput, a.refusal.StartNode) {
			return err
		}
		if len(progress.Checkpoints)+len(progress.Writes) > 0 {
			err = a.undo(ctx)
		}
		ending.Harmless = err == nil
		return err
	})
	if err != nil {
		a.log.Warn("could not undo a run whose input may have been refused", "error", err)
	}
}

// firstStep returns the step of the checkpoint that the run's own root checkpoints descend from.
func (a *attempt) firstStep(ctx context.Context, progress checkpoints.Progress) (int, error) {
	first := slices.IndexFunc(progress.Checkpoints, func(c checkpoints.Checkpoint) bool { return c.Namespace == "" })
	if first < 0 || progress.Checkpoints[first].ParentID == "" {
		return emptyStep, nil
	}
	parent, err := a.writer.Get(ctx, "", progress.Checkpoints[first].ParentID)
	if parent == nil {
		return emptyStep, err
	}
	return stepOf(parent.Checkpoint).Step, nil
}

type checkpointStep struct {
	Step   int    `json:"step"`
	Source string `json:"source"`
}

func stepOf(checkpoint checkpoints.Checkpoint) (step checkpointStep) {
	_ = json.Unmarshal(checkpoint.Metadata, &step) // both libraries always record them
	return step
}

// ranNode reports whether a failed run, which began after the step from, got as far as a node.
// The worker has ruled that out for its own attempt, but an earlier one may have left a node's write or a later step.
func ranNode(progress checkpoints.Progress, from int, newInput, startNode bool) bool {
	// New input takes one step to be stored, and one more if a start node applies it. Nodes run from that checkpoint.
	ready := from + 1
	if startNode {
		ready++
	}
	var readyID string
	for _, checkpoint := range progress.Checkpoints {
		switch at := stepOf(checkpoint); {
		case checkpoint.Namespace != "", at.Source == "loop" && (!newInput || at.Step > ready):
			return true
		case at.Step == ready:
			readyID = checkpoint.ID
		}
	}
	return slices.ContainsFunc(progress.Writes, func(w checkpoints.PlacedWrite) bool {
		if newInput {
			return w.Namespace != "" || w.CheckpointID == readyID
		}
		// The JavaScript library stores each named answer under its interrupt's id.
		return w.Namespace != "" || w.TaskID != nullTask && w.Channel != resumeChannel
	})
}

// reportMissingNode puts a MissingNodeError on the thread, unless the thread still waits where it was paused.
// Otherwise a run that a deploy cut short would leave its thread idle, as if it had finished.
func (a *attempt) reportMissingNode(ctx context.Context, ending *resources.Ending) {
	if jsonx.AsObject(ending.Error).Text("error") != classMissingNode {
		return
	}
	ending.Harmless = false
	err := db.Retry(ctx, func() error {
		paused, err := a.options.Queue.WasPaused(ctx, a.job.Claim)
		if err != nil || !paused {
			return err
		}
		progress, err := a.writer.Progress(ctx)
		ending.Harmless = err == nil && !hasRootCheckpoint(progress)
		return err
	})
	if err != nil {
		a.log.Warn("could not tell whether the run's thread is still paused", "error", err)
	}
}
