package protocol

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"
)

// Tree is a run's graph and the subgraphs that it has called.
type Tree struct {
	Namespace []string `json:"namespace"`
	Status    string   `json:"status" enums:"started,running,completed,failed,interrupted"`
	GraphName string   `json:"graph_name"`
	Children  []*Tree  `json:"children,omitempty"`
}

// NewTree returns the root for a run that has the given status in the runs table.
func NewTree(graph, runStatus string, asks bool) *Tree {
	return &Tree{Namespace: []string{}, Status: statusOfRun(runStatus, asks), GraphName: graph}
}

// Add takes in one of the run's events.
func (t *Tree) Add(e Event) {
	if e.Method != methodLifecycle {
		return
	}
	for _, child := range t.Children {
		if len(e.namespace) >= len(child.Namespace) && slices.Equal(e.namespace[:len(child.Namespace)], child.Namespace) {
			child.Add(e)
			return
		}
	}
	told := gjson.ParseBytes(e.data)
	if len(e.namespace) > len(t.Namespace) {
		node, _ := callerOf(e.namespace)
		t.Children = append(t.Children, &Tree{Namespace: e.namespace, Status: told.Get("event").Str, GraphName: cmp.Or(told.Get("graph_name").Str, node)})
	} else if status := told.Get("event").Str; status != statusRunning {
		t.Status = status
	}
}
