package resources

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/loop"
)

// Threads keeps threads.
type Threads struct {
	db      *db.DB
	notices *db.Notices
	graphs  *queue.Graphs
	queue   *queue.Queue
	saver   checkpoints.Saver
	events  *events.Hub
	states  *States
	editor  *Editor
	// purgeWanted is raised when deleted threads have left checkpoints or events behind.
	purgeWanted loop.Signal
}

// ThreadWithState is a thread's row with the state that its last run or update left.
type ThreadWithState struct {
	execution.Thread
	State engines.State
}

// WithState adds its state to a thread's row.
func (t *Threads) WithState(ctx context.Context, thread execution.Thread) (ThreadWithState, error) {
	state, err := t.states.Last(ctx, thread)
	return ThreadWithState{thread, state}, err
}

// Get returns the row alone.
func (t *Threads) Get(ctx context.Context, caller auth.Caller, id uuid.UUID) (execution.Thread, error) {
	return execution.GetThread(ctx, t.db, caller, id)
}

// NewThread is a request to create one.
type NewThread struct {
	ID       *uuid.UUID         `json:"thread_id"`
	Metadata jsonx.Object       `json:"metadata"`
	IfExists string             `json:"if_exists" default:"raise" enums:"raise,do_nothing"`
	TTL      *TTLRequest        `json:"ttl"`
	Once     *queue.Idempotency `json:"-"`
}

// Check implements decode.Checker.
func (n *NewThread) Check() error {
	if n.ID != nil && *n.ID == uuid.Nil {
		return errors.New("thread_id: the UUID of all zeros names no thread")
	}
	return nil
}

// Insert is Create without a state. It reports whether it made the thread or found it. With a lease, a thread that it made is claimed.
func (t *Threads) Insert(ctx context.Context, caller auth.Caller, request NewThread, lease time.Duration) (thread execution.Thread, made bool, err error) {
	id := uuid.Must(uuid.NewV7())
	if request.ID != nil {
		id = *request.ID
	}
	if request.ID == nil && request.Once == nil && request.TTL == nil && lease == 0 {
		// One statement is enough. If a thread has the new id already, it is from an earlier try whose answer was lost.
		if thread, made, err = insertThread(ctx, t.db, id, request.Metadata, 0); err == nil && !made {
			thread, err = execution.GetThread(ctx, t.db, auth.System, id)
		}
		return thread, err == nil, err
	}
	transact := t.db.Tx
	// A second try that found the first one's thread would not know that it holds its claim.
	if request.Once != nil && lease == 0 {
		transact = t.db.IdempotentTx
	}
	err = transact(ctx, func(tx db.Querier) error {
		earlier, err := request.Once.Take(ctx, tx, id, nil)
		if err != nil {
			return err
		}
		made = false
		if earlier != nil {
			thread, err = execution.GetThread(ctx, tx, caller, earlier.ThreadID)
			return err
		}
		if thread, made, err = insertThread(ctx, tx, id, request.Metadata, lease); err != nil {
			return err
		}
		if made {
			return setTTL(ctx, tx, id, request.TTL)
		}
		if request.IfExists == "do_nothing" {
			if thread, err = execution.GetThread(ctx, tx, caller, id); !fault.Is(err, fault.NotFound) {
				return err
			}
		}
		return fault.New(fault.Conflict, "thread_id: thread %s already exists", id)
	})
	return thread, made, err
}

// insertThread gives the thread the default TTL. Without the LIMIT, PostgreSQL expects many rows and plans the statement anew each time.
func insertThread(ctx context.Context, tx db.Querier, id uuid.UUID, metadata jsonx.Object, lease time.Duration) (execution.Thread, bool, error) {
	query := `
		INSERT INTO cairn.threads (thread_id, metadata, metadata_index, encryption_context, epoch, lease_until, ttl, expires_at)
		SELECT $1, $2, $3, $5, ($4::interval > '0')::int, now() + nullif($4, '0'), ` + defaultToKeep + `, ` + execution.ExpiryOf("default_ttl") + `
		FROM (SELECT default_ttl FROM cairn.retention LIMIT 1) retention
		ON CONFLICT (thread_id) DO NOTHING RETURNING ` + execution.ThreadColumns
	thread, err := db.One(ctx, tx, execution.ScanThread, query, id, db.Metadata(keyring.Thread, metadata), db.DocumentIndex, lease, keyring.ContextOf(ctx))
	if errors.Is(err, pgx.ErrNoRows) {
		return thread, false, nil
	}
	return thread, err == nil, err
}

// ThreadPatch changes what it names. Metadata is merged by top-level key.
type ThreadPatch struct {
	// Metadata is merged by top-level key.
	Metadata jsonx.Object `json:"metadata"`
	TTL      *TTLRequest  `json:"ttl"`
}

