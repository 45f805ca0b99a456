package resources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
)

// ErrExists means that a thread was not imported, because there is one with its id.
var ErrExists = errors.New("already exists")

// ImportedData is what an archive holds of a thread besides its row.
type ImportedData struct {
	checkpoints.Imported
	Runs []ArchivedRun
}

// Rendered is the thread's stored state.
func (a ImportedData) Rendered() (engines.State, error) { return engines.ParseDocument(a.Document) }

// Import makes a thread, whole or not at all, from the records that fill stores under a key.
// fill may still change the thread's StateCode. With a lease the thread is claimed.
func (t *Threads) Import(ctx context.Context, thread *ArchivedThread, lease time.Duration, fill func(ctx context.Context, key int64) (ImportedData, error)) (made execution.Thread, err error) {
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	if err := thread.check(); err != nil {
		return made, fault.New(fault.Invalid, "archive: thread %s: %w", thread.ID, err)
	}
	taken := fault.New(fault.Conflict, "thread_id: thread %s %w", thread.ID, ErrExists)
	exists, err := db.One(ctx, t.db, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM cairn.threads WHERE thread_id = $1)`, thread.ID)
	if err != nil {
		return made, err
	} else if exists {
		return made, taken
	}
	var data ImportedData
	err = t.assemble(ctx, thread.ID, func(key int64) (err error) {
		data, err = fill(ctx, key)
		return err
	}, func(tx db.Querier, key int64) error {
		if made, err = insertImported(ctx, tx, *thread, key, data, lease); errors.Is(err, pgx.ErrNoRows) {
			return taken
		}
		for _, run := range data.Runs {
			if err == nil {
				err = insertArchivedRun(ctx, tx, thread.ID, run)
			}
		}
		return err
	})
	return made, err
}

// check validates the thread, and gives its TTL the form in which it is stored.
func (a *ArchivedThread) check() error {
	if a.ID == uuid.Nil {
		return errors.New("thread_id: the UUID of all zeros names no thread")
	}
	if !slices.Contains([]string{execution.ThreadIdle, execution.ThreadInterrupted, execution.ThreadError}, a.Status) {
		return fmt.Errorf("status: expected idle, interrupted or error, got %.40q", a.Status)
	}
	if jsonx.IsNull(a.TTL) || string(a.TTL) == "{}" {
		return nil
	}
	var ttl TTLRequest
	if err := decode.JSON(a.TTL, &ttl); err != nil || ttl.Minutes == nil {
		return fmt.Errorf("ttl: %.100s is no TTL", a.TTL)
	}
	a.TTL = json.RawMessage(StoredTTL(ttl.Policy, *ttl.Minutes, ttl.RefreshOnActivity != nil && *ttl.RefreshOnActivity))
	return nil
}

func nullable(raw json.RawMessage) []byte {
	if jsonx.IsNull(raw) {
		return nil
	}
	return raw
}

// insertImported starts the TTL's clock anew, or a backup's threads would be swept as they arrive.
func insertImported(ctx context.Context, tx db.Querier, thread ArchivedThread, key int64, data ImportedData, lease time.Duration) (execution.Thread, error) {
	query := `
		INSERT INTO cairn.threads (thread_id, storage_key, epoch, settled_epoch, lease_until, status, resting_status, error,
			metadata, metadata_index, state, state_epoch, state_code, values_index, large_keys, ttl, expires_at, created_at, updated_at, state_updated_at,
			encryption_context, release)
		SELECT $1, $2, $3::bigint + ($4::interval > '0')::int, $3, now() + nullif($4, '0'), $5, $5, $6::json,
			$7, $8, $9, $10, $11, $12, $13, coalesce($14::jsonb, ` + defaultToKeep + `), ` + execution.ExpiryOf("coalesce($14::jsonb, default_ttl)") + `, $15, $16, $17, $18, nullif($19, '')
		FROM cairn.retention
		ON CONFLICT (thread_id) DO NOTHING RETURNING ` + execution.ThreadColumns
	stateEpoch := data.Epoch
	if !thread.StateIsCurrent {
		stateEpoch--
	}
	state, err := data.Rendered()
	if err != nil {
		return execution.Thread{}, err
	}
	small, large := execution.IndexValues(state)
	return db.One(ctx, tx, execution.ScanThread, query, thread.ID, key, data.Epoch, lease, thread.Status, db.Secret(nullable(thread.Error)),
		db.Metadata(keyring.Thread, thread.Metadata), db.DocumentIndex, []byte(data.State), stateEpoch, jsonx.CleanText(thread.StateCode),
		small, large, nullable(thread.TTL), thread.CreatedAt, thread.UpdatedAt, thread.StateUpdatedAt, keyring.ContextOf(ctx), execution.ReleaseOf(state))
}

// kwargs returns the run's kwargs in a form that is safe to store. A thread's graph is built
// with its last run's config, so that config must not name another user or another thread.
func (r ArchivedRun) kwargs(thread uuid.UUID, encryption keyring.Context) (json.RawMessage, error) {
	if !slices.Contains([]string{execution.RunSuccess, execution.RunError, execution.RunTimeout, execution.RunInterrupted}, r.Status) {
		return nil, fmt.Errorf("status: expected that of a run that has ended, got %.40q", r.Status)
	}
	var kwargs execution.Kwargs
	// encoding/json matches names in any case, and would take "Actor" for "actor".
	given := jsonx.Merge(r.Kwargs)
	maps.DeleteFunc(given, func(name string, _ json.RawMessage) bool { return strings.EqualFold(name, execution.ActorKwarg) })
	if err := json.Unmarshal(given.JSON(), &kwargs); err != nil {
		return nil, fmt.Errorf("kwargs: %w", err)
	}
	configurable := jsonx.Merge(kwargs.Configurable(), jsonx.Object{"thread_id": jsonx.Encode(thread), "run_id": jsonx.Encode(r.ID)})
	maps.DeleteFunc(configurable, func(name string, _ json.RawMessage) bool { return strings.HasPrefix(name, "langgraph_auth_") })
	kwargs.Config = jsonx.Merge(kwargs.Config, jsonx.Object{"configurable": configurable.JSON()})
	kwargs.Actor.Encryption = encryption
	return jsonx.Encode(kwargs), checkConfig(kwargs.Config)
}

func insertArchivedRun(ctx context.Context, tx db.Querier, thread uuid.UUID, run ArchivedRun) error {
	const query = `
		INSERT INTO cairn.runs (run_id, thread_id, assistant_id, status, metadata, kwargs, input_erased, multitask_strategy, attempt,
			cancel_reason, error, traceback, checkpoint_id, due_at, created_at, started_at, updated_at, release)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $14, $15, $16, $17) ON CONFLICT DO NOTHING`
	kwargs, err := run.kwargs(thread, keyring.ContextOf(ctx))
	if err != nil {
		return fault.New(fault.Invalid, "archive: run %s: %w", run.ID, err)
	}
	tag, err := tx.Exec(ctx, query, run.ID, thread, run.AssistantID, run.Status, db.Metadata(keyring.Run, run.Metadata), db.Secret(kwargs), run.InputErased,
		jsonx.CleanText(run.MultitaskStrategy), max(run.Attempt, 0), cleanOptional(run.CancelReason), db.Secret(nullable(run.Error)),
		db.Secret(nullable(jsonx.Encode(run.Traceback))), cleanOptional(run.CheckpointID), run.CreatedAt, run.StartedAt, run.UpdatedAt, cleanOptional(run.Release))
	if err == nil && tag.RowsAffected() == 0 {
		return fault.New(fault.Conflict, "archive: run %s already exists", run.ID)
	}
	return err
}
