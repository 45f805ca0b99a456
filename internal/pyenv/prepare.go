package pyenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/cairn-server/cairn/internal/config"
)

// stampName is the file that records what the last complete install was made from.
const stampName = "cairn-installed"

// Prepare returns the user's own interpreter, which it never modifies. Without
// one it makes an environment in dataDir, and installs the project's
// dependencies whenever they have changed.
func Prepare(ctx context.Context, project *config.Project, explicit, dataDir string, progress io.Writer) (string, error) {
	python, err := existing(ctx, project, explicit, func(note string) { fmt.Fprintln(progress, note) })
	if python != "" || err != nil {
		return python, err
	}
	venv, err := managedDir(dataDir)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(venv), 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("make the data folder: %w", err)
	}
	// The lock is on the folder itself, so that it leaves no file behind.
	lock := flock.New(filepath.Dir(venv), flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return "", fmt.Errorf("wait for another install in %s: %w", venv, err)
	}
	defer lock.Close()

	b := &builder{project: project, venv: venv, progress: progress}
	b.uv, _ = exec.LookPath("uv")
	if err := b.build(ctx); err != nil {
		return "", fmt.Errorf("prepare a Python environment for %s: %w", project.File, cmp.Or(ctx.Err(), err))
	}
	return interpreter(venv), nil
}

type builder struct {
	project  *config.Project
	venv     string
	progress io.Writer
	// uv is "" if it is not installed.
	uv string
	installer
}

func (b *builder) build(ctx context.Context) (err error) {
	if b.installer, err = chooseInstaller(b.project); err != nil {
		return err
	}
	wanted, err := planInstall(b.project, b.useUV)
	if err != nil {
		return err
	}
	python, stampFile := interpreter(b.venv), filepath.Join(b.venv, stampName)
	// Scripts in an environment name its path, so one that has moved is made anew.
	origin := fmt.Sprintf("%s\npython_version=%s\n", b.venv, b.project.PythonVersion)
	stamp, _ := os.ReadFile(stampFile)
	_, hasLangGraph, broken := inspect(ctx, b.project, python)
	if hasLangGraph && string(stamp) == origin+wanted.fingerprint() {
		return nil
	}
	// Otherwise it is updated in place, since workers may still be running from it.
	if broken != nil || !strings.HasPrefix(string(stamp), origin) {
		if err := b.create(ctx); err != nil {
			return err
		}
	}
	if err := os.WriteFile(stampFile, []byte(origin), 0o644); err != nil {
		return err
	}

	fmt.Fprintln(b.progress, "Installing the project's dependencies")
	if wanted.onlyForUV != "" && !b.useUV {
		fmt.Fprintf(b.progress, "pip ignores %s, but pip_installer or pip_config_file asks for pip\n", wanted.onlyForUV)
	}
	if b.project.Source != nil {
		err = b.syncSource(ctx)
	} else if len(wanted.args) > 0 {
		err = b.install(ctx, wanted.args...)
	}
	// Install langgraph last, so that the project's own pins decide its version.
	if err == nil && errors.Is(check(ctx, b.project, python), errNoLangGraph) {
		err = b.install(ctx, "langgraph")
	}
	if err != nil {
		return fmt.Errorf("dependencies: %w", err)
	}
	b.noteUnreadLocks()
	return os.WriteFile(stampFile, []byte(origin+wanted.fingerprint()), 0o644)
}

// noteUnreadLocks names the likely cause if the project now fails on a package that is newer than the one it locked.
func (b *builder) noteUnreadLocks() {
	if b.project.Source != nil {
		return
	}
	for _, lock := range []string{"uv.lock", "poetry.lock", "pdm.lock", "Pipfile.lock"} {
		if exists(b.project.Path(lock)) {
			fmt.Fprintf(b.progress, "%s was not read, so these versions may differ from it. To run the locked ones, install them in .venv, as `uv sync` does\n", lock)
		}
	}
}

