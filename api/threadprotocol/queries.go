package threadprotocol

import (
	"cmp"
	"encoding/json"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/internal/streaming"
	"github.com/cairn-server/cairn/auth/access"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/protocol"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file has the commands that only read.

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
	Namespace string `json:"ns"`
}

func (h *Handler) commandState(call commandCall) (result stateResult, err error) {
	params, err := paramsOf[stateParams](call.Params)
	if err != nil {
		return result, err
	}
	thread, at, err := h.readNamespace(call, params.Namespace)
	if err != nil {
		return result, err
	}
	state, err := h.Service.State(call.r.Context(), thread, at)
	result.Values = state.Values
	if len(params.Keys) > 0 {
		result.Values = jsonx.Members(state.Values).Only(params.Keys).JSON()
	}
	if id := state.CheckpointID(); id != "" {
		result.Checkpoint = &checkpointRef{id, at.Namespace}
	}
	return result, err
}

// readNamespace returns the command's thread, and the address of a namespace that exists in it.
func (h *Handler) readNamespace(call commandCall, namespace []string) (execution.Thread, engines.Coordinates, error) {
	at := engines.Coordinates{Namespace: strings.Join(namespace, "|")}
	thread, err := h.readThread(call)
	if err == nil {
		err = h.requireNamespace(call, thread, at)
	}
	return thread, at, err
}

func (h *Handler) requireNamespace(call commandCall, thread execution.Thread, at engines.Coordinates) error {
	if at.Namespace == "" {
		return nil
	}
	found, err := h.Service.HasNamespace(call.r.Context(), thread, at.Namespace)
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

func (h *Handler) commandCheckpoints(call commandCall) (result checkpointsResult, err error) {
	params, err := paramsOf[checkpointsParams](call.Params)
	if err != nil {
		return result, err
	}
	thread, at, err := h.readNamespace(call, params.Namespace)
	if err != nil {
		return result, err
	}
	result.Checkpoints = []checkpointSummary{}
	for state, err := range h.Service.History(call.r.Context(), thread, at, params.Before, params.Limit) {
		if err != nil {
			return result, err
		}
		metadata := jsonx.AsObject(state.Metadata)
		result.Checkpoints = append(result.Checkpoints, checkpointSummary{state.CheckpointID(), *cmp.Or(state.CreatedAt, new("")), metadata["step"], metadata})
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
func (h *Handler) commandTree(call commandCall) (result treeResult, err error) {
	params, err := paramsOf[treeParams](call.Params)
	if err != nil {
		return result, err
	}
	run, thread, err := h.namedOrLatestRun(call, params.RunID)
	if fault.Is(err, fault.NotFound) {
		err = protocol.Errorf(protocol.NoSuchRun, "%v", err)
	}
	if err != nil {
		return result, err
	}
	ctx := call.r.Context()
	state, err := h.Service.StoredState(ctx, thread)
	if err != nil {
		return result, err
	}
	result.Tree = protocol.NewTree(run.Kwargs.GraphID(), run.Status, run.CheckpointID == state.CheckpointID() && len(state.Interrupts) > 0)
	var translator protocol.Translator
	return result, h.Service.ReplayRun(ctx, thread, run.ID, func(logged events.Event) error {
		for _, event := range translator.Translate(streaming.Present(call.r.Context(), logged)) {
			result.Tree.Add(event)
		}
		return nil
	})
}

func (h *Handler) namedOrLatestRun(call commandCall, id uuid.UUID) (execution.Run, execution.Thread, error) {
	caller, err := access.ReadThread(call.r.Context(), httpx.Caller(call.r.Context()), call.thread)
	if err != nil {
		return execution.Run{}, execution.Thread{}, err
	}
	return h.Service.Run(call.r.Context(), caller, call.thread, id)
}
