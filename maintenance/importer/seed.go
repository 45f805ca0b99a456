package importer

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"slices"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const startNode, endNode = "__start__", "__end__"

// remoteState is a thread's state as an API shows it.
type remoteState struct {
	Values     json.RawMessage `json:"values"`
	Next       []string        `json:"next"`
	Metadata   jsonx.Object    `json:"metadata"`
	Checkpoint jsonx.Object    `json:"checkpoint"`
	Parent     jsonx.Object    `json:"parent_checkpoint"`
}

func isBlank(values json.RawMessage) bool { return jsonx.IsNull(values) || string(values) == "{}" }

func as(node string, values json.RawMessage) []engines.Update {
	return []engines.Update{{AsNode: &node, Values: values}}
}

// seed gives a draft a state through its graph, since only that can turn JSON into the values of channels.
// last names the nodes that ran last, if they are known.
func seed(ctx context.Context, draft *draft, want remoteState, last []string) (warning string, err error) {
	values := jsonx.AsObject(want.Values)
	if values == nil && !jsonx.IsNull(want.Values) {
		return "", fault.New(fault.Unsuitable, "its state is not a JSON object, so it cannot be set through the graph")
	}
	node, state, err := writeAsAnyNode(ctx, draft, values.JSON(), last)
	if err != nil {
		return "", err
	}
	if keys := differing(values, state); keys != nil {
		// A reducer has changed these values, so they are written again with __overwrite__, which bypasses it.
		forced := jsonx.Object{}
		for _, key := range keys {
			forced[key] = jsonx.Object{"__overwrite__": values[key]}.JSON()
		}
		if again, err := draft.update(ctx, as(node, forced.JSON())); err == nil {
			state = again
		} else if !isOwnFault(err) {
			return "", err
		}
	}
	if !waitsAt(state, want.Next) {
		if state, err = steer(ctx, draft, want.Next, append(slices.Clone(last), node)); err != nil {
			return "", err
		}
	}
	if keys := differing(values, state); keys != nil {
		return "", fault.New(fault.Unsuitable, "the graph does not reproduce the state's %.300s", jsonx.Encode(keys))
	}
	if !waitsAt(state, want.Next) {
		return fmt.Sprintf("it has its values, but no longer waits at %.300s", jsonx.Encode(want.Next)), nil
	}
	return "", nil
}

// writeAsAnyNode prefers the nodes that ran last: their edges are known to accept these values, and lead to where the thread is.
func writeAsAnyNode(ctx context.Context, draft *draft, values json.RawMessage, last []string) (node string, state engines.State, err error) {
	try := func(nodes []string) (done bool) {
		for _, node = range nodes {
			// The start takes only the keys of the graph's input.
			if node != startNode && node != endNode {
				if state, err = draft.update(ctx, as(node, values)); !isOwnFault(err) {
					return true
				}
			}
		}
		return false
	}
	if !try(last) {
		nodes, failed := draft.nodes(ctx)
		if failed != nil {
			return "", state, failed
		}
		if !try(nodes) && err == nil {
			err = fault.New(fault.Unsuitable, "the graph has no node to set its state as")
		}
	}
	return node, state, err
}

// steer makes the thread wait at the nodes in next, through a node's edges or a command. If neither works, the thread waits at nothing.
func steer(ctx context.Context, draft *draft, next, nodes []string) (engines.State, error) {
	finish := as(endNode, nil)
	if len(next) > 0 {
		for _, node := range slices.Compact(nodes) {
			command := []engines.Update{{AsNode: &node, Command: &engines.Command{Goto: jsonx.Encode(next)}}}
			for _, step := range [][]engines.Update{as(node, json.RawMessage("{}")), command} {
				if state, err := draft.update(ctx, finish, step); !isOwnFault(err) && (err != nil || waitsAt(state, next)) {
					return state, err
				}
			}
		}
	}
	return draft.update(ctx, finish)
}

func waitsAt(state engines.State, next []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(state.Next)), slices.Sorted(slices.Values(next)))
}

// differing names the keys of want that the state does not have with the same value.
func differing(want jsonx.Object, state engines.State) (keys []string) {
	have := jsonx.Members(state.Values)
	for _, key := range slices.Sorted(maps.Keys(want)) {
		if !bytes.Equal(want[key], have[key]) && !same(parse(want[key]), parse(have[key])) {
			keys = append(keys, key)
		}
	}
	return keys
}

func parse(raw json.RawMessage) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // what is absent counts as null
	return value
}

// same compares JSON values. Messages may differ in empty fields, which come and go with LangChain's releases.
func same(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		b, ok := b.(map[string]any)
		if _, isMessage := a["content"]; ok && isMessage && a["type"] != nil {
			maps.DeleteFunc(a, isEmptyField)
			maps.DeleteFunc(b, isEmptyField)
		}
		return ok && maps.EqualFunc(a, b, same)
	case []any:
		b, ok := b.([]any)
		return ok && slices.EqualFunc(a, b, same)
	case json.Number:
		b, ok := b.(json.Number)
		return ok && (a == b || sameNumber(a, b))
	}
	return a == b
}

func sameNumber(a, b json.Number) bool {
	const bits = 256
	x, _, errA := big.ParseFloat(string(a), 10, bits, big.ToNearestEven)
	y, _, errB := big.ParseFloat(string(b), 10, bits, big.ToNearestEven)
	return errA == nil && errB == nil && x.Cmp(y) == 0
}

func isEmptyField(_ string, value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || value == false
}
