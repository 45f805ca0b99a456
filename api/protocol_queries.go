package api

import (
	"encoding/json"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/runner"
)

// The commands that only read.

type stateParams struct {
	Namespace []string `json:"namespace"`
	Keys      []string `json:"keys"`
}

type stateResult struct {
	Values     json.RawMessage `json:"values"`
	Checkpoint *checkpointRef  `json:"checkpoint,omitempty"`
}

type checkpointRef struct {
	ID        string `json:"id"`
	Namespace string `json:"ns,omitempty"`
}

func (s *Server) commandState(call commandCall) (result stateResult, err error) {
	params, err := paramsOf[stateParams](call.Params)
	if err != nil {
		return result, err
	}
	thread, err := s.readThread(call)
	if err != nil {
		return result, err
	}
	at := resources.Coordinates{Namespace: strings.Join(params.Namespace, "|")}
	if err := s.requireNamespace(call, thread, at); err != nil {
		return result, err
	}
	state, err := s.options.Runner.State(call.r.Context(), thread, at, false)
	if result.Values = state.Values; len(params.Keys) > 0 {
		result.Values = jsonx.Members(state.Values).Only(params.Keys).JSON()
	}
	if id := state.Summary().Checkpoint.ID; id != "" {
		result.Checkpoint = &checkpointRef{id, at.Namespace}
	}
	return result, err
}

func (s *Server) requireNamespace(call commandCall, thread resources.Thread, at resources.Coordinates) error {
	if at.Namespace == "" {
		return nil
	}
	found, err := s.options.Runner.HasNamespace(call.r.Context(), thread, at.Namespace)
	if err == nil && !found {
		err = protocol.Errorf(protocol.NoSuchNamespace, "thread %s has no checkpoint in the namespace %.200q", thread.ID, at.Namespace)
	}
	return err
}

type checkpointsParams struct {
	Namespace []string `json:"namespace"`
	Limit     int      `json:"limit" default:"10" minimum:"1" maximum:"1000"`
	Before    string   `json:"before"`
}

type checkpointsResult struct {
	Checkpoints []checkpointSummary `json:"checkpoints"`
}

type checkpointSummary struct {
	ID        string          `json:"id"`
	Timestamp string          `json:"timestamp"`
	Step      json.RawMessage `json:"step"`
	Metadata  jsonx.Object    `json:"metadata"`
}

func (s *Server) commandCheckpoints(call commandCall) (result checkpointsResult, err error) {
	params, err := paramsOf[checkpointsParams](call.Params)
	if err != nil {
		return result, err
	}
	thread, err := s.readThread(call)
	if err != nil {
		return result, err
	}
	query := runner.HistoryQuery{At: resources.Coordinates{Namespace: strings.Join(params.Namespace, "|")}, Before: params.Before, Limit: params.Limit}
	if err := s.requireNamespace(call, thread, query.At); err != nil {
		return result, err
	}
	result.Checkpoints = []checkpointSummary{}
	for state, err := range s.options.Runner.States(call.r.Context(), thread, query) {
		if err != nil {
			return result, err
		}
		// The metadata is copied, so that the rest of the state, with its tasks' results, can be freed.
		fields := jsonx.Members(state.Rest)
		metadata := jsonx.AsObject(fields["metadata"])
		result.Checkpoints = append(result.Checkpoints, checkpointSummary{state.Summary().Checkpoint.ID, fields.Text("created_at"), metadata["step"], metadata})
	}
	return result, nil
}

type treeParams struct {
	RunID uuid.UUID `json:"run_id"`
}

type treeResult struct {
	Tree *protocol.Tree `json:"tree"`
}

// commandTree knows a run's subgraphs for as long as its events are kept.
func (s *Server) commandTree(call commandCall) (result treeResult, err error) {
	params, err := paramsOf[treeParams](call.Params)
	if err != nil {
		return result, err
	}
	run, thread, err := s.namedOrLatestRun(call, params.RunID)
	if fault.Is(err, fault.NotFound) {
		err = protocol.Errorf(protocol.NoSuchRun, "%v", err)
	}
	if err != nil {
		return result, err
	}
	ctx := call.r.Context()
	state, err := s.options.Threads.StoredState(ctx, thread)
	if err != nil {
		return result, err
	}
	summary := state.Summary()
	result.Tree = protocol.NewTree(run.Kwargs.Configurable().Text("graph_id"), run.Status, run.CheckpointID == summary.Checkpoint.ID && len(summary.Interrupts) > 0)
	var translator protocol.Translator
	return result, s.options.Runner.ReplayRun(ctx, thread, run.ID, func(logged events.Event) error {
		for _, event := range translator.Translate(presentEvent(call.r, logged)) {
			result.Tree.Add(event)
		}
		return nil
	})
}

func (s *Server) namedOrLatestRun(call commandCall, id uuid.UUID) (resources.Run, resources.Thread, error) {
	ctx := call.r.Context()
	caller, err := access.ReadThread(ctx, callerOf(call.r), call.thread)
	if err == nil && id == uuid.Nil {
		id, err = s.latestRunID(call, caller)
	}
	if err != nil {
		return resources.Run{}, resources.Thread{}, err
	}
	return s.options.Runs.Get(ctx, caller, call.thread, id)
}

func (s *Server) latestRunID(call commandCall, caller auth.Caller) (uuid.UUID, error) {
	latest, err := s.options.Runs.List(call.r.Context(), caller, call.thread, resources.RunSearch{Page: listing.Page{Limit: 1}})
	if err != nil {
		return uuid.Nil, err
	}
	for run, err := range latest.All {
		return run.ID, err
	}
	return uuid.Nil, fault.New(fault.NotFound, "thread %s has had no run", call.thread)
}
