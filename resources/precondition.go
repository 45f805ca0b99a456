package resources

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// HeadCheck is the result of comparing a request's if_checkpoint_id with the head of an unclaimed thread.
// The checkpoints may be in another database, so they are read before the thread's row is locked.
// The result holds for as long as the thread keeps its epoch, because every writer raises that first.
type HeadCheck struct {
	// Key and Epoch are 0 if there was no such thread.
	Key, Epoch int64
	Matches    bool
}

// StaleHead is the refusal of a request whose if_checkpoint_id is not the thread's head.
// It does not name the head: the sender has to read the state, and see what it would act on.
func StaleHead(thread uuid.UUID) error {
	return fault.New(fault.Conflict, "if_checkpoint_id: it is not the newest checkpoint of thread %s; read the state again", thread)
}

// requireHead enforces if_checkpoint_id. It returns ErrClaimed if the head has to be read again.
func (n NewRun) requireHead(ctx context.Context, tx db.Querier, thread Thread) error {
	if n.IfCheckpointID == nil {
		return nil
	}
	if thread.Busy() {
		// This holds for every multitask strategy, so that a stale request cannot stop a run that its sender never saw.
		const query = `
			SELECT EXISTS (SELECT FROM cairn.runs WHERE thread_id = $1 AND ` + isActive + `
				AND (attempt > 0 OR due_at <= clock_timestamp() + $2::interval))`
		ahead, err := db.One(ctx, tx, pgx.RowTo[bool], query, thread.ID, n.delay())
		if err != nil {
			return err
		}
		if ahead {
			return fault.New(fault.Conflict, "if_checkpoint_id: another run of thread %s comes first and will move its head; read the state again when that run has ended", thread.ID)
		}
	}
	if seen := n.Head; seen == nil || thread.Claimed || seen.Epoch != thread.Epoch || seen.Key != 0 && seen.Key != thread.Key {
		return fault.New(fault.Conflict, "if_checkpoint_id: thread %s: %w", thread.ID, ErrClaimed)
	}
	if !n.Head.Matches {
		return StaleHead(thread.ID)
	}
	return nil
}

func (n NewRun) delay() time.Duration { return time.Duration(n.AfterSeconds * float64(time.Second)) }
