package langgraph

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// A worker reports what a thread has stored and what the graph makes of it, and tries the values on the graph's schemas.
// The rules about nodes, tasks and joins need no graph, so they are in check_step.go and check_joins.go.

const (
	opCheckThread  workers.Op = "check_thread"
	opCheckRequest workers.Op = "check_request"
)

var _ engines.Checker = (*Engine)(nil)

// CheckThread implements engines.Checker.
func (e *Engine) CheckThread(ctx context.Context, graph engines.Graph, host engines.Host) (engines.Checked, error) {
	checked := engines.Checked{Names: map[string][]string{}, Distinct: map[string][]string{}}
	var steps []storedStep
	failure, err := e.check(ctx, host, opCheckThread, graph.ID, struct {
		graphArgs
		Start rootConfig `json:"start"`
		// This gets the graph as a run does, although its factory is told of a read.
		RequireNodes bool `json:"require_nodes"`
	}{e.graphArgs(graph, false), rootOf(host.ThreadID, engines.Coordinates{}), true}, &steps)
	checked.Findings = failure
	for i := 0; i < len(steps) && err == nil; i++ {
		err = steps[i].judge(ctx, host, &checked)
	}
	return checked, err
}

// CheckRequest implements engines.Checker.
func (e *Engine) CheckRequest(ctx context.Context, request engines.PlannedRun, host engines.Host) ([]engines.Finding, error) {
	var tried struct {
		Problems []engines.Finding
		Nodes    []string
	}
	failure, err := e.check(ctx, host, opCheckRequest, request.Graph.ID, struct {
		graphArgs
		Context   jsonx.Object     `json:"context"`
		Input     json.RawMessage  `json:"input"`
		Command   *engines.Command `json:"command"`
		Partial   bool             `json:"partial"`
		Stateless bool             `json:"stateless"`
	}{e.graphArgs(request.Graph, false), request.Context, request.Input, request.Command, request.Partial, request.Stateless}, &tried)
	if err != nil || failure != nil {
		return failure, err
	}
	return append(tried.Problems, lostBreakpoints(request, tried.Nodes)...), nil
}

// lostBreakpoints finds the breakpoints that a run would pass, because they name no node of its graph.
func lostBreakpoints(request engines.PlannedRun, nodes []string) (found []engines.Finding) {
	nodes = slices.DeleteFunc(nodes, isReserved)
	for i, list := range []json.RawMessage{request.InterruptBefore, request.InterruptAfter} {
		var names []string
		_ = json.Unmarshal(list, &names) // Anything else names all nodes, or none.
		for _, name := range names {
			// No code has ever stopped at the last two kinds of names.
			if slices.Contains(nodes, name) || slices.Contains(nodes, request.RenamedNodes[name]) || isReserved(name) || strings.Contains(name, ":") {
				continue
			}
			detail := []string{"interrupt_before", "interrupt_after"}[i] + " names it"
			found = append(found, engines.Finding{Cause: engines.LostBreakpoint, Name: name, Detail: detail, Silent: true, Candidates: nodes})
		}
	}
	return found
}

// check decodes a worker's reply into result. A worker catches all that the graph raises, so an exception is its factory's.
func (e *Engine) check(ctx context.Context, host engines.Host, op workers.Op, graphID string, args, result any) ([]engines.Finding, error) {
	reply, err := (&session{engine: e, host: host}).call(ctx, op, graphID, args)
	if raised, ok := errors.AsType[*engines.Exception](err); ok {
		return []engines.Finding{{Cause: engines.FailedFactory, Name: raised.Class, Detail: raised.Message}}, nil
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(reply.Blobs[0], result); err != nil {
		return nil, fmt.Errorf("read a worker's %s: %w", op, err)
	}
	return nil, nil
}
