// Package engines defines what Cairn asks of whatever executes agents, and what it offers in return.
//
// An Engine knows nothing of HTTP, the queue or users' rights. It gets a typed request and a Host,
// through which it reaches the thread's checkpoints, the Store and the run's stream.
package engines

import (
	"context"
	"encoding/json"
	"iter"

	"github.com/google/uuid"
	"go.opentelemetry.io/otel/trace"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Engine executes graphs and reads the checkpoints that they write.
//
// A failure of the project's own code is an *Exception, and the loss of the process that ran it a *Crash.
type Engine interface {
	// Code identifies the code that new calls of a graph run.
	Code(graphID string) Code
	// Describe returns a graph's drawing or its schemas.
	Describe(ctx context.Context, request DescribeRequest, host Host) (Description, error)
	// Run makes one attempt at a run, and returns the thread's state after it. A pause is no error.
	Run(ctx context.Context, request RunRequest, host Host) (State, error)
	// State returns the state at one checkpoint. If there is no such checkpoint, its CreatedAt is nil.
	State(ctx context.Context, request StateRequest, host Host) (State, error)
	// History yields states, newest first. It reads only as fast as they are consumed.
	History(ctx context.Context, request HistoryRequest, host Host) iter.Seq2[State, error]
	// Update writes changes to the state as if nodes had returned them.
	Update(ctx context.Context, request UpdateRequest, host Host) (Updated, error)
}

// Code identifies a version of a project's code.
type Code struct {
	// Library is the version of the graph library.
	Library string
	// Fingerprint changes whenever the code might render a state differently.
	Fingerprint string
}

// Graph names the graph that a request is for, and holds what a factory needs to build it.
type Graph struct {
	ID string
	// Config is the RunnableConfig, whose keys are the project's own.
	Config jsonx.Object
	Actor  Actor
}

// Actor is the user for whom a graph works.
type Actor struct {
	// Settings are added to the config's configurable. They may be credentials, and must stay out of checkpoints.
	Settings jsonx.Object
	// Headers names the Settings that came from the request's headers.
	Headers []string
	// Ticket is what Host.Store takes to return the user's view of the Store.
	Ticket string
}

// RunRequest is one attempt at a run.
type RunRequest struct {
	// Graph's config names the checkpoint to start from, if that is not the head.
	Graph   Graph
	RunID   uuid.UUID
	Attempt int
	// Earlier is what the run's earlier attempts have committed. It is empty on the first.
	Earlier checkpoints.Progress
	// FirstRunID is set for the retry of a failed run, and names the run that the series began with.
	// Continues are the failed runs whose work is in Earlier too, even on the first attempt.
	FirstRunID uuid.UUID
	Continues  []uuid.UUID

	// With neither Input nor Command, the run continues from its checkpoint.
	Input   json.RawMessage
	Command *Command
	Context jsonx.Object
	// SecretKeys are keys of the config's configurable that must stay out of checkpoints.
	SecretKeys []string
	// InterruptBefore and InterruptAfter are lists of nodes, "*" for all, or null.
	InterruptBefore, InterruptAfter json.RawMessage
	// StrictResume fails a resume that no pending interrupt matches.
	StrictResume bool
	Durability   string
	// Stateless says that the thread is deleted after the run, so nothing needs to be undone.
	Stateless bool

	StreamModes     []string
	StreamSubgraphs bool
	// ThreadProtocol asks for the additional events from which the thread protocol is made.
	ThreadProtocol bool

	// Stop is closed to end the attempt, which then returns ErrStopped. The Host works until it does.
	Stop <-chan struct{}
	// HandOver is closed to end the attempt at its next boundary between steps, where it returns ErrHandedOver.
	// An attempt that reaches none ends as usual.
	HandOver <-chan struct{}
	// WillRetry reports whether the attempt was stopped so that another can continue the run.
	WillRetry func() bool
	// Isolated asks for a process without other work, because the run is suspected of crashing them.
	Isolated bool

	Tracer *Tracer
	// Span is the attempt's span, and the parent of those that the graph reports.
	Span   trace.Span
	LogIDs LogIDs
}

// Tracer says where LangSmith files a run's trace, if tracing is on.
type Tracer struct {
	ProjectName *string    `json:"project_name,omitempty"`
	ExampleID   *uuid.UUID `json:"example_id,omitempty"`
}

// LogIDs say which work a line of the log belongs to.
type LogIDs struct {
	ThreadID  string `json:"thread_id"`
	RunID     string `json:"run_id"`
	RequestID string `json:"request_id"`
	TraceID   string `json:"trace_id,omitempty"`
}

// Attrs returns the ids that are set, as arguments for slog.
func (ids LogIDs) Attrs() []any {
	var attrs []any
	for _, id := range [][2]string{{"thread_id", ids.ThreadID}, {"run_id", ids.RunID}, {"request_id", ids.RequestID}, {"trace_id", ids.TraceID}} {
		if id[1] != "" {
			attrs = append(attrs, id[0], id[1])
		}
	}
	return attrs
}

// StateRequest asks for the state at a checkpoint.
type StateRequest struct {
	Graph Graph
	// At is the zero Coordinates for the thread's head.
	At Coordinates
	// Subgraphs includes the states of the subgraphs that tasks are in.
	Subgraphs bool
	// RequireNodes fails with a MissingNodeError if the thread waits at a node that the graph lacks.
	RequireNodes bool
}

// HistoryRequest asks for a thread's states.
type HistoryRequest struct {
	Graph Graph
	HistoryQuery
}

// HistoryQuery selects states of one namespace.
type HistoryQuery struct {
	At Coordinates
	// Before is the id of a checkpoint. Only older ones are selected.
	Before string
	// Metadata must be contained in a checkpoint's.
	Metadata jsonx.Object
	Limit    int
	// WithValues is false if nobody will look at the values, which an engine may then leave out.
	WithValues bool
}

// UpdateRequest asks for changes to the state after a checkpoint.
type UpdateRequest struct {
	Graph Graph
	At    Coordinates
	// Supersteps are applied in order. Each makes one checkpoint.
	Supersteps [][]Update
	// Metadata is added to that of the first new checkpoint. An engine may add it to the others too.
	Metadata jsonx.Object
}

// Update is a change to a thread's state, made as if a node had returned it.
type Update struct {
	AsNode  *string         `json:"as_node"`
	Values  json.RawMessage `json:"values"`
	Command *Command        `json:"command"`
}

// Updated is the result of an UpdateRequest.
type Updated struct {
	// Written is the last checkpoint that the update made, which may be a subgraph's.
	Written Checkpoint
	// Head is the root graph's state afterwards.
	Head State
}

// Aspect is a part of a graph's description.
type Aspect int

// The aspects that an engine can describe.
const (
	// Drawing is the graph's nodes and edges.
	Drawing Aspect = iota
	// Schemas is the JSON Schemas of its input, output, state, config and context.
	Schemas
	// SubgraphSchemas is the schemas of its subgraphs, by namespace.
	SubgraphSchemas
)

// AllLevels is the Depth of a drawing that includes every subgraph.
const AllLevels = -1

// DescribeRequest asks for one aspect of a graph.
type DescribeRequest struct {
	Graph  Graph
	Aspect Aspect
	// Depth is how many levels of subgraphs a Drawing includes.
	Depth int
	// Namespace narrows SubgraphSchemas to one subgraph, and Recurse includes the subgraphs of subgraphs.
	Namespace string
	Recurse   bool
}

// Description is an aspect of a graph, in the JSON that clients get.
type Description struct {
	JSON json.RawMessage
}

// NodeIDs returns the nodes of a Drawing.
func (d Description) NodeIDs() ([]string, error) {
	var drawing struct{ Nodes []jsonx.Object }
	err := json.Unmarshal(d.JSON, &drawing)
	ids := make([]string, len(drawing.Nodes))
	for i, node := range drawing.Nodes {
		ids[i] = node.Text("id")
	}
	return ids, err
}
