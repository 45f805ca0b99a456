package resources

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// A top-level key of a thread's values is copied into its row, for filters, if it
// is this small and the row has room. Other keys are matched against the state itself.
const (
	largestIndexedValue = 512
	largestValuesIndex  = 4096
)

// State is a ThreadState as a graph rendered it. The zero State is that of a thread without checkpoints.
type State struct {
	Values json.RawMessage
	// Rest is an object with every other field.
	Rest json.RawMessage
}

// Document is the state's stored form.
func (s State) Document() []byte { return slices.Concat(s.Values, []byte("\n"), s.Rest) }

func stateOf(document []byte) State {
	values, rest, _ := bytes.Cut(document, []byte("\n"))
	return State{slices.Clip(values), rest}
}

// Object is the state as clients see it.
func (s State) Object() jsonx.Object {
	state := jsonx.Merge(jsonx.Members(s.Rest), jsonx.Object{"values": s.Values})
	delete(state, internalKeys)
	return withCheckpointIDs(state)
}

// internalKeys is the member of Rest that names the values which the graph's output schema leaves out.
const internalKeys = "internal_keys"

// Output is the state as a run gives it. Like the Agent Server, the thread protocol and the mode events leave nothing out.
func (s State) Output(of Kwargs) State {
	var internal []string
	if of.Protocol || slices.Contains(of.StreamMode, "events") || json.Unmarshal(jsonx.Members(s.Rest)[internalKeys], &internal) != nil {
		return s
	}
	values := jsonx.Members(s.Values)
	for _, key := range internal {
		delete(values, key)
	}
	return State{values.JSON(), s.Rest}
}

// Summary is what the server needs to know of a state.
type Summary struct {
	Next  []string `json:"next"`
	Tasks []struct {
		ID         string            `json:"id"`
		Interrupts []json.RawMessage `json:"interrupts"`
	} `json:"tasks"`
	Interrupts []json.RawMessage `json:"interrupts"`
	Checkpoint Coordinates       `json:"checkpoint"`
}

// Summary parses all but the values.
func (s State) Summary() (summary Summary) {
	_ = json.Unmarshal(s.Rest, &summary)
	return summary
}

// Paused reports whether the graph has more to do.
func (s Summary) Paused() bool { return len(s.Next) > 0 || len(s.Interrupts) > 0 }

// Result is what a client that waits for a run is given: the values, and any interrupts.
func (s State) Result() json.RawMessage {
	if interrupts := s.Summary().Interrupts; len(interrupts) > 0 {
		return jsonx.Merge(jsonx.Members(s.Values), jsonx.Object{"__interrupt__": jsonx.Array(interrupts)}).JSON()
	}
	if jsonx.IsNull(s.Values) {
		return json.RawMessage("{}")
	}
	return s.Values
}

func (s State) interruptsByTask() json.RawMessage {
	byTask := jsonx.Object{}
	for _, task := range s.Summary().Tasks {
		if len(task.Interrupts) > 0 {
			byTask[task.ID] = jsonx.Array(task.Interrupts)
		}
	}
	return byTask.JSON()
}

// Rendering is a state that has been stored, for its thread's row.
type Rendering struct {
	State
	Ref checkpoints.StateRef
	// Code is the fingerprint of the code that rendered it.
	Code string
}

// index splits the values' keys into those that the row holds and those that it only names.
func (s State) index() (small db.Secret, large []string) {
	large = []string{}
	members := jsonx.Members(s.Values)
	if members == nil {
		return nil, large
	}
	room := largestValuesIndex
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if size := len(key) + len(members[key]); size <= min(largestIndexedValue, room) {
			room -= size
			continue
		}
		large = append(large, jsonx.CleanText(key))
		delete(members, key)
	}
	return db.Secret(listing.Indexed(members)), large
}
