package resources

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/execution/relay"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// States reads and updates threads' states. It answers from the stored state where it can, and otherwise asks the engine of the thread's release.
type States struct {
	db         *db.DB
	graphs     *queue.Graphs
	queue      *queue.Queue
	hosts      execution.Hosts
	relay      *relay.Relay
	assistants *Assistants
	editor     *Editor
}

// errThreadGone means that a thread has been deleted, or hidden from the caller, since its row was read.
var errThreadGone = errors.New("the thread is gone")

// Stored returns the state that the thread's last run or update left. It asks no graph.
func (s *States) Stored(ctx context.Context, thread execution.Thread) (engines.State, error) {
	state, err := s.stored(ctx, auth.System, thread)
	if errors.Is(err, errThreadGone) {
		return engines.State{}, nil
	}
	return state, err
}

func (s *States) stored(ctx context.Context, caller auth.Caller, thread execution.Thread) (engines.State, error) {
	for thread.StateRef != nil {
		document, err := s.hosts.Saver.Reader(thread.Key).State(ctx, thread.StateRef)
		if err == nil {
			return engines.ParseDocument(document)
		}
		if !errors.Is(err, checkpoints.ErrDamaged) {
			return engines.State{}, err
		}
		// A prune or a deletion since the row was read looks like damage, but is none.
		now, again := execution.GetThread(ctx, s.db, caller, thread.ID)
		switch {
		case fault.Is(again, fault.NotFound), again == nil && now.Key != thread.Key:
			return engines.State{}, errThreadGone
		case again != nil || bytes.Equal(now.StateRef, thread.StateRef):
			return engines.State{}, fmt.Errorf("read thread %s: %w", thread.ID, err)
		}
		thread = now
	}
	return engines.State{}, nil
}

// Last is Stored, unless the thread's last claim ended without storing a state. Then it asks the graph.
func (s *States) Last(ctx context.Context, thread execution.Thread) (engines.State, error) {
	if !thread.StateIsCurrent() && !thread.Claimed && (thread.GraphID() != "" || thread.IsPlain()) {
		if state, err := s.Get(ctx, thread, engines.Coordinates{}, false); err == nil && state.CheckpointID() != "" {
			return state, nil
		}
	}
	return s.Stored(ctx, thread)
}

// Get returns a thread's state at a checkpoint, or at its head.
func (s *States) Get(ctx context.Context, thread execution.Thread, at engines.Coordinates, subgraphs bool) (engines.State, error) {
	read := stateRead{At: at, Subgraphs: subgraphs}
	return routed(func() (engines.State, error) {
		route, err := s.routeOf(ctx, thread)
		if err != nil {
			return engines.State{}, err
		}
		if route.Release == "" {
			return s.get(ctx, thread, read)
		}
		if state, ok, err := s.storedHead(ctx, thread, read, route.RenderedState); ok || err != nil {
			return state, err
		}
		states, err := s.askForStates(ctx, route.Release, thread, stateCall{Read: &read})
		if err != nil {
			return engines.State{}, err
		}
		return states[0], nil
	})
}

// routeOf keeps a thread that needs no graph here.
func (s *States) routeOf(ctx context.Context, thread execution.Thread) (queue.Route, error) {
	if isReadAsPlain(thread) {
		return queue.Route{}, nil
	}
	return s.graphs.RouteOf(ctx, thread)
}

// get is Get with this replica's code.
func (s *States) get(ctx context.Context, thread execution.Thread, read stateRead) (engines.State, error) {
	at, subgraphs := read.At, read.Subgraphs
	if !thread.IsPlain() && read.isHead() && !s.graphs.Has(thread.GraphID()) {
		return s.storedOrEmpty(ctx, thread)
	}
	if state, ok, err := s.storedHead(ctx, thread, read, thread.StateCode == s.hosts.Engine.Code(thread.GraphID()).Fingerprint); ok || err != nil {
		return state, err
	}
	if !thread.IsPlain() && thread.GraphID() == "" {
		return engines.State{}, checkpointNotFound(thread, at)
	}
	return s.render(ctx, thread, engines.StateRequest{At: at, Subgraphs: subgraphs})
}

// storedHead returns the stored state if the graph would say the same. sameCode says that the graph's code has rendered it.
func (s *States) storedHead(ctx context.Context, thread execution.Thread, read stateRead, sameCode bool) (state engines.State, ok bool, err error) {
	// The project's own checkpointer can change without a claim.
	current := thread.StateIsCurrent() && (sameCode || thread.StateRef == nil) && s.hosts.Saver.Capabilities().Hashes
	if thread.IsPlain() || !read.isHead() || !current {
		return state, false, nil
	}
	state, err = s.storedOrEmpty(ctx, thread)
	return state, err == nil && (!read.Subgraphs || len(state.Tasks) == 0), err
}

