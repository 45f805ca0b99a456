package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// renderPatience bounds how long a claim waits for a graph to say what state its thread is in.
const renderPatience = time.Minute

// renderedState is a state and the fingerprint of the code that rendered it.
type renderedState struct {
	resources.State
	code string
}

func stateIn(reply workers.Reply) (*renderedState, error) {
	if len(reply.Blobs) != 2 {
		return nil, fmt.Errorf("a worker sent a state in %d parts", len(reply.Blobs))
	}
	return &renderedState{resources.State{Values: reply.Blobs[0], Rest: reply.Blobs[1]}, reply.Code}, nil
}

// store commits the state, and with it all that the writer has queued.
func (s *renderedState) store(ctx context.Context, writer checkpoints.Writer, previous checkpoints.StateRef) (*resources.Rendering, error) {
	rendering, err := s.queue(ctx, writer, previous)
	if err != nil {
		return nil, err
	}
	return rendering, writer.Flush(ctx)
}

func (s *renderedState) queue(ctx context.Context, writer checkpoints.Writer, previous checkpoints.StateRef) (*resources.Rendering, error) {
	rendering := &resources.Rendering{Code: s.code}
	if s.Summary().Checkpoint.ID != "" {
		ref, err := writer.PutState(ctx, s.Document(), previous)
		if err != nil {
			return nil, err
		}
		rendering.State, rendering.Ref = s.State, ref
	}
	return rendering, nil
}

// call is work for the graph that config names. args gains what a factory needs.
func (h *host) call(op string, config jsonx.Object, args map[string]any) workers.Call {
	graph := jsonx.AsObject(config["configurable"]).Text("graph_id")
	args["graph_id"], args["config"] = graph, config
	return workers.Call{Op: op, Graph: graph, Args: h.runner.withActor(h.ctx, args), Serve: h.serve}
}

// ask has the graph that config names do something.
func (h *host) ask(op string, config jsonx.Object, args map[string]any) (workers.Reply, error) {
	return h.runner.options.Workers.Do(h.ctx, h.call(op, config, args))
}

func (h *host) at(coordinates resources.Coordinates) jsonx.Object {
	return jsonx.Merge(coordinates.Object(), jsonx.Object{"thread_id": jsonx.Encode(h.threadID)})
}

func (h *host) render(config jsonx.Object, at resources.Coordinates, subgraphs bool) (*renderedState, error) {
	reply, err := h.ask("read_state", config, map[string]any{"checkpoint": h.at(at), "subgraphs": subgraphs})
	if err != nil {
		return nil, err
	}
	return stateIn(reply)
}

func (r *Runner) renderHead(h *host, config jsonx.Object) (*renderedState, error) {
	bounded := *h
	ctx, cancel := context.WithTimeout(h.ctx, renderPatience)
	defer cancel()
	bounded.ctx = ctx
	return bounded.render(config, resources.Coordinates{}, false)
}

func (r *Runner) graphConfig(ctx context.Context, thread resources.Thread) (jsonx.Object, error) {
	if err := thread.RequireGraphState(); err != nil {
		return nil, err
	}
	if thread.GraphID() == "" {
		return nil, fault.New(fault.Unsuitable, "thread %s has no graph yet: run one on it, or set metadata.graph_id", thread.ID)
	}
	if err := r.options.Assistants.RequireGraph(thread.GraphID()); err != nil {
		if fault.Is(err, fault.Unavailable) {
			return nil, err // another replica has the graph
		}
		return nil, fault.New(fault.Unsuitable, "metadata.graph_id of thread %s: %w", thread.ID, err)
	}
	return r.options.Runs.GraphConfig(ctx, thread)
}

// blameGraph makes an exception in the project's code the caller's to see.
func blameGraph(err error, kind fault.Kind, action string) error {
	if raised, ok := errors.AsType[*workers.Exception](err); ok {
		slog.Warn("the graph raised "+raised.Class+" outside a run", "traceback", raised.Traceback)
		return fault.New(kind, "%s: %w", action, raised)
	}
	if crash, ok := errors.AsType[*workers.Crash](err); ok {
		return fault.New(fault.Unavailable, "%s: %w", action, crash)
	}
	return err
}

func emptyState(threadID uuid.UUID) resources.State {
	return resources.State{Values: json.RawMessage("{}"), Rest: jsonx.Encode(map[string]any{
		"next": []string{}, "tasks": []string{}, "interrupts": []string{}, "metadata": jsonx.Object{},
		"created_at": nil, "parent_checkpoint": nil,
		"checkpoint": map[string]any{"thread_id": threadID, "checkpoint_ns": "", "checkpoint_id": nil},
	})}
}

