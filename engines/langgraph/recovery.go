package langgraph

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// The names that both graph libraries use in checkpoints.
const (
	// nullTask is the task under which a command is written to the checkpoint that it acts on.
	nullTask         = "00000000-0000-0000-0000-000000000000"
	resumeChannel    = "__resume__"
	interruptChannel = "__interrupt__"
	errorChannel     = "__error__"
	sourceInput      = "input"
	sourceLoop       = "loop"
)

// plan is what an attempt asks of the graph. docs/runs.md gives the rules.
type plan struct {
	input   json.RawMessage
	command *engines.Command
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
	StoredCommand *engines.Command `json:"stored_command,omitempty"`
	AnswerUsed    bool             `json:"answer_used"`
}

type serialized struct {
	Type string `json:"type"`
	Data []byte `json:"data"`
}

// plan decides how the attempt continues from what earlier ones have committed.
func (a *attempt) plan(ctx context.Context) (plan, error) {
	request, progress := a.request, a.request.Earlier
	original := plan{input: request.Input, command: request.Command, config: request.Graph.Config}
	switch {
	case !engines.WroteAnything(progress):
		return original, nil
	case engines.MovedHead(progress):
		// The input or the command is in that checkpoint, which is the head or leads to it.
		return plan{config: engines.FromHead(original.config), recovery: recoveryFrom(progress)}, nil
	case request.Durability == "exit" && !continuesFailedTask(request) || hasNewInput(request):
		// Only part of the first checkpoint was committed, so the run starts again.
		return original, a.undo(ctx)
	}

	start := engines.StartOf(original.config)
	pinned := start.ID != ""
	if pinned && start.Namespace == "" {
		head, err := a.host.Writer.Get(ctx, "", "")
		if err != nil {
			return plan{}, err
		}
		// A config that names the head would make the library replay it, including its finished tasks.
		pinned = head == nil || head.ID != start.ID
	}
	return a.continueFirstStep(ctx, pinned)
}

// continuesFailedTask reports whether a retry has a task's error to go on from. With exit durability,
// that shows that the graph came to its end and stored what the other tasks of the step had done.
func continuesFailedTask(request engines.RunRequest) bool {
	return len(request.Continues) > 0 && slices.ContainsFunc(request.Earlier.Writes, func(w checkpoints.PlacedWrite) bool { return w.Channel == errorChannel })
}

// spentBareAnswer reports whether a failed run with exit durability may have got past the question that it answered.
// Such a run stores no answer that it has used, so any progress counts. To ask again is safer than to answer another question.
func spentBareAnswer(request engines.RunRequest) bool {
	command := request.Command
	if request.Durability != "exit" || command == nil || command.Resume == nil || len(command.AnsweredIDs()) > 0 {
		return false
	}
	return len(request.Earlier.Checkpoints) > 0 || slices.ContainsFunc(request.Earlier.Writes, func(w checkpoints.PlacedWrite) bool {
		// The JavaScript library stores an answer under its interrupt's id before any task has taken it.
		return w.TaskID != nullTask && !engines.IsInterruptID(w.TaskID) && w.Channel != errorChannel && w.Channel != interruptChannel
	})
}

// durability is the attempt's. With exit, the JavaScript library would store a DeltaChannel's part of a stored update once more.
func (p plan) durability(asked string) string {
	if asked == "exit" && p.recovery != nil && p.recovery.StoredCommand != nil && !jsonx.IsNull(p.recovery.StoredCommand.Update) {
		return "async"
	}
	return asked
}

func hasNewInput(request engines.RunRequest) bool {
	return request.Command == nil && !jsonx.IsNull(request.Input)
}

// continueFirstStep plans for a run that resumed a thread and did not get past that step.
// pinned says that the run has to name its checkpoint, because that is not the thread's head.
func (a *attempt) continueFirstStep(ctx context.Context, pinned bool) (plan, error) {
	request := a.request
	command, progress := request.Command, request.Earlier
	made := plan{config: request.Graph.Config, command: command, recovery: recoveryFrom(progress)}
	if !pinned {
		made.config = engines.FromHead(made.config)
	}
	spent := spentBareAnswer(request)
	if command == nil || !spent && !slices.ContainsFunc(progress.Writes, func(w checkpoints.PlacedWrite) bool { return w.TaskID == nullTask }) {
		return made, nil
	}

	// The library finds the stored command itself. Only a map of answers by id is never stored.
	made.command = nil
	switch {
	case len(command.AnsweredIDs()) > 0:
		made.command = &engines.Command{Resume: command.Resume}
	case pinned && command.Resume != nil:
		// Without a resume, even an empty one, the library would replay the checkpoint and forget the answers.
		made.command = &engines.Command{Resume: json.RawMessage("{}")}
	}
	made.answerUsed = spent || slices.ContainsFunc(progress.Writes, func(w checkpoints.PlacedWrite) bool {
		return w.TaskID != nullTask && w.Channel == resumeChannel
	})
	made.recovery.StoredCommand, made.recovery.AnswerUsed = command, made.answerUsed
	if command.Resume == nil || len(command.AnsweredIDs()) > 0 || made.answerUsed {
		return made, nil
	}

	// Some savers, such as SQLite's, keep a step's earlier answer when the next one comes together with an update.
	// The run's own answer is then not stored, and has to be given again.
	start, err := a.get(ctx, rootOf(a.host.ThreadID, engines.StartOf(made.config)).Configurable.ID)
	if start != nil && !slices.ContainsFunc(start.Writes, func(w checkpoints.Write) bool { return isBareAnswer(w) && slices.Contains(a.runs(), w.Run) }) {
		made.command = &engines.Command{Resume: command.Resume}
	}
	return made, err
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
