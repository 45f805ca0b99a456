package langgraph

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// storedStep is the newest checkpoint of a graph or a subgraph, after any upgrades, beside the code that would go on from it.
type storedStep struct {
	Namespace, ID string
	// Path has the nodes that lead to the graph. Like all other names here, they are those of the code.
	Path []string
	// Called says that the graph was found in a node's function, which may call others too.
	Called bool
	// Problems are those that the worker found by trying the stored values.
	Problems []engines.Finding

	// Nodes and Channels are the code's. Nodes is nil if the checkpoint did not load.
	Nodes    map[string]checkedNode
	Channels []string
	// Carried lists the channels that the code lacks, and keeps only for other code.
	Carried []string
	// Tasks are those that the code would run. It is nil if the library could not work them out.
	Tasks []struct {
		// Stored is the name in the task's namespace, which a rename leaves as it was.
		ID, Name, Stored string
		// Entered says that the task's subgraph has a checkpoint where it would look for one.
		Entered bool
	}

	// Written lists the channels that were ever written to, and Held those of them that have a value.
	Written, Held []string
	// Ran and Waiting list nodes. Lost are the waiting ones for which a run is refused.
	Ran, Waiting, Lost []string
	// Distinct has the stored names of different nodes that have run. It is only set at rest, since that costs a second load.
	Distinct []string
	// Arrived has the sources that have reached each join.
	Arrived map[string][]string
	Writes  []storedWrite

	findings []engines.Finding
}

type checkedNode struct {
	// Always lists where its plain edges lead, and Choices where a router or a command may. Open says that one may lead anywhere.
	Always, Choices []string
	Open            bool
	// Subgraph is "node" if the node is a graph that has checkpoints, "called" if it calls one, and otherwise empty.
	Subgraph string
}

// next lists the nodes that are known to be able to follow, apart from joins.
func (n checkedNode) next() []string { return slices.Concat(n.Always, n.Choices) }

type storedWrite struct {
	Task, Channel string
	// Output is false for a question, an answer or an error.
	Output bool
	// Triggers lists the nodes that an edge or a Send starts by this write, and Source is what arrives at a join.
	Triggers []string
	Source   string
}

const (
	startNode, endNode = "__start__", "__end__"
	triggerPrefix      = "branch:to:"
	// returnChannel is written only by a @task, whose id no graph can work out.
	returnChannel = "__return__"
)

func (s *storedStep) judge(ctx context.Context, host engines.Host, checked *engines.Checked) error {
	if s.isOfAnotherGraph() {
		checked.Hidden = append(checked.Hidden, s.path())
		return nil
	}
	for _, problem := range s.Problems {
		s.report(problem)
	}
	if s.Nodes != nil {
		if err := s.judgeNodes(ctx, host.Reader); err != nil {
			return err
		}
		s.judgeKeys()
		checked.Names[s.path()] = slices.Concat(checked.Names[s.path()], s.Ran, s.Waiting, s.Held)
	}
	if s.Tasks != nil {
		s.judgeJoins()
		s.judgeRenames(checked)
		if err := s.judgeTaskIDs(ctx, host.Reader); err != nil {
			return err
		}
		if err := s.judgeSubgraphs(ctx, host, checked); err != nil {
			return err
		}
	}
	checked.Findings = append(checked.Findings, s.findings...)
	return nil
}

// isOfAnotherGraph reports whether a node's function has called some other graph than the one that was found in it.
// For a node's first call, a run is refused all the same if that graph lacks the waiting node.
func (s *storedStep) isOfAnotherGraph() bool {
	if !s.Called || s.Nodes == nil || len(s.Lost) > 0 && !isCallNumber(s.Namespace[strings.LastIndex(s.Namespace, "|")+1:]) {
		return false
	}
	return !slices.ContainsFunc(slices.Concat(s.Ran, s.Waiting), func(node string) bool { return node != startNode && s.has(node) })
}

func isCallNumber(part string) bool {
	_, err := strconv.Atoi(part)
	return err == nil
}

// path names the graph as a declaration does, followed by any further nodes.
func (s *storedStep) path(nodes ...string) string {
	return strings.Join(slices.Concat(s.Path, nodes), ":")
}

