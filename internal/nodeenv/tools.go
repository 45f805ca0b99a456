package nodeenv

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/cairn-server/cairn/internal/config"
)

// Command runs a program that is written for Node.js, in the project's folder and environment.
func Command(ctx context.Context, project *config.Project, node, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir = project.Dir
	// The program finds node on PATH, and native packages must be built for the Node.js that will load them.
	cmd.Env = append(project.Environ(), "PATH="+filepath.Dir(node)+string(os.PathListSeparator)+project.Getenv("PATH"))
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// findManager prefers the package manager that came with node.
func findManager(node, name string) (string, error) {
	if manager, err := exec.LookPath(filepath.Join(filepath.Dir(node), name)); err == nil {
		return manager, nil
	}
	return exec.LookPath(name)
}

// InstallTool installs a package that Cairn itself needs into a new folder, and leaves the project's
// packages alone. The folder appears only once it is complete.
func InstallTool(ctx context.Context, project *config.Project, node, spec, folder string, progress io.Writer) error {
	npm, err := findManager(node, "npm")
	if err != nil {
		return errors.New("npm is not on PATH")
	}
	if err := os.MkdirAll(filepath.Dir(folder), 0o700); err != nil {
		return err
	}
	partial, err := os.MkdirTemp(filepath.Dir(folder), "partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	if err := os.WriteFile(filepath.Join(partial, ".gitignore"), []byte("*\n"), 0o644); err != nil {
		return err
	}
	fmt.Fprintf(progress, "Installing %s into %s\n", spec, folder)
	cmd := Command(ctx, project, node, npm, "install", "--prefix", partial, "--ignore-scripts", "--no-audit", "--no-fund", spec)
	cmd.Stdout, cmd.Stderr = progress, progress
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("`npm install` failed (%w); its output above says why", err)
	}
	// Another process may have installed it meanwhile.
	if err := os.Rename(partial, folder); err != nil && !exists(folder) {
		return err
	}
	return nil
}
