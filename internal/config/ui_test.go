package config

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestUI(t *testing.T) {
	const keys = oneGraph + `, "ui": {"a": ".\\ui\\index.tsx"}, "ui_config": {"shared": ["nuqs"]}`
	p := mustLoad(t, keys, "")
	same(t, p.UI, UI{Entries: []UIEntry{{"a", filepath.Join(p.Dir, "ui/index.tsx")}}, Shared: []string{"nuqs"}})
	same(t, mustLoad(t, keys+`, "http": {"disable_ui": true}`, "").UI, UI{})
}

func TestMistakesInUIAreOnlyWarnings(t *testing.T) {
	for keys, want := range map[string]string{
		`"ui": "./ui.tsx"`:                     "ui: must be an object",
		`"ui": {"a": {"path": "./ui.tsx"}}`:    "ui.a: must be a string",
		`"ui_config": {"shared": "nuqs"}`:      "ui_config.shared: must be a list",
		`"ui_config": {"external": ["nuqs"]}`:  "ui_config.external: unknown key",
		`"env": {"LANGGRAPH_UI": "{\"a\":1}"}`: "a: must be a string",
	} {
		p := mustLoad(t, oneGraph+", "+keys, "")
		if got := strings.Join(p.Warnings, "\n"); !strings.Contains(got, want) || len(p.UI.Entries) > 0 {
			t.Errorf("%s: entries = %v, warnings = %q, want %q", keys, p.UI.Entries, got, want)
		}
	}
}
