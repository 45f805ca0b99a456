// Package execution has what its subpackages share with resources: the rows of a thread and of a run,
// the claim on a thread, and the Host through which an engine reaches a thread.
//
// Below it, queue decides who works on a thread, runner executes runs, events carries what they emit,
// and feed delivers that to clients.
package execution

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/listing"
)

// The statuses of a thread.
const (
	ThreadIdle        = "idle"
	ThreadBusy        = "busy"
	ThreadInterrupted = "interrupted"
	ThreadError       = "error"
)

// Thread is a row of the threads table.
type Thread struct {
	ID uuid.UUID
	// Key names the thread's checkpoints and events. Epoch rises with every claim.
	Key, Epoch int64
	Claimed    bool
	Status     string
	Error      []byte
	Metadata   jsonx.Object
	// Encryption is the context for a write that has none of its own.
	Encryption keyring.Context
	// StateRef is the stored state. StateEpoch is the claim that stored it, and StateCode the code that rendered it.
	StateRef   checkpoints.StateRef
	StateEpoch int64
	StateCode  string
	// Release is the one that last worked on the thread, or "" if that is not known.
	Release string

	CreatedAt, UpdatedAt, StateUpdatedAt time.Time
}

// ThreadColumns selects the fields of a Thread, in their order.
const ThreadColumns = `thread_id, storage_key, epoch, lease_until IS NOT NULL, status, error::text AS secret_error,
	metadata AS document_metadata, encryption_context, state, state_epoch, state_code, coalesce(release, ''), created_at, updated_at, state_updated_at`

// ScanThread reads ThreadColumns.
var ScanThread = pgx.RowToStructByPos[Thread]

// GraphID names the graph that reads the thread's state, or is "".
func (t Thread) GraphID() string { return t.Metadata.Text("graph_id") }

// ActorFor returns the actor of a caller's work on the thread.
func (t Thread) ActorFor(caller auth.Caller) auth.Actor {
	actor := caller.Actor.On(t.Metadata)
	actor.Encryption = cmp.Or(actor.Encryption, t.Encryption)
	return actor
}

// StateIsCurrent reports whether nothing has claimed the thread since its state was stored.
func (t Thread) StateIsCurrent() bool { return t.StateEpoch == t.Epoch }

// Busy reports whether the thread has a run that has yet to end.
func (t Thread) Busy() bool { return t.Status == ThreadBusy }

// IsPlain reports whether the thread's checkpoints were put as plain JSON.
func (t Thread) IsPlain() bool { return t.StateCode == plain.Type }

// GetThread reads a thread that the caller may see.
func GetThread(ctx context.Context, q db.Querier, caller auth.Caller, id uuid.UUID) (Thread, error) {
	return getThread(ctx, q, caller, id, "")
}

// LockThread comes first in every transaction that changes a thread or its runs. One order of locks means no deadlocks.
func LockThread(ctx context.Context, tx db.Querier, caller auth.Caller, id uuid.UUID) (Thread, error) {
	return getThread(ctx, tx, caller, id, " FOR NO KEY UPDATE")
}

func getThread(ctx context.Context, q db.Querier, caller auth.Caller, id uuid.UUID, lock string) (Thread, error) {
	c := listing.VisibleTo(caller.Threads()).And("thread_id = ?", id)
	thread, err := db.One(ctx, q, ScanThread, `SELECT `+ThreadColumns+` FROM cairn.threads`+c.Where()+lock, c.Args...)
	return thread, OrNotFound(err, "thread", id)
}

// OrNotFound turns pgx.ErrNoRows into a fault that names what was looked for.
func OrNotFound(err error, resource string, id any) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return fault.New(fault.NotFound, "%s %v not found", resource, id)
	}
	return err
}

// Claim is the sole right to change a thread's checkpoints, for as long as its epoch is the thread's.
type Claim struct {
	ThreadID   uuid.UUID
	Key, Epoch int64
	// StateRef is the thread's stored state when it was claimed.
	StateRef checkpoints.StateRef
}

// Claim returns the claim on a thread that was read as it was claimed.
func (t Thread) Claim() Claim { return Claim{t.ID, t.Key, t.Epoch, t.StateRef} }

// Check returns checkpoints.ErrFenced if the thread has been claimed again or deleted. It is a store.Fence.
func (c Claim) Check(ctx context.Context, q db.Querier) error {
	const query = `SELECT EXISTS (SELECT FROM cairn.threads WHERE storage_key = $1 AND epoch = $2)`
	held, err := db.One(ctx, q, pgx.RowTo[bool], query, c.Key, c.Epoch)
	if err == nil && !held {
		return checkpoints.ErrFenced
	}
	return err
}

// What a client is told if a thread's row is older than its checkpoints, as after PostgreSQL was restored from a backup.
const (
	ErasedAdvice   = "the thread's checkpoints have been deleted; if it has come back with a backup of PostgreSQL, delete it again"
	OutdatedAdvice = "the thread has newer checkpoints than PostgreSQL knew of, as after a restore; read its state again before you go on"
)

// ExpiryOf is when the TTL in the SQL expression ttl runs out, if its clock starts now.
func ExpiryOf(ttl string) string {
	return `now() + (` + ttl + `->>'ttl_minutes')::float8 * interval '1 minute'`
}

// EffectiveTTL is the SQL for the TTL that applies to thread t. A default that prunes is looked up each time,
// whereas one that deletes became the thread's own when it was created.
const EffectiveTTL = `coalesce(t.ttl, (SELECT default_ttl FROM cairn.retention WHERE default_ttl->>'strategy' = 'keep_latest'))`
