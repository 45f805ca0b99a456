package resources

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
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
	"github.com/cairn-server/cairn/internal/listing"
)

const (
	copyTimeout = 10 * time.Minute
	// copyCleanup is when the records of a copy whose server died are deleted. It must exceed copyTimeout.
	copyCleanup = 15 * time.Minute
	copyTries   = 3
)

// newCopy is a new thread, claimed, whose stored state still names the original and is marked as out of date.
type newCopy struct {
	execution.Thread
	// StateHolds says that the stored state is right in all but the thread's id.
	StateHolds bool
}

// CopyRequest says what a copy is to be.
type CopyRequest struct {
	// Target is its id, which must be free, or uuid.Nil for a new one.
	Target uuid.UUID
	// Metadata is nil for the original's.
	Metadata   jsonx.Object
	LatestOnly bool
	// WithWorkInProgress is for the holder of the original's claim, who knows what it has committed.
	WithWorkInProgress bool
}

// original is a thread as it was when its copy began.
type original struct {
	execution.Thread
	RestingStatus string
	SettledEpoch  int64
}

// upTo returns the last epoch to copy. A run in progress is left out entirely.
func (o original) upTo() int64 {
	if o.Claimed || o.Status == execution.ThreadBusy {
		return o.SettledEpoch
	}
	return o.Epoch
}

// Copy makes a thread with the metadata, status, TTL and checkpoints of another, or makes nothing.
// It neither claims the original nor holds it up.
func (t *Threads) Copy(ctx context.Context, caller auth.Caller, id uuid.UUID, request CopyRequest) (execution.Thread, error) {
	made, err := t.copyRecords(ctx, caller, id, request, t.queue.Lease())
	if err != nil {
		return execution.Thread{}, err
	}
	err = t.editor.EditClaimed(caller, made.Thread, func(ctx context.Context, edit *Edit) (queue.Change, error) {
		if made.StateHolds {
			return edit.KeepStoredState(ctx)
		}
		return queue.Change{Rendering: edit.Render(ctx)}, nil
	})
	if err != nil {
		// The copy is whole all the same: until its state is stored, the graph is asked for it.
		slog.Warn("could not store the state of a thread's copy", "thread_id", made.ID, "error", err)
	}
	return t.Get(ctx, auth.System, made.ID)
}