// Patch is Update for a caller who needs no state, and so works even if that cannot be read.
func (t *Threads) Patch(ctx context.Context, caller auth.Caller, id uuid.UUID, patch ThreadPatch) (updated execution.Thread, err error) {
	// A patch that names another graph clears state_code, so that the stored state is rendered again.
	const query = `
		UPDATE cairn.threads SET metadata = $2, metadata_index = $3, encryption_context = $4, updated_at = now(),
			state_code = CASE WHEN metadata_index->'graph_id' = $3::jsonb->'graph_id' OR state_code = '` + plain.Type + `' THEN state_code ELSE '' END
		WHERE thread_id = $1 RETURNING ` + execution.ThreadColumns
	err = t.db.Tx(ctx, func(tx db.Querier) error {
		thread, err := execution.LockThread(ctx, tx, caller, id)
		if err != nil {
			return err
		}
		ctx := keyring.WithFallback(ctx, thread.Encryption)
		metadata := jsonx.Merge(thread.Metadata, patch.Metadata)
		if updated, err = db.One(ctx, tx, execution.ScanThread, query, id, db.Metadata(keyring.Thread, metadata), db.DocumentIndex, keyring.ContextOf(ctx)); err != nil {
			return err
		}
		return setTTL(ctx, tx, id, patch.TTL)
	})
	return updated, err
}

// Create makes a thread and seeds it with supersteps, or makes nothing.
func (t *Threads) Create(ctx context.Context, caller auth.Caller, request NewThread, supersteps [][]engines.Update) (execution.Thread, error) {
	if len(supersteps) == 0 {
		thread, _, err := t.Insert(ctx, caller, request, 0)
		return thread, err
	}
	graphID := request.Metadata.Text("graph_id")
	if graphID == "" {
		return execution.Thread{}, fault.New(fault.Invalid, "supersteps: they need a graph, named by metadata.graph_id")
	}
	if err := t.graphs.RequireLocal(graphID); err != nil {
		kind, _ := fault.Of(err)
		return execution.Thread{}, fault.New(kind, "metadata.graph_id: %w", err)
	}
	thread, made, err := t.Insert(ctx, caller, request, t.queue.Lease())
	if err != nil || !made {
		return thread, err
	}

	seed := StateUpdate{Supersteps: supersteps, Field: "supersteps", IfCheckpointID: new("")}
	var route queue.Route
	var refused error
	err = t.editor.EditClaimed(caller, thread, func(ctx context.Context, edit *Edit) (change queue.Change, _ error) {
		if route, refused = t.states.routeOf(ctx, thread); route.Release != "" {
			return Untouched, nil
		}
		if refused == nil {
			_, change, refused = t.states.apply(ctx, edit, seed.At, seed.Supersteps, seed.Field)
		}
		if refused != nil {
			// It is deleted while it is still claimed, so that no run can have started on it.
			return change, errors.Join(refused, t.Delete(context.WithoutCancel(ctx), auth.System, thread.ID))
		}
		return change, nil
	})
	if err == nil && route.Release != "" {
		err = t.seedElsewhere(context.WithoutCancel(ctx), caller, thread.ID, seed)
	}
	if err := cmp.Or(refused, err); err != nil {
		return execution.Thread{}, err
	}
	return t.Get(ctx, auth.System, thread.ID)
}

// seedElsewhere has another release seed a new thread. That needs the claim, so other work may come first, and is then kept.
func (t *Threads) seedElsewhere(ctx context.Context, caller auth.Caller, id uuid.UUID, seed StateUpdate) error {
	_, err := t.states.Update(ctx, auth.SystemFor(caller.Identity, caller.Actor), id, seed)
	if err == nil || fault.Is(err, fault.Conflict) {
		return err
	}
	return errors.Join(err, t.Delete(ctx, auth.System, id))
}

// Update applies a patch. It reads the state first, so that an error means that nothing has changed.
func (t *Threads) Update(ctx context.Context, caller auth.Caller, id uuid.UUID, patch ThreadPatch) (ThreadWithState, error) {
	before, err := t.Get(ctx, caller, id)
	if err != nil {
		return ThreadWithState{}, err
	}
	state, err := t.states.Last(ctx, before)
	if err != nil {
		return ThreadWithState{}, err
	}
	updated, err := t.Patch(ctx, caller, id, patch)
	if err != nil {
		return ThreadWithState{}, err
	}
	if !bytes.Equal(updated.StateRef, before.StateRef) || updated.GraphID() != before.GraphID() {
		// If the newer state cannot be read, the one from a moment ago will do.
		if newer, err := t.states.Last(ctx, updated); err == nil {
			state = newer
		}
	}
	return ThreadWithState{updated, state}, nil
}

// After returns the next threads in the order of their storage keys, which is that of their making.
func (t *Threads) After(ctx context.Context, key int64, limit int) ([]execution.Thread, error) {
	return db.All(ctx, t.db, execution.ScanThread, `SELECT `+execution.ThreadColumns+` FROM cairn.threads WHERE storage_key > $1 ORDER BY storage_key LIMIT $2`, key, limit)
}

// Storage measures what a thread's checkpoints take.
func (t *Threads) Storage(ctx context.Context, thread execution.Thread) (checkpoints.Usage, error) {
	return t.saver.Usage(ctx, thread.Key)
}
