package uibundle

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/config"
)

// e2e/test_generative_ui.py runs the real bundler. These scripts stand for what a machine may have or lack.
const (
	node    = "echo v22.0.0"
	bundler = `/bin/mkdir -p "$3/public/my_agent"; echo "$0 $LANGGRAPH_UI_CONFIG" > "$3/public/my_agent/entrypoint.js"`
	npm     = `/bin/mkdir -p "$3/node_modules/.bin"; /bin/cp download "$3/node_modules/.bin/langgraphjs-ui"`
)

func TestBuildFindsABundlerOrSaysHowToGetOne(t *testing.T) {
	const own = "node_modules/.bin/langgraphjs-ui"
	type scripts = map[string]string
	for name, tc := range map[string]struct {
		scripts    scripts
		file, want string
		install    bool
	}{
		"the project's own": {scripts: scripts{"bin/node": node, "bin/langgraphjs-ui": bundler, own: bundler}, want: own + ` {"shared":[]}`},
		"one on PATH":       {scripts: scripts{"bin/node": node, "bin/langgraphjs-ui": bundler}, want: "/bin/langgraphjs-ui {"},
		"installed by dev":  {scripts: scripts{"bin/node": node, "bin/npm": npm, "download": bundler}, install: true, want: "data/ui-bundler-" + bundlerVersion + "/" + own},
		"none under serve":  {scripts: scripts{"bin/node": node, "bin/npm": npm, "download": bundler}, want: "not installed; run `npm install @langchain/langgraph-ui@"},
		"a failing install": {scripts: scripts{"bin/node": node, "bin/npm": "exit 1"}, install: true, want: "`npm install` failed"},
		"no npm":            {scripts: scripts{"bin/node": node}, install: true, want: "npm is not on PATH"},
		"no Node.js":        {scripts: scripts{own: bundler}, want: "Install version 20 or newer, or name one with --node"},
		"a damaged bundler": {scripts: scripts{"bin/node": node, own: "echo no esbuild; exit 1"}, want: "again:\nno esbuild"},
		"no such file":      {scripts: scripts{}, file: "absent.tsx", want: "absent.tsx does not exist; correct the key ui"},
		"a file elsewhere":  {scripts: scripts{}, file: "../ui.tsx", want: "is outside the project"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", filepath.Join(dir, "bin"))
			tc.scripts["ui.tsx"] = ""
			for name, script := range tc.scripts {
				path := filepath.Join(dir, name)
				if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o700)); err != nil {
					t.Fatal(err)
				}
			}
			entry := config.UIEntry{Namespace: "my-agent", File: filepath.Join(dir, cmp.Or(tc.file, "ui.tsx"))}
			bundle, err := Bundler{DataDir: filepath.Join(dir, "data"), Install: tc.install}.Build(t.Context(), &config.Project{Dir: dir}, entry)
			if got := fmt.Sprint(string(bundle.Files[Script]), err); !strings.Contains(got, tc.want) {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}

func TestTheImageAndTheTestsHaveTheSameBundler(t *testing.T) {
	for file, want := range map[string]string{
		"Dockerfile": bundlerPackage, "e2e/js/package.json": `"@langchain/langgraph-ui": "` + bundlerVersion + `"`,
	} {
		if text, err := os.ReadFile("../../" + file); !strings.Contains(string(text), want) {
			t.Errorf("%s does not have %s (%v)", file, want, err)
		}
	}
}
