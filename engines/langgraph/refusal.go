package langgraph

import (
	"context"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/db"
)

// possibleRefusal is a worker's report that an attempt failed before any node began,
// and that its exception came neither from the server nor from a router.
type possibleRefusal struct {
	// StartNode says that the graph spends a step on applying its input, as a StateGraph does.
	StartNode bool `json:"start_node"`
}

// undoIfRefused removes what a run wrote if it failed before any node ran, and reports whether it did fail that early.
//
// The libraries store an input or a command before a schema or a reducer sees it.
// One that was refused would otherwise replace a pending question, and fail later runs too.
func (a *attempt) undoIfRefused(ctx context.Context) bool {
	newInput := hasNewInput(a.request)
	if a.refusal == nil || a.request.Stateless || !newInput && a.request.Command == nil {
		return false
	}
	refused := false
	err := db.Retry(ctx, func() error {
		progress, err := a.host.Writer.Progress(ctx)
		if err != nil {
			return err
		}
		from, err := a.firstStep(ctx, progress)
		if err != nil || ranNode(progress, from, newInput, a.refusal.StartNode) {
			return err
		}
		if engines.WroteAnything(progress) {
			err = a.undo(ctx)
		}
		refused = err == nil
		return err
	})
	if err != nil {
		a.log().Warn("could not undo a run whose input may have been refused", "error", err)
	}
	return refused
}

// firstStep returns the step of the checkpoint that the run's own root checkpoints descend from.
func (a *attempt) firstStep(ctx context.Context, progress checkpoints.Progress) (int, error) {
	first := slices.IndexFunc(progress.Checkpoints, func(c checkpoints.Checkpoint) bool { return c.Namespace == "" })
	if first < 0 || progress.Checkpoints[first].ParentID == "" {
		return engines.EmptyStep, nil
	}
	parent, err := a.host.Writer.Get(ctx, "", progress.Checkpoints[first].ParentID)
	if parent == nil {
		return engines.EmptyStep, err
	}
	return engines.StepOf(parent.Checkpoint).Number, nil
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
		switch at := engines.StepOf(checkpoint); {
		case checkpoint.Namespace != "", at.Source == sourceLoop && (!newInput || at.Number > ready):
			return true
		case at.Number == ready:
			readyID = checkpoint.ID
		}
	}
	return slices.ContainsFunc(withoutUpgradeNotes(progress).Writes, func(w checkpoints.PlacedWrite) bool {
		if newInput {
			return w.Namespace != "" || w.CheckpointID == readyID
		}
		// The JavaScript library stores each named answer under its interrupt's id.
		return w.Namespace != "" || w.TaskID != nullTask && w.Channel != resumeChannel
	})
}
