package cairn

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strings"
	"testing"
)

const modulePath = "github.com/cairn-server/cairn"

func TestVersionOf(t *testing.T) {
	untagged, other := debug.Module{Path: modulePath, Version: "(devel)"}, debug.Module{Path: "example.com/app", Version: "v9.0.0"}
	released := debug.Module{Path: modulePath, Version: "v1.2.3"}
	replaced := debug.Module{Path: modulePath, Version: "v1.2.3", Replace: &debug.Module{Path: "../cairn", Version: "(devel)"}}
	clean := []debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}, {Key: "vcs.modified", Value: "false"}}
	edited := []debug.BuildSetting{clean[0], {Key: "vcs.modified", Value: "true"}}

	for name, tc := range map[string]struct {
		info debug.BuildInfo
		want string
	}{
		"a release":             {debug.BuildInfo{Main: released, Settings: clean}, "v1.2.3"},
		"a checkout":            {debug.BuildInfo{Main: untagged, Settings: clean}, "0123456789ab"},
		"an edited checkout":    {debug.BuildInfo{Main: untagged, Settings: edited}, "0123456789ab-dirty"},
		"no record":             {debug.BuildInfo{Main: untagged}, "dev"},
		"a dependency":          {debug.BuildInfo{Main: other, Deps: []*debug.Module{&released}, Settings: clean}, "v1.2.3"},
		"a replaced dependency": {debug.BuildInfo{Main: other, Deps: []*debug.Module{&replaced}, Settings: clean}, "dev"},
	} {
		if got := versionOf(&tc.info); got != tc.want {
			t.Errorf("%s: version = %q, want %q", name, got, tc.want)
		}
	}
}

// installedVersion installs the command, with the Makefile's flags so as to share its compiled packages.
func installedVersion(t *testing.T, flags ...string) string {
	t.Helper()
	bin := t.TempDir()
	install := exec.CommandContext(t.Context(), "go", append(append([]string{"install", "-trimpath"}, flags...), "./cmd/cairn")...)
	install.Env = append(os.Environ(), "GOBIN="+bin, "CGO_ENABLED=0")
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("go install: %v\n%s", err, out)
	}
	out, err := exec.CommandContext(t.Context(), filepath.Join(bin, "cairn"), "version").Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(out))[1]
}

func TestTheInstalledCommandKnowsItsVersion(t *testing.T) {
	// Go records a revision only in a clone, where .git is a folder that git can read.
	// It does so by default, but a machine's GOFLAGS may have turned that off.
	if info, err := os.Stat(".git"); err == nil && info.IsDir() && exec.CommandContext(t.Context(), "git", "status").Run() == nil {
		if got := installedVersion(t, "-buildvcs=true"); got == unknownVersion {
			t.Errorf("version = %q in a clone, want the module's version or the revision", got)
		}
	}
	if got := installedVersion(t, "-ldflags=-X "+modulePath+".version=v7.8.9"); got != "v7.8.9" {
		t.Errorf("version = %q, want the linker's v7.8.9", got)
	}
}
