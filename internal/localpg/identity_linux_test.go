package localpg

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	forbidVariable = "LOCALPG_TEST_FORBID_NAMESPACES"
	someoneElse    = 4242
)

func init() {
	beforeOwning = func() error {
		if os.Getenv(forbidVariable) == "" {
			return nil
		}
		// The limit is per namespace. Make sure that this one is the test's own.
		mapping, _ := os.ReadFile("/proc/self/uid_map")
		if !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "65535"}) {
			return errors.New("not in the test's user namespace")
		}
		return os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0)
	}
}

// withoutNamespaces puts the owner where, as in many containers, root cannot make a user namespace.
func withoutNamespaces(cmd *exec.Cmd) {
	everyone := []syscall.SysProcIDMap{{Size: 65535}}
	cmd.Env = append(cmd.Env, forbidVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, UidMappings: everyone, GidMappings: everyone, GidMappingsEnableSetgroups: true,
	}
}

func TestRootInAClosedHome(t *testing.T) {
	if testing.Short() {
		t.Skip("runs initdb: `make test-all` runs it")
	}
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
	home := t.TempDir()
	must(t, errors.Join(os.Chmod(home, 0o700), os.Chown(home, someoneElse, someoneElse)))
	data := &folder{path: filepath.Join(home, "project", ".cairn")}
	expectPrivate := func() {
		t.Helper()
		_, socketDir := data.lastServer()
		look := exec.Command("ls", filepath.Join(socketDir, socketName))
		look.Env = []string{"LC_ALL=C"}
		look.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: someoneElse, Gid: someoneElse}}
		if output, _ := look.CombinedOutput(); !strings.Contains(string(output), "Permission denied") {
			t.Errorf("another user sees the socket: %s", output)
		}
		if info, err := os.Stat(home); err != nil || info.Mode().Perm() != 0o700 || ownerOf(info) != someoneElse {
			t.Errorf("the home was changed: %v, %v", info, err)
		}
	}

	server := start(t, data.path)
	writeNote(t, server.URI())
	expectPrivate()
	must(t, server.Stop())
	if server.identity.uid != 0 {
		return // This machine forbids user namespaces, so that was the fallback.
	}

	contained := startOwner(t, data.path, withoutNamespaces)
	expectNote(t, contained.line(t))
	expectPrivate()
	if info, err := os.Stat(data.cluster()); err != nil || ownerOf(info) == 0 {
		t.Errorf("the data was not handed to an account: %v", err)
	}
	must(t, contained.finish())
	expectNote(t, start(t, data.path).URI())

	writeNote(t, startOwner(t, filepath.Join(home, "fresh"), withoutNamespaces).line(t))
}
