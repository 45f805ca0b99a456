// Package enginetest is an engine for tests, whose graphs are Go functions. It stores real checkpoints through its Host.
package enginetest

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// valueType marks the checkpoints that this engine wrote.
const valueType = "json"

// Graph is the script of one attempt. ctx ends when the attempt is asked to stop.
// An error other than Pause's, or ctx's after a stop, is what the engine returns: use Raise for one of the project's own.
type Graph func(ctx context.Context, run *Run) error

// Engine implements engines.Engine. Its keys are the ids of the graphs.
type Engine map[string]Graph

// Echo merges the run's input into the state, in one step.
func Echo(ctx context.Context, run *Run) error {
	return run.Step(ctx, jsonx.AsObject(run.Request.Input))
}

// Raise returns the error of a graph that raised an exception.
func Raise(class, message string) *engines.Exception {
	return &engines.Exception{
		Class: class, Message: message, Traceback: "Traceback: " + class,
		Fields: jsonx.Object{"error": jsonx.Encode(class), "message": jsonx.Encode(message)},
	}
}

// Run is an attempt as its script sees it.
type Run struct {
	Request engines.RunRequest
	Host    engines.Host
	// State is the thread's newest.
	State engines.State
}

// Step commits a checkpoint in which update is laid over the values, and streams it.
func (r *Run) Step(ctx context.Context, update jsonx.Object) error {
	if err := r.put(ctx, "loop", update, nil); err != nil {
		return err
	}
	if slices.Contains(r.Request.StreamModes, "updates") {
		r.Emit("updates", jsonx.Object{"step": update.JSON()}.JSON())
	}
	if slices.Contains(r.Request.StreamModes, "values") {
		r.Emit("values", r.State.Values)
	}
	return nil
}

// Pause commits a checkpoint that waits for the answer to a question. The script should return after it.
func (r *Run) Pause(ctx context.Context, id string, question any) error {
	return r.put(ctx, "loop", nil, []json.RawMessage{jsonx.Object{"id": jsonx.Encode(id), "value": jsonx.Encode(question)}.JSON()})
}

// Emit streams an event, whatever modes the run has asked for.
func (r *Run) Emit(name string, data json.RawMessage) {
	r.Host.Events.Emit(engines.Event{Name: name, Data: data})
}

// body is what a checkpoint keeps beside its values.
type body struct {
	CreatedAt  string
	Interrupts []json.RawMessage
}

func (r *Run) put(ctx context.Context, source string, update jsonx.Object, interrupts []json.RawMessage) error {
	step := 0
	if r.State.CheckpointID() != "" {
		step = engines.StepOf(checkpoints.Checkpoint{Metadata: r.State.Metadata}).Number + 1
	}
	checkpoint := checkpoints.Checkpoint{
		ID: uuid.Must(uuid.NewV7()).String(), ParentID: r.State.CheckpointID(), Channels: map[string]checkpoints.Value{},
		Metadata: jsonx.Object{"source": jsonx.Encode(source), "step": jsonx.Encode(step)}.JSON(),
		Body:     checkpoints.Value{Type: valueType, Data: jsonx.Encode(body{time.Now().UTC().Format(time.RFC3339Nano), interrupts})},
	}
	for key, value := range jsonx.Merge(jsonx.AsObject(r.State.Values), update) {
		checkpoint.Channels[key] = checkpoints.Value{Type: valueType, Data: value}
	}
	if err := r.Host.Writer.Put(ctx, checkpoint, nil); err != nil {
		return err
	}
	if err := r.Host.Writer.Flush(ctx); err != nil {
		return err
	}
	var err error
	r.State, err = read(ctx, r.Host, engines.Coordinates{ID: checkpoint.ID})
	return err
}

func read(ctx context.Context, host engines.Host, at engines.Coordinates) (engines.State, error) {
	tuple, err := host.Reader.Get(ctx, at.Namespace, at.ID)
	if err != nil {
		return engines.State{}, err
	}
	return render(host.ThreadID, tuple), nil
}

