package config

import (
	"strings"

	"github.com/tidwall/gjson"
)

// graphsVariable is the one variable that a project without a langgraph.json needs.
const graphsVariable = "LANGSERVE_GRAPHS"

// keyVariables are the variables in which images that `langgraph build` makes carry the keys of langgraph.json.
var keyVariables = []struct{ key, variable string }{
	{"graphs", graphsVariable},
	{"auth", "LANGGRAPH_AUTH"},
	{"http", "LANGGRAPH_HTTP"},
	{"store", "LANGGRAPH_STORE"},
	{"checkpointer", "LANGGRAPH_CHECKPOINTER"},
	{"webhooks", "LANGGRAPH_WEBHOOKS"},
	{"encryption", "LANGGRAPH_ENCRYPTION"},
	{"ui", "LANGGRAPH_UI"},
	{"ui_config", "LANGGRAPH_UI_CONFIG"},
	{"priority", "LANGGRAPH_PRIORITY"},
}

// readVariable parses a variable that holds a JSON object, as a node with the given key. The node
// is absent if the variable is unset, null, an empty object or wrong.
func (p *Project) readVariable(root node, variable, key string) node {
	n := node{source: p.origin(variable) + variable, key: key, name: key, mistakes: root.mistakes}
	text := strings.TrimSpace(p.Getenv(variable))
	if text == "" {
		return n
	}
	value, err := parseJSON(text)
	if err != nil {
		n.fail("must be a JSON object: %v", err)
		return n
	}
	n.value = value
	n.refuseDuplicates()
	if len(n.members()) == 0 {
		n.value = gjson.Result{}
	}
	return n
}

// withOverrides returns the document in which each of keyVariables that is set replaces its key.
func (p *Project) withOverrides(root node) node {
	overrides := map[string]node{}
	for _, pair := range keyVariables {
		inFile, override := root.get(pair.key), p.readVariable(root, pair.variable, pair.key)
		if !override.present() {
			continue
		}
		// A variable that was set to change some other setting must not turn off auth or encryption, or move the data.
		if inFile.value.Get("path").Type == gjson.String && !override.value.Get("path").Exists() {
			override.fail(`replaces the whole key of %s, and would drop its "path"; repeat that here, or set it to null`, p.File)
		}
		if inFile.present() && string(inFile.raw()) != string(override.raw()) {
			p.warn(inFile, "not used, because %s replaces it", pair.variable)
		}
		overrides[pair.key] = override
	}
	root.overrides = overrides
	return root
}

// readDefaultAssistants reads LANGGRAPH_CONFIG, which maps a graph's id to the config of its default
// assistant. The member "context" of that config is the assistant's context.
func (p *Project) readDefaultAssistants(root node) {
	graphs := map[string]*Graph{}
	for i := range p.Graphs {
		graphs[p.Graphs[i].ID] = &p.Graphs[i]
	}
	for _, entry := range p.readVariable(root, "LANGGRAPH_CONFIG", "").members() {
		graph := graphs[entry.name]
		if graph == nil {
			p.warn(entry, "there is no such graph")
			continue
		}
		entry.get("configurable").members()
		entry.get("context").members()
		entry.get("metadata").members()
		entry.get("tags").texts()
		entry.get("recursion_limit").count(1, 0)
		graph.DefaultConfig = entry.raw()
	}
}
