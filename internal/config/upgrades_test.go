package config

import (
	"os"
	"path/filepath"
	"testing"
)

func upgradesOf(entry string) string {
	return oneGraph + `, "cairn": {"upgrades": {"agent": ` + entry + `}}`
}

func TestUpgrades(t *testing.T) {
	p := mustLoad(t, upgradesOf(`{
		"renamed_nodes": {"a": "b", "b": "c", "billing:ask": "check", "billing:check": "a", "v1.0": "v2"},
		"state": [" .\\agent.py : first", "pkg.upgrades:second"]}`), "")
	same(t, p.Graphs[0].Upgrades, &Upgrades{
		RenamedNodes: map[string]string{"a": "c", "b": "c", "billing:ask": "c", "billing:check": "c", "v1.0": "v2"},
		State: []Code{
			{Reference: "agent.py:first", File: filepath.Join(p.Dir, "agent.py"), Attribute: "first"},
			{Reference: "pkg.upgrades:second", Module: "pkg.upgrades", Attribute: "second"},
		},
	})
	same(t, mustLoad(t, upgradesOf(`{"state": "./agent.py:only"}`), "").Graphs[0].Upgrades.State[0].Reference, "agent.py:only")
	for _, keys := range []string{oneGraph, upgradesOf(`null`), upgradesOf(`{"renamed_nodes": {}, "state": []}`)} {
		same(t, mustLoad(t, keys, "").Graphs[0].Upgrades, (*Upgrades)(nil))
	}
}

func TestMistakesInUpgrades(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "upgrade.ts"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for keys, want := range map[string]string{
		oneGraph + `, "cairn": {"upgrade": {}}`:                     "cairn.upgrade: unknown key",
		oneGraph + `, "cairn": {"upgrades": []}`:                    "cairn.upgrades: must be an object",
		oneGraph + `, "cairn": {"upgrades": {"other": {}}}`:         "cairn.upgrades.other: there is no such graph",
		upgradesOf(`{"renamed": {}}`):                               "agent.renamed: unknown key; the keys are renamed_nodes, state",
		upgradesOf(`{"renamed_nodes": ["a"]}`):                      "renamed_nodes: must be an object",
		upgradesOf(`{"renamed_nodes": {"a": null}}`):                "renamed_nodes.a: is required",
		upgradesOf(`{"renamed_nodes": {"a": 1}}`):                   "renamed_nodes.a: must be a string",
		upgradesOf(`{"renamed_nodes": {"sub:": "b"}}`):              "must be a node's old name",
		upgradesOf(`{"renamed_nodes": {"sub:a": "sub:b"}}`):         `without its subgraph's, not "sub:b"`,
		upgradesOf(`{"renamed_nodes": {"a": "__end__"}}`):           "must be the node's new name",
		upgradesOf(`{"renamed_nodes": {"a": "a"}}`):                 "a cycle (a to a)",
		upgradesOf(`{"renamed_nodes": {"sub:a": "b", "b": "a"}}`):   "a cycle (a to b to a)",
		upgradesOf(`{"state": "./gone.py:upgrade"}`):                "gone.py does not exist",
		upgradesOf(`{"state": {"path": "./agent.py:upgrade"}}`):     "agent.state: must be a string",
		upgradesOf(`{"state": [null]}`):                             "state[0]: is required",
		upgradesOf(`{"state": "./upgrade.ts:upgrade"}`):             "must be in the graph's language, Python",
		upgradesOf(`{"state": ["./agent.py:one", "agent.py:one"]}`): "state[1]: agent.py:one is listed twice",
	} {
		_, err := loadFiles(t, dir, "{"+keys+"}", "")
		mentions(t, err, want)
	}
}
