package check

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/config"
)

// Kind is what an id belongs to.
type Kind string

// The kinds of stored work.
const (
	Thread    Kind = "thread"
	Assistant Kind = "assistant"
	Cron      Kind = "cron"
	Run       Kind = "run"
)

var kindOrder = []Kind{Thread, Assistant, Cron, Run}

// Report is the result of a check.
type Report struct {
	// OK says that there are no Problems.
	OK      bool   `json:"ok"`
	Checked Counts `json:"checked"`
	// Affected counts the ids in Problems, each once.
	Affected map[Kind]int `json:"affected"`
	Problems []Problem    `json:"problems"`
	// Notices are findings that may well be harmless. Only the code's author can tell.
	Notices []Problem `json:"notices"`
	// Unchecked lists the threads that were checked only down to a certain node.
	Unchecked []Unchecked `json:"unchecked"`
	// Declaration has all the problems' declarations in one.
	Declaration *Declaration `json:"declaration"`
}

// Counts says how much was checked.
type Counts struct {
	Waiting int `json:"waiting_threads"`
	Resting int `json:"resting_threads"`
	// Skipped counts the threads at rest that were not in the sample.
	Skipped    int `json:"skipped_threads"`
	Assistants int `json:"assistants"`
	Crons      int `json:"crons"`
	Runs       int `json:"runs"`
}

// Problem is a finding with all the ids that it holds for. Its Detail is that of the first id.
type Problem struct {
	Kind    Kind   `json:"kind"`
	GraphID string `json:"graph_id"`
	engines.Finding
	// Summary says what would happen, and Advice what to do about it.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
	// Declaration is nil if none would mend it.
	Declaration *Declaration `json:"declaration"`
	IDs         []uuid.UUID  `json:"ids"`
}

// Unchecked is a node within which threads wait in a graph that only running the node would reveal.
type Unchecked struct {
	GraphID string      `json:"graph_id"`
	Node    string      `json:"node"`
	IDs     []uuid.UUID `json:"ids"`
}

type problemKey struct {
	place
	kind   Kind
	cause  engines.Cause
	name   string
	silent bool
}

// place is a graph, and a path of nodes within it.
type place struct{ graphID, path string }

// tally groups findings as they come in.
type tally struct {
	counts      Counts
	affected    map[Kind]int
	problems    map[problemKey]*Problem
	hidden      map[place][]uuid.UUID
	used        map[place]map[string]bool
	graphsInUse map[string]bool
	renames     renames
}

func newTally() tally {
	return tally{
		affected: map[Kind]int{Thread: 0, Assistant: 0, Cron: 0, Run: 0}, problems: map[problemKey]*Problem{},
		hidden: map[place][]uuid.UUID{}, used: map[place]map[string]bool{}, graphsInUse: map[string]bool{},
		renames: newRenames(),
	}
}

func (t *tally) add(kind Kind, graphID string, id uuid.UUID, checked engines.Checked) {
	if count := map[Kind]*int{Assistant: &t.counts.Assistants, Cron: &t.counts.Crons, Run: &t.counts.Runs}[kind]; count != nil {
		*count++
	}
	if slices.ContainsFunc(checked.Findings, func(found engines.Finding) bool { return !found.Cause.IsNotice() }) {
		t.affected[kind]++
	}
	for _, found := range checked.Findings {
		t.addFinding(kind, graphID, id, found)
	}
	t.renames.add(graphID, id, checked)
	for _, node := range checked.Hidden {
		t.hidden[place{graphID, node}] = append(t.hidden[place{graphID, node}], id)
	}
	for path, names := range checked.Names {
		at := place{graphID, path}
		if t.used[at] == nil {
			t.used[at] = map[string]bool{}
		}
		for _, name := range names {
			t.used[at][name] = true
		}
	}
}

func (t *tally) addFinding(kind Kind, graphID string, id uuid.UUID, found engines.Finding) {
	key := problemKey{place{graphID, found.Subgraph}, kind, found.Cause, found.Name, found.Silent}
	problem := t.problems[key]
	if problem == nil {
		problem = &Problem{Kind: kind, GraphID: graphID, Finding: found}
		t.problems[key] = problem
	}
	problem.Candidates = narrowed(problem.Candidates, func(name string) bool { return slices.Contains(found.Candidates, name) })
	if problem.IDs = append(problem.IDs, id); compareIDs(id, problem.IDs[0]) < 0 {
		problem.IDs[0], problem.IDs[len(problem.IDs)-1], problem.Detail = id, problem.IDs[0], found.Detail
	}
}

func compareIDs(a, b uuid.UUID) int { return bytes.Compare(a[:], b[:]) }

func sortedIDs(ids []uuid.UUID) []uuid.UUID {
	slices.SortFunc(ids, compareIDs)
	return slices.Compact(ids)
}

func (t *tally) report(graphOf func(id string) *config.Graph) Report {
	t.renames.doubt(t.addFinding)
	var all []Problem
	for key, problem := range t.problems {
		if key.cause == engines.UnsetKey && t.used[key.place][key.name] {
			continue // The key is not new, and these threads have yet to get it.
		}
		problem.IDs = sortedIDs(problem.IDs)
		problem.Candidates = narrowed(problem.Candidates, func(name string) bool { return !t.used[key.place][name] })
		all = append(all, *problem)
	}
	slices.SortFunc(all, func(a, b Problem) int {
		return cmp.Or(
			cmp.Compare(slices.Index(kindOrder, a.Kind), slices.Index(kindOrder, b.Kind)), cmp.Compare(a.GraphID, b.GraphID),
			cmp.Compare(len(b.IDs), len(a.IDs)), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Subgraph, b.Subgraph), cmp.Compare(a.Name, b.Name),
			compareIDs(a.IDs[0], b.IDs[0]))
	})
	report := Report{Checked: t.counts, Affected: t.affected, Problems: []Problem{}, Notices: []Problem{}, Unchecked: []Unchecked{}}
	guesses := guessNames(all)
	for _, problem := range all {
		problem.explain(graphOf(problem.GraphID), guesses[nameOf(problem)])
		if problem.Cause.IsNotice() {
			report.Notices = append(report.Notices, problem)
		} else {
			report.Problems = append(report.Problems, problem)
			report.Declaration = report.Declaration.with(problem.Declaration)
		}
	}
	report.OK = len(report.Problems) == 0
	for _, at := range slices.SortedFunc(maps.Keys(t.hidden), func(a, b place) int { return cmp.Or(cmp.Compare(a.graphID, b.graphID), cmp.Compare(a.path, b.path)) }) {
		report.Unchecked = append(report.Unchecked, Unchecked{at.graphID, at.path, sortedIDs(t.hidden[at])})
	}
	return report
}
