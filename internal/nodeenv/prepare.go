package nodeenv

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/cairn-server/cairn/internal/config"
)

// lockFiles tell which package manager a project uses.
var lockFiles = []struct{ name, manager string }{
	{"pnpm-lock.yaml", "pnpm"}, {"yarn.lock", "yarn"}, {"bun.lock", "bun"}, {"bun.lockb", "bun"}, {"package-lock.json", "npm"},
}

// manifest is a package.json.
type manifest struct {
	dir            string
	Dependencies   map[string]string `json:"dependencies"`
	Development    map[string]string `json:"devDependencies"`
	PackageManager string            `json:"packageManager"`
}

// Prepare is Find, and also runs the project's package manager if a package that it lists is missing.
func Prepare(ctx context.Context, project *config.Project, explicit string, progress io.Writer) (string, error) {
	node, err := Find(ctx, project, explicit)
	if err != nil {
		return "", err
	}
	var seen []string
	for _, file := range project.Files(config.JavaScript) {
		if path := Nearest(filepath.Dir(file), "package.json"); !slices.Contains(seen, path) {
			seen = append(seen, path)
			if err := InstallFor(ctx, project, node, file, progress); err != nil {
				return "", err
			}
		}
	}
	return node, nil
}

// InstallFor runs the package manager if a package is missing that the package.json nearest to file lists.
func InstallFor(ctx context.Context, project *config.Project, node, file string, progress io.Writer) error {
	path := Nearest(filepath.Dir(file), "package.json")
	if path == "" {
		return nil
	}
	if err := install(ctx, project, node, path, progress); err != nil {
		return fmt.Errorf("install the packages of %s: %w", path, err)
	}
	return nil
}

func install(ctx context.Context, project *config.Project, node, path string, progress io.Writer) error {
	m, err := readManifest(path)
	if err != nil || len(m.missing()) == 0 {
		return err
	}
	// Lock package.json and not its folder. The data folder is locked as a folder,
	// and may be the same one.
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return fmt.Errorf("wait for another install: %w", err)
	}
	defer lock.Close()
	missing := m.missing()
	if len(missing) == 0 {
		return nil
	}

	name := m.manager()
	manager, err := findManager(node, name)
	if err != nil {
		return fmt.Errorf("%s is missing, and %s, which the project uses, is not on PATH", missing[0], name)
	}
	fmt.Fprintf(progress, "Running `%s install` in %s, because %s is missing\n", name, m.dir, missing[0])
	cmd := Command(ctx, project, node, manager, "install")
	cmd.Dir, cmd.Stdout, cmd.Stderr = m.dir, progress, progress
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("`%s install` failed (%w); its output above says why", name, err)
	}
	return nil
}

func readManifest(path string) (manifest, error) {
	m := manifest{dir: filepath.Dir(path)}
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal([]byte(strings.TrimPrefix(string(text), "\ufeff")), &m)
	}
	return m, err
}

// missing lists the packages that are not installed. It ignores devDependencies, except for
// LangGraph itself.
func (m manifest) missing() []string {
	const library = "@langchain/langgraph"
	wanted := slices.Sorted(maps.Keys(m.Dependencies))
	if _, listed := m.Development[library]; listed {
		wanted = append(wanted, library)
	}
	return slices.DeleteFunc(wanted, func(name string) bool {
		return Nearest(m.dir, filepath.Join("node_modules", name, "package.json")) != ""
	})
}

// manager returns the project's package manager. It also looks in the folders above the package,
// where a workspace keeps its lock file.
func (m manifest) manager() string {
	for dir := m.dir; ; dir = filepath.Dir(dir) {
		outer, _ := readManifest(filepath.Join(dir, "package.json"))
		for _, lock := range lockFiles {
			if strings.HasPrefix(outer.PackageManager, lock.manager+"@") {
				return lock.manager
			}
		}
		for _, lock := range lockFiles {
			if exists(filepath.Join(dir, lock.name)) {
				return lock.manager
			}
		}
		if dir == filepath.Dir(dir) {
			return "npm"
		}
	}
}

// Nearest looks for name in dir and the folders above it. It returns "" if there is none.
func Nearest(dir, name string) string {
	for ; !exists(filepath.Join(dir, name)); dir = filepath.Dir(dir) {
		if dir == filepath.Dir(dir) {
			return ""
		}
	}
	return filepath.Join(dir, name)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
