package resources

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

const (
	copyPatience = 10 * time.Minute
	// copyCleanup is when the records of a copy whose server died are deleted. It must exceed copyPatience.
	copyCleanup = 15 * time.Minute
	copyTries   = 3
)

// Copy is a new thread, claimed, whose stored state still names the original and is marked as out of date.
type Copy struct {
	Thread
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
	Thread
	RestingStatus string
	SettledEpoch  int64
}

// upTo is the last epoch to copy. Work in progress is left out whole.
func (o original) upTo() int64 {
	if o.Claimed || o.Status == threadBusy {
		return o.SettledEpoch
	}
	return o.Epoch
}

// Copy makes a thread with the metadata, status, TTL and checkpoints of another, which it neither claims nor holds up.
func (t *Threads) Copy(ctx context.Context, caller auth.Caller, id uuid.UUID, request CopyRequest, lease time.Duration) (made Copy, err error) {
	if request.Target != uuid.Nil {
		if _, err := t.Get(ctx, auth.System, request.Target); !fault.Is(err, fault.NotFound) {
			return Copy{}, cmp.Or(err, fault.New(fault.Conflict, "thread %s already exists", request.Target))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, copyPatience)
	defer cancel()
	c := listing.VisibleTo(caller.Threads()).And("thread_id = ?", id)
	query := `SELECT ` + threadColumns + `, resting_status, settled_epoch FROM cairn.threads` + c.Where()
	for range copyTries {
		var source original
		if source, err = db.One(ctx, t.db, pgx.RowToStructByPos[original], query, c.Args...); err != nil {
			return Copy{}, orNotFound(err, "thread", id)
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

func (t *Threads) copyOf(ctx context.Context, source original, request CopyRequest, lease time.Duration) (made Copy, err error) {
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
func insertCopy(ctx context.Context, tx db.Querier, source original, id uuid.UUID, key int64, lease time.Duration) (Copy, error) {
	config, err := configForCopy(ctx, tx, source.Thread)
	if err != nil {
		return Copy{}, err
	}
	query := `
		WITH source AS (SELECT * FROM cairn.threads WHERE storage_key = $1)
		INSERT INTO cairn.threads (thread_id, storage_key, epoch, settled_epoch, lease_until, status, resting_status, error,
			metadata, metadata_index, state, state_code, values_index, large_keys, copied_config, ttl, expires_at)
		SELECT $2, $3, epoch + 1, epoch, now() + $4::interval, $5, $5, $6::json,
			$9, $10, $7, state_code, values_index, large_keys, $11::json,
			coalesce(ttl, ` + defaultToKeep + `), ` + expiryOf("coalesce(ttl, default_ttl)") + `
		FROM source, cairn.retention
		RETURNING ` + threadColumns + `, (SELECT settled_epoch = $8 FROM source)`
	made, err := db.One(ctx, tx, pgx.RowToStructByPos[Copy], query,
		source.Key, id, key, lease, source.RestingStatus, db.Secret(source.Error), []byte(source.StateRef), source.SettledEpoch,
		listing.Stored(source.Metadata), listing.Indexed(source.Metadata), config)
	made.StateHolds = made.StateHolds && source.StateEpoch == source.upTo()
	return made, orNotFound(err, "thread", source.ID)
}

// abandonCopy brings the deletion forward, but leaves time for a cancelled statement to end.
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

// InThread returns the state with its checkpoints' coordinates naming another thread.
func (s State) InThread(id uuid.UUID) State {
	if s.Rest == nil {
		return s
	}
	rename := func(holder jsonx.Object, fields ...string) {
		for _, field := range fields {
			if coordinates := jsonx.Members(holder[field]); coordinates["thread_id"] != nil {
				coordinates["thread_id"] = jsonx.Encode(id)
				holder[field] = coordinates.JSON()
			}
		}
	}
	rest := jsonx.Members(s.Rest)
	rename(rest, "checkpoint", "parent_checkpoint")
	var tasks []json.RawMessage
	_ = json.Unmarshal(rest["tasks"], &tasks)
	for i := range tasks {
		task := jsonx.Members(tasks[i])
		rename(task, "checkpoint")
		tasks[i] = task.JSON()
	}
	rest["tasks"] = jsonx.Array(tasks)
	return State{Values: s.Values, Rest: rest.JSON()}
}
