package localpg

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// watchdog is a script that stops PostgreSQL when Cairn dies. It forks a shell that
// waits on a pipe from Cairn, and only then executes the program, so the program is
// never unwatched. If the pipe closes without a line, Cairn is dead. Linux's
// parent-death signal would do the same, but macOS has none.
const watchdog = `
sockets=$1; shift
(
	trap '' HUP TERM
	exec 4<&- 5<&-
	read -r _ <&3 || { kill -INT $$; rm -rf "$sockets"; }
	exit 0
) &
exec "$@" 3<&-`

// inheritedDir leads to the third of ExtraFiles without passing through the
// folders above it, which the server's account may not be allowed to enter. An
// inherited working directory would not do: PostgreSQL makes its path absolute.
const inheritedDir = "/proc/self/fd/5"

const fastShutdownTimeout = time.Minute

// process is one of PostgreSQL's programs, running.
type process struct {
	handle *os.Process
	exited chan struct{}
	// err is set before exited is closed, and has the end of the program's log.
	err error
}

// spawn starts a program on the cluster in dir.
func (s *Server) spawn(inUse *os.File, dir, program string, args ...string) (*process, error) {
	if err := s.identity.takeOwnership(dir); err != nil {
		return nil, err
	}
	cluster, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	log, err := s.folder.openLog()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	logStart, err := log.Seek(0, io.SeekEnd)
	if err != nil {
		return nil, err
	}
	watched, lifeline, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer watched.Close()

	if runtime.GOOS == "linux" && os.Geteuid() == 0 {
		dir = inheritedDir
	}
	shell := []string{"-c", watchdog, "cairn-postgres", s.socketDir, filepath.Join(s.install.bin, program), "-D", dir}
	cmd := s.identity.command("/bin/sh", append(shell, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{watched, inUse, cluster}
	if err := cmd.Start(); err != nil {
		lifeline.Close()
		return nil, fmt.Errorf("run %s: %w", program, err)
	}

	p := &process{handle: cmd.Process, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		if err := cmd.Wait(); err != nil {
			p.err = fmt.Errorf("%s: %w; %s ends with:\n%s", program, err, log.Name(), tail(log.Name(), logStart))
		}
		_, _ = lifeline.WriteString("\n") // Fails only if the watchdog is gone already.
		lifeline.Close()
	}()
	return p, nil
}

// stop asks for a fast shutdown, and after a timeout for an immediate one. Neither loses a commit.
func (p *process) stop() error {
	_ = p.handle.Signal(syscall.SIGINT) // Signals fail only if it has exited.
	select {
	case <-p.exited:
	case <-time.After(fastShutdownTimeout):
		_ = p.handle.Signal(syscall.SIGQUIT)
		<-p.exited
	}
	return p.err
}

func tail(path string, from int64) string {
	const keep = 10
	content, _ := os.ReadFile(path)
	lines := strings.Split(strings.TrimSpace(string(content[min(int(from), len(content)):])), "\n")
	return strings.Join(lines[max(0, len(lines)-keep):], "\n")
}

// command runs a program in a session of its own, where the terminal's Ctrl-C
// does not reach, and without the PG* variables that are meant for other servers.
func (id identity) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = "/"
	attributes := id.attributes
	attributes.Setsid = true
	cmd.SysProcAttr = &attributes
	cmd.Env = []string{"LC_ALL=C", "TZ=UTC", "PATH=" + os.Getenv("PATH") + ":/usr/bin:/bin"}
	if libraries, ok := os.LookupEnv("LD_LIBRARY_PATH"); ok {
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries)
	}
	return cmd
}
