package importer

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
)

// idOf returns the id for what another deployment calls by a name. It is the one that a graph's code reaches by that name.
func idOf(name string) uuid.UUID {
	if id := engines.IDOf(name); id != uuid.Nil {
		return id
	}
	return engines.DerivedID(name)
}

// draft is a thread from another deployment while it is written. Nobody else can see it yet.
type draft struct {
	resources resources.Resources
	thread    execution.Thread
	// host's writer takes the checkpoints, and stored reads those that have reached the database.
	host   engines.Host
	stored checkpoints.Reader
}

// adopt makes a thread from what write gives its draft, and returns what that takes to store.
// It makes nothing unless the thread's graph can read it, and every record reads back intact.
func adopt(ctx context.Context, all resources.Resources, thread resources.ArchivedThread, mark []byte, write func(context.Context, *draft) error) (usage checkpoints.Usage, err error) {
	saver := all.Hosts.Saver
	err = all.Threads.Adopt(ctx, &thread, mark, func(ctx context.Context, key int64) (data resources.ImportedData, err error) {
		writer, err := checkpoints.Draft(ctx, saver, key)
		if err != nil {
			return data, err
		}
		defer writer.Close()
		d := &draft{
			resources: all, thread: execution.Thread{ID: thread.ID, Metadata: thread.Metadata},
			host: all.Hosts.Writing(execution.Claim{ThreadID: thread.ID, Key: key}, writer), stored: saver.Reader(key),
		}
		d.host.Fence = nil // The thread has no row yet, and so no claim.
		if err := write(ctx, d); err != nil {
			return data, err
		}
		data.Epoch, thread.StateIsCurrent = checkpoints.DraftEpoch, true
		if err := d.finish(ctx, &thread, &data); err != nil {
			return data, err
		}
		report, err := saver.Verify(ctx, key, data.State)
		if err == nil && len(report.Damage) > 0 {
			err = errors.New("it did not read back as it was written: " + report.Damage[0].Detail)
		}
		if err == nil {
			usage, err = saver.Usage(ctx, key)
		}
		return data, err
	})
	return usage, err
}

// finish has the graph render the state, if there is any, and commits everything.
func (d *draft) finish(ctx context.Context, thread *resources.ArchivedThread, data *resources.ImportedData) error {
	head, err := d.host.Writer.Get(ctx, "", "")
	if err != nil {
		return err
	}
	if head == nil {
		return d.host.Writer.Flush(ctx)
	}
	state, err := d.state(ctx, engines.StateRequest{})
	if err != nil {
		return err
	}
	rendering, err := execution.StoreState(ctx, d.host, state)
	if err != nil {
		return err
	}
	data.State, data.Document, thread.StateCode = rendering.Ref, state.Document(), state.Code
	if state.Failed() {
		thread.Status = execution.ThreadError
	}
	return nil
}

// ask calls the engine with the thread's graph. An exception there means that the thread does not suit the graph.
func (d *draft) ask(ctx context.Context, call func(engines.Engine, engines.Graph) error) error {
	config, err := d.resources.States.GraphConfig(ctx, d.thread)
	if err != nil {
		return err
	}
	err = call(d.resources.Hosts.Engine, execution.GraphFor(auth.ActorOf(ctx), config))
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		return fault.New(fault.Unsuitable, "graph %q cannot take it: %w", d.thread.GraphID(), raised)
	}
	return err
}

func (d *draft) state(ctx context.Context, request engines.StateRequest) (state engines.State, err error) {
	err = d.ask(ctx, func(engine engines.Engine, graph engines.Graph) (err error) {
		request.Graph = graph
		state, err = engine.State(ctx, request, d.host)
		return err
	})
	return state, err
}

// requireNodes fails with a fault.Unsuitable if the thread waits at a node that its graph lacks.
func (d *draft) requireNodes(ctx context.Context) error {
	_, err := d.state(ctx, engines.StateRequest{RequireNodes: true})
	return err
}

// update applies supersteps, and returns the state after them.
func (d *draft) update(ctx context.Context, supersteps ...[]engines.Update) (engines.State, error) {
	var updated engines.Updated
	err := d.ask(ctx, func(engine engines.Engine, graph engines.Graph) (err error) {
		updated, err = engine.Update(ctx, engines.UpdateRequest{Graph: graph, Supersteps: supersteps, Metadata: d.thread.Metadata.Only(queue.GraphKeys)}, d.host)
		return err
	})
	return updated.Head, err
}

// nodes names those of the graph, as its drawing does.
func (d *draft) nodes(ctx context.Context) ([]string, error) {
	var drawing engines.Description
	err := d.ask(ctx, func(engine engines.Engine, graph engines.Graph) (err error) {
		drawing, err = engine.Describe(ctx, engines.DescribeRequest{Graph: graph, Aspect: engines.Drawing}, d.host)
		return err
	})
	if err != nil {
		return nil, err
	}
	return drawing.NodeIDs()
}