func (s *storedStep) namespaceOf(node, task string) string {
	return strings.TrimPrefix(s.Namespace+"|"+node+":"+task, "|")
}

func (s *storedStep) has(node string) bool {
	_, has := s.Nodes[node]
	return has || node == endNode
}

// wrote reports whether a task has a write of some kind.
func (s *storedStep) wrote(task string, kind func(storedWrite) bool) bool {
	return slices.ContainsFunc(s.Writes, func(write storedWrite) bool { return write.Task == task && kind(write) })
}

func anyWrite(storedWrite) bool           { return true }
func isOutput(write storedWrite) bool     { return write.Output }
func isQuestion(write storedWrite) bool   { return write.Channel == interruptChannel }
func isRedirect(write storedWrite) bool   { return len(write.Triggers) > 0 }
func isCallResult(write storedWrite) bool { return write.Channel == returnChannel }

// report keeps the first finding of each cause and name.
func (s *storedStep) report(found engines.Finding) {
	found.Subgraph = s.path()
	if !slices.ContainsFunc(s.findings, func(earlier engines.Finding) bool { return earlier.Cause == found.Cause && earlier.Name == found.Name }) {
		s.findings = append(s.findings, found)
	}
}

func (s *storedStep) reportMissing(node, detail string, silent bool) {
	s.report(engines.Finding{Cause: engines.MissingNode, Name: node, Detail: detail, Silent: silent, Candidates: s.newNamesFor(node)})
}

func (s *storedStep) judgeNodes(ctx context.Context, reader checkpoints.Reader) error {
	for _, node := range s.Lost {
		finished, err := s.hasFinished(ctx, reader, node)
		if err != nil {
			return err
		}
		detail := "the thread waits at it"
		if finished {
			detail = "it has finished, but the step that holds its result has not"
		}
		s.reportMissing(node, detail, false)
	}
	for _, write := range s.Writes {
		for _, node := range write.Triggers {
			if !s.has(node) && !s.siblingLeadsOn(write.Task) {
				s.reportMissing(node, "a finished node or a command has sent the thread there, and it would be skipped", true)
			}
		}
	}
	return nil
}

// siblingLeadsOn reports whether a finished task has only followed its node's plain edges,
// which another task of that node has yet to follow to where they lead now.
func (s *storedStep) siblingLeadsOn(id string) bool {
	name := ""
	for _, task := range s.Tasks {
		if task.ID == id {
			name = task.Name
		}
	}
	node, followed := s.Nodes[name], 0
	for _, write := range s.Writes {
		if write.Task == id && isRedirect(write) {
			if followed++; !strings.HasPrefix(write.Channel, triggerPrefix) {
				return false
			}
		}
	}
	edges := slices.DeleteFunc(slices.Clone(node.Always), isReserved)
	if node.Open || len(node.Choices) > 0 || followed != len(edges) {
		return false
	}
	for _, task := range s.Tasks {
		if task.Name == name && !s.wrote(task.ID, isOutput) {
			return true
		}
	}
	return false
}

// hasFinished reports whether all the tasks of a node that is gone are known to have finished.
func (s *storedStep) hasFinished(ctx context.Context, reader checkpoints.Reader, node string) (bool, error) {
	if !slices.ContainsFunc(s.Writes, isOutput) {
		return false, nil
	}
	tuple, err := reader.Get(ctx, s.Namespace, s.ID)
	if err != nil || tuple == nil {
		return false, err
	}
	finished := map[string]bool{}
	for _, write := range tuple.Writes {
		// Some checkpointers and libraries store no paths, but a join's source names itself.
		name, _ := write.Node()
		isOwn := name == node || s.wrote(write.TaskID, func(other storedWrite) bool { return other.Source == node })
		if isOwn && s.wrote(write.TaskID, isOutput) && !s.wrote(write.TaskID, isCallResult) {
			finished[write.TaskID] = true
		}
	}
	tasks := slices.DeleteFunc(slices.Clone(s.Waiting), func(other string) bool { return other != node })
	return len(finished) >= max(len(tasks), 1), nil
}

