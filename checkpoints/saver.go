// Package checkpoints stores threads' checkpoints as deltas, and verifies on every
// read that they are intact.
//
// The rest of Cairn uses a Saver. The one that New returns turns checkpoints into records and keeps
// them in a Backend, which the packages postgres and mongo implement.
//
// A record holds a checkpoint, a task's writes, a large value or a ledger. Records are numbered by
// a sequence, and each is sealed: compressed, encrypted if there is a key, and hashed. A ledger
// lists the records before it, so that a missing one is noticed too.
//
// A thread is written under a Claim, whose epoch fences out earlier writers. A sweep is a prune or
// a rollback, which removes records. A record that a sweep removes but a DeltaChannel still needs
// is retired instead, and hidden from reads. The head is the checkpoint that a run continues from.
package checkpoints

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/fault"
)

// ErrFenced means that the thread was claimed anew or deleted: the writer must stop.
var ErrFenced = errors.New("the claim on the thread has ended")

// ErrDamaged is wrapped by every error about stored data that is altered or missing.
var ErrDamaged = errors.New("stored state is damaged")

// Saver is what the rest of Cairn needs of checkpoint storage. A thread is
// named by its storage key.
type Saver interface {
	Capabilities() Capabilities
	// Reachable returns an error while the backend is known to be down. It does not wait.
	Reachable() error
	// Reader reads what is committed.
	Reader(thread int64) Reader
	// Writer starts writing under a claim. A claim can have only one writer: a second is refused,
	// or its commits fail. Close the writer when the claim ends.
	Writer(ctx context.Context, claim Claim) (Writer, error)
	// Delete removes all that a deleted thread stored. It is safe to repeat.
	Delete(ctx context.Context, threads []int64) error
	// Copy fills the unused key to with the records of from, up to and including epoch. With
	// latestOnly it copies only what the newest root checkpoint needs. state stays valid in the
	// copy, whose claims must begin above epoch.
	Copy(ctx context.Context, from, to, epoch int64, state StateRef, latestOnly bool) error
	// Usage counts what a thread stores.
	Usage(ctx context.Context, thread int64) (Usage, error)
	// Verify checks every record of a thread, and its rendered state. Damage goes into the report
	// and is not returned as an error.
	Verify(ctx context.Context, thread int64, state StateRef) (Report, error)
}

// Claim is the right to write to one thread.
type Claim struct {
	Thread int64
	Epoch  int64
	// Run marks every record, for rollback. Work that is not a run has an id of its own.
	Run     uuid.UUID
	Attempt int
	// Continues are ended runs whose records count as this one's Progress, newest first.
	Continues []uuid.UUID
	// Hold keeps writes queued until a Flush, a sweep or a read that they could
	// affect, which commits them all or none.
	Hold bool
	// Linger delays writes that nobody waits for by a moment, so that they need fewer commits.
	Linger bool
}

// Runs returns Run and the runs that it continues.
func (c Claim) Runs() []uuid.UUID { return append([]uuid.UUID{c.Run}, c.Continues...) }

// Reader reads one thread. It is safe for concurrent use. The bytes that it
// returns may be shared, and must not be changed.
type Reader interface {
	// Get returns a checkpoint, the namespace's newest if id is "", or nil if there is none.
	Get(ctx context.Context, namespace, id string) (*Tuple, error)
	// List returns checkpoints, newest first.
	List(ctx context.Context, query Query) ([]Tuple, error)
	// ChannelHistory returns what rebuilds each DeltaChannel at a checkpoint.
	ChannelHistory(ctx context.Context, namespace, id string, channels []string) (map[string]History, error)
	// State returns a document stored by PutState. A sweep removes every state except the one that
	// it was given, so on ErrDamaged check whether ref is still the thread's.
	State(ctx context.Context, ref StateRef) ([]byte, error)
}

// Writer changes one thread, and its reads see its own writes. Calls come from
// one goroutine at a time. Writes commit in order, in the background; after one
// has failed, nothing later commits and every call returns that error.
type Writer interface {
	Reader
	// Put queues a checkpoint. The writer may keep the bytes it is given.
	Put(ctx context.Context, checkpoint Checkpoint, unchanged []string) error
	// PutWrites queues a task's writes, which commit together. Their checkpoint may come later.
	PutWrites(ctx context.Context, namespace, checkpointID string, writes []Write) error
	// PutState queues the thread's rendered state. previous, if any, is a likely delta base.
	PutState(ctx context.Context, document []byte, previous StateRef) (StateRef, error)
	// Flush returns once all that was queued is committed. It waits out a database outage.
	Flush(ctx context.Context) error
	// Progress flushes, and reports what the claim's run has committed in any attempt.
	Progress(ctx context.Context) (Progress, error)
	// DeleteRuns removes the runs' checkpoints and writes, also those on other
	// runs' checkpoints, and keeps what the surviving checkpoints and state need.
	DeleteRuns(ctx context.Context, runs []uuid.UUID, state StateRef) error
	// Prune keeps the newest keep root checkpoints, and what they and state need.
	// With keep 0 it removes every checkpoint.
	Prune(ctx context.Context, keep int, state StateRef) error
	// Restore makes an earlier checkpoint the head if necessary, sets damaged records aside, and
	// deletes nothing. It flushes earlier writes, but the caller must flush its result.
	Restore(ctx context.Context, restore Restore) (Restored, error)
	// Close drops what is not yet being committed, and frees the writer's memory.
	Close()
}

