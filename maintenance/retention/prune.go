package retention

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/resources"
)

// Pruned is the outcome of applying a policy.
type Pruned struct {
	Count int
	// Busy were left alone because they were in use.
	Busy []uuid.UUID
	// Damaged has an error for each thread that was left alone because it could not be read.
	Damaged []error
}

// Pruning applies a policy to threads that exist.
type Pruning struct {
	Selection resources.Selection
	Policy    resources.Policy
	// DryRun, if set, is given the threads that would be pruned, and nothing changes.
	DryRun func(ids []uuid.UUID)
	// Progress, if set, is called after each batch.
	Progress func(soFar Pruned)
	// Paced leaves the database to others for most of the time.
	Paced bool
}

// Prune works through the selection in batches. After an error, the outcome says how far it got.
func (r *Retention) Prune(ctx context.Context, pruning Pruning) (outcome Pruned, err error) {
	for after := uuid.Nil; ; {
		began := time.Now()
		resting, busy, last, err := r.threads.Selected(ctx, pruning.Selection, after, batchSize)
		if err != nil || last == uuid.Nil {
			return outcome, err
		}
		after = last
		outcome.Busy = append(outcome.Busy, busy...)
		switch {
		case len(resting) == 0:
		case pruning.DryRun != nil:
			pruning.DryRun(resting)
			outcome.Count += len(resting)
		case pruning.Policy.Strategy == resources.StrategyDelete:
			err = r.deleteBatch(ctx, pruning.Selection.Among(resting...), &outcome)
		default:
			err = r.pruneBatch(ctx, pruning.Selection.Among(resting...), pruning.Policy, &outcome)
		}
		if err != nil {
			return outcome, err
		}
		if pruning.Progress != nil {
			pruning.Progress(outcome)
		}
		if pruning.Paced && len(resting)+len(busy) == batchSize {
			restAfter(ctx, began)
		}
	}
}

func (r *Retention) deleteBatch(ctx context.Context, batch resources.Selection, outcome *Pruned) error {
	deleted, err := r.threads.DeleteWhere(ctx, batch.Conditions().And("status <> 'busy'"))
	if err != nil {
		return err
	}
	outcome.Count += deleted
	if deleted == len(batch.IDs) {
		return nil
	}
	// The threads that are still selected were not deleted because a run began on them just now.
	resting, busy, _, err := r.threads.Selected(ctx, batch, uuid.Nil, len(batch.IDs))
	outcome.Busy = slices.Concat(outcome.Busy, resting, busy)
	return err
}

func (r *Retention) pruneBatch(ctx context.Context, batch resources.Selection, policy resources.Policy, outcome *Pruned) error {
	for _, id := range batch.IDs {
		selected := 0
		err := r.editor.Edit(ctx, batch.Caller, id, func(ctx context.Context, edit *resources.Edit) (_ queue.Change, err error) {
			// It may have been used since it was listed.
			if selected, err = r.threads.CountSelected(ctx, batch.Among(id)); selected == 0 {
				return resources.Untouched, err
			}
			return resources.Untouched, r.prune(ctx, edit, policy)
		})
		switch {
		case err == nil:
			outcome.Count += selected
		case fault.Is(err, fault.Conflict):
			outcome.Busy = append(outcome.Busy, id)
		case errors.Is(err, checkpoints.ErrDamaged):
			outcome.Damaged = append(outcome.Damaged, fmt.Errorf("thread %s: %w", id, err))
		case !fault.Is(err, fault.NotFound):
			return err
		}
	}
	return nil
}

// prune keeps a claimed thread's newest checkpoints, as the policy says.
func (r *Retention) prune(ctx context.Context, edit *resources.Edit, policy resources.Policy) error {
	if err := edit.Host.Writer.Prune(ctx, max(policy.KeepLast, 1), edit.Host.StateRef); err != nil {
		return err
	}
	return r.eraseInputs(ctx, edit.Thread, edit.Host.Reader)
}

// eraseInputs takes the input and the command out of the ended runs whose last checkpoint is gone.
// They would otherwise keep, in plain text, what a prune was meant to remove.
func (r *Retention) eraseInputs(ctx context.Context, thread execution.Thread, reader checkpoints.Reader) error {
	type run struct {
		ID           uuid.UUID
		CheckpointID string
	}
	const query = `
		SELECT run_id, coalesce(checkpoint_id, '') FROM cairn.runs
		WHERE thread_id = $1 AND NOT input_erased AND NOT ` + execution.IsActive
	runs, err := db.All(ctx, r.db, pgx.RowToStructByPos[run], query, thread.ID)
	if err != nil {
		return err
	}
	var batch []uuid.UUID
	for i, run := range runs {
		var survivor *checkpoints.Tuple
		if run.CheckpointID != "" {
			if survivor, err = reader.Get(ctx, "", run.CheckpointID); err != nil {
				return err
			}
		}
		if survivor == nil {
			batch = append(batch, run.ID)
		}
		// Inputs can be large, so few are read at once.
		if len(batch) == 20 || len(batch) > 0 && i == len(runs)-1 {
			if err := r.eraseInputsOf(ctx, batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	return nil
}

// eraseInputsOf edits the JSON here, because PostgreSQL's operators refuse a document with a NUL in it.
func (r *Retention) eraseInputsOf(ctx context.Context, ids []uuid.UUID) error {
	type run struct {
		ID     uuid.UUID
		Kwargs []byte
	}
	runs, err := db.All(ctx, r.db, pgx.RowToStructByPos[run], `SELECT run_id, kwargs::text AS secret_kwargs FROM cairn.runs WHERE run_id = ANY($1)`, ids)
	if err != nil {
		return err
	}
	// Each run stays under its own encryption context.
	idsOf, erased := map[keyring.Context][]uuid.UUID{}, map[keyring.Context][]db.Secret{}
	for _, run := range runs {
		kwargs, null := jsonx.Members(run.Kwargs), json.RawMessage("null")
		var actor auth.Actor
		_ = json.Unmarshal(kwargs[execution.ActorKwarg], &actor) // a run may have none
		idsOf[actor.Encryption] = append(idsOf[actor.Encryption], run.ID)
		erased[actor.Encryption] = append(erased[actor.Encryption], db.Secret(jsonx.Merge(kwargs, jsonx.Object{"input": null, "command": null}).JSON()))
	}
	const query = `
		UPDATE cairn.runs r SET kwargs = erased.kwargs::json, input_erased = true
		FROM unnest($1::uuid[], $2::text[]) erased (run_id, kwargs) WHERE r.run_id = erased.run_id`
	for encryption, ids := range idsOf {
		if _, err := r.db.Exec(keyring.WithContext(ctx, encryption), query, ids, erased[encryption]); err != nil {
			return err
		}
	}
	return nil
}