// Thread returns a thread as clients see it, with the values that its last run or update left.
func (r *Runner) Thread(ctx context.Context, thread resources.Thread) (jsonx.Object, error) {
	state, err := r.lastState(ctx, thread)
	return thread.Object(state), err
}

func (r *Runner) lastState(ctx context.Context, thread resources.Thread) (resources.State, error) {
	if !thread.StateIsCurrent() && !thread.Claimed && (thread.GraphID() != "" || thread.IsPlain()) {
		// Whatever held it last could not store its state.
		if state, err := r.State(ctx, thread, resources.Coordinates{}, false); err == nil && state.Summary().Checkpoint.ID != "" {
			return state, nil
		}
	}
	return r.options.Threads.StoredState(ctx, thread)
}

// UpdateThread applies a patch and returns the thread as clients see it.
// It reads the state first, so that an error means that nothing has changed.
func (r *Runner) UpdateThread(ctx context.Context, caller auth.Caller, id uuid.UUID, patch resources.ThreadPatch) (jsonx.Object, error) {
	before, err := r.options.Threads.Get(ctx, caller, id)
	if err != nil {
		return nil, err
	}
	state, err := r.lastState(ctx, before)
	if err != nil {
		return nil, err
	}
	updated, err := r.options.Threads.Update(ctx, caller, id, patch)
	if err != nil {
		return nil, err
	}
	if !bytes.Equal(updated.StateRef, before.StateRef) || updated.GraphID() != before.GraphID() {
		// If the newer state cannot be read, the one from a moment ago will do.
		if newer, err := r.lastState(ctx, updated); err == nil {
			state = newer
		}
	}
	return updated.Object(state), nil
}

// State returns a thread's state at a checkpoint, or at its head.
func (r *Runner) State(ctx context.Context, thread resources.Thread, at resources.Coordinates, subgraphs bool) (resources.State, error) {
	if thread.IsPlain() {
		return r.plainStateAt(ctx, thread, at)
	}
	if at.ID == "" && at.Namespace == "" {
		if state, ok, err := r.headWithoutGraph(ctx, thread, subgraphs); ok || err != nil {
			return state, err
		}
	}
	missing := fault.New(fault.NotFound, "checkpoint %s not found in thread %s", at.ID, thread.ID)
	if thread.GraphID() == "" {
		return resources.State{}, missing
	}
	config, err := r.graphConfig(ctx, thread)
	if err != nil {
		return resources.State{}, err
	}
	state, err := r.reading(ctx, thread).render(config, at, subgraphs)
	if err != nil {
		return resources.State{}, blameGraph(err, fault.Unsuitable, "the graph could not read the state")
	}
	if at.ID != "" && jsonx.IsNull(jsonx.Members(state.Rest)["created_at"]) {
		return resources.State{}, missing
	}
	return state.State, nil
}

// headWithoutGraph returns the stored state if the graph would say the same, or is not there to ask.
func (r *Runner) headWithoutGraph(ctx context.Context, thread resources.Thread, subgraphs bool) (state resources.State, ok bool, err error) {
	graphless := r.options.Assistants.RequireGraph(thread.GraphID()) != nil
	sameCode := thread.StateRef == nil || thread.StateCode == r.options.Workers.LoadedFor(thread.GraphID()).Fingerprint
	// The project's own checkpointer can change without a claim.
	if !graphless && (!thread.StateIsCurrent() || !sameCode || !r.Checkpointer().Hashes) {
		return state, false, nil
	}
	if state, err = r.options.Threads.StoredState(ctx, thread); err != nil {
		return state, false, err
	}
	if state.Rest == nil {
		return emptyState(thread.ID), true, nil
	}
	return state, graphless || !subgraphs || len(state.Summary().Tasks) == 0, nil
}

// Describe has an assistant's graph draw itself or give its schemas: op is draw, schemas or subgraphs.
func (r *Runner) Describe(ctx context.Context, assistant resources.Assistant, op string, args map[string]any) (json.RawMessage, error) {
	if err := r.options.Assistants.RequireGraph(assistant.GraphID); err != nil {
		return nil, err
	}
	reply, err := r.host(ctx, uuid.Nil, 0).ask(op, assistant.GraphConfig(), args)
	if err != nil {
		return nil, blameGraph(err, fault.Unsuitable, "the graph could not describe itself")
	}
	return reply.Blobs[0], nil
}
