package conformance

import (
	"cmp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
)

// model is a reference implementation of what a thread should read as. It keeps every
// value whole, and computes a checkpoint's DeltaChannel history when it is put,
// because nothing later may change that.
type model struct {
	// Both are oldest first.
	checkpoints []*modelCheckpoint
	writes      []modelWrite
	document    []byte
}

type modelCheckpoint struct {
	checkpoints.Checkpoint
	run uuid.UUID
	// root is metadata.parents[""].
	root    string
	history checkpoints.History
}

type modelWrite struct {
	checkpoints.Write
	// Ids are unique across namespaces.
	checkpoint string
}

// visible returns the newest version of each checkpoint, newest first.
func (m *model) visible() (found []*modelCheckpoint) {
	seen := map[string]bool{}
	for _, c := range slices.Backward(m.checkpoints) {
		if !seen[c.ID] {
			seen[c.ID] = true
			found = append(found, c)
		}
	}
	return found
}

func (m *model) find(id string) *modelCheckpoint {
	for _, c := range slices.Backward(m.checkpoints) {
		if c.ID == id {
			return c
		}
	}
	return nil
}

func (m *model) writesOn(id string) (writes []checkpoints.Write) {
	for _, w := range m.writes {
		if w.checkpoint != id {
			continue
		}
		i := slices.IndexFunc(writes, func(o checkpoints.Write) bool { return o.TaskID == w.TaskID && o.Index == w.Index })
		if i < 0 {
			writes = append(writes, w.Write)
		} else if w.Index < 0 {
			writes[i] = w.Write
		}
	}
	slices.SortFunc(writes, func(a, b checkpoints.Write) int {
		return cmp.Or(strings.Compare(a.TaskPath+" "+a.TaskID, b.TaskPath+" "+b.TaskID), a.Index-b.Index)
	})
	return writes
}

func (m *model) tuple(c *modelCheckpoint) checkpoints.Tuple {
	return checkpoints.Tuple{Checkpoint: c.Checkpoint, Run: c.run, Writes: m.writesOn(c.ID)}
}

func (m *model) put(c *modelCheckpoint) {
	if parent := m.find(c.ParentID); parent != nil {
		c.history = checkpoints.History{Seed: parent.history.Seed, Writes: slices.Clone(parent.history.Writes)}
		if seed, ok := parent.Channels["log"]; ok {
			c.history = checkpoints.History{Seed: &seed}
		}
		for _, w := range m.writesOn(parent.ID) {
			if w.Channel == "log" {
				c.history.Writes = append(c.history.Writes, w)
			}
		}
	}
	m.checkpoints = append(m.checkpoints, c)
}

func (m *model) retain(kept func(*modelCheckpoint) bool) {
	m.checkpoints = slices.DeleteFunc(slices.Clone(m.checkpoints), func(c *modelCheckpoint) bool { return !kept(c) })
	m.writes = slices.DeleteFunc(slices.Clone(m.writes), func(w modelWrite) bool { return m.find(w.checkpoint) == nil })
}

func (m *model) deleteRuns(runs []uuid.UUID) {
	m.retain(func(c *modelCheckpoint) bool { return !slices.Contains(runs, c.run) })
	m.writes = slices.DeleteFunc(m.writes, func(w modelWrite) bool { return slices.Contains(runs, w.Run) })
}

func (m *model) prune(keep int) {
	visible := m.visible()
	roots, newest := map[string]bool{}, map[string]*modelCheckpoint{}
	for _, c := range visible {
		if c.Namespace == "" && len(roots) < keep {
			roots[c.ID] = true
		}
		newest[c.Namespace] = cmp.Or(newest[c.Namespace], c)
	}
	m.retain(func(c *modelCheckpoint) bool {
		if keep == 0 || !slices.Contains(visible, c) {
			return false
		}
		if c.Namespace == "" {
			return roots[c.ID]
		}
		return roots[c.root] || newest[c.Namespace] == c && (c.root == "" || !strings.Contains(c.Namespace, ":"))
	})
}
