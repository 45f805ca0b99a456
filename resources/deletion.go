package resources

import (
	"context"
	"strconv"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// Delete removes a thread and its runs, which ends any claim on it. It returns
// the storage key whose checkpoints and events are now due for deletion.
func (t *Threads) Delete(ctx context.Context, caller auth.Caller, id uuid.UUID) (int64, error) {
	keys, err := t.delete(ctx, listing.VisibleTo(caller.Threads()).And("thread_id = ?", id))
	if err == nil && len(keys) == 0 {
		err = orNotFound(pgx.ErrNoRows, "thread", id)
	}
	if err != nil {
		return 0, err
	}
	return keys[0], nil
}

// DeleteOfAssistant removes the threads whose metadata names the assistant.
func (t *Threads) DeleteOfAssistant(ctx context.Context, caller auth.Caller, assistant uuid.UUID) error {
	for {
		keys, err := t.delete(ctx, listing.VisibleTo(caller.Threads()).WithMetadata(jsonx.Object{"assistant_id": jsonx.Encode(assistant)}))
		if err != nil || len(keys) == 0 {
			return err
		}
	}
}

func (t *Threads) delete(ctx context.Context, c *listing.Conditions) (keys []int64, err error) {
	err = t.db.Tx(ctx, func(tx db.Querier) error {
		keys, err = deleteThreads(ctx, tx, c, false)
		return err
	})
	if len(keys) > 0 {
		t.notices.Send(TopicRuns, "")
	}
	return keys, err
}

// deleteThreads removes a bounded batch. The same commit records what is left to delete, so a crash cannot orphan it.
// The end of a stateless run spares what is still to reach its clients: its events and its webhook.
func deleteThreads(ctx context.Context, tx db.Querier, c *listing.Conditions, endOfStateless bool) ([]int64, error) {
	spare := strconv.FormatBool(endOfStateless)
	query := `
		WITH gone AS (
			DELETE FROM cairn.threads WHERE thread_id = ANY (ARRAY(SELECT thread_id FROM cairn.threads` + c.Where() + ` LIMIT 200 FOR UPDATE))
			RETURNING thread_id, storage_key
		), forgotten AS (
			DELETE FROM cairn.idempotency_keys WHERE thread_id = ANY (ARRAY(SELECT thread_id FROM gone)) AND run IS NULL
		), unsent AS (
			DELETE FROM cairn.webhook_deliveries WHERE NOT ` + spare + ` AND thread_id = ANY (ARRAY(SELECT thread_id FROM gone))
		)
		INSERT INTO cairn.deletions (storage_key, thread_id, keep_events)
		SELECT storage_key, thread_id, ` + spare + ` FROM gone RETURNING storage_key`
	return db.All(ctx, tx, pgx.RowTo[int64], query, c.Args...)
}

// Deletion is what a deleted thread left behind.
type Deletion struct {
	Key int64
	// KeepEvents lets a stateless run's events expire instead, because its clients may still be reading them.
	KeepEvents bool
}

// DueDeletions returns a batch of those that are still to be done. Other
// replicas leave them alone for a while, and take them if this one dies.
func (t *Threads) DueDeletions(ctx context.Context) ([]Deletion, error) {
	const query = `
		UPDATE cairn.deletions SET due_at = now() + interval '15 seconds'
		WHERE storage_key IN (SELECT storage_key FROM cairn.deletions WHERE due_at <= now() ORDER BY due_at LIMIT 200 FOR UPDATE SKIP LOCKED)
		RETURNING storage_key, keep_events`
	return db.All(ctx, t.db, pgx.RowToStructByPos[Deletion], query)
}

// Deleted records that nothing is left under the keys.
func (t *Threads) Deleted(ctx context.Context, keys []int64) error {
	const query = `
		WITH unwatched AS (DELETE FROM cairn.watchers WHERE storage_key = ANY($1))
		DELETE FROM cairn.deletions WHERE storage_key = ANY($1)`
	_, err := t.db.Exec(ctx, query, keys)
	return err
}
