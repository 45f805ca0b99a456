package engines

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/store"
)

// Host is what the server offers an engine during one call.
type Host struct {
	// ThreadID is the call's own thread, or uuid.Nil for Describe.
	ThreadID uuid.UUID
	// Reader reads that thread's checkpoints, including those that Writer has not committed yet.
	Reader checkpoints.Reader
	// Writer is nil if the thread is only being read.
	Writer checkpoints.Writer
	// StateRef is the thread's stored state, which Writer must be told to keep when it deletes.
	StateRef checkpoints.StateRef
	// Empty says that the thread is known to have had no checkpoints when the call began.
	Empty bool
	// Fence fails once the call has lost its claim on the thread. It guards the writes that do not go through Writer.
	// It is nil if the call needs no claim.
	Fence store.Fence

	Store   Stores
	Threads Threads
	// Events is set only for Run.
	Events Events
}

// Stores returns the Store as it is seen by the Actor with that Ticket.
type Stores func(ticket string) (store.Store, error)

// Event is one item of a run's stream.
type Event struct {
	// Name is a stream mode, followed by a subgraph's namespace if there is one: "updates|inner:1".
	Name string
	Data json.RawMessage
}

// Events receives what happens during a run. Its methods do not block.
type Events interface {
	// Emit sends an event to the run's clients.
	Emit(Event)
	// EmitOnPause holds an event back until the pause that it tells of has been committed.
	EmitOnPause(Event)
	// AnswersAccepted says that the graph can no longer refuse the run's command. Emit implies it.
	AnswersAccepted()
	// StepEnded reports how long a step of the root graph took.
	StepEnded(time.Duration)
}

// Threads lets a graph's code use its checkpointer on threads other than its own.
type Threads interface {
	// Reader reads a thread. One that does not exist has no checkpoints.
	Reader(ctx context.Context, id uuid.UUID) (checkpoints.Reader, error)
	// List returns the threads whose keys come after the given one.
	List(ctx context.Context, afterKey int64, limit int) ([]ThreadKey, error)
	// Write claims a thread for one write. It does nothing if the thread does not exist and is not to be created.
	Write(ctx context.Context, write ThreadWrite) error
	// Copy copies a thread. It does nothing if the source does not exist.
	Copy(ctx context.Context, request ThreadCopy) error
	// FindRuns returns where the runs have checkpoints.
	FindRuns(ctx context.Context, runs []uuid.UUID) ([]RunMarks, error)
}

// ThreadKey is a thread and its place in the order of creation.
type ThreadKey struct {
	ID  uuid.UUID `json:"id"`
	Key int64     `json:"key"`
}

// ThreadWrite is a write to another thread than the call's own.
type ThreadWrite struct {
	ThreadID uuid.UUID
	// Fence is the Host's.
	Fence  store.Fence
	Create bool
	// Run, if set, is the run under which FindRuns reports what is written.
	Run uuid.UUID
	// Render has the thread's graph render its state again afterwards.
	Render bool
	Apply  func(ctx context.Context, target Host) error
}

// ThreadCopy is a copy that a graph's code asks for.
type ThreadCopy struct {
	Source, Target uuid.UUID
	// Fence is the Host's.
	Fence store.Fence
	// WithWorkInProgress includes what the holder of the source's claim has committed so far.
	WithWorkInProgress bool
}

// RunMarks is the ids that mark some runs' records in one thread. Writer.DeleteRuns takes them.
type RunMarks struct {
	ThreadID uuid.UUID
	Marks    []uuid.UUID
}

// nameSpace is the UUID namespace of the ids that IDOf derives.
var nameSpace = uuid.MustParse("5c1f4f0e-7a53-4b6e-9d0b-2f3a8c41e7d9")

// IDOf returns the id of the thread or run that a graph's code calls by a name, which need not be a UUID.
func IDOf(name string) uuid.UUID {
	if id, err := uuid.Parse(name); err == nil {
		return id
	}
	return DerivedID(name)
}

// DerivedID returns the id for a name that cannot serve as one itself.
func DerivedID(name string) uuid.UUID { return uuid.NewSHA1(nameSpace, []byte(name)) }
