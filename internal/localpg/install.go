package localpg

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

const (
	minMajor    = 15
	binVariable = "CAIRN_POSTGRES_BIN"
)

// install is a folder with initdb and postgres.
type install struct {
	bin   string
	major int
}

// suitableInstalls lists, best first, the installations for data of a major version, or for new data if that is 0.
func suitableInstalls(ctx context.Context, major int, cluster string) ([]install, error) {
	found, err := findInstalls(ctx)
	if err != nil {
		return nil, err
	}
	var fitting []install
	var others []string
	for _, candidate := range found {
		if candidate.major == major || major == 0 && candidate.major >= minMajor {
			fitting = append(fitting, candidate)
		} else {
			others = append(others, fmt.Sprintf("%d in %s", candidate.major, candidate.bin))
		}
	}
	if len(fitting) > 0 {
		return fitting, nil
	}
	seen := "none was found"
	if len(others) > 0 {
		seen = "found only " + strings.Join(others, ", ")
	}
	if major != 0 {
		return nil, fmt.Errorf("the data in %s needs PostgreSQL %d, but %s. The data is untouched: install that version, "+
			"name its bin folder in %s, or convert the data with pg_upgrade", cluster, major, seen, binVariable)
	}
	release, _ := os.ReadFile("/etc/os-release")
	return nil, fmt.Errorf("Cairn needs PostgreSQL %d or newer, but %s. Install it with:\n\n    %s\n\n"+
		"Or name its bin folder in %s, or a running server in DATABASE_URI",
		minMajor, seen, installCommand(runtime.GOOS, string(release), os.Geteuid() == 0), binVariable)
}

// findInstalls lists those on PATH in its order, and then the rest, newest first.
func findInstalls(ctx context.Context) ([]install, error) {
	if bin := os.Getenv(binVariable); bin != "" {
		chosen, err := inspect(ctx, bin)
		if err != nil {
			return nil, fmt.Errorf("%s=%s must be the folder with PostgreSQL's initdb and postgres: %w", binVariable, bin, err)
		}
		return []install{chosen}, nil
	}
	var found []install
	add := func(dirs []string) {
		for _, dir := range dirs {
			if candidate, err := inspect(ctx, dir); err == nil && !slices.Contains(found, candidate) {
				found = append(found, candidate)
			}
		}
	}
	add(slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) }))
	onPath := len(found)
	add(usualPlaces())
	slices.SortStableFunc(found[onPath:], func(a, b install) int { return cmp.Compare(b.major, a.major) })
	return found, ctx.Err()
}

func usualPlaces() []string {
	patterns := []string{
		"/usr/lib/postgresql/*/bin", // Debian, Ubuntu
		"/usr/pgsql-*/bin",          // RHEL, Fedora
		"/usr/libexec/postgresql*",  // Alpine
		"/usr/lib/postgresql*/bin",  // SUSE
		"/usr/local/pgsql/bin",
		"/opt/homebrew/opt/postgresql*/bin",
		"/usr/local/opt/postgresql*/bin",
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
		"/Applications/Postgres.app/Contents/Versions/*/bin",
		"/Library/PostgreSQL/*/bin",
		"/opt/conda/bin",
	}
	if prefix := os.Getenv("CONDA_PREFIX"); prefix != "" {
		patterns = append(patterns, filepath.Join(prefix, "bin"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		for _, conda := range []string{"miniforge3", "miniconda3", "anaconda3", "micromamba"} {
			patterns = append(patterns, filepath.Join(home, conda, "bin"))
		}
	}
	var dirs []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		dirs = append(dirs, matches...)
	}
	// Where `make run` installs it, seen from bin/cairn.
	if self, err := os.Executable(); err == nil {
		dirs = append(dirs, filepath.Join(filepath.Dir(self), "..", ".tools", "postgres", "bin"))
	}
	return dirs
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

func inspect(ctx context.Context, dir string) (install, error) {
	postgres, err := filepath.Abs(filepath.Join(dir, "postgres"))
	if err == nil {
		postgres, err = filepath.EvalSymlinks(postgres)
	}
	if err != nil {
		return install{}, err
	}
	bin := filepath.Dir(postgres)
	if _, err := os.Stat(filepath.Join(bin, "initdb")); err != nil {
		return install{}, err
	}
	output, err := exec.CommandContext(ctx, postgres, "--version").CombinedOutput()
	version := versionLine.FindSubmatch(output)
	if err != nil || version == nil {
		return install{}, fmt.Errorf("%s --version printed %q", postgres, output)
	}
	major, err := strconv.Atoi(string(version[1]))
	return install{bin: bin, major: major}, err
}

var releaseFamily = regexp.MustCompile(`(?m)^ID(?:_LIKE)?=.*$`)

// installCommand gives the one command for a system, known by its /etc/os-release.
func installCommand(goos, release string, root bool) string {
	const anywhere = "conda install -c conda-forge postgresql"
	if goos == "darwin" {
		return "brew install postgresql@17"
	}
	family := strings.Join(releaseFamily.FindAllString(release, -1), " ")
	var command string
	switch {
	case regexp.MustCompile(`VERSION_CODENAME=(jammy|focal|bullseye)`).MatchString(release):
		return anywhere // Their own PostgreSQL is too old.
	case strings.Contains(family, "debian"), strings.Contains(family, "ubuntu"):
		command = "apt-get install postgresql"
	case strings.Contains(family, "amzn"):
		command = "dnf install postgresql16-server"
	case regexp.MustCompile(`platform:el[89]\b`).MatchString(release):
		command = "dnf module install postgresql:16/server"
	case strings.Contains(family, "fedora"), strings.Contains(family, "rhel"):
		command = "dnf install postgresql-server"
	case strings.Contains(family, "alpine"):
		command = "apk add postgresql"
	case strings.Contains(family, "arch"):
		command = "pacman -S postgresql"
	case strings.Contains(family, "suse"):
		command = "zypper install postgresql-server"
	default:
		return anywhere
	}
	if root {
		return command
	}
	return "sudo " + command
}
