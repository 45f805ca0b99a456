// Package langgraph is the engine that runs a project's Python and TypeScript graphs on the real LangGraph libraries.
//
// It turns typed requests into calls to the worker processes, serves the checkpointer and the Store that those
// give their graphs, and holds every rule that depends on how the libraries store a run.
package langgraph

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Engine implements engines.Engine.
type Engine struct {
	pool    *workers.Pool
	options Options
	// life bounds the calls to the Store, which a graph's background task may make after its run has ended.
	life  context.Context
	close context.CancelFunc
}

// Options configures an Engine.
type Options struct {
	// Store serves the code that uses the Store outside any call, such as a background task or a lifespan.
	Store engines.Stores
	// GuardsStore says that users see different parts of the Store, or that nothing may be written to it.
	// Workers then reach even the project's own store through the server, which enforces that.
	GuardsStore bool
}

// New returns an engine for the graphs that pool has loaded.
func New(pool *workers.Pool, options Options) *Engine {
	e := &Engine{pool: pool, options: options}
	e.life, e.close = context.WithCancel(context.Background())
	pool.OnUnattended(func(request workers.Request) { e.serveStore(request, options.Store, nil) })
	return e
}

// Close ends the calls to the Store that are still under way. It leaves the pool running.
func (e *Engine) Close() { e.close() }

// Code implements engines.Engine.
func (e *Engine) Code(graphID string) engines.Code {
	loaded := e.pool.LoadedFor(graphID)
	return engines.Code{Library: loaded.Library, Fingerprint: loaded.Fingerprint}
}

// graphArgs are the arguments of every call that builds a graph.
type graphArgs struct {
	GraphID     string       `json:"graph_id"`
	Config      jsonx.Object `json:"config"`
	SecretKeys  []string     `json:"secret_keys"`
	ActingFor   string       `json:"acting_for"`
	ServedStore bool         `json:"served_store"`
}

// privateHeadersKey lists the forwarded headers in a config. Workers keep those, and the user, from what the libraries send to other servers.
const privateHeadersKey = "cairn_private"

// graphArgs tells a factory, by __is_for_execution__, whether a cheaper graph of the same shape would do.
func (e *Engine) graphArgs(graph engines.Graph, forRun bool) graphArgs {
	graph.Config = engines.WithConfigurable(configWithoutUpgradesKey(graph.Config), jsonx.Object{"__is_for_execution__": jsonx.Encode(forRun)})
	args := graphArgs{GraphID: graph.ID, Config: graph.Config, SecretKeys: []string{}, ActingFor: graph.Actor.Ticket, ServedStore: e.options.GuardsStore}
	if len(graph.Actor.Settings) > 0 {
		added := jsonx.Merge(graph.Actor.Settings, jsonx.Object{privateHeadersKey: jsonx.Encode(strings.Join(graph.Actor.Headers, ","))})
		args.Config, args.SecretKeys = engines.WithConfigurable(graph.Config, added), slices.Collect(maps.Keys(added))
	}
	return args
}

// address is a checkpoint as the libraries' configs name it.
type address struct {
	ThreadID uuid.UUID `json:"thread_id"`
	engines.Coordinates
}

// rootConfig is the config of a root checkpoint. It has no ID for the thread's head.
type rootConfig struct {
	Configurable struct {
		ThreadID  uuid.UUID `json:"thread_id"`
		Namespace string    `json:"checkpoint_ns"`
		ID        string    `json:"checkpoint_id,omitempty"`
	} `json:"configurable"`
}

// rootOf returns the root checkpoint from which a run goes on, if it starts at a checkpoint that may be a subgraph's.
func rootOf(thread uuid.UUID, at engines.Coordinates) (root rootConfig) {
	root.Configurable.ThreadID, root.Configurable.ID = thread, at.ID
	if at.Namespace != "" {
		root.Configurable.ID = at.Map[""]
	}
	return root
}

