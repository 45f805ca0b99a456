package resources

import (
	"context"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/listing"
)

// errNeedsLock means that a run was not made, and that a transaction may yet make it.
var errNeedsLock = errors.New("the run needs its thread's lock")

// createAtOnce makes the usual run, on a thread that is not busy, with one read and one write.
// It takes no lock in between, so the write does nothing if the thread's row has changed.
func (r *Runs) createAtOnce(ctx context.Context, caller auth.Caller, request NewRun) (Created, error) {
	caller = request.CallerOr(caller)
	assistantID, err := r.assistants.Resolve(request.AssistantID)
	if err != nil || request.Once != nil || request.ThreadID == uuid.Nil {
		return Created{}, errNeedsLock
	}
	assistants := listing.VisibleTo(caller.Assistants()).And("assistant_id = ?", assistantID)
	threads := assistants.Next(caller.Threads()).And("thread_id = ?", request.ThreadID)
	type row struct {
		Assistant
		Thread
		RowVersion string
	}
	found, err := db.One(ctx, r.db, pgx.RowToStructByPos[row], `
		SELECT * FROM (SELECT `+assistantColumns+` FROM cairn.assistants`+assistants.Where()+`) a,
			(SELECT `+threadColumns+`, xmin::text FROM cairn.threads`+threads.Where()+`) t`, threads.Args...)
	if errors.Is(err, pgx.ErrNoRows) || err == nil && found.Busy() {
		return Created{}, errNeedsLock
	}
	if err == nil {
		err = r.assistants.RequireDeployedGraph(found.Assistant.GraphID)
	}
	if err != nil {
		return Created{}, err
	}
	request.Claim = request.Claim && r.assistants.HasGraph(found.Assistant.GraphID)
	created, err := r.prepare(ctx, r.db, caller, request, request.pendingRun(), found.Assistant, found.Thread)
	if err == nil && !request.claims(found.Thread) {
		err = r.limit.admit(ctx, r.db, 1, 0)
	}
	if err != nil {
		return Created{}, err
	}
	err = db.Detached(ctx, func(ctx context.Context) error {
		return r.insert(ctx, r.db, &created, found.Assistant, found.Thread, request, found.RowVersion)
	})
	if db.Transient(err) {
		return r.lookFor(ctx, created.Run)
	}
	if errors.Is(err, pgx.ErrNoRows) {
		err = errNeedsLock
	}
	return created, err
}

// lookFor finds a run whose insertion got no answer. If that also claimed it, it waits for the lease to end.
// An insertion that is still on its way will find the thread's row changed.
func (r *Runs) lookFor(ctx context.Context, lost Run) (created Created, err error) {
	err = r.db.Tx(ctx, func(tx db.Querier) error {
		_, err := tx.Exec(ctx, `UPDATE cairn.threads SET status = status WHERE thread_id = $1`, lost.ThreadID)
		if err == nil {
			created.Run, err = getRun(ctx, tx, lost.ID)
		}
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		return err
	})
	if err == nil && created.Run.ID == uuid.Nil {
		err = errNeedsLock
	}
	return created, err
}
