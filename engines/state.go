package engines

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// State is a thread at one checkpoint, as its graph rendered it. What the project's code made stays encoded.
// The zero State stands for a thread that has stored none.
type State struct {
	Values json.RawMessage `json:"values,omitempty"`
	// Next names the nodes that run from here.
	Next  []string `json:"next"`
	Tasks []Task   `json:"tasks"`
	// Interrupts are the questions that wait for an answer. Each is an object with an id and a value.
	Interrupts []json.RawMessage `json:"interrupts"`
	Metadata   json.RawMessage   `json:"metadata"`
	// CreatedAt is nil if the checkpoint does not exist.
	CreatedAt        *string     `json:"created_at"`
	Checkpoint       *Checkpoint `json:"checkpoint"`
	ParentCheckpoint *Checkpoint `json:"parent_checkpoint"`
	// InternalKeys name the values that the graph's output schema leaves out of a run's result.
	InternalKeys []string `json:"internal_keys,omitempty"`
	// Code is the fingerprint of the code that rendered the state.
	Code string `json:"-"`
}

// Task is a node's work in one step.
type Task struct {
	ID   string          `json:"id"`
	Name string          `json:"name"`
	Path json.RawMessage `json:"path,omitempty"`
	// Error is the text of the exception that the node raised, or null.
	Error      json.RawMessage   `json:"error"`
	Interrupts []json.RawMessage `json:"interrupts"`
	Result     json.RawMessage   `json:"result"`
	// Checkpoint and State are those of the node's subgraph, if it has one.
	Checkpoint *Checkpoint `json:"checkpoint"`
	State      *State      `json:"state"`
}

// Checkpoint is the address of a checkpoint as clients see it.
type Checkpoint struct {
	ThreadID *string `json:"thread_id" validate:"required" format:"uuid"`
	// Empty for the root graph.
	Namespace string  `json:"checkpoint_ns" example:""`
	ID        *string `json:"checkpoint_id" example:"1f0e2c5a-7b1d-6e40-8001-3c9d5a7e2b14"`
	// The checkpoint of each graph above a subgraph, by namespace.
	Map map[string]string `json:"checkpoint_map,omitempty" example:"{}"`
}

// EmptyState is the state of a thread without checkpoints.
func EmptyState(thread uuid.UUID) State {
	return State{
		Values: json.RawMessage("{}"), Next: []string{}, Tasks: []Task{}, Interrupts: []json.RawMessage{},
		Metadata: json.RawMessage("{}"), Checkpoint: &Checkpoint{ThreadID: new(thread.String())},
	}
}

// ParseState takes a state's values, and a JSON object with its other fields.
// The two travel apart, so that values of any size are never parsed or copied.
func ParseState(values, details []byte) (State, error) {
	var state State
	err := json.Unmarshal(details, &state)
	state.Values = values
	if err != nil {
		return state, fmt.Errorf("read a state: %w", err)
	}
	return state, nil
}

// Details returns all but the values, as ParseState takes it.
func (s State) Details() json.RawMessage {
	s.Values = nil
	return jsonx.Encode(s)
}

// Document returns the state's stored form: its values on one line, and its details on a second.
func (s State) Document() []byte { return slices.Concat(s.Values, []byte("\n"), s.Details()) }

// ParseDocument reads what Document returned. An empty document is the zero State.
// It passes over a field of the wrong type, so that a thread from an archive that was edited by hand still opens.
func ParseDocument(document []byte) (State, error) {
	if len(document) == 0 {
		return State{}, nil
	}
	values, details, _ := bytes.Cut(document, []byte("\n"))
	state, err := ParseState(slices.Clip(values), details)
	if _, wrongType := errors.AsType[*json.UnmarshalTypeError](err); wrongType {
		return state, nil
	}
	return state, err
}

// IsZero reports whether this is the zero State.
func (s State) IsZero() bool { return s.Values == nil && s.Checkpoint == nil }

// CheckpointID returns "" for a thread without checkpoints.
func (s State) CheckpointID() string {
	if s.Checkpoint == nil || s.Checkpoint.ID == nil {
		return ""
	}
	return *s.Checkpoint.ID
}

// Paused reports whether the graph has more to do.
func (s State) Paused() bool { return len(s.Next) > 0 || len(s.Interrupts) > 0 }

// Failed reports whether one of the tasks has an error.
func (s State) Failed() bool {
	return slices.ContainsFunc(s.Tasks, func(task Task) bool { return !jsonx.IsNull(task.Error) })
}

// Result is what a client that waits for a run is given: the values, and any interrupts.
func (s State) Result() json.RawMessage {
	if len(s.Interrupts) > 0 {
		return jsonx.Merge(jsonx.Members(s.Values), jsonx.Object{"__interrupt__": jsonx.Array(s.Interrupts)}).JSON()
	}
	if jsonx.IsNull(s.Values) {
		return json.RawMessage("{}")
	}
	return s.Values
}

// WithoutInternalKeys returns the state with only the values that the graph's output schema has.
func (s State) WithoutInternalKeys() State {
	if len(s.InternalKeys) == 0 {
		return s
	}
	values := jsonx.Members(s.Values)
	for _, key := range s.InternalKeys {
		delete(values, key)
	}
	s.Values = values.JSON()
	return s
}

// WithTaskErrors returns the state with each task's error replaced by what change makes of it, in subgraphs too.
func (s State) WithTaskErrors(change func(json.RawMessage) json.RawMessage) State {
	s.Tasks = slices.Clone(s.Tasks)
	for i, task := range s.Tasks {
		if !jsonx.IsNull(task.Error) {
			s.Tasks[i].Error = change(task.Error)
		}
		if task.State != nil {
			s.Tasks[i].State = new(task.State.WithTaskErrors(change))
		}
	}
	return s
}

// InThread returns the state with its checkpoints' addresses naming another thread.
func (s State) InThread(id uuid.UUID) State {
	moved := func(checkpoint *Checkpoint) *Checkpoint {
		if checkpoint == nil {
			return nil
		}
		copied := *checkpoint
		copied.ThreadID = new(id.String())
		return &copied
	}
	s.Checkpoint, s.ParentCheckpoint, s.Tasks = moved(s.Checkpoint), moved(s.ParentCheckpoint), slices.Clone(s.Tasks)
	for i, task := range s.Tasks {
		s.Tasks[i].Checkpoint = moved(task.Checkpoint)
	}
	return s
}
