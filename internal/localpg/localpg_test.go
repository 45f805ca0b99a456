package localpg

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

const ownerVariable = "LOCALPG_TEST_DATA_DIR"

// beforeOwning lets a platform's tests prepare the owner process.
var beforeOwning = func() error { return nil }

// TestMain doubles as a stand-in for Cairn that tests can kill. It prints the
// URI, reports each Ctrl-C, and stops the server when its input ends.
func TestMain(m *testing.M) {
	dir := os.Getenv(ownerVariable)
	if dir == "" {
		os.Exit(m.Run())
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	go func() {
		for range interrupts {
			fmt.Println("interrupted")
		}
	}()
	var server *Server
	err := beforeOwning()
	if err == nil {
		server, err = Start(context.Background(), dir)
	}
	if err == nil {
		fmt.Println(server.URI())
		_, _ = io.Copy(io.Discard, os.Stdin)
		err = server.Stop()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

type owner struct {
	*exec.Cmd
	input  io.Closer
	output *bufio.Scanner
}

func startOwner(t *testing.T, dir string, adjust ...func(*exec.Cmd)) owner {
	t.Helper()
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), ownerVariable+"="+dir)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	for _, change := range adjust {
		change(cmd)
	}
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	o := owner{cmd, input, bufio.NewScanner(output)}
	t.Cleanup(func() { _ = o.finish() })
	return o
}

func (o owner) line(t *testing.T) string {
	t.Helper()
	if !o.output.Scan() {
		t.Fatalf("the owner ended: %v", o.Wait())
	}
	return o.output.Text()
}

func (o owner) finish() error {
	o.input.Close()
	return o.Wait()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, dir string) *Server {
	t.Helper()
	server, err := Start(t.Context(), dir)
	must(t, err)
	t.Cleanup(func() { must(t, server.Stop()) })
	return server
}

func connect(t *testing.T, uri string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), uri)
	must(t, err)
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func expect(t *testing.T, conn *pgx.Conn, query, want string) {
	t.Helper()
	var got string
	must(t, conn.QueryRow(t.Context(), query).Scan(&got))
	if got != want {
		t.Errorf("%s = %q, want %q", query, got, want)
	}
}

func writeNote(t *testing.T, uri string) {
	t.Helper()
	_, err := connect(t, uri).Exec(t.Context(), `CREATE TABLE notes AS SELECT 'kept' AS note`)
	must(t, err)
}

func expectNote(t *testing.T, uri string) {
	t.Helper()
	expect(t, connect(t, uri), `SELECT note FROM notes`, "kept")
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func expectRefusal(t *testing.T, dir string, wants ...string) {
	t.Helper()
	server, err := Start(t.Context(), dir)
	if err == nil {
		t.Fatalf("it started (and stopped with %v)", server.Stop())
	}
	for _, want := range wants {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("the error lacks %q: %v", want, err)
		}
	}
}

func TestPrivateServerInAnAwkwardPath(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), strings.Repeat("long ", 30), `it's, "é" $x`)
	ctx, cancel := context.WithCancel(t.Context())
	server, err := Start(ctx, dir)
	must(t, err)
	defer func() { must(t, server.Stop()) }()
	cancel()

	conn := connect(t, server.URI())
	expect(t, conn, "SHOW server_encoding", "UTF8")
	expect(t, conn, "SHOW fsync", "on")
	expect(t, conn, "SHOW listen_addresses", "")
	expect(t, conn, "SELECT lower('É')", "é")
	info, err := os.Stat(server.socketDir)
	must(t, err)
	if info.Mode().Perm() != 0o700 || !exists(dir, ".gitignore") {
		t.Errorf("socket folder's mode = %v, .gitignore exists = %v", info.Mode(), exists(dir, ".gitignore"))
	}
	writeNote(t, server.URI())

	expectRefusal(t, dir, fmt.Sprintf("another Cairn (process %d)", os.Getpid()), dir, "--data-dir")
	expectNote(t, server.URI())

	must(t, server.Stop())
	if exists(server.socketDir) || exists(server.folder.pidFile()) {
		t.Error("Stop left the socket or the server behind")
	}
	must(t, os.Chmod(server.folder.cluster(), 0o755)) // As a careless copy would.
	expectNote(t, start(t, dir).URI())
}

