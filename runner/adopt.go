package runner

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// IDOf is the id for what another deployment calls by a name. It is the one that graph code reaches by that name.
func IDOf(name string) uuid.UUID {
	if id := idOf(name); id != uuid.Nil {
		return id
	}
	return uuid.NewSHA1(threadNamespace, []byte(name))
}

// Draft is a thread from another deployment while it is written. Nobody else can see it.
type Draft struct {
	// Writer takes its checkpoints, and Stored reads what has reached the database.
	Writer checkpoints.Writer
	Stored checkpoints.Reader

	host   *host
	thread resources.Thread
}

// Adopt makes a thread from what write gives its draft, and returns what that takes to store.
// It makes nothing unless the thread's graph can read it, and every record reads back intact.
func (r *Runner) Adopt(ctx context.Context, thread resources.ArchivedThread, mark []byte, write func(context.Context, *Draft) error) (usage checkpoints.Usage, err error) {
	saver := r.options.Saver
	err = r.options.Threads.Adopt(ctx, &thread, mark, func(ctx context.Context, key int64) (arrival resources.Arrival, err error) {
		writer, err := checkpoints.Draft(ctx, saver, key)
		if err != nil {
			return arrival, err
		}
		defer writer.Close()
		draft := &Draft{writer, saver.Reader(key), r.host(ctx, thread.ID, key).writingTo(writer, nil), resources.Thread{ID: thread.ID, Metadata: thread.Metadata}}
		if err := write(ctx, draft); err != nil {
			return arrival, err
		}
		arrival.Epoch, thread.StateIsCurrent = checkpoints.DraftEpoch, true
		if err := draft.finish(&thread, &arrival); err != nil {
			return arrival, err
		}
		report, err := saver.Verify(ctx, key, arrival.State)
		if err == nil && len(report.Damage) > 0 {
			err = errors.New("it did not read back as it was written: " + report.Damage[0].Detail)
		}
		if err == nil {
			usage, err = saver.Usage(ctx, key)
		}
		return arrival, err
	})
	return usage, err
}

// finish has the graph render the state, if there is any, and commits all.
func (d *Draft) finish(thread *resources.ArchivedThread, arrival *resources.Arrival) error {
	ctx := d.host.ctx
	if head, err := d.Writer.Get(ctx, "", ""); err != nil {
		return err
	} else if head == nil {
		return d.Writer.Flush(ctx)
	}
	state, err := d.state("read_state", map[string]any{"subgraphs": false})
	if err != nil {
		return err
	}
	rendering, err := state.store(ctx, d.Writer, nil)
	if err != nil {
		return err
	}
	arrival.State, arrival.Document, thread.StateCode = rendering.Ref, state.Document(), state.code
	var rest struct{ Tasks []struct{ Error *string } }
	if json.Unmarshal(state.Rest, &rest) == nil && slices.ContainsFunc(rest.Tasks, func(task struct{ Error *string }) bool { return task.Error != nil }) {
		thread.Status = "error"
	}
	return nil
}

// ask blames the thread for an exception in the graph.
func (d *Draft) ask(op string, args map[string]any) (workers.Reply, error) {
	config, err := d.host.runner.graphConfig(d.host.ctx, d.thread)
	if err != nil {
		return workers.Reply{}, err
	}
	args["checkpoint"] = d.host.at(resources.Coordinates{})
	reply, err := d.host.ask(op, config, args)
	if raised, ok := errors.AsType[*workers.Exception](err); ok {
		err = fault.New(fault.Unsuitable, "graph %q cannot take it: %w", d.thread.GraphID(), raised)
	}
	return reply, err
}

func (d *Draft) state(op string, args map[string]any) (*renderedState, error) {
	reply, err := d.ask(op, args)
	if err != nil {
		return nil, err
	}
	return stateIn(reply)
}

// RequireNodes fails with a fault.Unsuitable if the thread waits at a node that its graph lacks.
func (d *Draft) RequireNodes() error {
	_, err := d.ask("read_state", map[string]any{"subgraphs": false, "require_nodes": true})
	return err
}

// Update applies supersteps, and returns the state after them.
func (d *Draft) Update(supersteps ...[]Update) (resources.State, error) {
	state, err := d.state("update_state", map[string]any{"supersteps": supersteps, "metadata": d.thread.Metadata.Only([]string{"graph_id", "assistant_id"})})
	if err != nil {
		return resources.State{}, err
	}
	return state.State, nil
}

// Nodes names those of the graph, as its drawing does.
func (d *Draft) Nodes() ([]string, error) {
	reply, err := d.ask("draw", map[string]any{"xray": false})
	if err != nil {
		return nil, err
	}
	var drawing struct{ Nodes []jsonx.Object }
	err = json.Unmarshal(reply.Blobs[0], &drawing)
	names := make([]string, len(drawing.Nodes))
	for i, node := range drawing.Nodes {
		names[i] = node.Text("id")
	}
	return names, err
}