func (b *builder) create(ctx context.Context) error {
	base, err := b.basePython(ctx)
	if err != nil && b.uv == "" {
		return err
	}
	if err != nil {
		base = cmp.Or(b.project.PythonVersion, fmt.Sprintf(">=3.%d", minMinor)) // uv fetches it.
	}
	if ctx.Err() != nil {
		return ctx.Err() // The environment only looked broken because ctx ended.
	}
	if err := os.RemoveAll(b.venv); err != nil {
		return err
	}
	fmt.Fprintf(b.progress, "Creating a Python environment in %s\n", b.venv)
	if b.uv != "" {
		err = b.run(ctx, b.uv, "venv", "--quiet", "--no-project", "--python", base, b.venv)
	} else {
		err = b.run(ctx, base, "-m", "venv", b.venv)
	}
	if err != nil {
		return err
	}
	if _, _, err := inspect(ctx, b.project, interpreter(b.venv)); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.venv, ".gitignore"), []byte("*\n"), 0o644)
}

// basePython finds the Python to make the environment from. It prefers the project's
// python_version, but accepts any that is new enough.
func (b *builder) basePython(ctx context.Context) (string, error) {
	const maxMinor = 20
	names := []string{"python" + cmp.Or(b.project.PythonVersion, "3"), "python3"}
	for minor := maxMinor; minor >= minMinor; minor-- {
		names = append(names, fmt.Sprintf("python3.%d", minor))
	}
	var unfit error
	for _, name := range names {
		python, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		version, _, err := inspect(ctx, b.project, python)
		if err != nil {
			unfit = cmp.Or(unfit, err)
			continue
		}
		if wanted := b.project.PythonVersion; wanted != "" && wanted != version {
			fmt.Fprintf(b.progress, "python_version is %s, which is not available; using Python %s\n", wanted, version)
		}
		return python, nil
	}
	return "", cmp.Or(unfit, fmt.Errorf("python3 is not on PATH; install Python 3.%d or newer", minMinor))
}

func (b *builder) install(ctx context.Context, args ...string) error {
	if b.useUV {
		return b.runUV(ctx, append([]string{"pip", "install", "--python", interpreter(b.venv)}, args...)...)
	}
	return b.installWithPip(ctx, args...)
}

func (b *builder) installWithPip(ctx context.Context, args ...string) error {
	python := interpreter(b.venv)
	// An environment that uv made has no pip.
	if !exists(filepath.Join(b.venv, "bin", "pip3")) {
		if err := b.run(ctx, python, "-m", "ensurepip"); err != nil {
			return err
		}
	}
	return b.run(ctx, python, append([]string{"-m", "pip", "install", "--disable-pip-version-check"}, args...)...)
}

// runUV installs uv into the environment if it is not on PATH.
func (b *builder) runUV(ctx context.Context, args ...string) error {
	if b.uv == "" {
		if err := b.installWithPip(ctx, "uv"); err != nil {
			return err
		}
		b.uv = filepath.Join(b.venv, "bin", "uv")
	}
	return b.run(ctx, b.uv, append(args, b.uvArgs...)...)
}

func (b *builder) syncSource(ctx context.Context) error {
	source := b.project.Source
	args := []string{"sync", "--project", source.Root, "--python", interpreter(b.venv), "--no-dev", "--inexact"}
	if exists(filepath.Join(source.Root, "uv.lock")) {
		args = append(args, "--frozen")
	}
	if source.Package != "" {
		args = append(args, "--package", source.Package)
	}
	return b.runUV(ctx, args...)
}

func (b *builder) run(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = b.project.Dir
	cmd.Env = slices.Concat(b.project.Environ(), b.environ, []string{"VIRTUAL_ENV=" + b.venv, "UV_PROJECT_ENVIRONMENT=" + b.venv})
	cmd.Stdout, cmd.Stderr = b.progress, b.progress
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	if err := cmd.Run(); err != nil {
		// Further arguments may be URLs with credentials.
		return fmt.Errorf("`%s %s` failed (%w); its output above says why", filepath.Base(program), strings.Join(args[:2], " "), err)
	}
	return nil
}
