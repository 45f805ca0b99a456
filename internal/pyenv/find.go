// Package pyenv finds, or makes, the Python environment that a project's graphs run in.
package pyenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/config"
)

const minMinor = 11

var errNoLangGraph = errors.New("does not have langgraph")

// Find returns the interpreter to serve a project with, and changes nothing.
// Unless one is named, that is the first with langgraph among the project's
// own environment, the active one, the one that Prepare made, and python3.
func Find(project *config.Project, explicit, dataDir string) (string, error) {
	ctx := context.Background()
	python, err := existing(ctx, project, explicit, func(note string) { slog.Warn(note) })
	if python != "" || err != nil {
		return python, err
	}
	venv, err := managedDir(dataDir)
	if err != nil {
		return "", err
	}
	if exists(filepath.Join(venv, stampName)) && check(ctx, project, interpreter(venv)) == nil {
		return interpreter(venv), nil
	}
	if python, err = exec.LookPath("python3"); err == nil {
		err = check(ctx, project, python)
	}
	if err != nil {
		return "", fmt.Errorf("no Python environment for %s: %w. Run `cairn dev`, which makes one, or name one with --python", project.File, err)
	}
	return python, nil
}

// existing returns the user's own interpreter, or "" if there is none with langgraph.
func existing(ctx context.Context, project *config.Project, explicit string, note func(string)) (string, error) {
	if explicit != "" {
		python, err := resolve(explicit)
		if err == nil {
			err = check(ctx, project, python)
		}
		if errors.Is(err, errNoLangGraph) {
			err = fmt.Errorf("%w; install it with `%s -m pip install langgraph`", err, python)
		}
		if err != nil {
			return "", fmt.Errorf("--python: %w", err)
		}
		return python, nil
	}
	for _, venv := range ownEnvironments(project) {
		switch err := check(ctx, project, interpreter(venv)); {
		case err == nil:
			return interpreter(venv), nil
		case errors.Is(err, errNoLangGraph):
			note(fmt.Sprintf("%s does not have langgraph, so it is not used", venv))
		default:
			return "", fmt.Errorf("the project's environment: %w; make %s anew, or name another with --python", err, venv)
		}
	}
	// An active environment may have nothing to do with the project, like conda's base.
	for _, name := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if venv := os.Getenv(name); filepath.IsAbs(venv) && check(ctx, project, interpreter(venv)) == nil {
			return interpreter(venv), nil
		}
	}
	return "", nil
}

func ownEnvironments(project *config.Project) []string {
	var found []string
	for _, dir := range append([]string{project.Dir}, project.ImportDirs...) {
		for _, name := range []string{".venv", "venv"} {
			venv := filepath.Join(dir, name)
			if _, err := os.Lstat(interpreter(venv)); err == nil && !slices.Contains(found, venv) {
				found = append(found, venv)
			}
		}
	}
	return found
}

// resolve takes a program's name, its path or an environment's folder. It
// keeps symbolic links, because a virtual environment's python is one.
func resolve(explicit string) (string, error) {
	if exists(interpreter(explicit)) {
		explicit = interpreter(explicit)
	}
	python, err := exec.LookPath(explicit)
	if err != nil {
		return "", err
	}
	return filepath.Abs(python)
}

// probe is a script that prints Python's version and whether langgraph is installed. It runs on any
// Python, so that an old one can report its version, and it imports nothing heavy.
const probe = `
import sys
try:
    import importlib.util
    found = importlib.util.find_spec("langgraph.pregel") is not None
except ImportError:
    found = False
sys.stdout.write("\n%d %d %d" % (sys.version_info[0], sys.version_info[1], found))`

// inspect returns a Python's version, such as "3.12", and whether it has langgraph. One that is too old is an error.
func inspect(ctx context.Context, project *config.Project, python string) (version string, hasLangGraph bool, err error) {
	cmd := exec.CommandContext(ctx, python, "-B", "-c", probe)
	cmd.Dir, cmd.Env = project.Dir, project.Environ()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	var major, minor, found int
	if err == nil {
		_, err = fmt.Sscan(string(output[bytes.LastIndexByte(output, '\n')+1:]), &major, &minor, &found)
	}
	if err != nil {
		return "", false, fmt.Errorf("%s does not run as Python: %s", python, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	version = fmt.Sprintf("%d.%d", major, minor)
	if major < 3 || major == 3 && minor < minMinor {
		return "", false, fmt.Errorf("%s is Python %s, and Cairn needs 3.%d or newer", python, version, minMinor)
	}
	return version, found == 1, nil
}

func check(ctx context.Context, project *config.Project, python string) error {
	_, hasLangGraph, err := inspect(ctx, project, python)
	if err == nil && !hasLangGraph {
		return fmt.Errorf("%s %w", python, errNoLangGraph)
	}
	return err
}

// managedDir returns the folder of the environment that Cairn makes. It is not called venv, so that
// it cannot be the user's own even if the data folder is the project's folder.
func managedDir(dataDir string) (string, error) {
	return filepath.Abs(filepath.Join(dataDir, "python-env"))
}

func interpreter(venv string) string { return filepath.Join(venv, "bin", "python") }

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
