package js

import (
	"os"
	"path/filepath"
	"testing"
)

func TestTheWorkersOwnSourceCompiles(t *testing.T) {
	entries, _ := sources.ReadDir("src")
	for _, entry := range entries {
		if code, err := compileOwn(entry.Name()); err != nil || code == "" {
			t.Errorf("%s: %v", entry.Name(), err)
		}
	}
}

func TestTheFingerprintFollowsTheCodeAndNotItsPlace(t *testing.T) {
	fingerprint := func(source string) string {
		compiler := NewCompiler(t.TempDir())
		file := filepath.Join(compiler.dir, "graph.ts")
		if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := compiler.answer(question{Op: "compile", File: file}); err != nil {
			t.Fatal(err)
		}
		return compiler.Fingerprint("library 1")
	}
	first, moved, edited := fingerprint("export const a = 1"), fingerprint("export const a = 1"), fingerprint("export const a = 2")
	if first != moved || first == edited {
		t.Errorf("first %s, moved %s, edited %s", first, moved, edited)
	}
}
