package resources

import (
	"context"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/internal/loop"
)

// Delete removes a thread, its runs and all that it stored, and so ends any claim on it. What a failure leaves is deleted in the background.
func (t *Threads) Delete(ctx context.Context, caller auth.Caller, id uuid.UUID) error {
	deleted, err := t.DeleteWhere(ctx, listing.VisibleTo(caller.Threads()).And("thread_id = ?", id))
	if err == nil && deleted == 0 {
		return execution.OrNotFound(pgx.ErrNoRows, "thread", id)
	}
	return err
}

// DeleteWhere is Delete for one batch of the threads that meet the conditions. It returns how many it deleted.
func (t *Threads) DeleteWhere(ctx context.Context, c *listing.Conditions) (int, error) {
	keys, err := t.deleteRows(ctx, c)
	if err != nil || len(keys) == 0 {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	due := make([]deletion, len(keys))
	for i, key := range keys {
		due[i].Key = key
	}
	if err := t.purge(ctx, due); err != nil {
		slog.Debug("left deleted threads' checkpoints for later", "threads", len(keys), "error", err)
	}
	return len(keys), nil
}

// deleteOfAssistant removes the threads whose metadata names the assistant.
func (t *Threads) deleteOfAssistant(ctx context.Context, caller auth.Caller, assistant uuid.UUID) error {
	defer t.WakePurge()
	for {
		keys, err := t.deleteRows(ctx, listing.VisibleTo(caller.Threads()).WithMetadata(jsonx.Object{"assistant_id": jsonx.Encode(assistant)}))
		if err != nil || len(keys) == 0 {
			return err
		}
	}
}

func (t *Threads) deleteRows(ctx context.Context, c *listing.Conditions) (keys []int64, err error) {
	err = t.db.Tx(ctx, func(tx db.Querier) error {
		keys, err = queue.DeleteThreads(ctx, tx, c, false)
		return err
	})
	if len(keys) > 0 {
		t.notices.Send(queue.TopicRuns, "")
	}
	return keys, err
}

// deletion is what a deleted thread left behind.
type deletion struct {
	Key int64
	// KeepEvents lets a stateless run's events expire instead, because its clients may still be reading them.
	KeepEvents bool
}

// RunPurge removes what deleted threads have left, until ctx ends.
func (t *Threads) RunPurge(ctx context.Context) {
	loop.Every(ctx, time.Second, t.purgeWanted, "delete checkpoints", db.WithTimeout(loop.BatchTimeout, func(ctx context.Context) error {
		more, err := t.purgeBatch(ctx)
		if more && err == nil {
			t.WakePurge()
		}
		return err
	}))
}

// WakePurge tells RunPurge that a thread has been deleted.
func (t *Threads) WakePurge() { t.purgeWanted.Raise() }

// PurgeAll removes all that deleted threads have left. It is for a command that cannot count on a running server.
func (t *Threads) PurgeAll(ctx context.Context) error {
	for {
		if more, err := t.purgeBatch(ctx); err != nil || !more {
			return err
		}
	}
}

// purgeBatch takes a batch of the deletions that are due. Other replicas leave those alone for a while, and take them if this one dies.
func (t *Threads) purgeBatch(ctx context.Context) (more bool, err error) {
	const query = `
		UPDATE cairn.deletions SET due_at = now() + interval '15 seconds'
		WHERE storage_key IN (SELECT storage_key FROM cairn.deletions WHERE due_at <= now() ORDER BY due_at LIMIT 200 FOR UPDATE SKIP LOCKED)
		RETURNING storage_key, keep_events`
	due, err := db.All(ctx, t.db, pgx.RowToStructByPos[deletion], query)
	if err != nil || len(due) == 0 {
		return false, err
	}
	return true, t.purge(ctx, due)
}

func (t *Threads) purge(ctx context.Context, due []deletion) error {
	var keys, withEvents []int64
	for _, deleted := range due {
		keys = append(keys, deleted.Key)
		if !deleted.KeepEvents {
			withEvents = append(withEvents, deleted.Key)
		}
	}
	if err := t.saver.Delete(ctx, keys); err != nil {
		return err
	}
	if len(withEvents) > 0 {
		if err := t.events.Delete(ctx, withEvents); err != nil {
			return err
		}
	}
	const query = `
		WITH unwatched AS (DELETE FROM cairn.watchers WHERE storage_key = ANY($1))
		DELETE FROM cairn.deletions WHERE storage_key = ANY($1)`
	_, err := t.db.Exec(ctx, query, keys)
	return err
}
