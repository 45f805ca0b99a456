package pyenv

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/cairn-server/cairn/internal/config"
)

// plan is what to install, and what that was read from.
type plan struct {
	// args are for `pip install`.
	args []string
	// inputs holds the hashes of the dependency files, by path.
	inputs map[string][sha256.Size]byte
	withUV bool
	// onlyForUV names a setting of a pyproject.toml that decides what is installed, and that pip ignores.
	onlyForUV string
}

func planInstall(project *config.Project, withUV bool) (*plan, error) {
	p := &plan{inputs: map[string][sha256.Size]byte{}, withUV: withUV}
	if project.PipConfigFile != "" {
		p.read(project.PipConfigFile)
	}
	if source := project.Source; source != nil {
		p.args = []string{source.Root, source.Package}
		p.read(filepath.Join(source.Root, "uv.lock"))
		p.read(filepath.Join(source.Root, "pyproject.toml"))
		p.read(filepath.Join(project.Dir, "pyproject.toml"))
		return p, nil
	}
	dependencies := project.Dependencies
	if len(dependencies) == 0 {
		dependencies = []string{"."}
	}
	for _, dependency := range dependencies {
		path, extras := project.LocalDependency(dependency)
		if strings.HasPrefix(dependency, "-") {
			p.addOption(project.Dir, dependency)
			continue
		}
		if path == "" {
			p.args = append(p.args, dependency)
			continue
		}
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.IsDir():
			err = p.addFolder(path, extras)
		case slices.Contains([]string{"pyproject.toml", "setup.py"}, info.Name()):
			err = p.addFolder(filepath.Dir(path), extras)
		case archiveName.MatchString(path):
			p.read(path)
			p.args = append(p.args, path+extras)
		default:
			p.addRequirements(path)
		}
		if err != nil {
			return nil, fmt.Errorf("dependencies: %q: %w", dependency, err)
		}
	}
	return p, nil
}

var archiveName = regexp.MustCompile(`(?i)\.(whl|zip|tar(\.\w+)?|t[bglx]z)$`)

// addOption takes an entry such as "-r requirements.txt" or "--extra-index-url URL".
func (p *plan) addOption(dir, option string) {
	p.readIncluded(dir, option)
	p.args = append(p.args, strings.Fields(option)...)
}

func (p *plan) addRequirements(path string) {
	p.readRequirements(path)
	p.args = append(p.args, "-r", path)
}

type pyproject struct {
	BuildSystem map[string]any `toml:"build-system"`
	Project     map[string]any `toml:"project"`
	Tool        map[string]any `toml:"tool"`
}

// readUVSettings notes what the table tool.uv of a folder's pyproject.toml means for the install.
func (p *plan) readUVSettings(dir string, settings map[string]any) {
	for _, key := range []string{"sources", "index", "override-dependencies", "constraint-dependencies"} {
		if settings[key] != nil {
			p.onlyForUV = cmp.Or(p.onlyForUV, fmt.Sprintf("tool.uv.%s in %s", key, filepath.Join(dir, "pyproject.toml")))
		}
	}
	// The local packages that it names have dependencies of their own.
	workspace, _ := settings["workspace"].(map[string]any)
	folders, _ := workspace["members"].([]any)
	sources, _ := settings["sources"].(map[string]any)
	for _, source := range sources {
		if source, _ := source.(map[string]any); source["path"] != nil {
			folders = append(folders, source["path"])
		}
	}
	for _, folder := range folders {
		pattern := fmt.Sprint(folder)
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(dir, pattern)
		}
		files, _ := filepath.Glob(filepath.Join(pattern, "pyproject.toml"))
		for _, file := range files {
			p.read(file)
		}
	}
}

func (p *plan) addFolder(dir, extras string) error {
	if requirements := filepath.Join(dir, "requirements.txt"); exists(requirements) {
		p.addRequirements(requirements)
	}
	p.read(filepath.Join(dir, "setup.cfg"))
	p.read(filepath.Join(dir, "setup.py"))
	file := filepath.Join(dir, "pyproject.toml")
	var meta pyproject
	if err := toml.Unmarshal([]byte(p.read(file)), &meta); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, column := syntax.Position()
			return fmt.Errorf("%s: line %d, column %d: %w", file, line, column, err)
		}
		return fmt.Errorf("%s: %w", file, err)
	}
	uvSettings, _ := meta.Tool["uv"].(map[string]any)
	p.readUVSettings(dir, uvSettings)

	isPackage := meta.BuildSystem != nil || exists(filepath.Join(dir, "setup.py")) || meta.Project != nil &&
		(extras != "" || meta.Project["dynamic"] != nil || meta.Tool["setuptools"] != nil || exists(filepath.Join(dir, "src")))
	// Loose modules beside a list of dependencies, as `uv init` makes them, cannot
	// be built as a package. They need not be: the folder is on the import path.
	switch {
	case isPackage:
		p.args = append(p.args, "-e", dir+extras)
	case meta.Project != nil && p.withUV: // It also honours tool.uv.sources.
		p.args = append(p.args, "-r", file)
	default:
		listed, _ := meta.Project["dependencies"].([]any)
		for _, requirement := range listed {
			p.args = append(p.args, fmt.Sprint(requirement))
		}
	}
	return nil
}

var included = regexp.MustCompile(`(?m)^\s*(?:-r|-c|--requirement|--constraint)[ =]*(?:"(.+?)"|'(.+?)'|(\S+))`)

func (p *plan) readRequirements(path string) {
	if _, seen := p.inputs[path]; !seen {
		p.readIncluded(filepath.Dir(path), p.read(path))
	}
}

// readIncluded notes the files that lines of requirements refer to.
func (p *plan) readIncluded(dir, lines string) {
	for _, match := range included.FindAllStringSubmatch(lines, -1) {
		other := match[1] + match[2] + match[3]
		if !filepath.IsAbs(other) {
			other = filepath.Join(dir, other)
		}
		p.readRequirements(other)
	}
}

// read notes a file as an input, and returns its text. One that cannot be read counts as empty; the installer reports it.
func (p *plan) read(path string) string {
	content, _ := os.ReadFile(path)
	p.inputs[path] = sha256.Sum256(content)
	if text, err := config.ReadText(path); err == nil {
		return text
	}
	return string(content)
}

func (p *plan) fingerprint() string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", p.args)
	for _, path := range slices.Sorted(maps.Keys(p.inputs)) {
		fmt.Fprintf(hash, "%q%x", path, p.inputs[path])
	}
	return fmt.Sprintf("%x\n", hash.Sum(nil))
}