// judgeRenames doubts a rename that puts the thread at a node which none of those that it has passed leads to.
func (s *storedStep) judgeRenames(checked *engines.Checked) {
	checked.Distinct[s.path()] = s.Distinct
	joins := joinsAmong(s.Channels)
	for _, task := range s.Tasks {
		if task.Stored == task.Name || s.wrote(task.ID, isOutput) {
			continue
		}
		checked.Renamed = append(checked.Renamed, engines.Rename{Subgraph: s.path(), Old: task.Stored, New: task.Name})
		isJoin := slices.ContainsFunc(joins, func(j join) bool { return j.target == task.Name })
		if !isJoin && !s.follows(task.Name, s.Ran) && !slices.Contains(s.withoutEdges(joins), task.Name) {
			detail := fmt.Sprintf("no node that the thread has passed leads to %q, so it would skip those that do", task.Name)
			s.report(engines.Finding{Cause: engines.DoubtfulRename, Name: task.Stored, Detail: detail, Silent: true})
		}
	}
}

// follows reports whether an edge, a router or a command of any of some nodes may lead to a node.
func (s *storedStep) follows(node string, earlier []string) bool {
	return slices.ContainsFunc(earlier, func(before string) bool { return s.Nodes[before].Open || slices.Contains(s.Nodes[before].next(), node) })
}

func (s *storedStep) judgeKeys() {
	held := slices.Clone(s.Held)
	for _, write := range s.Writes {
		held = append(held, write.Channel)
	}
	for _, key := range held {
		switch {
		case !isStateKey(key):
		case slices.Contains(s.Carried, key):
			s.report(engines.Finding{Cause: engines.CarriedKey, Name: key, Silent: true})
		case !slices.Contains(s.Channels, key):
			unused := slices.DeleteFunc(slices.Clone(s.Channels), func(other string) bool { return !isStateKey(other) || slices.Contains(held, other) })
			s.report(engines.Finding{Cause: engines.DroppedKey, Name: key, Silent: true, Candidates: unused})
		}
	}
}

func isStateKey(channel string) bool {
	prefixes := []string{"__pregel_", "branch:", "start:", joinPrefix}
	return !isReserved(channel) && !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(channel, prefix) })
}

// isReserved reports whether the name of a node or a channel has the form of the libraries' own, such as __start__.
func isReserved(name string) bool {
	return strings.HasPrefix(name, "__") && strings.HasSuffix(name, "__")
}

// judgeTaskIDs finds stored work that no task would pick up. A task's id is hashed from the edges into its node.
func (s *storedStep) judgeTaskIDs(ctx context.Context, reader checkpoints.Reader) error {
	orphans := map[string]bool{}
	for _, write := range s.Writes {
		if write.Task != uuid.Nil.String() && write.Task != uuid.Max.String() && !s.wrote(write.Task, isCallResult) {
			orphans[write.Task] = true
		}
	}
	var unstarted []string
	for _, task := range s.Tasks {
		if delete(orphans, task.ID); !s.wrote(task.ID, anyWrite) {
			unstarted = append(unstarted, task.Name)
		}
	}
	if len(orphans) == 0 {
		return nil
	}
	tuple, err := reader.Get(ctx, s.Namespace, s.ID)
	if err != nil || tuple == nil {
		return err
	}
	redirected := s.wrote(uuid.Nil.String(), isRedirect)
	// Some checkpointers and libraries store no paths. A task that seems not to have started is then the best evidence.
	guess := len(unstarted) > 0 && len(s.Lost) == 0 && !redirected &&
		!slices.ContainsFunc(tuple.Writes, func(write checkpoints.Write) bool { return write.TaskPath != "" })
	for _, write := range tuple.Writes {
		node, named := write.Node()
		if guess {
			node, named = unstarted[0], true
		}
		// A goto abandons the nodes that it does not lead to.
		if !orphans[write.TaskID] || !named || slices.Contains(s.Lost, node) || redirected && !slices.Contains(unstarted, node) {
			continue
		}
		delete(orphans, write.TaskID)
		inner, err := reader.Get(ctx, s.namespaceOf(node, write.TaskID), "")
		switch finished := s.wrote(write.TaskID, isOutput); {
		case err != nil:
			return err
		case !finished && s.wrote(write.TaskID, isQuestion):
			s.report(engines.Finding{Cause: engines.LostQuestion, Name: node, Silent: true})
		case finished || inner != nil:
			s.report(engines.Finding{Cause: engines.RepeatedNode, Name: node, Silent: true})
		}
	}
	return nil
}

