package checkpoints

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/google/uuid"
)

// Backend stores records in a database, and does not interpret their data. Each read is a snapshot:
// it sees all of a commit or sweep, or none of it.
type Backend interface {
	// Name is postgres or mongo.
	Name() string
	// Reachable returns an error while the database is known to be down. It does not wait.
	Reachable() error

	// Fence ends the thread's earlier claims, if the database cannot see that by itself. It may return an AheadError or ErrErased.
	Fence(ctx context.Context, claim Claim) error
	// Commit stores each batch whole, or not at all if its claim has ended. It tries
	// once. A record that is there already is skipped; a different one in its place is an error.
	Commit(ctx context.Context, batches []Batch) (fenced []bool, err error)
	// Sweep removes records and replaces or adds others, all at once, or returns ErrFenced. It tries once.
	Sweep(ctx context.Context, claim Claim, remove []int64, replace []Record) error
	// Transient reports whether a failed call is worth repeating.
	Transient(err error) bool

	// Checkpoints returns the newest version of each checkpoint on the page, and
	// their task writes, in any order. It ignores retired records.
	Checkpoints(ctx context.Context, thread int64, page Page) ([]Record, error)
	// Chains returns those of the values that exist and all their bases, each once, in any order.
	Chains(ctx context.Context, thread int64, values []int64) ([]Record, error)
	// Find returns records, retired or not, newest first.
	Find(ctx context.Context, thread int64, filter Filter) ([]Record, error)
	// Usage counts a thread's records.
	Usage(ctx context.Context, thread int64) (Usage, error)
	// Audit reports damage to anything that the backend stores for a thread besides its records.
	Audit(ctx context.Context, thread int64) ([]Damage, error)

	// Copy copies the records of from that are below a sequence to the thread to,
	// which nobody can claim yet.
	Copy(ctx context.Context, from, to, below int64) error
	// Fill stores records for a thread that nobody can claim yet.
	Fill(ctx context.Context, thread int64, records []Record) error
	// Delete removes all records of threads that nobody can claim any more.
	Delete(ctx context.Context, threads []int64) error
}

// ErrSecondWriter is returned by Commit when a different record already has the sequence of one
// that it is to store.
var ErrSecondWriter = errors.New("a record's place is taken, by another writer under the same claim or by a damaged record; verify the thread")

// AheadError is an ErrFenced from a backend that has seen this claim's work, or a later claim. If the thread's
// row still has the claim, that row has come from a backup which is older than the checkpoints.
type AheadError struct{ Epoch int64 }

func (AheadError) Error() string { return ErrFenced.Error() }
func (AheadError) Unwrap() error { return ErrFenced }

// ErrErased is an ErrFenced from a backend that has deleted the thread. Its row may live on in an older backup.
var ErrErased = fmt.Errorf("%w: its checkpoints have been deleted", ErrFenced)

// Kind says what a record holds.
type Kind int16

// The kinds of record. Their numbers are stored.
const (
	KindCheckpoint Kind = 1
	KindWrites     Kind = 2
	KindValue      Kind = 3
	// A StateRef is sealed like a record, but is kept in the thread's row.
	kindStateRef Kind = 4
	// KindLedger has only a sequence and data.
	KindLedger Kind = 5
)

// Record is the unit of storage. Fields that its kind lacks are zero.
type Record struct {
	// Seq is the claim's epoch<<32 | a counter, and is unique in the thread.
	Seq  int64
	Kind Kind

	// Checkpoints and task writes have these.
	Run                   uuid.UUID
	Namespace, Checkpoint Key
	// Retired is the sequence at which the record was deleted, if it is kept for a DeltaChannel.
	Retired int64

	// Only values have these. Base is the Seq of the value that this one is a delta of, or 0. Size
	// is the length of the whole value.
	Base int64
	Size int

	Data []byte
	// DataSize is set when read, even if Data is left out.
	DataSize int

	// lost marks a placeholder for a record that a ledger lists but that is missing.
	lost bool
	// setAsideAt is the sequence of the ledger that has set these task writes aside, or 0.
	setAsideAt int64
}

// HasKeys reports whether Run, Namespace and Checkpoint are to be stored. A record whose kind is damaged keeps them.
func (r Record) HasKeys() bool {
	return r.Kind == KindCheckpoint || r.Kind == KindWrites || r.Run != uuid.Nil || r.Namespace != Key{} || r.Checkpoint != Key{}
}

// Batch is records that commit together.
type Batch struct {
	Claim   Claim
	Records []Record
}

// Page selects the newest Limit checkpoints that match. Other zero fields match all.
type Page struct {
	Namespace, Checkpoint Key
	Below                 int64
	Limit                 int
}

// Filter selects records. Zero fields match all.
type Filter struct {
	Kinds       []Kind
	Namespace   Key
	Checkpoints []Key
	Runs        []uuid.UUID
	Seqs        []int64
	// From <= Seq < Below.
	From, Below      int64
	MinSize, MaxSize int
	Limit            int
	WithoutData      bool
}

// Key stands for a namespace or a checkpoint id, which may be text of any length.
type Key [16]byte

// keyOf returns the key of a namespace or a checkpoint id. A UUID is kept as it is, so that even an
// unreadable checkpoint can be named. Other text is hashed, and marked as UUID version 0.
func keyOf(text string) Key {
	if id, err := uuid.Parse(text); err == nil && id.Version() != 0 && id.String() == text {
		return Key(id)
	}
	sum := sha256.Sum256([]byte(text))
	sum[6] &= 0x0f
	return Key(sum[:16])
}

// FirstSeq is below every sequence of the epoch, and above those of earlier ones.
func FirstSeq(epoch int64) int64 { return epoch << 32 }

// EpochOf is the epoch of the claim that made a sequence.
func EpochOf(seq int64) int64 { return seq >> 32 }
