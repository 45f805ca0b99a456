package config

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Upgrades is a graph's entry in "cairn.upgrades": how threads that older code left are fitted to this code.
type Upgrades struct {
	// RenamedNodes maps an old name to the node's present one, with chains of renames resolved.
	// An old name such as "billing:ask" holds only in the subgraph at that path of nodes.
	RenamedNodes map[string]string `json:"renamed_nodes"`
	// State lists the functions from old state to new, in order. Checkpoints record each one's Reference,
	// which is therefore normalized.
	State []Code `json:"state"`
}

func (p *Project) readUpgrades(root node) {
	root.get("cairn").refuseUnknown("upgrades")
	for _, entry := range root.get("cairn.upgrades").members() {
		at := slices.IndexFunc(p.Graphs, func(graph Graph) bool { return graph.ID == entry.name })
		if at < 0 {
			// A graph whose own entry is wrong has been reported already.
			if !slices.ContainsFunc(root.get("graphs").members(), func(graph node) bool { return graph.name == entry.name }) {
				entry.fail(`there is no such graph under "graphs"`)
			}
			continue
		}
		entry.refuseUnknown("renamed_nodes", "state")
		upgrades := Upgrades{RenamedNodes: readRenames(entry.get("renamed_nodes")), State: p.readStateUpgrades(entry.get("state"), p.Graphs[at])}
		if len(upgrades.RenamedNodes)+len(upgrades.State) > 0 {
			p.Graphs[at].Upgrades = &upgrades
		}
	}
}

func readRenames(renames node) map[string]string {
	declared := map[string]string{}
	for _, entry := range renames.members() {
		switch renamed := entry.required().text(); {
		case entry.value.Type != gjson.String:
		case slices.ContainsFunc(strings.Split(entry.name, ":"), isNoNodeName):
			entry.fail(`must be a node's old name, such as "ask", or "billing:ask" for one in the subgraph at node billing`)
		case isNoNodeName(renamed):
			entry.fail("must be the node's new name, without its subgraph's, not %q", renamed)
		default:
			declared[entry.name] = renamed
		}
	}
	resolved := map[string]string{}
	for _, entry := range renames.members() {
		if _, ok := declared[entry.name]; !ok {
			continue
		}
		names, ends := followRenames(declared, entry.name)
		if !ends {
			entry.fail("the renames form a cycle (%s); if a node got an earlier name back, remove the entry for that name", strings.Join(names, " to "))
		}
		resolved[entry.name] = names[len(names)-1]
	}
	return resolved
}

// isNoNodeName reports whether the libraries refuse the name for a node.
func isNoNodeName(name string) bool {
	return name == "" || name == "__start__" || name == "__end__" || strings.ContainsAny(name, ":|")
}

// followRenames lists the names that a node has had, up to its last one or to one that repeats.
func followRenames(declared map[string]string, key string) (names []string, ends bool) {
	subgraph := key[:strings.LastIndexByte(key, ':')+1]
	names = []string{strings.TrimPrefix(key, subgraph)}
	for {
		last := names[len(names)-1]
		next := cmp.Or(declared[subgraph+last], declared[last])
		if next == "" {
			return names, true
		}
		if slices.Contains(names, next) {
			return append(names, next), false
		}
		names = append(names, next)
	}
}

func (p *Project) readStateUpgrades(state node, graph Graph) []Code {
	entries := []node{state}
	if state.value.IsArray() {
		entries = state.children()
		for _, entry := range entries {
			entry.required()
		}
	}
	functions := []Code{}
	for _, entry := range entries {
		code := p.readCode(entry)
		if code == nil {
			continue
		}
		code.Reference = code.normalized()
		switch {
		case code.Language() != graph.Language():
			entry.fail("is %s, and must be in the graph's language, %s", code.Language(), graph.Language())
		case slices.Contains(functions, *code):
			entry.fail("%s is listed twice, and a function is applied to a thread only once", code.Reference)
		default:
			functions = append(functions, *code)
		}
	}
	return functions
}

// normalized returns the same text for the ways of writing one reference, and on every machine.
func (c *Code) normalized() string {
	place := c.Reference
	if colon := strings.LastIndexByte(place, ':'); colon >= 0 {
		place = place[:colon]
	}
	return path.Clean(strings.ReplaceAll(strings.TrimSpace(place), `\`, "/")) + ":" + c.Attribute
}
