// Package localpg runs a private PostgreSQL in Cairn's data folder, from the
// binaries that are installed. Only its owner can reach it, it lives as long
// as Cairn does, and it never deletes data.
package localpg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	superuser = "cairn"
	// The port only names the socket: nothing listens on the network.
	port         = "5432"
	socketName   = ".s.PGSQL." + port
	socketPrefix = "cairn-pg-"

	pollInterval    = 20 * time.Millisecond
	maxRestartDelay = 10 * time.Second
)

var errStopped = errors.New("something else told it to stop")

// Server is a running PostgreSQL.
type Server struct {
	folder    *folder
	install   install
	identity  identity
	socketDir string
	stop      func() error
}

// Start returns once PostgreSQL accepts connections. ctx bounds only the
// start: after that the server runs until Stop, or until this process dies.
func Start(ctx context.Context, dataDir string) (*Server, error) {
	folder, err := openFolder(ctx, dataDir)
	if err != nil {
		return nil, err
	}
	s := &Server{folder: folder}
	postgres, err := s.firstLaunch(ctx)
	if err != nil {
		return nil, errors.Join(err, s.release())
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan error, 1)
	go func() { ended <- s.supervise(ctx, postgres) }()
	s.stop = sync.OnceValue(func() error {
		cancel()
		return errors.Join(<-ended, s.release())
	})
	return s, nil
}

// URI connects to the server. It stays the same when the server is restarted after a crash.
func (s *Server) URI() string {
	query := url.Values{"host": {s.socketDir}, "port": {port}, "sslmode": {"disable"}}
	return "postgres://" + superuser + "@/postgres?" + query.Encode()
}

// Stop shuts PostgreSQL down and frees the data folder. It may be called more than once.
func (s *Server) Stop() error { return s.stop() }

func (s *Server) release() error {
	return errors.Join(os.RemoveAll(s.socketDir), s.folder.close())
}

func (s *Server) firstLaunch(ctx context.Context) (*process, error) {
	major, err := s.folder.dataVersion()
	if err != nil {
		return nil, err
	}
	installs, err := suitableInstalls(ctx, major, s.folder.cluster())
	if err != nil {
		return nil, err
	}
	if s.install, s.identity, err = chooseIdentity(installs, s.folder.cluster()); err != nil {
		return nil, err
	}
	if err := s.makeSocketDir(); err != nil {
		return nil, err
	}
	if major == 0 {
		if err := s.createCluster(ctx); err != nil {
			return nil, err
		}
	}
	return s.launch(ctx)
}

// makeSocketDir makes a folder for the socket outside the data folder, whose path may be too long
// for a socket's name. The folder's mode is what keeps other users out.
func (s *Server) makeSocketDir() (err error) {
	if s.socketDir, err = os.MkdirTemp("/tmp", socketPrefix); err != nil {
		s.socketDir, err = os.MkdirTemp("", socketPrefix)
	}
	if err != nil {
		return fmt.Errorf("make a folder for PostgreSQL's socket: %w", err)
	}
	return s.identity.takeOwnership(s.socketDir)
}

// createCluster runs initdb in a temporary folder and then renames it, so that an interrupted
// initdb leaves nothing that looks like data.
func (s *Server) createCluster(ctx context.Context) error {
	draft := s.folder.cluster() + ".new"
	var err error
	// Sorting is bytewise, which no update of the system's libraries can change
	// under an index. Case folding wants a Unicode locale, if there is one.
	for _, ctype := range []string{"C.UTF-8", "en_US.UTF-8", "C"} {
		if err = s.initdb(ctx, draft, ctype); err == nil || !strings.Contains(err.Error(), "invalid locale") {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("create a database in %s: %w", s.folder.path, err)
	}
	return s.folder.adopt(draft)
}

func (s *Server) initdb(ctx context.Context, draft, ctype string) error {
	inUse, err := s.folder.awaitIdle(ctx)
	if err != nil {
		return err
	}
	defer inUse.Close()
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	}
	initdb, err := s.spawn(inUse, draft, "initdb", "--username="+superuser, "--auth=trust",
		"--encoding=UTF8", "--locale=C", "--lc-ctype="+ctype, "--data-checksums")
	if err != nil {
		return err
	}
	select {
	case <-initdb.exited:
		return initdb.err
	case <-ctx.Done():
		_ = initdb.stop() // The error only says that it was interrupted.
		return ctx.Err()
	}
}

func (s *Server) launch(ctx context.Context) (*process, error) {
	inUse, err := s.folder.awaitIdle(ctx)
	if err != nil {
		return nil, err
	}
	defer inUse.Close()
	// These lock files can only be left over from dead processes. But PostgreSQL trusts them for as
	// long as the id in them belongs to any process, even a zombie.
	s.folder.clearStalePID()
	_ = os.Remove(filepath.Join(s.socketDir, socketName+".lock"))

	postgres, err := s.spawn(inUse, s.folder.cluster(), "postgres",
		"--listen_addresses=", "--port="+port, "--unix_socket_directories="+s.socketDir, "--unix_socket_permissions=0700",
		"--fsync=on", "--max_connections=200", "--log_checkpoints=off")
	if err == nil {
		if err = s.awaitReady(ctx, postgres); err != nil {
			_ = postgres.stop() // err already has the cause.
		}
	}
	if err != nil {
		return nil, fmt.Errorf("start PostgreSQL in %s: %w", s.folder.cluster(), err)
	}
	return postgres, nil
}

// awaitReady waits until PostgreSQL accepts connections. It has no timeout of its own, because
// crash recovery can take any time.
func (s *Server) awaitReady(ctx context.Context, postgres *process) error {
	const startingUp = "57P03"
	target, err := pgconn.ParseConfig(s.URI())
	if err != nil {
		return err
	}
	for {
		conn, err := pgconn.ConnectConfig(ctx, target)
		if err == nil {
			return conn.Close(ctx)
		}
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code != startingUp {
			return err
		}
		select {
		case <-postgres.exited:
			return cmp.Or(postgres.err, errStopped)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

// supervise keeps PostgreSQL running until ctx ends, and then stops it.
func (s *Server) supervise(ctx context.Context, postgres *process) error {
	for {
		select {
		case <-ctx.Done():
			return postgres.stop()
		case <-postgres.exited:
		}
		err := cmp.Or(postgres.err, errStopped)
		for pause := 5 * pollInterval; err != nil; pause = min(2*pause, maxRestartDelay) {
			slog.Warn("the private PostgreSQL is down; starting it again", "error", err)
			select {
			case <-ctx.Done():
				return nil
			case <-time.After(pause):
			}
			postgres, err = s.launch(ctx)
		}
	}
}

// Running returns the URI of the PostgreSQL that another Cairn runs in the data folder, or "" if none does.
func Running(dataDir string) string {
	if _, socketDir := (&folder{path: dataDir}).lastServer(); acceptsConnections(socketDir) {
		return (&Server{socketDir: socketDir}).URI()
	}
	return ""
}
