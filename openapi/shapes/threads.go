package shapes

import (
	"encoding/json"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Thread is one with what its last run or update left.
type Thread struct {
	ID     uuid.UUID `json:"thread_id"`
	Status string    `json:"status" enums:"idle,busy,interrupted,error"`
	// Why the last run failed.
	Error *Failure `json:"error"`
	// A run adds `graph_id` and `assistant_id`.
	Metadata jsonx.Object `json:"metadata" example:"{\"graph_id\": \"agent\", \"user\": \"ada\"}"`
	// Always empty: a run's settings last for that run.
	Config jsonx.Object `json:"config" example:"{}"`
	// Always empty.
	Context jsonx.Object `json:"context" example:"{}"`
	// The graph's state.
	Values json.RawMessage `json:"values" example:"{\"messages\": [{\"type\": \"human\", \"content\": \"Hello\"}]}"`
	// What waits for an answer, by the id of its task.
	Interrupts     map[string][]Interrupt `json:"interrupts" example:"{}"`
	CreatedAt      time.Time              `json:"created_at"`
	UpdatedAt      time.Time              `json:"updated_at"`
	StateUpdatedAt time.Time              `json:"state_updated_at"`
	// Only with `include=ttl`, and null if no TTL applies.
	TTL *ThreadExpiry `json:"ttl,omitempty" nullable:"true"`
	// Only in a search with `extract`.
	Extracted jsonx.Object `json:"extracted,omitempty" example:"{}"`
}

// ThreadExpiry is the TTL that applies to a thread.
type ThreadExpiry struct {
	resources.TTL
	ExpiresAt *time.Time `json:"expires_at"`
}

// Interrupt is a call of interrupt() that waits for an answer.
type Interrupt struct {
	ID    string          `json:"id" example:"5f0c3b6a9d1e4c27b8a0f3d2e1c49a76"`
	Value json.RawMessage `json:"value,omitempty" example:"Refund order 1001?"`
	// The JSON Schema of the answer, if the node gave one.
	ResponseSchema json.RawMessage `json:"response_schema,omitempty" example:"{\"type\": \"boolean\"}"`
}

// ThreadState is a thread at one checkpoint.
type ThreadState struct {
	// The graph's state.
	Values json.RawMessage `json:"values" example:"{\"messages\": [{\"type\": \"human\", \"content\": \"Hello\"}]}"`
	// The nodes that run from here.
	Next             []string     `json:"next" example:"[\"model\"]"`
	Tasks            []Task       `json:"tasks"`
	Interrupts       []Interrupt  `json:"interrupts"`
	Checkpoint       Checkpoint   `json:"checkpoint"`
	ParentCheckpoint *Checkpoint  `json:"parent_checkpoint"`
	Metadata         jsonx.Object `json:"metadata" example:"{\"source\": \"loop\", \"step\": 0}"`
	// Null while the thread has no checkpoint.
	CreatedAt *time.Time `json:"created_at"`
	// The same as in `checkpoint`.
	CheckpointID *string `json:"checkpoint_id"`
	// The same as in `parent_checkpoint`.
	ParentCheckpointID *string `json:"parent_checkpoint_id"`
}

// Task is a node's work in one step.
type Task struct {
	ID         string            `json:"id"`
	Name       string            `json:"name" example:"model"`
	Path       []json.RawMessage `json:"path" example:"[\"__pregel_pull\", \"model\"]"`
	Error      *string           `json:"error"`
	Interrupts []Interrupt       `json:"interrupts"`
	// What the node returned, if it has.
	Result json.RawMessage `json:"result"`
	// Where the node's subgraph is, if it has one.
	Checkpoint *Checkpoint `json:"checkpoint"`
	// That subgraph's state, with `subgraphs`.
	State *ThreadState `json:"state"`
}

// Checkpoint names one.
type Checkpoint struct {
	ThreadID uuid.UUID `json:"thread_id"`
	// Empty for the root graph.
	Namespace string  `json:"checkpoint_ns" example:""`
	ID        *string `json:"checkpoint_id" example:"1f0e2c5a-7b1d-6e40-8001-3c9d5a7e2b14"`
	// The checkpoint of each graph above a subgraph, by namespace.
	Map map[string]string `json:"checkpoint_map,omitempty" example:"{}"`
}

// WrittenState says where an update was stored.
type WrittenState struct {
	Checkpoint Checkpoint `json:"checkpoint"`
	// The same as `checkpoint`.
	Configurable Checkpoint `json:"configurable"`
	CheckpointID string     `json:"checkpoint_id"`
}

// ThreadStorage is what a thread's checkpoints take.
type ThreadStorage struct {
	ThreadID    uuid.UUID     `json:"thread_id"`
	TotalBytes  int64         `json:"total_bytes"`
	Checkpoints StoredRecords `json:"checkpoints"`
	Writes      StoredRecords `json:"pending_writes"`
	Values      StoredValues  `json:"channel_values"`
}

// StoredRecords are those of one kind.
type StoredRecords struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

// StoredValues are the channels' values.
type StoredValues struct {
	StoredRecords
	// What they would take whole and uncompressed.
	ContentBytes int64 `json:"content_bytes"`
}
