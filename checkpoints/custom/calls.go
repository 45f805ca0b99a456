package custom

import (
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
)

// opSaver runs a method of the worker's SaverHost. Its arguments are a saverCall.
const opSaver workers.Op = "saver"

type saverCall struct {
	Method string `json:"method"`
	With   method `json:"with"`
}

// method is the arguments of one of SaverHost's methods.
type method interface{ name() string }

type getCall struct {
	Thread       uuid.UUID `json:"thread"`
	Namespace    string    `json:"namespace"`
	CheckpointID string    `json:"checkpoint_id"`
}

type searchCall struct {
	Thread uuid.UUID         `json:"thread"`
	Query  checkpoints.Query `json:"query"`
}

type historyCall struct {
	Thread       uuid.UUID `json:"thread"`
	Namespace    string    `json:"namespace"`
	CheckpointID string    `json:"checkpoint_id"`
	Channels     []string  `json:"channels"`
}

type putCall struct {
	Thread    uuid.UUID              `json:"thread"`
	Row       checkpoints.Checkpoint `json:"row"`
	Unchanged []string               `json:"unchanged"`
}

type putWritesCall struct {
	Thread       uuid.UUID           `json:"thread"`
	Namespace    string              `json:"namespace"`
	CheckpointID string              `json:"checkpoint_id"`
	Rows         []checkpoints.Write `json:"rows"`
}

// copyCall copies a thread with the checkpointer's required methods. It answers whether the copy differs from the source.
type copyCall struct {
	Source    uuid.UUID `json:"source"`
	Target    uuid.UUID `json:"target"`
	Selection selection `json:"selection"`
	// UnlessSame skips the copy if the selection leaves nothing out.
	UnlessSame bool `json:"unless_same"`
}

// nativeCall calls a method of the checkpointer itself, with Python's positional and keyword arguments.
type nativeCall struct {
	Name  string            `json:"name"`
	Args  []any             `json:"args"`
	Named map[string]string `json:"named,omitempty"`
}

func (getCall) name() string       { return "get" }
func (searchCall) name() string    { return "search" }
func (historyCall) name() string   { return "history" }
func (putCall) name() string       { return "put" }
func (putWritesCall) name() string { return "put_writes" }
func (copyCall) name() string      { return "copy" }
func (nativeCall) name() string    { return "native" }

func nativeDeleteThread(thread uuid.UUID) nativeCall {
	return nativeCall{Name: "delete_thread", Args: []any{thread}}
}

func nativeCopyThread(source, target uuid.UUID) nativeCall {
	return nativeCall{Name: "copy_thread", Args: []any{source, target}}
}

func nativeKeepLatest(thread uuid.UUID) nativeCall {
	return nativeCall{Name: "prune", Args: []any{[]uuid.UUID{thread}}, Named: map[string]string{"strategy": "keep_latest"}}
}

func nativeDeleteForRuns(runs []uuid.UUID) nativeCall {
	return nativeCall{Name: "delete_for_runs", Args: []any{runs}}
}
