package resources

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// Selection picks the threads that a Policy is applied to, among those that Caller sees. The other fields select all if they are zero.
type Selection struct {
	Caller                       auth.Caller
	IDs                          []uuid.UUID
	Metadata                     jsonx.Object
	CreatedBefore, UpdatedBefore time.Time
}

// Among narrows the selection to ids, of which there must be some.
func (s Selection) Among(ids ...uuid.UUID) Selection {
	s.IDs = ids
	return s
}

func (s Selection) conditions() *listing.Conditions {
	c := ThreadFilter{IDs: s.IDs, Metadata: s.Metadata}.conditions(s.Caller)
	if !s.CreatedBefore.IsZero() {
		c.And("created_at < ?", s.CreatedBefore)
	}
	if !s.UpdatedBefore.IsZero() {
		c.And("updated_at < ?", s.UpdatedBefore)
	}
	return c
}

// CountSelected counts what Selected would page through.
func (t *Threads) CountSelected(ctx context.Context, selection Selection) (int, error) {
	return selection.conditions().Count(ctx, t.db, "cairn.threads")
}

// Selected returns, of the next limit threads by id, those that are at rest and those with an active run.
// last is where the next call goes on, or uuid.Nil if there were none.
func (t *Threads) Selected(ctx context.Context, selection Selection, after uuid.UUID, limit int) (resting, busy []uuid.UUID, last uuid.UUID, err error) {
	type row struct {
		ID   uuid.UUID
		Busy bool
	}
	page := listing.Page{Limit: limit}
	rest, args := selection.conditions().And("thread_id > ?", after).Paged(page, "asc", "thread_id")
	rows, err := db.All(ctx, t.db, pgx.RowToStructByPos[row], `SELECT thread_id, status = 'busy' FROM cairn.threads`+rest, args...)
	rows, _ = listing.Cut(rows, page)
	for _, r := range rows {
		if last = r.ID; r.Busy {
			busy = append(busy, r.ID)
		} else {
			resting = append(resting, r.ID)
		}
	}
	return resting, busy, last, err
}

// DeleteSelected removes a batch of the threads that have no active run, and returns their storage keys.
func (t *Threads) DeleteSelected(ctx context.Context, selection Selection) ([]int64, error) {
	return t.delete(ctx, selection.conditions().And("status <> 'busy'"))
}

// EraseInputs takes the input and the command out of the ended runs whose last checkpoint is gone.
// They would otherwise keep, in plain text, what a prune was meant to remove.
func (t *Threads) EraseInputs(ctx context.Context, thread Thread, reader checkpoints.Reader) error {
	type run struct {
		ID           uuid.UUID
		CheckpointID string
	}
	const query = `
		SELECT run_id, coalesce(checkpoint_id, '') FROM cairn.runs
		WHERE thread_id = $1 AND NOT input_erased AND NOT ` + isActive
	runs, err := db.All(ctx, t.db, pgx.RowToStructByPos[run], query, thread.ID)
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
			if err := t.eraseInputsOf(ctx, batch); err != nil {
				return err
			}
			batch = nil
		}
	}
	return nil
}

// eraseInputsOf edits the JSON here, because PostgreSQL's operators refuse a document with a NUL in it.
func (t *Threads) eraseInputsOf(ctx context.Context, ids []uuid.UUID) error {
	type run struct {
		ID     uuid.UUID
		Kwargs []byte
	}
	runs, err := db.All(ctx, t.db, pgx.RowToStructByPos[run], `SELECT run_id, kwargs::text AS secret_kwargs FROM cairn.runs WHERE run_id = ANY($1)`, ids)
	if err != nil {
		return err
	}
	ids, erased := make([]uuid.UUID, len(runs)), make([]db.Secret, len(runs))
	for i, run := range runs {
		null := json.RawMessage("null")
		ids[i], erased[i] = run.ID, db.Secret(jsonx.Merge(jsonx.Members(run.Kwargs), jsonx.Object{"input": null, "command": null}).JSON())
	}
	const query = `
		UPDATE cairn.runs r SET kwargs = erased.kwargs::json, input_erased = true
		FROM unnest($1::uuid[], $2::text[]) erased (run_id, kwargs) WHERE r.run_id = erased.run_id`
	_, err = t.db.Exec(ctx, query, ids, erased)
	return err
}

// Storage is what a thread's checkpoints take, as clients see it.
func (t *Threads) Storage(ctx context.Context, thread Thread) (json.RawMessage, error) {
	usage, err := t.saver.Usage(ctx, thread.Key)
	return jsonx.Encode(map[string]any{
		"thread_id":      thread.ID,
		"total_bytes":    usage.CheckpointBytes + usage.WriteBytes + usage.ValueBytes,
		"checkpoints":    map[string]int64{"count": usage.Checkpoints, "bytes": usage.CheckpointBytes},
		"pending_writes": map[string]int64{"count": usage.Writes, "bytes": usage.WriteBytes},
		"channel_values": map[string]int64{"count": usage.Values, "bytes": usage.ValueBytes, "content_bytes": usage.ContentBytes},
	}), err
}
