package resources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// The statuses of a thread.
const (
	threadIdle        = "idle"
	threadBusy        = "busy"
	threadInterrupted = "interrupted"
	threadError       = "error"
)

// Thread is a row of the threads table.
type Thread struct {
	ID uuid.UUID
	// Key names the thread's checkpoints and events.
	Key, Epoch int64
	Claimed    bool
	Status     string
	Error      []byte
	Metadata   jsonx.Object
	StateRef   checkpoints.StateRef
	StateEpoch int64
	StateCode  string

	CreatedAt, UpdatedAt, StateUpdatedAt time.Time
}

const threadColumns = `thread_id, storage_key, epoch, lease_until IS NOT NULL, status, error::text AS secret_error, metadata,
	state, state_epoch, state_code, created_at, updated_at, state_updated_at`

var scanThread = pgx.RowToStructByPos[Thread]

// Object is the thread as clients see it.
func (t Thread) Object(state State) jsonx.Object {
	return jsonx.Object{
		"thread_id": jsonx.Encode(t.ID), "status": jsonx.Encode(t.Status), "error": t.Error,
		"metadata": t.Metadata.JSON(), "config": json.RawMessage("{}"), "context": json.RawMessage("{}"),
		"values": state.Values, "interrupts": state.interruptsByTask(),
		"created_at": jsonx.Time(t.CreatedAt), "updated_at": jsonx.Time(t.UpdatedAt), "state_updated_at": jsonx.Time(t.StateUpdatedAt),
	}
}

// GraphID names the graph that reads the thread's state, or is "".
func (t Thread) GraphID() string { return t.Metadata.Text("graph_id") }

// StateIsCurrent reports whether nothing has claimed the thread since its state was stored.
func (t Thread) StateIsCurrent() bool { return t.StateEpoch == t.Epoch }

// Threads keeps threads.
type Threads struct {
	db      *db.DB
	notices *db.Notices
	saver   checkpoints.Saver
}

// NewThreads returns threads whose rendered state is in saver.
func NewThreads(database *db.DB, notices *db.Notices, saver checkpoints.Saver) *Threads {
	return &Threads{db: database, notices: notices, saver: saver}
}

// Get returns the row alone.
func (t *Threads) Get(ctx context.Context, caller auth.Caller, id uuid.UUID) (Thread, error) {
	return getThread(ctx, t.db, caller, id, "")
}

// lockThread comes first in every transaction that changes a thread or its runs, which keeps them in one order.
func lockThread(ctx context.Context, tx db.Querier, caller auth.Caller, id uuid.UUID) (Thread, error) {
	return getThread(ctx, tx, caller, id, " FOR NO KEY UPDATE")
}

func getThread(ctx context.Context, q db.Querier, caller auth.Caller, id uuid.UUID, lock string) (Thread, error) {
	c := listing.VisibleTo(caller.Threads()).And("thread_id = ?", id)
	thread, err := db.One(ctx, q, scanThread, `SELECT `+threadColumns+` FROM cairn.threads`+c.Where()+lock, c.Args...)
	return thread, orNotFound(err, "thread", id)
}

// StoredState returns the state as of the thread's last run or update.
func (t *Threads) StoredState(ctx context.Context, thread Thread) (State, error) {
	state, err := t.storedState(ctx, auth.System, thread)
	if errors.Is(err, errThreadGone) {
		return State{}, nil
	}
	return state, err
}

// errThreadGone means that a thread has been deleted, or hidden from the caller, since its row was read.
var errThreadGone = errors.New("the thread is gone")

func (t *Threads) storedState(ctx context.Context, caller auth.Caller, thread Thread) (State, error) {
	for thread.StateRef != nil {
		document, err := t.saver.Reader(thread.Key).State(ctx, thread.StateRef)
		if !errors.Is(err, checkpoints.ErrDamaged) {
			return stateOf(document), err
		}
		// A prune or a deletion since the row was read is no damage.
		now, again := t.Get(ctx, caller, thread.ID)
		switch {
		case fault.Is(again, fault.NotFound), again == nil && now.Key != thread.Key:
			return State{}, errThreadGone
		case again != nil || string(now.StateRef) == string(thread.StateRef):
			return State{}, fmt.Errorf("read thread %s: %w", thread.ID, err)
		}
		thread = now
	}
	return State{}, nil
}