func (s *States) storedOrEmpty(ctx context.Context, thread execution.Thread) (engines.State, error) {
	state, err := s.Stored(ctx, thread)
	if err == nil && state.IsZero() {
		state = engines.EmptyState(thread.ID)
	}
	return state, err
}

// engineOf returns the engine that reads a thread, and the graph to ask it for.
// A thread without a graph is read as plain JSON: until its first put has ended, its row does not say so.
func (s *States) engineOf(ctx context.Context, thread execution.Thread) (engines.Engine, engines.Graph, error) {
	if isReadAsPlain(thread) {
		return plain.Engine{}, engines.Graph{}, nil
	}
	config, err := s.GraphConfig(ctx, thread)
	return s.hosts.Engine, execution.GraphFor(auth.ActorOf(ctx), config), err
}

func isReadAsPlain(thread execution.Thread) bool { return thread.IsPlain() || thread.GraphID() == "" }

func (s *States) render(ctx context.Context, thread execution.Thread, request engines.StateRequest) (engines.State, error) {
	engine, graph, err := s.engineOf(ctx, thread)
	if err != nil {
		return engines.State{}, err
	}
	request.Graph = graph
	state, err := engine.State(ctx, request, s.hosts.Reading(thread))
	switch {
	case err != nil && isReadAsPlain(thread):
		return engines.State{}, withRestoreAdvice(err, thread)
	case err != nil:
		return engines.State{}, engines.AsFault(err, fault.Unsuitable, "the graph could not read the state")
	case request.At.ID != "" && state.CreatedAt == nil:
		return engines.State{}, checkpointNotFound(thread, request.At)
	default:
		return state, nil
	}
}

func checkpointNotFound(thread execution.Thread, at engines.Coordinates) error {
	return fault.New(fault.NotFound, "checkpoint %.200s not found in thread %s", at.ID, thread.ID)
}

// withRestoreAdvice tells the client what to do about damage, which does not go away by itself.
func withRestoreAdvice(err error, thread execution.Thread) error {
	if errors.Is(err, checkpoints.ErrDamaged) {
		return fmt.Errorf("%w; POST /threads/%s/restore sets the damage aside and keeps every intact checkpoint", err, thread.ID)
	}
	return err
}

// History yields a thread's states, newest first. They are read and rendered only as fast as they are consumed.
func (s *States) History(ctx context.Context, thread execution.Thread, query engines.HistoryQuery) iter.Seq2[engines.State, error] {
	neverWritten := thread.Epoch == 0 && s.hosts.Saver.Capabilities().Hashes
	if !thread.IsPlain() && (thread.GraphID() == "" || neverWritten) {
		return func(func(engines.State, error) bool) {}
	}
	if isReadAsPlain(thread) || s.graphs.IsAloneWith(thread) {
		return s.history(ctx, thread, query)
	}
	return s.routedHistory(ctx, thread, query)
}

func (s *States) history(ctx context.Context, thread execution.Thread, query engines.HistoryQuery) iter.Seq2[engines.State, error] {
	return func(yield func(engines.State, error) bool) {
		engine, graph, err := s.engineOf(ctx, thread)
		if err != nil {
			yield(engines.State{}, err)
			return
		}
		for state, err := range engine.History(ctx, engines.HistoryRequest{Graph: graph, HistoryQuery: query}, s.hosts.Reading(thread)) {
			if err != nil {
				err = withRestoreAdvice(engines.AsFault(err, fault.Unsuitable, "the graph could not read the history"), thread)
			}
			if !yield(state, err) {
				return
			}
		}
	}
}

// AfterRun returns the thread's state as the run left it, or as it is now if that checkpoint is gone.
func (s *States) AfterRun(ctx context.Context, run execution.Run, thread execution.Thread) (engines.State, error) {
	stored, err := s.Stored(ctx, thread)
	if err != nil || run.CheckpointID == "" || run.CheckpointID == stored.CheckpointID() {
		return stored, err
	}
	state, err := s.Get(ctx, thread, engines.Coordinates{ID: run.CheckpointID}, false)
	if kind, _ := fault.Of(err); kind != 0 {
		return stored, nil
	}
	return state, err
}

// AfterRunID is AfterRun for a run that may be gone. The state is then the present one.
func (s *States) AfterRunID(ctx context.Context, caller auth.Caller, threadID, id uuid.UUID) (engines.State, error) {
	run, thread, err := s.queue.Get(ctx, caller, threadID, id)
	if fault.Is(err, fault.NotFound) {
		thread, err = execution.GetThread(ctx, s.db, caller, threadID)
	}
	if err != nil {
		return engines.State{}, err
	}
	return s.AfterRun(ctx, run, thread)
}

