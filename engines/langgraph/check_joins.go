package langgraph

import (
	"maps"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/engines"
)

const joinPrefix = "join:"

// join is an edge that waits for several nodes. Its channel is named after all of them, so any change makes it a new, empty one.
type join struct {
	channel, target string
	sources         []string
}

func joinsAmong(channels []string) (joins []join) {
	for _, channel := range channels {
		rest, isJoin := strings.CutPrefix(channel, joinPrefix)
		if sources, target, ok := strings.Cut(rest, ":"); isJoin && ok {
			joins = append(joins, join{channel, target, strings.Split(sources, "+")})
		}
	}
	return joins
}

func (j join) String() string { return "the join of " + strings.Join(j.sources, ", ") }

// arrivals includes those of the nodes that have finished in this step.
func (s *storedStep) arrivals() map[string][]string {
	arrived := map[string][]string{}
	maps.Copy(arrived, s.Arrived)
	for _, write := range s.Writes {
		if write.Source != "" {
			arrived[write.Channel] = append(slices.Clip(arrived[write.Channel]), write.Source)
		}
	}
	return arrived
}

// judgeJoins finds nodes that a waiting thread would never get to, because their join has forgotten a node that has finished.
func (s *storedStep) judgeJoins() {
	if len(s.Tasks)+len(s.Waiting) == 0 {
		return
	}
	arrived := s.arrivals()
	known, possible := s.reachable(arrived, false), s.reachable(arrived, true)
	stuck := func(j join) {
		s.report(engines.Finding{Cause: engines.StuckJoin, Name: j.target, Detail: j.String(), Silent: true})
	}
	explained := false
	for _, old := range joinsAmong(slices.Sorted(maps.Keys(arrived))) {
		// One that a conditional edge has passed by would never have completed anyway.
		abandoned := slices.ContainsFunc(old.sources, func(source string) bool {
			return !slices.Contains(arrived[old.channel], source) && s.has(source) && !possible[source]
		})
		if len(arrived[old.channel]) == 0 || slices.Contains(s.Channels, old.channel) || known[old.target] || abandoned {
			continue
		}
		explained = true
		gone := slices.DeleteFunc(append(slices.Clone(old.sources), old.target), s.has)
		for _, node := range gone {
			s.reportMissing(node, "it is part of "+old.String()+" into "+old.target+", which has begun and would never complete", true)
		}
		if len(gone) == 0 {
			stuck(old)
		}
	}
	behind := s.behind(possible)
	for _, added := range joinsAmong(s.Channels) {
		if explained || len(arrived[added.channel]) > 0 || slices.Contains(s.Written, added.channel) || possible[added.target] {
			continue
		}
		ahead := slices.ContainsFunc(added.sources, func(source string) bool { return possible[source] })
		if ahead && slices.ContainsFunc(added.sources, func(source string) bool { return behind[source] }) {
			stuck(added)
		}
	}
}

// behind returns the nodes that can no longer run, because they have finished or are new and follow one that has.
func (s *storedStep) behind(possible map[string]bool) map[string]bool {
	behind := map[string]bool{}
	for nodes := s.passed(); len(nodes) > 0; nodes = nodes[1:] {
		if node := nodes[0]; !behind[node] && !possible[node] {
			behind[node] = true
			nodes = append(nodes, s.Nodes[node].Always...)
		}
	}
	return behind
}

// reachable returns the nodes that may still run by the graph's edges. With hidden it also assumes that a conditional
// edge without a list of targets leads everywhere, and that a command leads to each node that no edge does.
func (s *storedStep) reachable(arrived map[string][]string, hidden bool) map[string]bool {
	reached, joins := map[string]bool{}, joinsAmong(s.Channels)
	var visit func(nodes ...string)
	visit = func(nodes ...string) {
		for _, name := range nodes {
			if reached[name] || !s.has(name) {
				continue
			}
			reached[name] = true
			visit(s.Nodes[name].next()...)
			if hidden && s.Nodes[name].Open {
				visit(slices.Collect(maps.Keys(s.Nodes))...)
			}
		}
	}
	for _, task := range s.Tasks {
		if !s.wrote(task.ID, isOutput) {
			visit(task.Name)
		}
	}
	for _, write := range s.Writes {
		visit(write.Triggers...)
	}
	for _, channel := range s.Held {
		// A deferred node is triggered, but has no task until all else is done.
		if node, triggers := strings.CutPrefix(channel, triggerPrefix); triggers && !s.isPlanned(node) {
			visit(node)
		}
	}
	if hidden {
		visit(s.withoutEdges(joins)...)
	}
	for before := -1; before != len(reached); {
		before = len(reached)
		for _, j := range joins {
			fires := !slices.ContainsFunc(j.sources, func(source string) bool { return !reached[source] && !slices.Contains(arrived[j.channel], source) })
			if fires && !s.isPlanned(j.target) {
				visit(j.target)
			}
		}
	}
	return reached
}

func (s *storedStep) isPlanned(node string) bool {
	for _, task := range s.Tasks {
		if task.Name == node {
			return true
		}
	}
	return false
}

// withoutEdges returns the nodes that no edge leads to.
func (s *storedStep) withoutEdges(joins []join) []string {
	left := maps.Clone(s.Nodes)
	delete(left, startNode)
	for _, node := range s.Nodes {
		for _, next := range node.next() {
			delete(left, next)
		}
	}
	for _, j := range joins {
		delete(left, j.target)
	}
	return slices.Collect(maps.Keys(left))
}

// takesPlaceInJoin reports whether the graph has a join that differs from one of the thread's only by having node for missing.
func (s *storedStep) takesPlaceInJoin(node, missing string) bool {
	rename := func(name string) string {
		if name == missing {
			return node
		}
		return name
	}
	return slices.ContainsFunc(joinsAmong(slices.Collect(maps.Keys(s.arrivals()))), func(old join) bool {
		for i, source := range old.sources {
			old.sources[i] = rename(source)
		}
		renamed := joinPrefix + strings.Join(old.sources, "+") + ":" + rename(old.target)
		return renamed != old.channel && slices.Contains(s.Channels, renamed)
	})
}