// NewThread is a request to create one.
type NewThread struct {
	ID       *uuid.UUID   `json:"thread_id"`
	Metadata jsonx.Object `json:"metadata"`
	IfExists string       `json:"if_exists" default:"raise" enums:"raise,do_nothing"`
	TTL      *TTLRequest  `json:"ttl"`
	Once     *Idempotency `json:"-"`
}

// Check implements decode.Checker.
func (n *NewThread) Check() error {
	if n.ID != nil && *n.ID == uuid.Nil {
		return errors.New("thread_id: the UUID of all zeros names no thread")
	}
	return nil
}

// Create reports whether it made the thread or found it. With a lease, a thread that it made is claimed.
func (t *Threads) Create(ctx context.Context, caller auth.Caller, request NewThread, lease time.Duration) (thread Thread, made bool, err error) {
	id := uuid.Must(uuid.NewV7())
	if request.ID != nil {
		id = *request.ID
	}
	if request.ID == nil && request.Once == nil && request.TTL == nil && lease == 0 {
		// One statement will do. A thread that has the new id is from a try whose answer was lost.
		if thread, made, err = insertThread(ctx, t.db, id, request.Metadata, 0); err == nil && !made {
			thread, err = getThread(ctx, t.db, auth.System, id, "")
		}
		return thread, err == nil, err
	}
	err = t.db.Tx(ctx, func(tx db.Querier) error {
		earlier, err := request.Once.claim(ctx, tx, id, nil)
		if err != nil {
			return err
		}
		if made = false; earlier != nil {
			thread, err = getThread(ctx, tx, caller, earlier.ThreadID, "")
			return err
		}
		if thread, made, err = insertThread(ctx, tx, id, request.Metadata, lease); err != nil {
			return err
		}
		if made {
			return setTTL(ctx, tx, id, request.TTL)
		}
		if request.IfExists == "do_nothing" {
			if thread, err = getThread(ctx, tx, caller, id, ""); !fault.Is(err, fault.NotFound) {
				return err
			}
		}
		return fault.New(fault.Conflict, "thread_id: thread %s already exists", id)
	})
	return thread, made, err
}

// insertThread gives the thread the default TTL. Without the LIMIT it is taken to insert many, and planned anew each time.
func insertThread(ctx context.Context, tx db.Querier, id uuid.UUID, metadata jsonx.Object, lease time.Duration) (Thread, bool, error) {
	query := `
		INSERT INTO cairn.threads (thread_id, metadata, metadata_index, epoch, lease_until, ttl, expires_at)
		SELECT $1, $2, $3, ($4::interval > '0')::int, now() + nullif($4, '0'), ` + defaultToKeep + `, ` + expiryOf("default_ttl") + `
		FROM (SELECT default_ttl FROM cairn.retention LIMIT 1) retention
		ON CONFLICT (thread_id) DO NOTHING RETURNING ` + threadColumns
	thread, err := db.One(ctx, tx, scanThread, query, id, listing.Stored(metadata), listing.Indexed(metadata), lease)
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

// Update applies a patch.
func (t *Threads) Update(ctx context.Context, caller auth.Caller, id uuid.UUID, patch ThreadPatch) (updated Thread, err error) {
	// Another graph would render another state.
	const query = `
		UPDATE cairn.threads SET metadata = $2, metadata_index = $3, updated_at = now(),
			state_code = CASE WHEN metadata_index->'graph_id' = $3::jsonb->'graph_id' OR state_code = '` + PlainJSON + `' THEN state_code ELSE '' END
		WHERE thread_id = $1 RETURNING ` + threadColumns
	err = t.db.Tx(ctx, func(tx db.Querier) error {
		thread, err := lockThread(ctx, tx, caller, id)
		if err != nil {
			return err
		}
		metadata := jsonx.Merge(thread.Metadata, patch.Metadata)
		if updated, err = db.One(ctx, tx, scanThread, query, id, listing.Stored(metadata), listing.Indexed(metadata)); err != nil {
			return err
		}
		return setTTL(ctx, tx, id, patch.TTL)
	})
	return updated, err
}