func render(thread uuid.UUID, tuple *checkpoints.Tuple) engines.State {
	state := engines.EmptyState(thread)
	state.Code = Engine{}.Code("").Fingerprint
	if tuple == nil {
		return state
	}
	values := jsonx.Object{}
	for key, value := range tuple.Channels {
		values[key] = value.Data
	}
	var stored body
	_ = json.Unmarshal(tuple.Body.Data, &stored)
	state.Values, state.Metadata, state.CreatedAt, state.Checkpoint.ID = values.JSON(), tuple.Metadata, &stored.CreatedAt, &tuple.ID
	if tuple.ParentID != "" {
		state.ParentCheckpoint = &engines.Checkpoint{ThreadID: state.Checkpoint.ThreadID, ID: &tuple.ParentID}
	}
	if len(stored.Interrupts) > 0 {
		state.Next, state.Interrupts = []string{"ask"}, stored.Interrupts
		state.Tasks = []engines.Task{{ID: tuple.ID, Name: "ask", Path: json.RawMessage(`["__pregel_pull","ask"]`), Interrupts: stored.Interrupts}}
	}
	return state
}

// Code implements engines.Engine.
func (Engine) Code(string) engines.Code {
	return engines.Code{Library: "0.0.0", Fingerprint: "scripted"}
}

// Describe gives every graph one node, and a state that is any object.
func (Engine) Describe(_ context.Context, request engines.DescribeRequest, _ engines.Host) (engines.Description, error) {
	described, object := jsonx.Object{}, json.RawMessage(`{"type":"object"}`)
	switch request.Aspect {
	case engines.Drawing:
		described = jsonx.Object{"nodes": json.RawMessage(`[{"id":"step"}]`), "edges": json.RawMessage(`[]`)}
	case engines.Schemas:
		described = jsonx.Object{"graph_id": jsonx.Encode(request.Graph.ID), "input_schema": object, "output_schema": object, "state_schema": object}
	}
	return engines.Description{JSON: described.JSON()}, nil
}

// Run implements engines.Engine.
func (e Engine) Run(ctx context.Context, request engines.RunRequest, host engines.Host) (engines.State, error) {
	start, err := read(ctx, host, engines.StartOf(request.Graph.Config))
	if err != nil {
		return engines.State{}, err
	}
	script, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		select {
		case <-request.Stop:
			stop(engines.ErrStopped)
		case <-script.Done():
		}
	}()
	run := &Run{Request: request, Host: host, State: start}
	if err := e[request.Graph.ID](script, run); err != nil {
		return engines.State{}, cmp.Or(context.Cause(script), err)
	}
	return run.State, nil
}

// State implements engines.Engine.
func (Engine) State(ctx context.Context, request engines.StateRequest, host engines.Host) (engines.State, error) {
	state, err := read(ctx, host, request.At)
	if request.RequireNodes && jsonx.AsObject(state.Values)[LostNode] != nil {
		return engines.State{}, Raise(engines.MissingNodeError, "the node is gone")
	}
	return state, err
}

// LostNode is the key of a state that waits at a node which the graph lacks.
const LostNode = "lost_node"

// History implements engines.Engine.
func (Engine) History(ctx context.Context, request engines.HistoryRequest, host engines.Host) iter.Seq2[engines.State, error] {
	query := checkpoints.Query{Namespace: &request.At.Namespace, ID: request.At.ID, Before: request.Before, Metadata: request.Metadata.JSON(), Limit: request.Limit}
	return func(yield func(engines.State, error) bool) {
		for tuple, err := range checkpoints.Each(ctx, host.Reader, query) {
			if !yield(render(host.ThreadID, &tuple), err) {
				return
			}
		}
	}
}

// Update lays each update's values over the state. It raises for values that are not an object.
func (Engine) Update(ctx context.Context, request engines.UpdateRequest, host engines.Host) (engines.Updated, error) {
	start, err := read(ctx, host, request.At)
	if err != nil {
		return engines.Updated{}, err
	}
	run := &Run{Host: host, State: start}
	for _, superstep := range request.Supersteps {
		changes := jsonx.Object{}
		for _, update := range superstep {
			values := jsonx.AsObject(update.Values)
			if values == nil && !jsonx.IsNull(update.Values) {
				return engines.Updated{}, Raise("InvalidUpdateError", "expected an object")
			}
			maps.Copy(changes, values)
		}
		if err := run.put(ctx, "update", changes, nil); err != nil {
			return engines.Updated{}, err
		}
	}
	return engines.Updated{Written: *run.State.Checkpoint, Head: run.State}, nil
}