// HasNamespace reports whether a subgraph has left a checkpoint under that name.
func (s *States) HasNamespace(ctx context.Context, thread execution.Thread, namespace string) (bool, error) {
	head, err := s.hosts.Saver.Reader(thread.Key).Get(ctx, namespace, "")
	return head != nil, err
}

// Timeline outlines a thread's checkpoints without asking its graph.
func (s *States) Timeline(ctx context.Context, thread execution.Thread, query checkpoints.TimelineQuery) ([]checkpoints.Outline, error) {
	return checkpoints.Timeline(ctx, s.hosts.Reading(thread).Reader, query)
}

// StateUpdate is a request to change a thread's state.
type StateUpdate struct {
	Supersteps [][]engines.Update
	// Field is what the client's request calls them.
	Field string
	// At is the checkpoint that the new one follows. Without an ID it is the head.
	At engines.Coordinates
	// IfCheckpointID, unless it is nil, must be the thread's head.
	IfCheckpointID *string
}

// Update writes a checkpoint, and returns its address.
func (s *States) Update(ctx context.Context, caller auth.Caller, id uuid.UUID, request StateUpdate) (engines.Checkpoint, error) {
	return routed(func() (engines.Checkpoint, error) {
		var thread execution.Thread
		var route queue.Route
		written, err := s.update(ctx, caller, id, request, func(ctx context.Context, claimed execution.Thread) (err error) {
			thread = claimed
			if route, err = s.routeOf(ctx, thread); route.Release != "" {
				return errRouteAgain
			}
			return err
		})
		if route.Release == "" {
			return written, err
		}
		reply, err := s.ask(auth.WithActor(ctx, thread.ActorFor(caller)), route.Release, thread, stateCall{Update: &request, Threads: caller.Threads()})
		return reply.Written, err
	})
}

// update is Update with this replica's code, unless mayUpdate fails. That is asked under the claim, when the thread's release cannot change.
func (s *States) update(ctx context.Context, caller auth.Caller, id uuid.UUID, request StateUpdate,
	mayUpdate func(context.Context, execution.Thread) error,
) (written engines.Checkpoint, err error) {
	err = s.editor.Edit(ctx, caller, id, func(ctx context.Context, edit *Edit) (change queue.Change, err error) {
		if err := mayUpdate(ctx, edit.Thread); err != nil {
			return Untouched, err
		}
		if request.IfCheckpointID != nil {
			if matches, err := engines.IsHead(ctx, edit.Host.Reader, *request.IfCheckpointID); err != nil || !matches {
				return Untouched, cmp.Or(err, staleHead(id))
			}
		}
		if err := engines.RequireCheckpoint(ctx, edit.Host.Reader, id, request.At); err != nil {
			return Untouched, err
		}
		written, change, err = s.apply(ctx, edit, request.At, request.Supersteps, request.Field)
		return change, err
	})
	return written, err
}

// apply writes all of the supersteps or none. field is what the request calls them.
func (s *States) apply(ctx context.Context, edit *Edit, at engines.Coordinates, supersteps [][]engines.Update, field string) (engines.Checkpoint, queue.Change, error) {
	config, err := s.GraphConfig(ctx, edit.Thread)
	if err != nil {
		return engines.Checkpoint{}, Untouched, err
	}
	metadata, host := edit.Thread.Metadata, edit.Host
	writer := &execution.ProvenanceWriter{
		Writer: host.Writer, Provenance: jsonx.Merge(s.hosts.Provenance(edit.Thread.GraphID()), metadata.Only([]string{"assistant_id"})),
	}
	host.Writer = writer
	updated, err := s.hosts.Engine.Update(ctx, engines.UpdateRequest{
		Graph: execution.GraphFor(auth.ActorOf(ctx), config), At: at, Supersteps: supersteps, Metadata: metadata.Only(queue.GraphKeys),
	}, host)
	if err != nil {
		// Writes that came before any checkpoint are still held, and are dropped with the writer.
		undone := !writer.Wrote || writer.DeleteRuns(ctx, []uuid.UUID{edit.work}, host.StateRef) == nil
		return engines.Checkpoint{}, queue.Change{Untouched: undone}, engines.AsFault(err, fault.Invalid, field+": the graph refused the update")
	}
	rendering, err := execution.StoreState(ctx, host, updated.Head)
	return updated.Written, queue.Change{Rendering: rendering}, err
}
