package langgraph

import (
	"fmt"
	"testing"

	"github.com/cairn-server/cairn/checkpoints"
)

func TestRanNode(t *testing.T) {
	t.Parallel()
	const from = 4
	at := func(step int, source string) checkpoints.Checkpoint {
		return checkpoints.Checkpoint{ID: fmt.Sprint(step), Metadata: fmt.Appendf(nil, `{"step":%d,"source":%q}`, step, source)}
	}
	on := func(step int, task, channel string) checkpoints.PlacedWrite {
		return checkpoints.PlacedWrite{CheckpointID: fmt.Sprint(step), TaskID: task, Channel: channel}
	}
	type (
		made   = []checkpoints.Checkpoint
		writes = []checkpoints.PlacedWrite
	)
	for _, tc := range []struct {
		name                string
		newInput, startNode bool
		checkpoints         made
		writes              writes
		want                bool
	}{
		{"input refused before it is stored", true, true, nil, nil, false},
		{"input refused by a reducer", true, true, made{at(5, "input")}, writes{on(5, "start", "log")}, false},
		{"input refused by the schema", true, true, made{at(5, "input"), at(6, "loop")}, writes{on(5, "start", "count")}, false},
		{"the same with exit durability and a DeltaChannel", true, true, made{at(6, "loop")}, writes{on(from, "delta", "log")}, false},
		{"the first node raised", true, true, made{at(5, "input"), at(6, "loop")}, writes{on(6, "node", errorChannel)}, true},
		{"a node's output refused, with exit durability", true, true, made{at(7, "loop")}, nil, true},
		{"an entrypoint raised", true, false, made{at(5, "input")}, writes{on(5, "flow", errorChannel)}, true},
		{"a subgraph began", true, true, made{at(6, "loop"), {Namespace: "inner:1"}}, nil, true},
		{"command refused", false, true, nil, writes{on(from, nullTask, "count"), on(from, "interrupt-id", resumeChannel)}, false},
		{"command refused on an upgraded step", false, true, nil, writes{on(from, "note", upgradeChannel), on(from, nullTask, "count")}, false},
		{"command refused on a fork", false, true, made{at(5, "fork")}, nil, false},
		{"the resumed node raised", false, true, nil, writes{on(from, "node", resumeChannel), on(from, "node", errorChannel)}, true},
		{"the resumed node finished, with exit durability", false, true, made{at(5, "loop")}, nil, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			progress := checkpoints.Progress{Checkpoints: tc.checkpoints, Writes: tc.writes}
			if got := ranNode(progress, from, tc.newInput, tc.startNode); got != tc.want {
				t.Errorf("ranNode = %v, want %v", got, tc.want)
			}
		})
	}
}