// judgeSubgraphs looks for the progress of subgraphs that their tasks would not find.
func (s *storedStep) judgeSubgraphs(ctx context.Context, host engines.Host, checked *engines.Checked) error {
	for _, task := range s.Tasks {
		if task.Entered || s.wrote(task.ID, isOutput) {
			continue
		}
		inner, err := host.Reader.Get(ctx, s.namespaceOf(task.Stored, task.ID), "")
		if err != nil {
			return err
		}
		moved, restarted := false, false
		switch subgraph := s.Nodes[task.Name].Subgraph; {
		case subgraph == "" && inner != nil:
			if moved, err = s.hadSubgraph(ctx, host, task.ID); !moved {
				checked.Hidden = append(checked.Hidden, s.path(task.Name))
			}
		case inner != nil, subgraph == "node" && s.wrote(task.ID, isQuestion):
			moved = true
		case subgraph != "" && !s.wrote(task.ID, anyWrite):
			restarted, err = s.startedUnderAnotherID(ctx, host.Reader, task.Stored)
		}
		if err != nil {
			return err
		}
		if moved {
			s.report(engines.Finding{Cause: engines.MovedSubgraph, Name: task.Name, Silent: true})
		}
		if restarted && !slices.ContainsFunc(s.findings, func(found engines.Finding) bool { return found.Name == task.Name }) {
			s.report(engines.Finding{Cause: engines.RepeatedNode, Name: task.Name, Silent: true})
		}
	}
	return nil
}

// hadSubgraph reports whether the code that last rendered the thread's state found a subgraph in a task of the root.
func (s *storedStep) hadSubgraph(ctx context.Context, host engines.Host, id string) (bool, error) {
	if s.Namespace != "" || host.StateRef == nil {
		return false, nil
	}
	document, err := host.Reader.State(ctx, host.StateRef)
	if err != nil {
		return false, err
	}
	state, err := engines.ParseDocument(document)
	return slices.ContainsFunc(state.Tasks, func(task engines.Task) bool { return task.ID == id && task.Checkpoint != nil }), err
}

// startedUnderAnotherID is for a task that was cut off before it could store anything but its subgraph's checkpoints.
func (s *storedStep) startedUnderAnotherID(ctx context.Context, reader checkpoints.Reader, node string) (bool, error) {
	query := checkpoints.Query{Metadata: jsonx.Encode(map[string]any{"parents": map[string]string{s.Namespace: s.ID}})}
	planned := map[string]bool{}
	for _, task := range s.Tasks {
		planned[task.ID] = true
	}
	for tuple, err := range checkpoints.Each(ctx, reader, query) {
		if err != nil {
			return false, err
		}
		rest, within := strings.CutPrefix(tuple.Namespace, s.namespaceOf(node, ""))
		if id, _, _ := strings.Cut(rest, "|"); within && !planned[id] {
			return true, nil
		}
	}
	return false, nil
}

// newNamesFor returns the nodes that the thread has never met and that stand where a missing one stood.
func (s *storedStep) newNamesFor(missing string) []string {
	var unmet, following, joined []string
	passed := s.passed()
	for _, node := range slices.Sorted(maps.Keys(s.Nodes)) {
		if node == startNode || slices.Contains(passed, node) || slices.Contains(s.Waiting, node) || slices.Contains(s.Written, triggerPrefix+node) {
			continue
		}
		unmet = append(unmet, node)
		if s.follows(node, passed) {
			following = append(following, node)
		}
		if s.takesPlaceInJoin(node, missing) {
			joined = append(joined, node)
		}
	}
	for _, candidates := range [][]string{joined, following} {
		if len(candidates) > 0 {
			return candidates
		}
	}
	return unmet
}

// passed lists the nodes that have finished, in this step or before.
func (s *storedStep) passed() []string {
	passed := slices.Clone(s.Ran)
	for _, task := range s.Tasks {
		if s.wrote(task.ID, isOutput) {
			passed = append(passed, task.Name)
		}
	}
	return passed
}