func (t *Threads) copyRecords(ctx context.Context, caller auth.Caller, id uuid.UUID, request CopyRequest, lease time.Duration) (made newCopy, err error) {
	if request.Target != uuid.Nil {
		if _, err := t.Get(ctx, auth.System, request.Target); !fault.Is(err, fault.NotFound) {
			return newCopy{}, cmp.Or(err, fault.New(fault.Conflict, "thread %s already exists", request.Target))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, copyTimeout)
	defer cancel()
	c := listing.VisibleTo(caller.Threads()).And("thread_id = ?", id)
	query := `SELECT ` + execution.ThreadColumns + `, resting_status, settled_epoch FROM cairn.threads` + c.Where()
	for range copyTries {
		var source original
		if source, err = db.One(ctx, t.db, pgx.RowToStructByPos[original], query, c.Args...); err != nil {
			return newCopy{}, execution.OrNotFound(err, "thread", id)
		}
		if request.Metadata != nil {
			source.Metadata = request.Metadata
		}
		if request.WithWorkInProgress {
			source.SettledEpoch = source.Epoch
		}
		// A prune or a deletion since the row was read looks like damage.
		if made, err = t.copyOf(ctx, source, request, lease); !errors.Is(err, checkpoints.ErrDamaged) {
			break
		}
	}
	return made, err
}

func (t *Threads) copyOf(ctx context.Context, source original, request CopyRequest, lease time.Duration) (made newCopy, err error) {
	ctx = keyring.WithFallback(ctx, source.Encryption)
	id := cmp.Or(request.Target, uuid.Must(uuid.NewV7()))
	err = t.assemble(ctx, id, func(key int64) error {
		return t.saver.Copy(ctx, source.Key, key, source.upTo(), source.StateRef, request.LatestOnly)
	}, func(tx db.Querier, key int64) error {
		made, err = insertCopy(ctx, tx, source, id, key, lease)
		return err
	})
	return made, err
}

// insertCopy fails if the original is gone, because its records may then have been half deleted while they were read.
// The epoch starts above the original's present one, which a sweep may have written into the records.
func insertCopy(ctx context.Context, tx db.Querier, source original, id uuid.UUID, key int64, lease time.Duration) (newCopy, error) {
	config, err := configForCopy(ctx, tx, source.Thread)
	if err != nil {
		return newCopy{}, err
	}
	query := `
		WITH source AS (SELECT * FROM cairn.threads WHERE storage_key = $1)
		INSERT INTO cairn.threads (thread_id, storage_key, epoch, settled_epoch, lease_until, status, resting_status, error,
			metadata, metadata_index, state, state_code, values_index, large_keys, copied_config, encryption_context, release, ttl, expires_at)
		SELECT $2, $3, epoch + 1, epoch, now() + $4::interval, $5, $5, $6::json,
			$9, $10, $7, state_code, values_index, large_keys, $11::json, $12, release,
			coalesce(ttl, ` + defaultToKeep + `), ` + execution.ExpiryOf("coalesce(ttl, default_ttl)") + `
		FROM source, cairn.retention
		RETURNING ` + execution.ThreadColumns + `, (SELECT settled_epoch = $8 FROM source)`
	made, err := db.One(ctx, tx, pgx.RowToStructByPos[newCopy], query,
		source.Key, id, key, lease, source.RestingStatus, db.Secret(source.Error), []byte(source.StateRef), source.SettledEpoch,
		db.Metadata(keyring.Thread, source.Metadata), db.DocumentIndex, config, keyring.ContextOf(ctx))
	made.StateHolds = made.StateHolds && source.StateEpoch == source.upTo()
	return made, execution.OrNotFound(err, "thread", source.ID)
}

// abandonCopy has the records of a failed copy deleted soon. It allows a minute for a cancelled statement to end.
func (t *Threads) abandonCopy(ctx context.Context, id uuid.UUID, key int64) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	const query = `
		INSERT INTO cairn.deletions (storage_key, thread_id, due_at) VALUES ($1, $2, now() + interval '1 minute')
		ON CONFLICT (storage_key) DO UPDATE SET due_at = excluded.due_at`
	if _, err := t.db.Exec(ctx, query, key, id); err != nil {
		slog.Debug("left an unfinished copy for later", "error", err)
	}
}

// Assembling returns the ids of the copies and imports that have records and no row yet.
// They can be told from deleted threads and failed copies because their deletions are due much later.
func (t *Threads) Assembling(ctx context.Context) ([]uuid.UUID, error) {
	return db.All(ctx, t.db, pgx.RowTo[uuid.UUID], `SELECT thread_id FROM cairn.deletions WHERE due_at > now() + $1::interval`, copyCleanup-copyTimeout)
}

// assemble makes a thread whole or not at all: fill stores its records under a new key, and insert then makes its row.
// The key is first marked for deletion, and the commit that makes the thread lifts the mark. ctx must end within copyTimeout.
func (t *Threads) assemble(ctx context.Context, id uuid.UUID, fill func(key int64) error, insert func(tx db.Querier, key int64) error) error {
	const mark = `
		INSERT INTO cairn.deletions (storage_key, thread_id, due_at) VALUES (cairn.new_storage_key(), $1, now() + $2::interval)
		RETURNING storage_key, due_at`
	type marked struct {
		Key int64
		Due time.Time
	}
	target, err := db.One(ctx, t.db, pgx.RowToStructByPos[marked], mark, id, copyCleanup)
	if err != nil {
		return err
	}
	committing := false
	if err = fill(target.Key); err == nil {
		err = t.db.Tx(ctx, func(tx db.Querier) error {
			// A replica that has begun to delete the records has changed due_at, so this then matches nothing.
			tag, err := tx.Exec(ctx, `DELETE FROM cairn.deletions WHERE storage_key = $1 AND due_at = $2`, target.Key, target.Due)
			if err != nil {
				return err
			}
			if tag.RowsAffected() == 0 {
				return fault.New(fault.Unavailable, "storing thread %s took too long", id)
			}
			err = insert(tx, target.Key)
			committing = err == nil
			return err
		})
	}
	// A commit that returned an error may still have happened. The deletion is left alone then: it is gone if so, and due later if not.
	if err != nil && !committing {
		t.abandonCopy(ctx, id, target.Key)
	}
	return err
}
