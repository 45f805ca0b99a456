package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
)

type addressFlags struct {
	Host string `help:"Address to listen on." default:"127.0.0.1" env:"LANGGRAPH_SERVER_HOST"`
	Port uint16 `help:"Port to listen on; 0 picks a free one." default:"8123" env:"LANGGRAPH_SERVER_PORT,PORT"`
}

func (f addressFlags) address() string { return net.JoinHostPort(f.Host, strconv.Itoa(int(f.Port))) }

// serverFlags are those of both serve and dev.
type serverFlags struct {
	projectFlags
	addressFlags
	runtimeFlags
}

type serveCommand struct {
	serverFlags
	Role string `help:"What this replica does: all, api (requests only) or worker (runs only)." enum:"all,api,worker" default:"all" env:"CAIRN_ROLE"`
}

func (c *serveCommand) Run(signals signals) error {
	project, settings, err := c.load()
	if err != nil {
		return err
	}
	program, err := c.find(project, c.dataDir(project.Dir))
	if err != nil {
		return err
	}
	return c.serve(signals, program, settings, c.Role, func(_ *services, url string) {
		slog.Info("serving", "url", url, "role", c.Role, "graphs", len(project.Graphs), "version", version)
	})
}

// serve runs a replica until it is signalled to stop. It calls ready, which may run until then, once requests are taken.
func (f serverFlags) serve(signals signals, program workers.Program, settings config.Settings, role string, ready func(s *services, url string)) error {
	ctx := signals.stop
	// First, so that a port in use is reported before anything slow.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.address())
	if err != nil {
		return fmt.Errorf("%w; choose another with --host and --port", err)
	}
	defer func() { _ = listener.Close() }()
	entry, err := openGate(ctx, listener.Addr(), program.Project, settings)
	if err != nil {
		return err
	}
	defer entry.close()

	stopTracing, err := startTracing(ctx, program.Project, settings)
	if err != nil {
		return err
	}
	defer stopTracing()
	pool := newPool(settings)
	defer pool.Close()
	loaded := make(chan error, 1)
	go func() { loaded <- entry.load(ctx, pool, program) }()
	opened, err := openDatabase(ctx, settings, f.dataDir(program.Project.Dir), true)
	if err == nil {
		defer opened.close()
	}
	if err := errors.Join(err, <-loaded); err != nil {
		return err
	}
	s, err := entry.wire(ctx, program.Project, settings, role, opened.DB, pool)
	if err != nil {
		return err
	}
	if err := s.publish(ctx, program.Project); err != nil {
		return err
	}
	entry.serve(s.api)
	defer s.start()()
	defer entry.stopApp(pool)
	if err := entry.startApp(ctx, program.Project); err != nil {
		return err
	}

	server := &http.Server{
		Handler: s.api, ReadHeaderTimeout: settings.Limits.ClientTimeout, IdleTimeout: 10 * time.Minute,
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelError),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	ready(s, urlOf(listener))
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	s.shutDown(signals.hurry, server, settings.ShutdownGrace)
	return err
}

// urlOf is where a client on this machine reaches the listener.
func urlOf(listener net.Listener) string {
	if address, ok := listener.Addr().(*net.TCPAddr); ok && address.IP.IsUnspecified() {
		return "http://127.0.0.1:" + strconv.Itoa(address.Port)
	}
	return "http://" + listener.Addr().String()
}

// shutDown serves on while runs drain, so that their clients can follow and cancel them.
func (s *services) shutDown(hurry context.Context, server *http.Server, grace time.Duration) {
	slog.Info("shutting down")
	draining, cancel := context.WithTimeout(hurry, grace)
	defer cancel()
	s.runner.Drain(draining)

	finishing, cancel := context.WithTimeout(context.WithoutCancel(hurry), 2*time.Second)
	defer cancel()
	_ = server.Shutdown(finishing)
	// What is left are streams. Cut off, their SDKs reconnect; ended cleanly, they would take the run for finished.
	s.api.Closing()
	_ = server.Close()
}
