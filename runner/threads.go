package runner

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Update is a change to a thread's state, made as if a node had returned it.
type Update struct {
	AsNode  *string            `json:"as_node"`
	Values  json.RawMessage    `json:"values"`
	Command *resources.Command `json:"command"`
}

// UpdateState writes a checkpoint after at, or after the head, and returns its coordinates.
// ifCheckpointID, unless it is nil, must be the head.
func (r *Runner) UpdateState(ctx context.Context, caller auth.Caller, id uuid.UUID, at resources.Coordinates, update Update, ifCheckpointID *string) (written json.RawMessage, err error) {
	err = r.change(ctx, caller, id, func(claimed *claimedThread) (change resources.Change, err error) {
		if err := claimed.requireHead(ifCheckpointID); err != nil {
			return resources.Change{Untouched: true}, err
		}
		if err := requireCheckpoint(claimed.ctx, claimed.reader, id, at); err != nil {
			return resources.Change{Untouched: true}, err
		}
		written, change, err = claimed.update(at, [][]Update{{update}}, "values")
		return change, err
	})
	return written, err
}

// requireCheckpoint is needed because the library takes an unknown checkpoint for an empty thread.
func requireCheckpoint(ctx context.Context, reader checkpoints.Reader, threadID uuid.UUID, at resources.Coordinates) error {
	if at.ID == "" {
		return nil
	}
	found, err := reader.Get(ctx, at.Namespace, at.ID)
	if err == nil && found == nil {
		return fault.New(fault.NotFound, "checkpoint %s not found in thread %s", at.ID, threadID)
	}
	return err
}

// update applies supersteps, all or none. field is what the request calls them.
func (c *claimedThread) update(at resources.Coordinates, supersteps [][]Update, field string) (json.RawMessage, resources.Change, error) {
	config, err := c.runner.graphConfig(c.ctx, c.thread)
	if err != nil {
		return nil, resources.Change{Untouched: true}, err
	}
	c.provenance = jsonx.Merge(c.runner.codeOf(c.thread.GraphID()), c.thread.Metadata.Only([]string{"assistant_id"}))
	reply, err := c.ask("update_state", config, map[string]any{
		"checkpoint": c.at(at), "supersteps": supersteps, "metadata": c.thread.Metadata.Only([]string{"graph_id", "assistant_id"}),
	})
	var state *renderedState
	if err == nil {
		state, err = stateIn(reply)
	}
	if err != nil {
		// Writes that came before any checkpoint are still held, and are dropped with the writer.
		undone := !c.wrote || c.writer.DeleteRuns(c.ctx, []uuid.UUID{c.work}, c.stateRef) == nil
		return nil, resources.Change{Untouched: undone}, blameGraph(err, fault.Invalid, field+": the graph refused the update")
	}
	rendering, err := state.store(c.ctx, c.writer, c.stateRef)
	return reply.Args, resources.Change{Rendering: rendering}, err
}

// CreateThread makes a thread and seeds it with supersteps, or makes nothing.
func (r *Runner) CreateThread(ctx context.Context, caller auth.Caller, request resources.NewThread, supersteps [][]Update) (resources.Thread, error) {
	if len(supersteps) == 0 {
		thread, _, err := r.options.Threads.Create(ctx, caller, request, 0)
		return thread, err
	}
	graphID := request.Metadata.Text("graph_id")
	if graphID == "" {
		return resources.Thread{}, fault.New(fault.Invalid, "supersteps: they need a graph, named by metadata.graph_id")
	}
	if err := r.options.Assistants.RequireGraph(graphID); err != nil {
		kind, _ := fault.Of(err)
		return resources.Thread{}, fault.New(kind, "metadata.graph_id: %w", err)
	}
	thread, made, err := r.options.Threads.Create(ctx, caller, request, r.options.Lease)
	if err != nil || !made {
		return thread, err
	}
	var refused error
	err = r.changeClaimed(thread, func(claimed *claimedThread) (change resources.Change, _ error) {
		claimed.actFor(caller)
		if _, change, refused = claimed.update(resources.Coordinates{}, supersteps, "supersteps"); refused != nil {
			// While it is still claimed, so that no run can have started on it.
			return change, errors.Join(refused, r.DeleteThread(r.life, auth.System, thread.ID))
		}
		return change, nil
	})
	if refused != nil {
		return resources.Thread{}, refused
	}
	if err != nil {
		return resources.Thread{}, err
	}
	return r.options.Threads.Get(ctx, auth.System, thread.ID)
}

// DeleteThread removes a thread and all that it stored. What a failure leaves is deleted in the background.
func (r *Runner) DeleteThread(ctx context.Context, caller auth.Caller, id uuid.UUID) error {
	key, err := r.options.Threads.Delete(ctx, caller, id)
	if err != nil {
		return err
	}
	r.purgeNow(ctx, key)
	return nil
}

// purgeNow removes what threads that were just deleted had stored, or leaves that to purgeDue.
func (r *Runner) purgeNow(ctx context.Context, keys ...int64) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	due := make([]resources.Deletion, len(keys))
	for i, key := range keys {
		due[i].Key = key
	}
	if err := r.purge(ctx, due); err != nil {
		slog.Debug("left deleted threads' checkpoints for later", "threads", len(keys), "error", err)
	}
}

// DeleteAssistant removes an assistant, stops its runs and, if asked, removes its threads.
func (r *Runner) DeleteAssistant(ctx context.Context, caller auth.Caller, id string, threadsToo bool) error {
	assistant, err := r.options.Assistants.Delete(ctx, caller, id)
	if err != nil {
		return err
	}
	// The assistant is gone, so a client that hangs up could not ask again.
	ctx = context.WithoutCancel(ctx)
	cancellation := resources.Cancellation{Action: resources.CancelInterrupt, Reason: "its assistant was deleted", Assistant: assistant.ID}
	if err := r.options.Runs.CancelEverywhere(ctx, auth.System, cancellation); err != nil || !threadsToo {
		return err
	}
	defer r.deleted.raise()
	return r.options.Threads.DeleteOfAssistant(ctx, caller, assistant.ID)
}

func (r *Runner) purgeDue(ctx context.Context) error {
	more, err := r.purgeBatch(ctx)
	if more && err == nil {
		r.deleted.raise()
	}
	return err
}

func (r *Runner) purgeBatch(ctx context.Context) (more bool, err error) {
	due, err := r.options.Threads.DueDeletions(ctx)
	if err != nil || len(due) == 0 {
		return false, err
	}
	return true, r.purge(ctx, due)
}

func (r *Runner) purge(ctx context.Context, due []resources.Deletion) error {
	var keys, withEvents []int64
	for _, deletion := range due {
		if keys = append(keys, deletion.Key); !deletion.KeepEvents {
			withEvents = append(withEvents, deletion.Key)
		}
	}
	if err := r.options.Saver.Delete(ctx, keys); err != nil {
		return err
	}
	if len(withEvents) > 0 {
		if err := r.options.Events.Delete(ctx, withEvents); err != nil {
			return err
		}
	}
	return r.options.Threads.Deleted(ctx, keys)
}
