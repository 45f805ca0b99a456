package resources

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/relay"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file has another release read or update a thread. The two may run different versions of Cairn,
// so a member of a call or a reply can be added, but not renamed or given another meaning.

const (
	// relayedStates is how many states of a history one call fetches, since a reply is held whole.
	relayedStates = 10
	// maxRoutes bounds how often one request looks for a release again.
	maxRoutes = 5
)

// errRouteAgain means that nothing was done, and that the thread may now be another release's.
var errRouteAgain = fault.New(fault.Unavailable, "the thread's release has just changed or stopped; try again")

// stateCall has one of Read, History, Update and Load.
type stateCall struct {
	ThreadID uuid.UUID `json:"thread_id"`
	// Key keeps a thread that was made again under the id, perhaps by another user, from being taken for it.
	Key int64 `json:"key"`
	// Release is the thread's, when the call was routed.
	Release string     `json:"release"`
	Actor   auth.Actor `json:"actor"`
	// Threads is what the caller of an update may change.
	Threads auth.Filter `json:"threads"`

	Read    *stateRead            `json:"read,omitempty"`
	History *engines.HistoryQuery `json:"history,omitempty"`
	Update  *StateUpdate          `json:"update,omitempty"`
	// Load asks only whether a run could go on from the head.
	Load bool `json:"load,omitempty"`
}

type stateRead struct {
	At        engines.Coordinates `json:"at"`
	Subgraphs bool                `json:"subgraphs"`
}

func (r stateRead) isHead() bool { return r.At.ID == "" && r.At.Namespace == "" }

type stateReply struct {
	// States are documents.
	States     [][]byte           `json:"states,omitempty"`
	Written    engines.Checkpoint `json:"written"`
	RouteAgain bool               `json:"route_again,omitempty"`
	Error      *relayedError      `json:"error,omitempty"`
}

// relayedError keeps all of an error that decides what a client is told.
type relayedError struct {
	Kind    fault.Kind `json:"kind"`
	Text    string     `json:"text"`
	Private string     `json:"private"`
	Damaged bool       `json:"damaged"`
}

func (e *relayedError) Error() string        { return e.Text }
func (e *relayedError) Is(target error) bool { return e.Damaged && target == checkpoints.ErrDamaged }

// PrivateText implements errortext.Quoting.
func (e *relayedError) PrivateText() string { return e.Private }

func toRelayed(err error) *relayedError {
	relayed := &relayedError{Damaged: errors.Is(err, checkpoints.ErrDamaged)}
	if quoting, ok := errors.AsType[errortext.Quoting](err); ok {
		relayed.Private = quoting.PrivateText()
	}
	switch relayed.Kind, relayed.Text = fault.Of(err); {
	case relayed.Kind != 0:
	case db.Transient(err):
		relayed.Kind, relayed.Text = fault.Unavailable, db.Explain(err)+"; try again shortly"
	default:
		relayed.Text = err.Error()
	}
	return relayed
}

// routed repeats try while the thread changes releases under it.
func routed[T any](try func() (T, error)) (result T, err error) {
	for range maxRoutes {
		if result, err = try(); !errors.Is(err, errRouteAgain) {
			break
		}
	}
	return result, err
}

// ask has a release answer a call about a thread.
func (s *States) ask(ctx context.Context, release string, thread execution.Thread, call stateCall) (reply stateReply, err error) {
	call.ThreadID, call.Key, call.Release, call.Actor = thread.ID, thread.Key, thread.Release, auth.ActorOf(ctx)
	encoded, err := s.relay.Call(ctx, release, jsonx.CleanText(thread.GraphID()), jsonx.Encode(call))
	if err == nil {
		err = json.Unmarshal(encoded, &reply)
	}
	switch lost := errors.Is(err, relay.ErrLost); {
	case lost && call.Update != nil:
		return reply, fault.New(fault.Unavailable, "release %s: %w; read the thread's state to see whether it was updated", release, err)
	case lost || errors.Is(err, relay.ErrNotTaken) || reply.RouteAgain:
		return reply, errRouteAgain
	case err != nil:
		return reply, fmt.Errorf("ask release %s: %w", release, err)
	case reply.Error == nil:
		return reply, nil
	case reply.Error.Kind != 0:
		return reply, fault.New(reply.Error.Kind, "%w", reply.Error)
	default:
		return reply, reply.Error
	}
}

