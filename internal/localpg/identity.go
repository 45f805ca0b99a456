package localpg

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// identity is the user that PostgreSQL runs as. PostgreSQL refuses to run as root.
type identity struct {
	name string
	// uid and gid own its files, as this process sees them.
	uid, gid   int
	attributes syscall.SysProcAttr
}

// chooseIdentity returns the first installation that some identity can run.
func chooseIdentity(installs []install, cluster string) (install, identity, error) {
	if os.Geteuid() != 0 {
		return installs[0], identity{uid: os.Geteuid(), gid: os.Getegid()}, nil
	}
	var failures []error
	for _, candidate := range installs {
		for _, id := range identitiesForRoot(cluster) {
			postgres := filepath.Join(candidate.bin, "postgres")
			err := id.command(postgres, "--version").Run()
			if err == nil {
				return candidate, id, nil
			}
			failures = append(failures, fmt.Errorf("as %s: %w", id.name, err))
		}
	}
	return install{}, identity{}, errors.Join(append([]error{errors.New(
		"PostgreSQL refuses to run as root, and no other user could run it; start Cairn as another user, " +
			"install PostgreSQL where every user can read it, or set DATABASE_URI")}, failures...)...)
}

// identitiesForRoot lists the identities that root can use. Those that need no change of file
// ownership come first.
func identitiesForRoot(cluster string) []identity {
	var identities []identity
	add := func(account *user.User, err error) {
		if err != nil || account.Uid == "0" {
			return
		}
		uid, gid := numericID(account.Uid), numericID(account.Gid)
		identities = append(identities, identity{
			name: account.Username, uid: int(uid), gid: int(gid),
			attributes: syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: gid}},
		})
	}
	if info, err := os.Stat(cluster); err == nil {
		add(user.LookupId(strconv.Itoa(ownerOf(info))))
	}
	identities = append(identities, namespacedRoot()...)
	for _, name := range []string{os.Getenv("SUDO_USER"), "postgres", "nobody"} {
		add(user.Lookup(name))
	}
	return identities
}

// numericID parses a user or group id. It wraps around for macOS, where the user nobody is -2.
func numericID(text string) uint32 {
	id, _ := strconv.ParseInt(text, 10, 64)
	return uint32(id)
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

// takeOwnership gives dir to the identity and closes it to other users, as PostgreSQL requires.
func (id identity) takeOwnership(dir string) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err == nil && ownerOf(info) != id.uid {
		// Change the top folder last, so that an interrupted walk is repeated.
		err = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || path == dir {
				return err
			}
			return os.Lchown(path, id.uid, id.gid)
		})
		if err == nil {
			err = os.Chown(dir, id.uid, id.gid)
		}
	}
	if err == nil {
		err = os.Chmod(dir, 0o700)
	}
	if err != nil {
		return fmt.Errorf("hand %s to the user that runs PostgreSQL: %w", dir, err)
	}
	return nil
}
