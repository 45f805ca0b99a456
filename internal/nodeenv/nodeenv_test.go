package nodeenv

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/config"
)

// projectWith has a graph in app/, and programs in bin/ that print a version or note how they were run.
func projectWith(t *testing.T, version string, files map[string]string) (project *config.Project, node string) {
	t.Helper()
	dir := t.TempDir()
	files["bin/node"] = "#!/bin/sh\necho " + version
	for _, lock := range lockFiles {
		files["bin/"+lock.manager] = "#!/bin/sh\necho " + lock.manager + ` "$@" > ran`
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	return &config.Project{Dir: dir, Graphs: []config.Graph{{File: filepath.Join(dir, "app/src/graph.ts")}}}, filepath.Join(dir, "bin/node")
}

func TestFindChecksTheVersion(t *testing.T) {
	for version, refusal := range map[string]string{"v20.6.0": "", "v22.1.0": "", "v20.5.1": "is Node.js 20.5", "v18.20.0": "needs 20.6", "Python": "does not run as Node.js"} {
		project, node := projectWith(t, version, map[string]string{})
		_, err := Find(t.Context(), project, node)
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s: got %v, want %q", version, err, refusal)
		}
	}
}

func TestPrepareInstallsOnlyWhatIsMissing(t *testing.T) {
	const needs = `{"dependencies": {"zod": "4"}, "devDependencies": {"typescript": "5"}}`
	for name, test := range map[string]struct {
		files map[string]string
		ran   string
	}{
		"npm's lock file":         {map[string]string{"app/package.json": needs, "package-lock.json": ""}, "npm install\n"},
		"a workspace's lock file": {map[string]string{"app/package.json": needs, "pnpm-lock.yaml": ""}, "pnpm install\n"},
		"packageManager":          {map[string]string{"app/package.json": needs, "package.json": `{"packageManager": "yarn@4.0.0"}`, "bun.lock": ""}, "yarn install\n"},
		"installed above":         {map[string]string{"app/package.json": needs, "node_modules/zod/package.json": "{}"}, ""},
	} {
		project, node := projectWith(t, "v22.0.0", test.files)
		if _, err := Prepare(t.Context(), project, node, io.Discard); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if ran, _ := os.ReadFile(filepath.Join(project.Dir, "app/ran")); string(ran) != test.ran {
			t.Errorf("%s: ran %q, want %q", name, ran, test.ran)
		}
	}
}
