package localpg

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const (
	// ownerLockTimeout allows for a Cairn that was just killed to release its lock.
	ownerLockTimeout = 2 * time.Second
	// idleTimeout allows for its PostgreSQL to stop, which takes as long as a checkpoint.
	idleTimeout = 2 * time.Minute
	maxLogSize  = 10 << 20
)

var errLocked = errors.New("locked")

// folder is a data folder that this process has to itself.
type folder struct {
	path  string
	owner *os.File
}

func openFolder(ctx context.Context, dataDir string) (*folder, error) {
	path, err := filepath.Abs(dataDir)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	if err != nil {
		return nil, fmt.Errorf("make the data folder %s: %w", dataDir, err)
	}
	ignore := filepath.Join(path, ".gitignore")
	if _, err := os.Lstat(ignore); err != nil {
		if err := os.WriteFile(ignore, []byte("*\n"), 0o644); err != nil {
			return nil, fmt.Errorf("write to the data folder: %w", err)
		}
	}

	lockPath := filepath.Join(path, "cairn.lock")
	owner, err := lock(ctx, lockPath, ownerLockTimeout)
	if errors.Is(err, errLocked) {
		pid, _ := os.ReadFile(lockPath)
		return nil, fmt.Errorf("another Cairn (process %s) is using the data folder %s; stop it, or choose another folder with --data-dir", pid, path)
	}
	if err != nil {
		return nil, err
	}
	// The process id is only for the message above, so errors are ignored.
	_ = owner.Truncate(0)
	_, _ = owner.WriteString(strconv.Itoa(os.Getpid()))
	return &folder{path: path, owner: owner}, nil
}

func (f *folder) close() error { return f.owner.Close() }

func (f *folder) cluster() string { return filepath.Join(f.path, "postgres") }

func (f *folder) pidFile() string { return filepath.Join(f.cluster(), "postmaster.pid") }

// lock takes a file's flock, which lasts until every process that has the open file is gone.
func lock(ctx context.Context, path string, timeout time.Duration) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("lock the data folder: %w", err)
	}
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		switch err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); {
		case err == nil:
			return file, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
		case ctx.Err() != nil:
			err = ctx.Err()
		case time.Now().After(deadline):
			err = errLocked
		default:
			continue
		}
		file.Close()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
}

// awaitIdle waits until no process that a Cairn started is using the cluster, and returns the lock
// file. Each such process inherits that file, and so holds the lock until it exits.
func (f *folder) awaitIdle(ctx context.Context) (*os.File, error) {
	path := filepath.Join(f.path, "postgres.lock")
	inUse, err := lock(ctx, path, 0)
	if !errors.Is(err, errLocked) {
		return inUse, err
	}
	// If a server still answers, its watchdog was killed along with its Cairn, so stop it here.
	if pid, socketDir := f.lastServer(); acceptsConnections(socketDir) {
		_ = syscall.Kill(pid, syscall.SIGINT)
	}
	inUse, err = lock(ctx, path, idleTimeout)
	if errors.Is(err, errLocked) {
		return nil, fmt.Errorf("an earlier PostgreSQL has not let go of %s after %s; end the processes that have %s open", f.cluster(), idleTimeout, path)
	}
	return inUse, err
}

// lastServer reads postmaster.pid. It returns zeros unless a Cairn started that server.
func (f *folder) lastServer() (pid int, socketDir string) {
	const socketLine = 4
	content, _ := os.ReadFile(f.pidFile())
	lines := strings.Split(string(content), "\n")
	pid, _ = strconv.Atoi(lines[0])
	if pid <= 0 || len(lines) <= socketLine || !strings.HasPrefix(filepath.Base(lines[socketLine]), socketPrefix) {
		return 0, ""
	}
	return pid, lines[socketLine]
}

func acceptsConnections(socketDir string) bool {
	if socketDir == "" {
		return false
	}
	conn, err := net.DialTimeout("unix", filepath.Join(socketDir, socketName), time.Second)
	if err == nil {
		conn.Close()
	}
	return err == nil
}

// clearStalePID removes the postmaster.pid of a dead server. The caller holds the lock from
// awaitIdle. It leaves the file of a server that someone started by hand.
func (f *folder) clearStalePID() {
	info, err := os.Stat(f.pidFile())
	if pid, socketDir := f.lastServer(); pid != 0 && !acceptsConnections(socketDir) || err == nil && info.Size() == 0 {
		_ = os.Remove(f.pidFile()) // If it stays, PostgreSQL says so.
	}
}

// dataVersion is the major version of PostgreSQL that wrote the data, or 0 if there is none.
func (f *folder) dataVersion() (int, error) {
	entries, err := os.ReadDir(f.cluster())
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return 0, nil
	}
	if err != nil {
		return 0, fmt.Errorf("read the database's folder: %w", err)
	}
	content, _ := os.ReadFile(filepath.Join(f.cluster(), "PG_VERSION"))
	major, err := strconv.Atoi(strings.TrimSpace(string(content)))
	if err != nil || major <= 0 {
		return 0, fmt.Errorf("%s has files but no readable PG_VERSION, so it is damaged or not a database; restore it, move it away, or choose another folder with --data-dir", f.cluster())
	}
	return major, nil
}

// adopt renames a finished draft to be the cluster. It syncs the rename, because a draft that is
// found after a power cut is deleted.
func (f *folder) adopt(draft string) error {
	// Unlike os.Rename, this replaces a folder if it is empty.
	if err := syscall.Rename(draft, f.cluster()); err != nil {
		return fmt.Errorf("rename %s to %s: %w", draft, f.cluster(), err)
	}
	dir, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

func (f *folder) openLog() (*os.File, error) {
	path := filepath.Join(f.path, "postgres.log")
	if info, err := os.Stat(path); err == nil && info.Size() > maxLogSize {
		_ = os.Rename(path, path+".old") // If this fails, the log just keeps growing.
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
