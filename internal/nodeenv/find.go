// Package nodeenv finds the Node.js that a project's JavaScript runs on, and installs its packages.
package nodeenv

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/cairn-server/cairn/internal/config"
)

// The first release whose modules can be loaded through hooks.
const minMajor, minMinor = 20, 6

// Find returns the named Node.js, or the one on PATH, and changes nothing.
func Find(ctx context.Context, project *config.Project, explicit string) (string, error) {
	node, err := exec.LookPath(cmp.Or(explicit, "node"))
	if err == nil {
		node, err = filepath.Abs(node)
	}
	if err == nil {
		err = check(ctx, project, node)
	}
	switch {
	case err == nil:
		return node, nil
	case explicit != "":
		return "", fmt.Errorf("--node: %w", err)
	default:
		return "", fmt.Errorf("no Node.js for %s: %w. Install version %d or newer, or name one with --node", project.File, err, minMajor)
	}
}

func check(ctx context.Context, project *config.Project, node string) error {
	cmd := exec.CommandContext(ctx, node, "--version")
	// A version manager's shim chooses by folder.
	cmd.Dir, cmd.Env = project.Dir, project.Environ()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	var major, minor int
	if err == nil {
		_, err = fmt.Sscanf(string(output), "v%d.%d", &major, &minor)
	}
	if err != nil {
		return fmt.Errorf("%s does not run as Node.js: %s", node, cmp.Or(strings.TrimSpace(stderr.String()), err.Error()))
	}
	if major < minMajor || major == minMajor && minor < minMinor {
		return fmt.Errorf("%s is Node.js %d.%d, and Cairn needs %d.%d or newer", node, major, minor, minMajor, minMinor)
	}
	return nil
}
