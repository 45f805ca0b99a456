package check

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/config"
)

// unknownName stands in a declaration for a new name that is not evident. The start refuses it, as no graph has that node.
const unknownName = "NEW_NAME"

// Declaration is a part of langgraph.json.
type Declaration struct {
	Cairn struct {
		Upgrades map[string]Upgrades `json:"upgrades"`
	} `json:"cairn"`
}

// Upgrades is a graph's entry in a Declaration. State includes the functions that are declared already.
type Upgrades struct {
	RenamedNodes map[string]string `json:"renamed_nodes,omitempty"`
	State        []string          `json:"state,omitempty"`
}

func declare(graphID string, upgrades Upgrades) *Declaration {
	d := &Declaration{}
	d.Cairn.Upgrades = map[string]Upgrades{graphID: upgrades}
	return d
}

// with adds another declaration to d, and returns it. Either may be nil.
func (d *Declaration) with(other *Declaration) *Declaration {
	if other == nil {
		return d
	}
	for graphID, added := range other.Cairn.Upgrades {
		if d == nil {
			d = declare(graphID, Upgrades{})
		}
		merged := d.Cairn.Upgrades[graphID]
		if merged.RenamedNodes == nil {
			merged.RenamedNodes = map[string]string{}
		}
		maps.Copy(merged.RenamedNodes, added.RenamedNodes)
		if added.State != nil {
			merged.State = added.State
		}
		d.Cairn.Upgrades[graphID] = merged
	}
	return d
}

const (
	finishFirst = "No declaration mends this. Undo the change, or keep the old release running until these threads have gone on."
	editRequest = "Edit or delete it, or let the graph take the old form too."
)

// explanations has a summary and advice for each cause. NAME stands for the finding's name.
var explanations = map[engines.Cause][2]string{
	engines.MissingGraph:    {"the graph is not in langgraph.json", "Keep the graph. If other replicas serve it, or it is retired, name the graphs to check with --graph."},
	engines.FailedFactory:   {"the graph's factory raises NAME", "Let the factory take the stored config. It gets no credentials here, and __is_for_execution__ is false."},
	engines.FailedUpgrade:   {"the upgrade fails", "Let the function take this state."},
	engines.MissingNode:     {"the node NAME is gone", "Bring the node back, or declare its new name."},
	engines.StuckJoin:       {"the node NAME would never run, because its join has changed and would not know which nodes have finished", finishFirst},
	engines.LostQuestion:    {"the edges into the node NAME have changed, so its question and earlier answers would be lost", finishFirst},
	engines.RepeatedNode:    {"the edges into the node NAME have changed, so work that it has finished would be repeated or lost", finishFirst},
	engines.MovedSubgraph:   {"the node NAME has gained or lost a subgraph, or that is stored differently, so it would start again", finishFirst},
	engines.UnreadableState: {"the stored state does not load", "Keep the classes, the language and the serializer's settings that it was stored with. `cairn verify` reports damage."},
	engines.MissingClass:    {"a stored NAME would not load as that class", "Keep the class under its old name and fields, or declare a function that converts the value."},
	engines.RefusedState:    {"the state's schema refuses the key NAME", "Let the schema take the old state, or declare a function that converts it."},
	engines.DroppedKey:      {"the state's key NAME would be dropped", "Keep the key, or declare a function that moves or removes it."},
	engines.ChangedChannel:  {"the channel NAME is of another kind than its stored value", "Undo the change, or declare a function that converts the value."},
	engines.RefusedContext:  {"the context's schema refuses the key NAME", editRequest},
	engines.RefusedInput:    {"the graph refuses the key NAME of the input", editRequest},
	engines.IgnoredInput:    {"the graph would ignore the key NAME of the input", editRequest},
	engines.LostBreakpoint:  {"the node NAME is gone, so a run would not stop at that breakpoint", "Bring the node back, or declare its new name. If the graph never had it, edit the cron or let the run end."},
	engines.CarriedKey:      {"the state's key NAME is kept, but no node would see it", "That is right if this is older code that you go back to. Otherwise keep the key, or declare a function that moves or removes it."},
	engines.UnsetKey:        {"the state's schema requires the key NAME, which no checked thread has", "That is right if a node sets it before any reads it. Otherwise give it a default, or declare a function that sets it."},
	engines.DoubtfulRename:  {"the node NAME may have been renamed to the wrong node", "Make sure that the new node does the same work, and asks the same questions."},
}

var mendedByFunction = []engines.Cause{engines.MissingClass, engines.RefusedState, engines.DroppedKey, engines.ChangedChannel}

// explain fills in the summary, the advice and the declaration. guess is the new name of what is gone, if that is evident.
func (p *Problem) explain(graph *config.Graph, guess string) {
	texts := explanations[p.Cause]
	if p.Name == "" {
		texts[0] = strings.NewReplacer("the key NAME of ", "", "the key NAME", "it", "the channel NAME", "a channel").Replace(texts[0])
	}
	p.Summary, p.Advice = strings.Replace(texts[0], "NAME", strconv.Quote(p.Name), 1), texts[1]
	switch {
	case p.Cause == engines.MissingNode && p.Kind != Thread:
		p.Advice = editRequest
	case p.Cause == engines.MissingNode, p.Cause == engines.LostBreakpoint:
		old := strings.TrimPrefix(p.Subgraph+":"+p.Name, ":")
		p.Declaration = declare(p.GraphID, Upgrades{RenamedNodes: map[string]string{old: cmp.Or(guess, unknownName)}})
	case !slices.Contains(mendedByFunction, p.Cause):
	case p.Cause == engines.ChangedChannel && strings.Contains(p.Name, ":"):
		p.Advice = finishFirst // It is an edge's channel, which no function gets.
	case p.Subgraph != "":
		p.Advice += " A function gets a subgraph's state only if that has the same keys as the root's."
		fallthrough
	default:
		p.Declaration = declare(p.GraphID, Upgrades{State: withNewFunction(graph)})
	}
	if guess != "" {
		p.Advice += fmt.Sprintf(" It seems to be %q now.", guess)
	} else if len(p.Candidates) > 0 {
		p.Advice += " It may be one of: " + strings.Join(p.Candidates, ", ") + "."
	}
}

// withNewFunction returns the graph's state functions, and one more. Threads that have had a function do not get it again.
func withNewFunction(graph *config.Graph) (references []string) {
	if graph.Upgrades != nil {
		for _, function := range graph.Upgrades.State {
			references = append(references, function.Reference)
		}
	}
	file := "upgrade.py"
	if graph.Language() != config.Python {
		file = "upgrade.ts"
	}
	added := file + ":upgrade"
	for number := 2; slices.Contains(references, added); number++ {
		added = file + ":upgrade" + strconv.Itoa(number)
	}
	return append(references, added)
}