// Value is the output of a graph library's serializer. Cairn never looks inside.
type Value struct {
	Type string
	Data []byte
}

// Checkpoint is the state of one graph between two steps.
type Checkpoint struct {
	Namespace string
	ID        string
	ParentID  string
	// Body is the library's checkpoint without its channel values.
	Body     Value
	Metadata json.RawMessage
	// Channels has every value when read. Put takes those named unchanged from the parent.
	Channels map[string]Value
}

// Write is one output of a task.
type Write struct {
	TaskID   string
	TaskPath string
	// Index is the write's position among those of its task. Of two writes with the same task and
	// index the first wins, unless the index is negative: then the last wins.
	Index   int
	Channel string
	Value   Value
	// Run is set when read.
	Run uuid.UUID
}

// Tuple is a checkpoint with its effective writes, ordered by task path, task and index.
type Tuple struct {
	Checkpoint
	Run    uuid.UUID
	Writes []Write
}

// Query selects checkpoints.
type Query struct {
	// Namespace is nil for all.
	Namespace *string
	// ID, if set, selects that checkpoint alone.
	ID string
	// Before selects those stored before the checkpoint with this id, which may be in any namespace.
	Before string
	// Metadata must be contained in a checkpoint's.
	Metadata json.RawMessage
	// Limit is 0 for all.
	Limit int

	// below is the sequence that a Pager goes on from, or 0.
	below int64
}

// History is a DeltaChannel's nearest stored value, if any, and the writes since, oldest first.
type History struct {
	Seed   *Value
	Writes []Write
}

// StateRef is an opaque handle on a rendered state, for the thread's row. It
// holds a small document itself. Nil means none.
type StateRef []byte

// Progress is what a run has committed.
type Progress struct {
	// Checkpoints has the run's checkpoints, oldest first, without Body or Channels.
	Checkpoints []Checkpoint
	// Writes has the run's writes, oldest first, without values.
	Writes []PlacedWrite
	// Answered has every __interrupt__ write by other runs for the tasks
	// (same namespace, checkpoint and task) that have a __resume__ write by this run.
	Answered []Value
	// Restored says that an attempt has restored the thread. Undone says that the run had already
	// written to the thread before that.
	Restored, Undone bool
}

// PlacedWrite says where a write went.
type PlacedWrite struct {
	Namespace    string
	CheckpointID string
	TaskID       string
	Channel      string
}

// Usage is the size of a thread's records.
type Usage struct {
	Checkpoints, Writes, Values             int64
	CheckpointBytes, WriteBytes, ValueBytes int64
	// ContentBytes is what the values would take whole and uncompressed.
	ContentBytes int64
}

// Support says how an optional operation is done.
type Support string

// The kinds of support.
const (
	Native Support = "native"
	// Fallback is done through the required operations, with the same result and at more cost.
	Fallback Support = "fallback"
)

// Capabilities is what a Saver's backend has, as GET /info shows it.
type Capabilities struct {
	// Backend is postgres, mongo or custom.
	Backend       string  `json:"backend"`
	CopyThread    Support `json:"copy_thread"`
	Prune         Support `json:"prune"`
	DeleteForRuns Support `json:"delete_for_runs"`
	Deltas        bool    `json:"deltas"`
	// Hashes says that checkpoints are kept as Cairn's own sealed records.
	Hashes bool `json:"hashes"`
	// Fencing is "strict" or "best_effort".
	Fencing string `json:"fencing"`
}

func (s *storage) Capabilities() Capabilities {
	return Capabilities{Backend: s.backend.Name(), CopyThread: Native, Prune: Native, DeleteForRuns: Native, Deltas: true, Hashes: true, Fencing: "strict"}
}

func (s *storage) Reachable() error { return s.backend.Reachable() }

// RequireRecords returns an error that names feature if the saver does not keep Cairn's own
// records, which the feature needs.
func RequireRecords(saver Saver, feature string) error {
	if saver.Capabilities().Hashes {
		return nil
	}
	return fault.New(fault.Unsupported, "%s: not available with the project's own checkpointer (checkpointer.path), only with PostgreSQL or MongoDB", feature)
}
