package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

const fileName = "langgraph.json"

// Load reads a langgraph.json, or the one in a folder, its env file, and the variables that replace its keys.
// The error has a line for each mistake, which names the file or the variable, the key and the cause.
func Load(path string) (*Project, error) {
	file, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if isDir(file) {
		file = filepath.Join(file, fileName)
	}
	text, err := ReadText(file)
	dir := filepath.Dir(file)
	// A file of another name was asked for by that name, so it must exist.
	if errors.Is(err, fs.ErrNotExist) && os.Getenv(graphsVariable) != "" && filepath.Base(file) == fileName && isDir(dir) {
		file, text, err = graphsVariable+" and its relatives", "{}", nil
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: %w; start Cairn in a LangGraph project, or name the project's file with --config", file, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	root, err := parseDocument(file, text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}

	p := &Project{File: file, Dir: dir, Env: map[string]string{}}
	p.readEnv(root.get("env"))
	root = p.withOverrides(root)
	p.readGraphs(root.get("graphs"))
	p.readDefaultAssistants(root)
	p.readUpgrades(root)
	p.readDependencies(root)
	p.readStore(root.get("store"))
	p.readCheckpointer(root.get("checkpointer"))
	p.readHTTP(root)
	p.readRoutes(root.get("http"))
	p.readAuth(root.get("auth"))
	p.readEncryption(root.get("encryption"))
	p.readUI(root)
	refusedVariables := p.checkUnsupported(root)
	refusedVariables = append(refusedVariables, p.readBackend(root.get("checkpointer")), p.readApp(root.get("http")))

	var mistakes []error
	for _, mistake := range *root.mistakes {
		mistakes = append(mistakes, errors.New(mistake))
	}
	if err := errors.Join(append(mistakes, refusedVariables...)...); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Project) warn(n node, format string, args ...any) {
	p.Warnings = append(p.Warnings, n.describe(format, args...))
}

// Path makes a path of the project's file absolute. It may have been written on Windows.
func (p *Project) Path(written string) string {
	path := strings.ReplaceAll(written, `\`, "/")
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(p.Dir, path)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func (p *Project) readGraphs(graphs node) {
	entries := graphs.required().members()
	if graphs.value.IsObject() && len(entries) == 0 {
		graphs.fail(`must name at least one graph, as in {"agent": "./agent.py:graph"}`)
	}
	for _, entry := range entries {
		if strings.TrimSpace(entry.name) == "" || strings.ContainsFunc(entry.name, unicode.IsControl) {
			graphs.fail("the id %q is blank or has a control character", entry.name)
		}
		graph, path := Graph{ID: entry.name}, entry
		if entry.value.IsObject() {
			graph.Description, path = entry.get("description").text(), entry.get("path")
		}
		if code := p.readCode(path.required()); code != nil {
			graph.Reference, graph.File, graph.Module, graph.Attribute = code.Reference, code.File, code.Module, code.Attribute
			p.Graphs = append(p.Graphs, graph)
		}
	}
}

var (
	pythonName = regexp.MustCompile(`^[\pL_][\pL\pM\pN_]*$`)
	moduleName = regexp.MustCompile(`^[\pL\pN_-]+(\.[\pL\pN_-]+)*$`)
)

// readCode returns nil if the reference is absent or wrong.
func (p *Project) readCode(n node) *Code {
	if !n.is(n.value.Type == gjson.String, `a string such as "./file.py:name"`) {
		return nil
	}
	code := &Code{Reference: n.value.Str}
	place := strings.TrimSpace(code.Reference)
	if colon := strings.LastIndexByte(place, ':'); colon >= 0 {
		place, code.Attribute = strings.TrimSpace(place[:colon]), strings.TrimSpace(place[colon+1:])
	}
	isNode := languageOf(place) == JavaScript
	if isNode {
		code.Attribute = cmp.Or(code.Attribute, "default")
	}
	switch {
	case !isNode && !pythonName.MatchString(code.Attribute):
		n.fail("%q must end in a colon and the name of a variable or function, as in %q", code.Reference, cmp.Or(place, "./file.py")+":name")
	case isNode || strings.ContainsAny(place, `/\`) || strings.HasSuffix(place, ".py"):
		code.File = p.Path(place)
		switch info, err := os.Stat(code.File); {
		case errors.Is(err, fs.ErrNotExist):
			n.fail("the file %s does not exist", code.File)
		case err != nil:
			n.fail("%v", err)
		case info.IsDir():
			n.fail("%s is a folder; name a file in it", code.File)
		default:
			return code
		}
	case moduleName.MatchString(place):
		code.Module = place
		return code
	default:
		n.fail("%q must begin with a Python file or a module's name", code.Reference)
	}
	return nil
}

var pythonVersion = regexp.MustCompile(`^3\.\d+`)

func (p *Project) readDependencies(root node) {
	// The key is meant for image builds, so a value that only they understand is not an error.
	p.PythonVersion = pythonVersion.FindString(strings.Trim(root.get("python_version").value.Raw, `"`))

	p.PipInstaller = root.get("pip_installer").choice("auto", "pip", "uv")
	// Only an install needs the file. It may hold a password, so an image often lacks it.
	if file := root.get("pip_config_file").text(); file != "" {
		p.PipConfigFile = p.Path(file)
	}

	dependencies := root.get("dependencies")
	p.Dependencies = dependencies.texts()
	for _, dependency := range p.Dependencies {
		if dir, _ := p.LocalDependency(dependency); isDir(dir) {
			p.ImportDirs = append(p.ImportDirs, dir)
		} else if _, err := os.Stat(dir); dir != "" && err != nil {
			p.warn(dependencies, "%s does not exist", dir)
		}
	}

	source := root.get("source")
	if !source.present() {
		return
	}
	if len(p.Dependencies) > 0 {
		source.fail(`cannot be combined with "dependencies"`)
	}
	source.get("kind").required().choice("uv")
	p.Source = &Source{Root: p.Path(source.get("root").text()), Package: source.get("package").text()}
	p.ImportDirs = append(p.ImportDirs, p.Source.Root)
}

var withExtras = regexp.MustCompile(`^(.*?)(\[[\w ,.-]*\])?$`)

// LocalDependency splits an entry of Dependencies such as "./lib[test]" into an
// absolute path and the extras. The path is "" for a package's name or URL.
func (p *Project) LocalDependency(dependency string) (path, extras string) {
	parts := withExtras.FindStringSubmatch(strings.TrimSpace(dependency))
	if parts == nil || parts[1] == "" {
		return "", ""
	}
	path = p.Path(parts[1])
	if strings.HasPrefix(parts[1], ".") || filepath.IsAbs(parts[1]) || isDir(path) || filepath.Ext(path) != "" && isFile(path) {
		return path, parts[2]
	}
	return "", ""
}

func (p *Project) readEnv(env node) {
	switch {
	case env.value.IsObject():
		for _, entry := range env.members() {
			value := entry.text()
			if entry.name == "" || strings.ContainsAny(entry.name, "=\x00") || strings.ContainsRune(value, 0) {
				env.fail("%q cannot be a variable: its name is empty or has a =, or it holds a NUL", entry.name)
			}
			if entry.present() {
				p.Env[entry.name] = value
			}
		}
	case env.value.IsArray():
		p.checkEnvNames(env)
	case env.is(env.value.Type == gjson.String, "the path of an env file, an object of variables or a list of their names") && env.value.Str != "":
		p.readEnvFile(env)
	}
}

// checkEnvNames reads "env" as a list of the variables that the project expects the process to have.
func (p *Project) checkEnvNames(env node) {
	for _, entry := range env.children() {
		name := entry.required().text()
		_, isSet := os.LookupEnv(name)
		switch {
		case isSet || entry.value.Type != gjson.String:
		case !usualName.MatchString(name) || strings.Contains(name, ".env"):
			// The entry is not shown, since it may be NAME=secret.
			p.warn(entry, `not a variable's name, and ignored; for a file write "env": ".env", and for values "env": {"NAME": "value"}`)
		default:
			p.warn(entry, "the variable %s is not set", name)
		}
	}
}

func (p *Project) readEnvFile(env node) {
	p.EnvFile = p.Path(env.value.Str)
	text, err := ReadText(p.EnvFile)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		p.warn(env, "%s does not exist, so no variables are read from it", p.EnvFile)
	case err != nil:
		env.fail("%s: %v", p.EnvFile, err)
	default:
		var warnings []string
		p.Env, warnings = parseDotenv(text)
		for _, reason := range warnings {
			p.Warnings = append(p.Warnings, p.EnvFile+": "+reason)
		}
	}
}
