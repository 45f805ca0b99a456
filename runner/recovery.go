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

// What the graph libraries call things.
const (
	// nullTask writes a command into the checkpoint that it acts on.
	nullTask         = "00000000-0000-0000-0000-000000000000"
	resumeChannel    = "__resume__"
	interruptChannel = "__interrupt__"
	errorChannel     = "__error__"
	// stubStep marks an empty checkpoint that only anchors a DeltaChannel's writes.
	stubStep = "-2"
)

// plan is what an attempt asks of the graph. docs/runs.md gives the rules.
type plan struct {
	input   json.RawMessage
	command *resources.Command
	config  jsonx.Object
	// recovery is nil unless the attempt builds on an earlier one.
	recovery *recovery
	// answerUsed says that a task has taken the run's resume value, which no other may see.
	answerUsed bool
}

// recovery is what a worker needs to know of earlier attempts.
type recovery struct {
	Checkpoints []string `json:"checkpoints"`
	// PausedTasks are root tasks that have called interrupt().
	PausedTasks []string `json:"paused_tasks"`
	// Answered are the interrupts whose tasks have taken an answer from this run.
	Answered []serialized `json:"answered"`
	// StoredCommand is the run's, if the library has stored it and not got past its step.
	// The JavaScript library, which stores commands over one another, must be given it again.
	StoredCommand *resources.Command `json:"stored_command,omitempty"`
	AnswerUsed    bool               `json:"answer_used"`
}

type serialized struct {
	Type string `json:"type"`
	Data []byte `json:"data"`
}

func (a *attempt) plan(ctx context.Context) (made plan, err error) {
	kwargs := a.job.Run.Kwargs
	original := plan{input: kwargs.Input, command: kwargs.Command, config: kwargs.Config}
	if a.job.Run.Attempt == 1 {
		return original, nil
	}
	var progress checkpoints.Progress
	if err := db.Retry(ctx, func() error { progress, err = a.writer.Progress(ctx); return err }); err != nil {
		return plan{}, err
	}
	switch {
	case progress.Undone || progress.Restored && !startsAnew(kwargs):
		return plan{}, errRestored
	case len(progress.Checkpoints) == 0 && len(progress.Writes) == 0:
		return original, nil
	case hasRootCheckpoint(progress):
		// The request is in that checkpoint, which is the head or leads to it.
		return plan{config: kwargs.FromHead(), recovery: recoveryFrom(progress)}, nil
	case kwargs.Durability == "exit" || kwargs.Command == nil && !jsonx.IsNull(kwargs.Input):
		// Only part of the first checkpoint got through.
		return original, a.undo(ctx)
	}
	pinned := kwargs.Start().ID != ""
	if pinned && kwargs.Start().Namespace == "" {
		head, err := a.writer.Get(ctx, "", "")
		if err != nil {
			return plan{}, err
		}
		// Naming the head asks the library to replay it, finished tasks and all.
		pinned = head == nil || head.ID != kwargs.Start().ID
	}
	return continueFirstStep(kwargs, progress, pinned), nil
}

// continueFirstStep plans for a run that resumed a thread and did not get past that step.
func continueFirstStep(kwargs resources.Kwargs, progress checkpoints.Progress, pinned bool) plan {
	made := plan{config: kwargs.Config, command: kwargs.Command, recovery: recoveryFrom(progress)}
	if !pinned {
		made.config = kwargs.FromHead()
	}
	if kwargs.Command == nil || !slices.ContainsFunc(progress.Writes, func(w checkpoints.PlacedWrite) bool { return w.TaskID == nullTask }) {
		return made
	}
	// The library finds the stored command itself. Only a resume map is never stored.
	made.command = nil
	switch {
	case len(kwargs.Command.AnsweredIDs()) > 0:
		made.command = &resources.Command{Resume: kwargs.Command.Resume}
	case pinned && kwargs.Command.Resume != nil:
		// Without a resume, even an empty one, it would replay the checkpoint and forget the answers.
		made.command = &resources.Command{Resume: json.RawMessage("{}")}
	}
	made.answerUsed = slices.ContainsFunc(progress.Writes, func(w checkpoints.PlacedWrite) bool {
		return w.TaskID != nullTask && w.Channel == resumeChannel
	})
	made.recovery.StoredCommand, made.recovery.AnswerUsed = kwargs.Command, made.answerUsed
	return made
}

func hasRootCheckpoint(progress checkpoints.Progress) bool {
	return slices.ContainsFunc(progress.Checkpoints, func(c checkpoints.Checkpoint) bool {
		return c.Namespace == "" && string(jsonx.Members(c.Metadata)["step"]) != stubStep
	})
}

func recoveryFrom(progress checkpoints.Progress) *recovery {
	r := &recovery{Checkpoints: []string{}, PausedTasks: []string{}, Answered: []serialized{}}
	for _, checkpoint := range progress.Checkpoints {
		r.Checkpoints = append(r.Checkpoints, checkpoint.ID)
	}
	for _, write := range progress.Writes {
		if write.Namespace == "" && write.Channel == interruptChannel {
			r.PausedTasks = append(r.PausedTasks, write.TaskID)
		}
	}
	for _, value := range progress.Answered {
		r.Answered = append(r.Answered, serialized(value))
	}
	return r
}

// isBareAnswer reports whether a write is a resume value that the first interrupt to ask would get.
func isBareAnswer(write checkpoints.Write) bool {
	return write.TaskID == nullTask && write.Channel == resumeChannel
}
