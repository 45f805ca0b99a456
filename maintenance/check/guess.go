package check

import (
	"slices"
	"strings"

	"github.com/cairn-server/cairn/engines"
)

// minLikeness is how many letters in a row two names must share to count as alike.
const minLikeness = 4

// oldName is a node or a key that is gone.
type oldName struct {
	place
	cause engines.Cause
	name  string
}

func nameOf(problem Problem) oldName {
	cause := problem.Cause
	if cause == engines.LostBreakpoint {
		cause = engines.MissingNode // One declaration mends both, so they share a guess.
	}
	return oldName{place{problem.GraphID, problem.Subgraph}, cause, problem.Name}
}

// narrowed returns the names that pass a test, or all of them if none does.
func narrowed(names []string, keep func(string) bool) []string {
	if kept := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !keep(name) }); len(kept) > 0 {
		return kept
	}
	return names
}

// guessNames returns the new name of each old one for which that is evident: the two fit each other better than either fits another.
func guessNames(problems []Problem) map[oldName]string {
	candidates := map[oldName][]string{}
	for _, problem := range problems {
		if old := nameOf(problem); len(candidates[old]) == 0 {
			candidates[old] = problem.Candidates
		} else {
			candidates[old] = narrowed(candidates[old], func(name string) bool { return slices.Contains(problem.Candidates, name) })
		}
	}
	guesses := map[oldName]string{}
	for old, names := range candidates {
		for _, name := range names {
			fit := likeness(old.name, name)
			contested := slices.ContainsFunc(names, func(other string) bool { return other != name && likeness(old.name, other) >= fit })
			for rival, wanted := range candidates {
				if rival != old && rival.place == old.place && rival.cause == old.cause && slices.Contains(wanted, name) && likeness(rival.name, name) >= fit {
					contested = true
				}
			}
			if !contested {
				guesses[old] = name
			}
		}
	}
	return guesses
}

// likeness is the length of the longest part that two names share, or 0 if that could be chance.
func likeness(a, b string) int {
	a, b = strings.ToLower(a), strings.ToLower(b)
	for length := len(a); length > 0 && length >= min(minLikeness, len(a), len(b)); length-- {
		for start := 0; start+length <= len(a); start++ {
			if strings.Contains(b, a[start:start+length]) {
				return length
			}
		}
	}
	return 0
}
