package uibundle

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/nodeenv"
)

const (
	// bundlerVersion is the release that `cairn dev` installs. The Dockerfile installs the same one.
	bundlerVersion = "1.7.0"
	bundlerPackage = "@langchain/langgraph-ui@" + bundlerVersion
	bundlerProgram = "langgraphjs-ui"
	buildTimeout   = 5 * time.Minute
)

// Bundler runs the official bundler.
type Bundler struct {
	// Node is the path of the Node.js that the user chose, or "".
	Node string
	// DataDir holds the copy of the bundler that Cairn installs.
	DataDir string
	// Install allows installing the project's packages and the bundler, with progress on standard error.
	Install bool
}

// Build bundles one entry of "ui". Its error names the cause, and says how to mend it.
func (b Bundler) Build(ctx context.Context, project *config.Project, entry config.UIEntry) (Bundle, error) {
	relative, err := filepath.Rel(project.Dir, entry.File)
	if err != nil || !filepath.IsLocal(relative) {
		return Bundle{}, fmt.Errorf("%s is outside the project, where the bundler does not look; move it into %s", entry.File, project.Dir)
	}
	if _, err := os.Stat(entry.File); errors.Is(err, fs.ErrNotExist) {
		return Bundle{}, fmt.Errorf("the file %s does not exist; correct the key ui in %s", entry.File, project.File)
	}
	node, err := nodeenv.Find(ctx, project, b.Node)
	if err != nil {
		return Bundle{}, err
	}
	if b.Install {
		if err := nodeenv.InstallFor(ctx, project, node, entry.File, os.Stderr); err != nil {
			return Bundle{}, err
		}
	}
	program, err := b.find(ctx, project, node, entry.File)
	if err != nil {
		return Bundle{}, err
	}
	return run(ctx, project, node, program, entry)
}

// find prefers the project's own bundler, then one on PATH, and then the one that Cairn installs.
func (b Bundler) find(ctx context.Context, project *config.Project, node, file string) (string, error) {
	inPackages := filepath.Join("node_modules", ".bin", bundlerProgram)
	if program := nodeenv.Nearest(filepath.Dir(file), inPackages); program != "" {
		return program, nil
	}
	if program, err := exec.LookPath(bundlerProgram); err == nil {
		return program, nil
	}
	folder := filepath.Join(b.DataDir, "ui-bundler-"+bundlerVersion)
	program := filepath.Join(folder, inPackages)
	if _, err := os.Stat(program); err == nil {
		return program, nil
	}
	const advice = "run `npm install " + bundlerPackage + "` in the project, or with --global"
	if !b.Install {
		return "", errors.New("the bundler is not installed; " + advice)
	}
	if err := nodeenv.InstallTool(ctx, project, node, bundlerPackage, folder, os.Stderr); err != nil {
		return "", fmt.Errorf("install the bundler: %w. To install it yourself, %s", err, advice)
	}
	return program, nil
}

var notInIdentifier = regexp.MustCompile(`[^a-zA-Z0-9]`)

func run(ctx context.Context, project *config.Project, node, program string, entry config.UIEntry) (Bundle, error) {
	output, err := os.MkdirTemp("", "cairn-ui-")
	if err != nil {
		return Bundle{}, fmt.Errorf("%w; set TMPDIR to a folder that the server may write to", err)
	}
	defer os.RemoveAll(output)
	ctx, cancel := context.WithTimeoutCause(ctx, buildTimeout, fmt.Errorf("%s did not finish within %s", program, buildTimeout))
	defer cancel()

	// The bundler names a folder and a global after the namespace, so it is given one that is safe as both.
	name := notInIdentifier.ReplaceAllString(entry.Namespace, "_")
	cmd := nodeenv.Command(ctx, project, node, program, "build", "-o", output)
	cmd.Env = append(cmd.Env,
		"LANGGRAPH_UI="+string(jsonx.Encode(map[string]string{name: entry.File})),
		"LANGGRAPH_UI_CONFIG="+string(jsonx.Encode(map[string][]string{"shared": append([]string{}, project.UI.Shared...)})),
		"NODE_PATH="+withTailwind(project.Getenv("NODE_PATH"), program), "NO_COLOR=1")
	report, err := cmd.CombinedOutput()
	report = bytes.TrimSpace(report)
	switch {
	case ctx.Err() != nil:
		return Bundle{}, context.Cause(ctx)
	case err != nil:
		return Bundle{}, explain(program, string(report), err)
	case len(report) > 0:
		slog.Warn("the UI bundler has warnings", "namespace", entry.Namespace, "warnings", string(report))
	}
	return read(filepath.Join(output, "public", name), "__LGUI_"+name)
}

// withTailwind adds the bundler's own packages to a NODE_PATH, so that a stylesheet can import
// tailwindcss in a project that has not installed it, such as one in Python.
func withTailwind(nodePath, program string) string {
	script, err := filepath.EvalSymlinks(program)
	if err != nil {
		return nodePath
	}
	tailwind := nodeenv.Nearest(filepath.Dir(script), filepath.Join("node_modules", "tailwindcss"))
	if tailwind == "" {
		return nodePath
	}
	return strings.Join(append(filepath.SplitList(nodePath), filepath.Dir(tailwind)), string(os.PathListSeparator))
}

// nodeTrace matches from where Node.js begins to print an uncaught error.
var nodeTrace = regexp.MustCompile(`(?ms)^(file://)?/[^\n]*:\d+$.*`)

func explain(program, report string, err error) error {
	if !strings.Contains(report, "[ERROR]") {
		return fmt.Errorf("%s failed; install %s again:\n%s", program, bundlerPackage, cmp.Or(report, err.Error()))
	}
	// The trace only repeats esbuild's own report.
	return fmt.Errorf("the components do not compile; correct them, or install the packages that they import:\n%s",
		strings.TrimSpace(nodeTrace.ReplaceAllString(report, "")))
}

func read(folder, global string) (Bundle, error) {
	bundle := Bundle{Global: global, Files: map[string][]byte{}}
	entries, err := os.ReadDir(folder)
	if err != nil {
		return Bundle{}, fmt.Errorf("read the bundler's output: %w", err)
	}
	for _, entry := range entries {
		if bundle.Files[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name())); err != nil {
			return Bundle{}, fmt.Errorf("read the bundler's output: %w", err)
		}
	}
	return bundle, nil
}