func TestFollowsItsOwner(t *testing.T) {
	if testing.Short() {
		t.Skip("runs initdb: `make test-all` runs it")
	}
	t.Parallel()
	data := &folder{path: t.TempDir()}
	first := startOwner(t, data.path)
	uri := first.line(t)
	writeNote(t, uri)

	conn := connect(t, uri)
	must(t, syscall.Kill(-first.Process.Pid, syscall.SIGINT))
	first.line(t)
	expect(t, conn, `SELECT note FROM notes, pg_sleep(0.2)`, "kept")

	must(t, first.Process.Kill())
	second := startOwner(t, data.path)
	expectNote(t, second.line(t))

	_, socketDir := data.lastServer()
	must(t, syscall.Kill(-second.Process.Pid, syscall.SIGKILL))
	eventually(t, "PostgreSQL has stopped", func() bool { return !exists(data.pidFile()) && !exists(socketDir) })
}

func TestComesBackAfterACrash(t *testing.T) {
	if testing.Short() {
		t.Skip("runs initdb: `make test-all` runs it")
	}
	t.Parallel()
	server := start(t, t.TempDir())
	writeNote(t, server.URI())
	crashed, _ := server.folder.lastServer()
	must(t, syscall.Kill(crashed, syscall.SIGKILL))
	eventually(t, "a new server answers", func() bool {
		if pid, _ := server.folder.lastServer(); pid == crashed || pid == 0 {
			return false
		}
		conn, err := pgx.Connect(t.Context(), server.URI())
		return err == nil && conn.Close(t.Context()) == nil
	})
	expectNote(t, server.URI())
}

func TestSurvivesAnInterruptedInitdbAndAStalePID(t *testing.T) {
	if testing.Short() {
		t.Skip("runs initdb: `make test-all` runs it")
	}
	t.Parallel()
	dir := t.TempDir()
	first := startOwner(t, dir)
	eventually(t, "initdb is at work", func() bool { return exists(dir, "postgres.new", "PG_VERSION") || exists(dir, "postgres") })
	must(t, first.Process.Kill())
	server := start(t, dir)
	writeNote(t, server.URI())
	content, err := os.ReadFile(server.folder.pidFile())
	must(t, err)
	must(t, server.Stop())

	// After a reboot the id in the file may belong to any process.
	bystander := server.identity.command("sleep", "60")
	must(t, bystander.Start())
	defer func() { _ = errors.Join(bystander.Process.Kill(), bystander.Wait()) }()
	_, rest, _ := strings.Cut(string(content), "\n")
	must(t, os.WriteFile(server.folder.pidFile(), fmt.Appendf(nil, "%d\n%s", bystander.Process.Pid, rest), 0o644))
	server = start(t, dir)
	expectNote(t, server.URI())

	must(t, server.Stop())
	must(t, os.WriteFile(filepath.Join(server.folder.cluster(), "postgresql.auto.conf"), []byte("no_such_setting = 1\n"), 0o600))
	expectRefusal(t, dir, "no_such_setting", "postgres.log")
}

func TestLeavesDataItCannotUse(t *testing.T) {
	t.Parallel()
	for file, want := range map[string]string{"PG_VERSION": "needs PostgreSQL 99", "notes.txt": "no readable PG_VERSION"} {
		dir := t.TempDir()
		must(t, os.Mkdir(filepath.Join(dir, "postgres"), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, "postgres", file), []byte("99\n"), 0o600))
		expectRefusal(t, dir, want, dir)
		if !exists(dir, "postgres", file) {
			t.Errorf("%s is gone", file)
		}
	}
}

func TestSaysWhatToInstall(t *testing.T) {
	bin := t.TempDir()
	t.Setenv(binVariable, bin)
	expectRefusal(t, t.TempDir(), binVariable, "initdb")
	for _, program := range []string{"postgres", "initdb"} {
		must(t, os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\necho 'postgres (PostgreSQL) 14.9'\n"), 0o755))
	}
	expectRefusal(t, t.TempDir(), "15 or newer", "found only 14", "Install it with")

	for _, tc := range []struct{ goos, release, want string }{
		{"darwin", "", "brew install postgresql@17"},
		{"linux", "ID=ubuntu\nID_LIKE=debian\nVERSION_CODENAME=noble", "sudo apt-get install postgresql"},
		{"linux", "ID=ubuntu\nVERSION_CODENAME=jammy", "conda install -c conda-forge postgresql"},
		{"linux", "ID=\"rocky\"\nID_LIKE=\"rhel fedora\"\nPLATFORM_ID=\"platform:el9\"", "sudo dnf module install postgresql:16/server"},
		{"linux", "ID=alpine", "sudo apk add postgresql"},
	} {
		if got := installCommand(tc.goos, tc.release, false); got != tc.want {
			t.Errorf("command for %q = %q, want %q", tc.release, got, tc.want)
		}
	}
}
