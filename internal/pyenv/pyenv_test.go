package pyenv

import (
	"archive/zip"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/config"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

// newProject installs from a folder of tiny wheels, so that real installers run without a network.
func newProject(t *testing.T, dependencies ...string) *config.Project {
	t.Helper()
	t.Setenv("VIRTUAL_ENV", "")
	t.Setenv("CONDA_PREFIX", "")
	wheels := t.TempDir()
	for name, module := range map[string]string{"langgraph": "langgraph/pregel.py", "first": "first.py", "second": "second.py"} {
		var wheel bytes.Buffer
		archive, info := zip.NewWriter(&wheel), name+"-1.dist-info/"
		for file, content := range map[string]string{
			module:            "",
			info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: 1\n",
			info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
			info + "RECORD":   "",
		} {
			entry, err := archive.Create(file)
			must(t, err)
			fmt.Fprint(entry, content)
		}
		must(t, archive.Close())
		write(t, wheels, name+"-1-py3-none-any.whl", wheel.String())
	}
	dir := t.TempDir()
	return &config.Project{File: filepath.Join(dir, "langgraph.json"), Dir: dir, Dependencies: dependencies, Env: map[string]string{
		"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "UV_OFFLINE": "1", "UV_NO_CACHE": "1", "UV_FIND_LINKS": wheels,
	}}
}

func TestPrepareInstallsOnlyWhatChanged(t *testing.T) {
	if testing.Short() {
		t.Skip("makes Python environments: `make test-all` runs it")
	}
	project, dataDir := newProject(t, "."), t.TempDir()
	write(t, project.Dir, "requirements.txt", "-r base.txt\n")
	write(t, project.Dir, "base.txt", "first\n")
	prepare := func(imports string) (python, progress string) {
		t.Helper()
		var output strings.Builder
		python, err := Prepare(t.Context(), project, "", dataDir, &output)
		if err != nil {
			t.Fatalf("%v\n%s", err, &output)
		}
		must(t, exec.Command(python, "-c", "import "+imports).Run())
		return python, output.String()
	}

	python, progress := prepare("first, langgraph.pregel")
	if !strings.HasPrefix(python, dataDir) || !strings.Contains(progress, "Creating") || strings.Contains(progress, "was not read") {
		t.Errorf("python = %s, progress = %s", python, progress)
	}
	if found, err := Find(project, "", dataDir); found != python {
		t.Errorf("Find = %q, %v", found, err)
	}
	write(t, project.Dir, "agent.py", "# edited")
	_, progress = prepare("first")
	if progress != "" {
		t.Errorf("it installed again: %s", progress)
	}

	write(t, project.Dir, "base.txt", "absent\n")
	var output strings.Builder
	_, err := Prepare(t.Context(), project, "", dataDir, &output)
	if err == nil || !strings.Contains(err.Error(), "langgraph.json: dependencies") || !strings.Contains(output.String(), "absent") {
		t.Errorf("error = %v, progress = %s", err, &output)
	}
	write(t, project.Dir, "base.txt", "second\n")
	write(t, project.Dir, "uv.lock", "")
	_, progress = prepare("second")
	if strings.Contains(progress, "Creating") {
		t.Errorf("it started over: %s", progress)
	}
	if !strings.Contains(progress, "uv.lock was not read") {
		t.Errorf("it passed over the lock file in silence: %s", progress)
	}

	// As the project's own, the same environment is used as it is.
	own := filepath.Join(project.Dir, ".venv")
	must(t, os.Rename(filepath.Dir(filepath.Dir(python)), own))
	write(t, project.Dir, "base.txt", "absent\n")
	python, progress = prepare("second")
	if python != interpreter(own) || progress != "" {
		t.Errorf("python = %s, progress = %s", python, progress)
	}
	other := newProject(t)
	if found, err := Find(other, own, dataDir); found != python {
		t.Errorf("Find with a named environment = %q, %v", found, err)
	}
	t.Setenv("VIRTUAL_ENV", own)
	if found, err := Find(other, "", dataDir); found != python {
		t.Errorf("Find with an active environment = %q, %v", found, err)
	}
}

func TestUnfitPythonsAreExplained(t *testing.T) {
	project := newProject(t)
	old := write(t, project.Dir, ".venv/bin/python", "#!/bin/sh\nprintf '3 10 1'")
	for explicit, want := range map[string]string{
		"": old + " is Python 3.10, and Cairn needs 3.11 or newer",
		write(t, project.Dir, "bare", "#!/bin/sh\nprintf '3 12 0'"):                 "pip install langgraph",
		write(t, project.Dir, "broken", "#!/bin/sh\necho no libpython >&2; exit 1"): "no libpython",
		"/no/such/python": "--python: ",
	} {
		if _, err := Find(project, explicit, t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Find(%q) = %v, want %q", explicit, err, want)
		}
	}
}

func TestAnEditOfAnIncludedFileIsNoticedHoweverItsListIsSaved(t *testing.T) {
	const list = "-r base.txt\n-c 'my pins.txt'\n"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(list, ""), "\x00") + "\x00"
	for _, saved := range []string{list, "\ufeff" + list, strings.ReplaceAll(list, "\n", "\r"), utf16} {
		project := newProject(t, ".")
		write(t, project.Dir, "requirements.txt", saved)
		got, err := planInstall(project, false)
		must(t, err)
		for _, name := range []string{"base.txt", "my pins.txt"} {
			if _, noted := got.inputs[project.Path(name)]; !noted {
				t.Errorf("%q: %s is not an input", saved, name)
			}
		}
	}
}

