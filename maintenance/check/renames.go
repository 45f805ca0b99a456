package check

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
)

// renames finds a rename onto a node that the old code had too. A thread that waits before that node shows no trace of it,
// but one that has run to its end does.
type renames struct {
	waiting map[graphRename][]uuid.UUID
	// distinct has each different set of nodes that a thread has run, by their joined names.
	distinct map[place]map[string][]string
}

type graphRename struct {
	graphID string
	engines.Rename
}

func newRenames() renames {
	return renames{map[graphRename][]uuid.UUID{}, map[place]map[string][]string{}}
}

func (r renames) add(graphID string, id uuid.UUID, checked engines.Checked) {
	for _, rename := range checked.Renamed {
		key := graphRename{graphID, rename}
		r.waiting[key] = append(r.waiting[key], id)
	}
	for path, nodes := range checked.Distinct {
		at := place{graphID, path}
		if r.distinct[at] == nil {
			r.distinct[at] = map[string][]string{}
		}
		r.distinct[at][strings.Join(slices.Sorted(slices.Values(nodes)), "|")] = nodes
	}
}

// doubt reports each thread that waits at a renamed node, if another has run both that node and the new one.
func (r renames) doubt(report func(kind Kind, graphID string, id uuid.UUID, found engines.Finding)) {
	for rename, ids := range r.waiting {
		for _, nodes := range r.distinct[place{rename.graphID, rename.Subgraph}] {
			if !slices.Contains(nodes, rename.Old) || !slices.Contains(nodes, rename.New) {
				continue
			}
			detail := fmt.Sprintf("another thread has run both it and %q, so they were two nodes", rename.New)
			for _, id := range ids {
				report(Thread, rename.graphID, id, engines.Finding{Cause: engines.DoubtfulRename, Subgraph: rename.Subgraph, Name: rename.Old, Detail: detail, Silent: true})
			}
			break
		}
	}
}
