package engines

import (
	"context"
	"encoding/json"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Checker is an Engine that can tell what its code would do to stored work. It runs no node and writes nothing.
type Checker interface {
	// CheckThread loads the host's thread as a run would.
	CheckThread(ctx context.Context, graph Graph, host Host) (Checked, error)
	// CheckRequest tries what a future run would be given.
	CheckRequest(ctx context.Context, request PlannedRun, host Host) ([]Finding, error)
}

// PlannedRun is what is known of a run that has yet to start.
type PlannedRun struct {
	Graph   Graph
	Context jsonx.Object
	Input   json.RawMessage
	Command *Command
	// InterruptBefore and InterruptAfter are as in a RunRequest.
	InterruptBefore, InterruptAfter json.RawMessage
	// RenamedNodes are the graph's declared renames, by which a breakpoint may name a node.
	RenamedNodes map[string]string
	// Partial says that each run may still add to the context, as it may to an assistant's.
	Partial bool
	// Stateless says that the input is all the state that there will be.
	Stateless bool
}

// Checked is the result of CheckThread.
type Checked struct {
	Findings []Finding
	// Names has the nodes and state keys that the thread has used, by subgraph. None is a new name for another.
	Names map[string][]string
	// Hidden lists the nodes within which the thread waits in a graph that cannot be found without running them.
	Hidden []string
	// Renamed has the nodes that the thread waits at under another name.
	Renamed []Rename
	// Distinct has, by subgraph, stored names that are known to have been those of different nodes.
	Distinct map[string][]string
}

// Rename says that a node of a subgraph, or of the root, goes on under a new name.
type Rename struct{ Subgraph, Old, New string }

// Cause is a way in which new code breaks stored work.
type Cause string

// The causes. docs/check.md explains each.
const (
	MissingGraph    Cause = "missing_graph"
	FailedFactory   Cause = "failed_factory"
	FailedUpgrade   Cause = "failed_upgrade"
	MissingNode     Cause = "missing_node"
	StuckJoin       Cause = "stuck_join"
	LostQuestion    Cause = "lost_question"
	RepeatedNode    Cause = "repeated_node"
	MovedSubgraph   Cause = "moved_subgraph"
	UnreadableState Cause = "unreadable_state"
	MissingClass    Cause = "missing_class"
	RefusedState    Cause = "refused_state"
	DroppedKey      Cause = "dropped_key"
	ChangedChannel  Cause = "changed_channel"
	RefusedContext  Cause = "refused_context"
	RefusedInput    Cause = "refused_input"
	IgnoredInput    Cause = "ignored_input"
	LostBreakpoint  Cause = "lost_breakpoint"
)

// The causes of notices: what is stored cannot tell whether these do harm.
const (
	CarriedKey     Cause = "carried_key"
	UnsetKey       Cause = "unset_key"
	DoubtfulRename Cause = "doubtful_rename"
)

// IsNotice reports whether a finding of this cause may well be harmless.
func (c Cause) IsNotice() bool { return c == CarriedKey || c == UnsetKey || c == DoubtfulRename }

// Finding is one thing that would break or be lost.
type Finding struct {
	Cause Cause `json:"cause"`
	// Subgraph is a path of nodes, such as "billing:refund". It is empty for the root graph.
	Subgraph string `json:"subgraph"`
	// Name is that of the node, key or class, if the cause has one.
	Name   string `json:"name"`
	Detail string `json:"detail"`
	// Silent says that a run would report no error.
	Silent bool `json:"silent"`
	// Candidates are what a node or a key that is gone may be called now.
	Candidates []string `json:"-"`
}