func TestPlanForEachKindOfDependency(t *testing.T) {
	const gitURL = "git+https://example.test/a.git@main"
	project := newProject(t, "./package[extra]", "./legacy", "./loose", "./tooling", "httpx[http2]>=0.27", gitURL)
	write(t, project.Dir, "package/pyproject.toml", "[build-system]\nrequires = []\n[project]\nname = 'p'")
	write(t, project.Dir, "legacy/setup.py", "")
	write(t, project.Dir, "loose/pyproject.toml", "[project]\nname = 'l'\ndependencies = ['first']")
	tooling := write(t, project.Dir, "tooling/pyproject.toml", "[tool.ruff]\nline-length = 100")
	got, err := planInstall(project, false)
	must(t, err)
	want := []string{"-e", project.Path("package") + "[extra]", "-e", project.Path("legacy"), "first", "httpx[http2]>=0.27", gitURL}
	if !slices.Equal(got.args, want) {
		t.Errorf("args = %q, want %q", got.args, want)
	}

	files := newProject(t, "./deps/studio.txt", "base.in", "-r more.txt", "./a-1-py3-none-any.whl", "./b.tar.gz[x]", "./legacy/setup.py")
	for _, name := range []string{"deps/studio.txt", "base.in", "more.txt", "a-1-py3-none-any.whl", "b.tar.gz", "legacy/setup.py"} {
		write(t, files.Dir, name, "")
	}
	got, err = planInstall(files, false)
	must(t, err)
	want = []string{
		"-r", files.Path("deps/studio.txt"), "-r", files.Path("base.in"), "-r", "more.txt",
		files.Path("a-1-py3-none-any.whl"), files.Path("b.tar.gz") + "[x]", "-e", files.Path("legacy"),
	}
	if _, noted := got.inputs[files.Path("more.txt")]; !slices.Equal(got.args, want) || !noted {
		t.Errorf("args = %q, want %q; an edit of more.txt is noticed: %v", got.args, want, noted)
	}

	write(t, project.Dir, "tooling/pyproject.toml", "\n[tool")
	if _, err := planInstall(project, false); err == nil || !strings.Contains(err.Error(), tooling+": line 2") {
		t.Errorf("error = %v", err)
	}
}
