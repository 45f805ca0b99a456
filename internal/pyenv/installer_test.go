package pyenv

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// serveIndex serves a folder of wheels as a package index.
func serveIndex(t *testing.T, wheels string) string {
	mux := http.NewServeMux()
	mux.Handle("/files/", http.StripPrefix("/files/", http.FileServer(http.Dir(wheels))))
	mux.HandleFunc("/simple/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		for _, name := range []string{"langgraph", "first"} {
			if path.Base(r.URL.Path) == name {
				fmt.Fprintf(w, `<a href="/files/%[1]s">%[1]s</a>`, name+"-1-py3-none-any.whl")
			}
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/simple"
}

func TestPrivateNamesGoOnlyToTheIndexOfPipConfigFile(t *testing.T) {
	if testing.Short() {
		t.Skip("makes Python environments: `make test-all` runs it")
	}
	public := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the machine's own index was asked for %s", r.URL.Path)
		http.NotFound(w, r)
	}))
	defer public.Close()

	for _, program := range []string{"pip", "uv"} {
		t.Run(program, func(t *testing.T) {
			if _, err := exec.LookPath("uv"); program == "uv" && err != nil {
				t.Skip("uv is not installed")
			}
			project := newProject(t, "./studio.txt")
			private := serveIndex(t, project.Env["PIP_FIND_LINKS"])
			project.Env = map[string]string{"PIP_NO_CACHE_DIR": "1", "UV_NO_CACHE": "1", "PIP_FIND_LINKS": t.TempDir()}
			for _, name := range []string{"PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"} {
				t.Setenv(name, public.URL)
			}
			write(t, project.Dir, "studio.txt", "first\n")
			project.PipInstaller, project.PipConfigFile = program, write(t, project.Dir, "pip.conf", "[global]\nindex-url = "+private+"\ntimeout = 60\n")

			var output strings.Builder
			python, err := Prepare(t.Context(), project, "", t.TempDir(), &output)
			if err != nil {
				t.Fatalf("%v\n%s", err, &output)
			}
			const script = "import first, langgraph.pregel, importlib.metadata as m; print(m.distribution('first').read_text('INSTALLER'))"
			used, err := exec.Command(python, "-c", script).Output()
			if err != nil || strings.TrimSpace(string(used)) != program {
				t.Errorf("installed by %q: %v", used, err)
			}
		})
	}
}

func TestInstallerFollowsPipConfigFile(t *testing.T) {
	project := newProject(t)
	t.Setenv("PATH", filepath.Dir(write(t, t.TempDir(), "uv", "")))
	choose := func(program, text string) (installer, error) {
		project.PipInstaller, project.PipConfigFile = program, write(t, project.Dir, "pip.conf", text)
		return chooseInstaller(project)
	}

	got, err := choose("auto", "\ufeff[global]\r\nindex_url = https://old.test\r\nextra-index-url =\r\n  https://u:p#w@a.test\r\n  # https://off.test\r\n  https://b.test\r\n"+
		"find-links: /one\r\n  /two\r\n[install]\r\n  timeout = 9\r\n  Index-URL = https://new.test # ours\r\nno-index = true\r\n[list]\r\nformat = json\r\n")
	must(t, err)
	for _, want := range []string{
		"PIP_INDEX_URL=https://new.test", "UV_DEFAULT_INDEX=https://new.test", "PIP_FIND_LINKS=/one /two", "UV_FIND_LINKS=/one,/two",
		"PIP_EXTRA_INDEX_URL=https://u:p#w@a.test https://b.test", "UV_INDEX=https://u:p#w@a.test https://b.test",
	} {
		if !slices.Contains((&exec.Cmd{Env: got.environ}).Environ(), want) {
			t.Errorf("%q lacks %s", got.environ, want)
		}
	}
	if !got.useUV || !slices.Equal(got.uvArgs, []string{"--no-index"}) {
		t.Errorf("installer = %+v", got)
	}

	const onlyForPip = "[install]\nonly-binary = :all:\n"
	if got, err = choose("auto", onlyForPip); err != nil || got.useUV {
		t.Errorf("with an option that uv cannot follow: %+v, %v", got, err)
	}
	for text, want := range map[string]string{
		onlyForPip:                             "uv, which cannot follow only-binary",
		"index-url = https://hunter2@a.test":   "line 1 must be",
		"[Global]\nindex-url = https://a.test": "no option under [global] or [install]",
		"[global]\nhunter2":                    "line 2 must be",
	} {
		if _, err := choose("uv", text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: error = %v, want %q", text, err, want)
		}
	}
	must(t, os.Remove(project.PipConfigFile))
	if _, err := chooseInstaller(project); err == nil || !strings.Contains(err.Error(), "pip_config_file: "+project.PipConfigFile+": no such file") {
		t.Errorf("without the file: %v", err)
	}
}

func TestSettingsThatPipIgnoresChooseUV(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for _, tc := range []struct {
		program, settings string
		wantUV            bool
	}{
		{"auto", "sources = { first = { workspace = true } }", true},
		{"auto", `override-dependencies = ["first==1"]`, true},
		{"auto", `constraint-dependencies = ["first<2"]`, true},
		{"auto", `index = [{ url = "https://a.test" }]`, true},
		{"auto", "package = false", false},
		{"pip", "sources = { first = { workspace = true } }", false},
	} {
		project := newProject(t, ".")
		project.PipInstaller = tc.program
		write(t, project.Dir, "pyproject.toml", "[project]\ndependencies = ['first']\n[tool.uv]\n"+tc.settings)
		got, err := chooseInstaller(project)
		if err != nil || got.useUV != tc.wantUV {
			t.Errorf("%s with %s: useUV = %t, %v", tc.program, tc.settings, got.useUV, err)
		}
	}
}

func TestLocalPackagesOfUVAreDependencyFiles(t *testing.T) {
	project := newProject(t, ".")
	write(t, project.Dir, "pyproject.toml", "[project]\n[tool.uv]\nworkspace.members = ['packages/*']\nsources.second.path = 'lib'\n")
	fingerprint := func() string {
		planned, err := planInstall(project, true)
		must(t, err)
		return planned.fingerprint()
	}
	for _, file := range []string{"packages/first/pyproject.toml", "lib/pyproject.toml"} {
		write(t, project.Dir, file, "[project]\n")
		before := fingerprint()
		write(t, project.Dir, file, "[project]\ndependencies = ['third']\n")
		if fingerprint() == before {
			t.Errorf("a new dependency in %s installs nothing", file)
		}
	}
}
