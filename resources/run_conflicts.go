package resources

import (
	"bytes"
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file decides what happens to a new run on a thread that has moved on, or is busy.

// headCheck is the result of comparing a request's if_checkpoint_id with the head of an unclaimed thread.
// The checkpoints may be in another database, so they are read before the thread's row is locked.
// The result holds for as long as the thread keeps its epoch, because every writer raises that first.
type headCheck struct {
	// Key and Epoch are 0 if there was no such thread.
	Key, Epoch int64
	Matches    bool
}

// staleHead is the refusal of a request whose if_checkpoint_id is not the thread's head.
// It does not name the head: the sender has to read the state, and see what it would act on.
func staleHead(thread uuid.UUID) error {
	return fault.New(fault.Conflict, "if_checkpoint_id: it is not the newest checkpoint of thread %s; read the state again", thread)
}

// requireHead enforces if_checkpoint_id. It returns ErrClaimed if the head has to be read again.
func (n NewRun) requireHead(ctx context.Context, tx db.Querier, thread execution.Thread) error {
	if n.IfCheckpointID == nil {
		return nil
	}
	if thread.Busy() {
		// This holds for every multitask strategy, so that a stale request cannot stop a run that its sender never saw.
		const query = `
			SELECT EXISTS (SELECT FROM cairn.runs WHERE thread_id = $1 AND ` + execution.IsActive + `
				AND (attempt > 0 OR due_at <= clock_timestamp() + $2::interval))`
		ahead, err := db.One(ctx, tx, pgx.RowTo[bool], query, thread.ID, n.delay())
		if err != nil {
			return err
		}
		if ahead {
			return fault.New(fault.Conflict, "if_checkpoint_id: another run of thread %s comes first and will move its head; read the state again when that run has ended", thread.ID)
		}
	}
	if seen := n.head; seen == nil || thread.Claimed || seen.Epoch != thread.Epoch || seen.Key != 0 && seen.Key != thread.Key {
		return fault.New(fault.Conflict, "if_checkpoint_id: thread %s: %w", thread.ID, queue.ErrClaimed)
	}
	if !n.head.Matches {
		return staleHead(thread.ID)
	}
	return nil
}

// readHead compares a new run's if_checkpoint_id, if it has one, with its thread's head, and sets request.head.
// requireHead draws the conclusion later, because a repeated Idempotency-Key is answered whatever the head is now.
func (r *Runs) readHead(ctx context.Context, caller auth.Caller, request *NewRun) error {
	request.head = nil
	if request.IfCheckpointID == nil {
		return nil
	}
	if request.ThreadID == uuid.Nil {
		return fault.New(fault.Invalid, "if_checkpoint_id: a stateless run has no checkpoints to compare it with")
	}
	thread, err := execution.GetThread(ctx, r.db, request.CallerOr(caller), request.ThreadID)
	if fault.Is(err, fault.NotFound) {
		request.head = &headCheck{Matches: *request.IfCheckpointID == ""}
		return nil
	}
	if err != nil || thread.Claimed {
		return err
	}
	matches, err := engines.IsHead(ctx, r.saver.Reader(thread.Key), *request.IfCheckpointID)
	request.head = &headCheck{Key: thread.Key, Epoch: thread.Epoch, Matches: matches}
	return err
}

// applyStrategy deals with the thread's active runs as the new one asks.
func applyStrategy(ctx context.Context, tx db.Querier, run execution.Run) (Created, error) {
	if run.MultitaskStrategy == "reject" {
		return Created{}, fault.New(fault.Conflict, "thread %s is busy with another run, and multitask_strategy is reject", run.ThreadID)
	}
	if command := run.Kwargs.Command; command != nil && command.Resume != nil {
		// Clients hear of a pause only after its run has ended, so a resume that arrives now cannot answer a later question.
		// If it equals the active run's, it is a double click. Queued as a run of its own, it would approve whatever is asked next.
		query := `SELECT ` + execution.RunColumns + ` FROM cairn.runs r WHERE thread_id = $1 AND cancel_action IS NULL AND ` + execution.IsActive
		active, err := db.All(ctx, tx, execution.ScanRun, query, run.ThreadID)
		if err != nil {
			return Created{}, err
		}
		for _, other := range active {
			if bytes.Equal(jsonx.Encode(other.Kwargs.Command), jsonx.Encode(command)) && other.AssistantID == run.AssistantID {
				return Created{Run: other, Repeated: true}, nil
			}
		}
		for _, other := range active {
			if err := checkBesideAnswer(run, other); err != nil {
				return Created{}, err
			}
		}
	}
	if run.MultitaskStrategy == "enqueue" {
		return Created{Run: run}, nil
	}
	_, err := queue.CancelIn(ctx, tx, run.ThreadID, queue.Cancellation{Action: run.MultitaskStrategy, Reason: "replaced by run " + run.ID.String()})
	return Created{Run: run, cancelled: true}, err
}

// checkBesideAnswer refuses a run with a resume that could only do harm while another run is answering.
func checkBesideAnswer(run, other execution.Run) error {
	if other.Kwargs.Command == nil || other.Kwargs.Command.Resume == nil {
		return nil
	}
	named, answered := run.Kwargs.Command.AnsweredIDs(), other.Kwargs.Command.AnsweredIDs()
	replacesAnswer := slices.ContainsFunc(named, func(id string) bool { return slices.Contains(answered, id) })
	switch {
	case len(named) == 0 && run.MultitaskStrategy == "enqueue":
		return fault.New(fault.Conflict,
			"command.resume: run %s is already answering, so this would answer a question that nobody has seen; name the interrupt's id", other.ID)
	case len(named) > 0 && run.MultitaskStrategy != "enqueue" && !replacesAnswer:
		// Whether its interrupt is still pending would be known only after the other run had been stopped.
		return fault.New(fault.Conflict, "command.resume: run %s is answering another interrupt, and a late answer must not stop it; use the strategy enqueue", other.ID)
	default:
		return nil
	}
}
