// Package plain is the engine for threads whose checkpoints are plain JSON, which an agent that runs elsewhere puts over REST.
// It reads and writes such checkpoints, and executes nothing.
package plain

import (
	"context"
	"iter"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Type is the type of a plain checkpoint's values, which no graph library loads.
// It is also the fingerprint of the states that this engine renders.
const Type = "plain-json"

// Engine implements engines.Engine.
type Engine struct{}

// Refusal is the error for asking a graph to work on a plain thread.
func Refusal(thread uuid.UUID) error {
	return fault.New(fault.Unsuitable, "thread %s has checkpoints that were put as plain JSON, which no graph can use: POST /threads/%[1]s/checkpoints adds to them", thread)
}

// Code implements engines.Engine.
func (Engine) Code(string) engines.Code { return engines.Code{Fingerprint: Type} }

// Describe refuses, because there is no graph.
func (Engine) Describe(_ context.Context, _ engines.DescribeRequest, host engines.Host) (engines.Description, error) {
	return engines.Description{}, Refusal(host.ThreadID)
}

// Run refuses, because there is no graph.
func (Engine) Run(_ context.Context, _ engines.RunRequest, host engines.Host) (engines.State, error) {
	return engines.State{}, Refusal(host.ThreadID)
}

// Update refuses, because there are no reducers to apply a change. Put adds a whole checkpoint instead.
func (Engine) Update(_ context.Context, _ engines.UpdateRequest, host engines.Host) (engines.Updated, error) {
	return engines.Updated{}, Refusal(host.ThreadID)
}

// State implements engines.Engine.
func (e Engine) State(ctx context.Context, request engines.StateRequest, host engines.Host) (engines.State, error) {
	for state, err := range e.History(ctx, engines.HistoryRequest{HistoryQuery: engines.HistoryQuery{At: request.At, Limit: 1}}, host) {
		return state, err
	}
	return engines.EmptyState(host.ThreadID), nil
}

// History implements engines.Engine. It passes over checkpoints that a graph made.
func (Engine) History(ctx context.Context, request engines.HistoryRequest, host engines.Host) iter.Seq2[engines.State, error] {
	tuples := checkpoints.Each(ctx, host.Reader, checkpoints.Query{
		Namespace: &request.At.Namespace, ID: request.At.ID, Before: request.Before, Metadata: request.Metadata.JSON(), Limit: request.Limit,
	})
	return func(yield func(engines.State, error) bool) {
		for tuple, err := range tuples {
			if err != nil {
				yield(engines.State{}, err)
				return
			}
			if tuple.Body.Type == Type && !yield(render(host.ThreadID, tuple.Checkpoint), nil) {
				return
			}
		}
	}
}

// render returns the state that a graph with nothing left to do would have at the checkpoint.
func render(thread uuid.UUID, checkpoint checkpoints.Checkpoint) engines.State {
	values := jsonx.Object{}
	for key, value := range checkpoint.Channels {
		if value.Type == Type {
			values[key] = value.Data
		}
	}
	state := engines.EmptyState(thread)
	state.Values, state.Metadata, state.Code = values.JSON(), checkpoint.Metadata, Type
	state.CreatedAt, state.Checkpoint.ID = new(jsonx.AsObject(checkpoint.Body.Data).Text("ts")), &checkpoint.ID
	if checkpoint.ParentID != "" {
		state.ParentCheckpoint = &engines.Checkpoint{ThreadID: state.Checkpoint.ThreadID, ID: &checkpoint.ParentID}
	}
	return state
}