// call has a worker do something, and serves the graph's checkpointer and Store meanwhile.
func (s *session) call(ctx context.Context, op workers.Op, graphID string, args any) (workers.Reply, error) {
	return s.engine.pool.Do(ctx, workers.Call{Op: op, Graph: graphID, Args: args, Serve: func(request workers.Request) error { return s.serve(ctx, request) }})
}

// stateIn reads the state that a worker sent as two blobs.
func stateIn(reply workers.Reply) (engines.State, error) {
	if len(reply.Blobs) != 2 {
		return engines.State{}, fmt.Errorf("a worker sent a state in %d parts", len(reply.Blobs))
	}
	state, err := engines.ParseState(reply.Blobs[0], reply.Blobs[1])
	state.Code = reply.Code
	return state, err
}

// stateIn reads a state, and gives its renamed nodes their new names.
func (s *session) stateIn(reply workers.Reply) (engines.State, error) {
	state, err := stateIn(reply)
	return s.aliases.state(state), err
}

// State implements engines.Engine.
func (e *Engine) State(ctx context.Context, request engines.StateRequest, host engines.Host) (engines.State, error) {
	s := &session{engine: e, host: host}
	reply, err := s.call(ctx, opReadState, request.Graph.ID, struct {
		graphArgs
		Checkpoint   address    `json:"checkpoint"`
		Subgraphs    bool       `json:"subgraphs"`
		RequireNodes bool       `json:"require_nodes"`
		Start        rootConfig `json:"start"`
	}{e.graphArgs(request.Graph, false), address{host.ThreadID, request.At}, request.Subgraphs, request.RequireNodes, rootOf(host.ThreadID, request.At)})
	if err != nil {
		return engines.State{}, err
	}
	return s.stateIn(reply)
}

// Update implements engines.Engine.
func (e *Engine) Update(ctx context.Context, request engines.UpdateRequest, host engines.Host) (engines.Updated, error) {
	var updated engines.Updated
	s := &session{engine: e, host: host}
	reply, err := s.call(ctx, opUpdateState, request.Graph.ID, struct {
		graphArgs
		Checkpoint  address            `json:"checkpoint"`
		Supersteps  [][]engines.Update `json:"supersteps"`
		Metadata    jsonx.Object       `json:"metadata"`
		Fingerprint string             `json:"fingerprint"`
	}{e.graphArgs(request.Graph, false), address{host.ThreadID, request.At}, request.Supersteps, withoutUpgradesKey(request.Metadata), e.Code(request.Graph.ID).Fingerprint})
	if err != nil {
		return updated, err
	}
	if err := json.Unmarshal(reply.Args, &updated.Written); err != nil {
		return updated, fmt.Errorf("read where a worker wrote an update: %w", err)
	}
	updated.Head, err = s.stateIn(reply)
	return updated, err
}

// Describe implements engines.Engine.
func (e *Engine) Describe(ctx context.Context, request engines.DescribeRequest, host engines.Host) (engines.Description, error) {
	// The libraries take true for all levels, false for none, or a number.
	xray := jsonx.Encode(request.Depth)
	if request.Depth <= 0 {
		xray = jsonx.Encode(request.Depth == engines.AllLevels)
	}
	op := map[engines.Aspect]workers.Op{engines.Drawing: opDraw, engines.Schemas: opSchemas, engines.SubgraphSchemas: opSubgraphs}[request.Aspect]
	s := &session{engine: e, host: host}
	reply, err := s.call(ctx, op, request.Graph.ID, struct {
		graphArgs
		XRay      json.RawMessage `json:"xray"`
		Namespace string          `json:"namespace"`
		Recurse   bool            `json:"recurse"`
	}{e.graphArgs(request.Graph, false), xray, request.Namespace, request.Recurse})
	if err != nil {
		return engines.Description{}, err
	}
	return engines.Description{JSON: reply.Blobs[0]}, nil
}
