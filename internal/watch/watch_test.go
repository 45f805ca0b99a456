package watch

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestChanges(t *testing.T) {
	root, outside := filepath.Join(t.TempDir(), ".hidden-parent", "project"), t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	write := func(paths ...string) {
		t.Helper()
		for _, path := range paths {
			check(os.MkdirAll(filepath.Dir(path), 0o700))
			check(os.WriteFile(path, []byte("x"), 0o600))
		}
	}
	write(at("pkg/nodes.py"), at("env/pyvenv.cfg"), at("data/old.py"))
	secrets := filepath.Join(outside, "secrets")

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	changes, err := Changes(ctx, []string{root, secrets}, []string{at("data")})
	check(err)
	// A slow machine may split one step's events into two bursts, so the last path may repeat.
	var last string
	expect := func(want string) {
		t.Helper()
		for {
			select {
			case got := <-changes:
				if got == want {
					last = got
					return
				}
				if got != last {
					t.Fatalf("changed = %s, want %s", got, want)
				}
			case <-time.After(30 * time.Second):
				t.Fatalf("no word of %s", want)
			}
		}
	}

	// Of a burst the first path by name is reported, so any of these would come before zebra.py.
	write(at("chat.db"), at("out.json"), at("logs/run.txt"), at("env/lib/a.py"), at("data/new.py"), at(".git/a.py"),
		at("node_modules/a/a.py"), at("pkg/__pycache__/a.py"), at(".#agent.py"), at("fresh/pyvenv.cfg"), at("fresh/bin/a.py"),
		filepath.Join(outside, "a.py"), at("zebra.py"))
	expect(at("zebra.py"))

	for _, path := range []string{
		at("pkg/nodes.py"), at("new/deep/tools.py"), at(".env"), at("new/deep/tools.py"),
		secrets, at("langgraph.json"), secrets, at("pkg/nodes.py"), at("requirements.txt"),
	} {
		write(path + "~")
		check(os.Rename(path+"~", path))
		expect(path)
	}

	check(os.Rename(at("pkg"), filepath.Join(outside, "pkg")))
	expect(at("pkg/nodes.py"))
	check(os.Remove(at("zebra.py")))
	expect(at("zebra.py"))

	cancel()
	for path := range changes {
		if path != last {
			t.Errorf("unexpected change of %s", path)
		}
	}
}