func (s *States) askForStates(ctx context.Context, release string, thread execution.Thread, call stateCall) ([]engines.State, error) {
	reply, err := s.ask(ctx, release, thread, call)
	states := make([]engines.State, len(reply.States))
	for i := 0; i < len(states) && err == nil; i++ {
		states[i], err = engines.ParseDocument(reply.States[i])
	}
	return states, err
}

// LoadElsewhere has the release to which a thread is routed load it as a run would. It does nothing if that is this replica's.
func (s *States) LoadElsewhere(ctx context.Context, id uuid.UUID) error {
	if !s.graphs.HasOtherReleases() {
		return nil
	}
	thread, err := execution.GetThread(ctx, s.db, auth.System, id)
	if err != nil {
		return err
	}
	route, err := s.routeOf(ctx, thread)
	if route.Release != "" {
		_, err = s.ask(ctx, route.Release, thread, stateCall{Load: true})
	}
	return err
}

// routedHistory has the thread's release render each page. If that stops, the history goes on wherever the thread is routed then.
func (s *States) routedHistory(ctx context.Context, thread execution.Thread, query engines.HistoryQuery) iter.Seq2[engines.State, error] {
	return func(yield func(engines.State, error) bool) {
		for page, left := query, query.Limit; left > 0; left -= page.Limit {
			page.Limit = min(left, relayedStates)
			states, err := routed(func() ([]engines.State, error) { return s.historyPage(ctx, thread, page) })
			if err != nil {
				yield(engines.State{}, err)
				return
			}
			for _, state := range states {
				if !yield(state, nil) {
					return
				}
				page.Before = state.CheckpointID()
			}
			if len(states) < page.Limit {
				return
			}
		}
	}
}

func (s *States) historyPage(ctx context.Context, thread execution.Thread, page engines.HistoryQuery) ([]engines.State, error) {
	switch route, err := s.graphs.RouteOf(ctx, thread); {
	case err != nil:
		return nil, err
	case route.Release != "":
		return s.askForStates(ctx, route.Release, thread, stateCall{History: &page})
	default:
		return collect(s.history(ctx, thread, page))
	}
}

func collect(history iter.Seq2[engines.State, error]) (states []engines.State, _ error) {
	for state, err := range history {
		if err != nil {
			return nil, err
		}
		states = append(states, state)
	}
	return states, nil
}

// Answer implements relay.Answer. The replica that made the call has authorized it.
func (s *States) Answer(ctx context.Context, request []byte) (context.Context, []byte) {
	var call stateCall
	var reply stateReply
	err := json.Unmarshal(request, &call)
	if err == nil {
		ctx = auth.WithActor(ctx, call.Actor)
		reply, err = s.answer(ctx, call)
	}
	if errors.Is(err, errRouteAgain) {
		reply.RouteAgain = true
	} else if err != nil {
		slog.Debug("another release's call failed", "thread_id", call.ThreadID, "error", err)
		reply.Error = toRelayed(err)
	}
	return ctx, jsonx.Encode(reply)
}

func (s *States) answer(ctx context.Context, call stateCall) (reply stateReply, err error) {
	if call.Update != nil {
		caller := auth.SystemFor(call.Actor.Identity(), call.Actor).With(auth.ThreadsUpdate, call.Threads)
		reply.Written, err = s.update(ctx, caller, call.ThreadID, *call.Update, func(_ context.Context, thread execution.Thread) error {
			if thread.Key != call.Key || thread.Release != call.Release {
				return errRouteAgain
			}
			return nil
		})
		return reply, err
	}

	ctx, cancel := context.WithTimeout(ctx, editTimeout)
	defer cancel()
	thread, err := execution.GetThread(ctx, s.db, auth.System, call.ThreadID)
	states := make([]engines.State, 1)
	switch {
	case err != nil:
	case thread.Key != call.Key:
		err = fault.New(fault.NotFound, "thread %s not found", call.ThreadID)
	case call.Read != nil:
		states[0], err = s.get(ctx, thread, *call.Read)
	case call.Load:
		_, err = s.render(ctx, thread, engines.StateRequest{Subgraphs: true, RequireNodes: true})
		return reply, err
	case call.History != nil:
		states, err = collect(s.history(ctx, thread, *call.History))
	default:
		err = fault.New(fault.Unavailable, "the thread's release runs an older Cairn, which cannot do this")
	}
	for i := 0; i < len(states) && err == nil; i++ {
		reply.States = append(reply.States, states[i].Document())
	}
	return reply, err
}
