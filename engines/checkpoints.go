package engines

import (
	"context"
	"slices"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Coordinates name a checkpoint.
type Coordinates struct {
	Namespace string            `json:"checkpoint_ns,omitempty"`
	ID        string            `json:"checkpoint_id,omitempty"`
	Map       map[string]string `json:"checkpoint_map,omitempty"`
}

// Over lays the coordinates that are set over others.
func (c Coordinates) Over(under Coordinates) Coordinates {
	if c.Namespace != "" {
		under.Namespace = c.Namespace
	}
	if c.ID != "" {
		under.ID = c.ID
	}
	if len(c.Map) > 0 {
		under.Map = c.Map
	}
	return under
}

// Object has the coordinates that are set.
func (c Coordinates) Object() jsonx.Object { return jsonx.AsObject(jsonx.Encode(c)) }

// CoordinateKeys are the keys of a config's configurable that say where a run starts.
var CoordinateKeys = []string{"checkpoint_id", "checkpoint_ns", "checkpoint_map"}

// StartOf returns the checkpoint that a config names. It has no ID for the thread's head.
func StartOf(config jsonx.Object) Coordinates {
	var start Coordinates
	if configurable := config["configurable"]; !jsonx.IsNull(configurable) {
		_ = decode.JSON(configurable, &start) // It was validated when the request came in.
	}
	return start
}

// FromHead returns the config without the checkpoint that it names.
func FromHead(config jsonx.Object) jsonx.Object {
	configurable := jsonx.AsObject(config["configurable"])
	for _, key := range CoordinateKeys {
		delete(configurable, key)
	}
	return jsonx.Merge(config, jsonx.Object{"configurable": configurable.JSON()})
}

// WithConfigurable returns the config with settings laid over its configurable.
func WithConfigurable(config, settings jsonx.Object) jsonx.Object {
	return jsonx.Merge(config, jsonx.Object{"configurable": jsonx.Merge(jsonx.AsObject(config["configurable"]), settings).JSON()})
}

// EmptyStep is the step of a thread that has no checkpoint yet.
// A checkpoint with this step holds no state, and only gives earlier writes a place to be stored.
const EmptyStep = -2

// Step is what a checkpoint's metadata says about its place in a run.
type Step struct {
	Number int
	// Source is "input", "loop", "update" or "fork".
	Source string
}

// StepOf reads a checkpoint's metadata.
func StepOf(checkpoint checkpoints.Checkpoint) Step {
	fields := gjson.GetManyBytes(checkpoint.Metadata, "step", "source")
	return Step{Number: int(fields[0].Int()), Source: fields[1].Str}
}

// MovedHead reports whether a run has committed a checkpoint of the root graph.
func MovedHead(progress checkpoints.Progress) bool {
	return slices.ContainsFunc(progress.Checkpoints, func(c checkpoints.Checkpoint) bool {
		return c.Namespace == "" && StepOf(c).Number != EmptyStep
	})
}

// WroteAnything reports whether a run has committed a checkpoint or a task's write.
func WroteAnything(progress checkpoints.Progress) bool {
	return len(progress.Checkpoints)+len(progress.Writes) > 0
}

// IsHead reports whether id names the thread's newest root checkpoint. "" stands for a thread without checkpoints.
//
// A root checkpoint stays the newest while a subgraph below it goes from one pause to the next.
// So id may also name the subgraph's checkpoint, which must be the newest there, as must all that it descends from.
func IsHead(ctx context.Context, reader checkpoints.Reader, id string) (bool, error) {
	root, err := reader.Get(ctx, "", "")
	if err != nil || root == nil {
		return id == "", err
	}
	if id == "" || id == root.ID {
		return id == root.ID, nil
	}
	named, err := reader.List(ctx, checkpoints.Query{ID: id, Limit: 1})
	if err != nil || len(named) == 0 || named[0].Namespace == "" {
		return false, err
	}
	expected := jsonx.AsObject(jsonx.AsObject(named[0].Metadata)["parents"])
	if expected.Text("") != root.ID {
		return false, nil
	}
	delete(expected, "")
	expected[named[0].Namespace] = jsonx.Encode(id)
	for namespace := range expected {
		newest, err := reader.Get(ctx, namespace, "")
		if err != nil || newest == nil || newest.ID != expected.Text(namespace) {
			return false, err
		}
	}
	return true, nil
}

// RequireCheckpoint fails with fault.NotFound if at names a checkpoint that does not exist.
// The graph libraries would take it for an empty thread.
func RequireCheckpoint(ctx context.Context, reader checkpoints.Reader, threadID uuid.UUID, at Coordinates) error {
	if at.ID == "" {
		return nil
	}
	found, err := reader.Get(ctx, at.Namespace, at.ID)
	if err == nil && found == nil {
		return fault.New(fault.NotFound, "checkpoint %s not found in thread %s", at.ID, threadID)
	}
	return err
}

// ServerVersionKey is the key of a checkpoint's metadata under which the server records its version.
const ServerVersionKey = "cairn_version"
