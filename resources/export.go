package resources

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// ArchivedThread is a thread's row as an archive holds it.
type ArchivedThread struct {
	ID       uuid.UUID       `json:"thread_id"`
	Status   string          `json:"status"`
	Error    json.RawMessage `json:"error"`
	Metadata jsonx.Object    `json:"metadata"`
	// TTL is null if the thread has none of its own, and {} if it is exempt.
	TTL json.RawMessage `json:"ttl"`
	// StateCode is the fingerprint of the code that rendered the stored state. StateIsCurrent says that this state is the head's.
	StateCode      string    `json:"state_code"`
	StateIsCurrent bool      `json:"state_is_current"`
	CreatedAt      time.Time `json:"created_at"`
	UpdatedAt      time.Time `json:"updated_at"`
	StateUpdatedAt time.Time `json:"state_updated_at"`
}

// ArchivedRun is a run that has ended, as an archive holds it.
type ArchivedRun struct {
	ID                uuid.UUID       `json:"run_id"`
	AssistantID       uuid.UUID       `json:"assistant_id"`
	Status            string          `json:"status"`
	Metadata          jsonx.Object    `json:"metadata"`
	Kwargs            jsonx.Object    `json:"kwargs"`
	InputErased       bool            `json:"input_erased"`
	MultitaskStrategy string          `json:"multitask_strategy"`
	Attempt           int16           `json:"attempt"`
	Release           *string         `json:"release,omitempty"`
	CancelReason      *string         `json:"cancel_reason"`
	Error             json.RawMessage `json:"error"`
	Traceback         *string         `json:"traceback"`
	CheckpointID      *string         `json:"checkpoint_id"`
	CreatedAt         time.Time       `json:"created_at"`
	StartedAt         *time.Time      `json:"started_at"`
	UpdatedAt         time.Time       `json:"updated_at"`
}

// Snapshot is a thread and the ids of its ended runs, as of one moment.
type Snapshot struct {
	execution.Thread
	RestingStatus string
	SettledEpoch  int64
	TTL           []byte
	Runs          []uuid.UUID
}

// Snapshot reads a thread through q, which may be a transaction that sees an earlier moment. Nil means now.
func (t *Threads) Snapshot(ctx context.Context, q db.Querier, key int64) (Snapshot, error) {
	const query = `
		SELECT ` + execution.ThreadColumns + `, resting_status, settled_epoch, ttl::text,
			ARRAY(SELECT run_id FROM cairn.runs r WHERE r.thread_id = t.thread_id AND NOT r.` + execution.IsActive + ` ORDER BY r.created_at)
		FROM cairn.threads t WHERE storage_key = $1`
	if q == nil {
		q = t.db
	}
	snapshot, err := db.One(ctx, q, pgx.RowToStructByPos[Snapshot], query, key)
	return snapshot, execution.OrNotFound(err, "thread with the storage key", key)
}

// InUse reports whether the thread has work in progress, which an archive leaves out.
func (s Snapshot) InUse() bool { return s.Claimed || s.Status == execution.ThreadBusy }

// Source says which of the thread's records to export. Head is for the caller to set.
func (s Snapshot) Source() checkpoints.Source {
	return checkpoints.Source{Thread: s.Key, Epoch: original{s.Thread, s.RestingStatus, s.SettledEpoch}.upTo(), State: s.StateRef}
}

// Archived returns the thread's row as it would be without its active runs.
func (s Snapshot) Archived() ArchivedThread {
	return ArchivedThread{
		ID: s.ID, Status: s.RestingStatus, Error: s.Error, Metadata: s.Metadata, TTL: s.TTL,
		StateCode: s.StateCode, StateIsCurrent: s.StateEpoch == s.Source().Epoch,
		CreatedAt: s.CreatedAt.UTC(), UpdatedAt: s.UpdatedAt.UTC(), StateUpdatedAt: s.StateUpdatedAt.UTC(),
	}
}

// EachRun visits those of the runs that still exist, oldest first.
func (t *Threads) EachRun(ctx context.Context, ids []uuid.UUID, visit func(ArchivedRun) error) error {
	const query = `
		SELECT run_id, assistant_id, status, metadata AS document_metadata, kwargs::text AS secret_kwargs, input_erased,
			multitask_strategy, least(attempt, 32767), release,
			cancel_reason, error::text AS secret_error, traceback::text AS secret_traceback, checkpoint_id, created_at, started_at, updated_at
		FROM cairn.runs WHERE run_id = ANY($1) ORDER BY created_at`
	// Inputs can be large, so few are read at once.
	for batch := range slices.Chunk(ids, 20) {
		runs, err := db.All(ctx, t.db, pgx.RowToStructByPos[ArchivedRun], query, batch)
		if err != nil {
			return err
		}
		for _, run := range runs {
			var kwargs execution.Kwargs
			if reader := auth.ActorOf(ctx); reader.User != nil && json.Unmarshal(run.Kwargs.JSON(), &kwargs) == nil && execution.HidesContext(kwargs.Actor, reader) {
				run.Kwargs = jsonx.Members(jsonx.Encode(kwargs.ShownTo(reader)))
			}
			delete(run.Kwargs, execution.ActorKwarg)
			if err := visit(run); err != nil {
				return err
			}
		}
	}
	return nil
}
