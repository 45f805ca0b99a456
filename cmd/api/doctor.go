package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/tracing"
)

// doctorPatience bounds a check that could wait for ever, such as an import that blocks.
const doctorPatience = 2 * time.Minute

type doctorCommand struct {
	serverFlags
}

// doctor goes through what serve does, but serves nothing, takes no run and upgrades no schema.
type doctor struct {
	findings
	serverFlags
	project  *config.Project
	settings config.Settings
}

func (c *doctorCommand) Run(signals signals) error {
	ctx, d := signals.stop, &doctor{serverFlags: c.serverFlags}
	if !d.checkConfig() {
		return d.verdict()
	}
	d.checkAddress(ctx)
	d.checkTracing(ctx)
	entry := d.checkAuth(ctx)
	if entry != nil {
		defer entry.close()
	}
	pool := newPool(d.settings)
	defer pool.Close()
	loaded := d.checkGraphs(ctx, entry, pool)
	d.checkData(ctx, pool, loaded)
	return d.verdict()
}

func patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, doctorPatience, errors.New("it did not finish within "+doctorPatience.String()))
}

func (d *doctor) checkConfig() bool {
	var err error
	if d.project, err = config.Load(d.Config); err == nil {
		d.settings, err = d.project.Settings()
	}
	if d.failed("config", err, "correct each line above; the other checks need that first") {
		return false
	}
	quiet := d.settings
	if quiet.LogLevel == slog.LevelInfo {
		quiet.LogLevel = slog.LevelWarn
	}
	setUpLogging(quiet)
	d.ok("config", "%s", d.project.File)
	for _, warning := range d.project.Warnings {
		d.warn("config", "%s", warning)
	}
	return true
}

func (d *doctor) checkAddress(ctx context.Context) {
	address := d.address()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		d.warn("address", "%s is in use; unless that is by this server, choose another with --port", address)
	case !d.failed("address", err, "choose another with --host and --port"):
		_ = listener.Close()
		d.ok("address", "%s is free", address)
	}
}

// checkAuth returns nil if the server would refuse to start.
func (d *doctor) checkAuth(ctx context.Context) *gate {
	address, err := net.ResolveTCPAddr("tcp", d.address())
	if err != nil {
		return nil // checkAddress has said so
	}
	entry, err := openGate(ctx, address, d.project, d.settings)
	if d.failed("auth", err, "") {
		return nil
	}
	guard, err := entry.guard(ctx, d.settings.Auth, func(string) bool { return false })
	if url := d.settings.Auth.JWT.JWKSURL; url != "" && err == nil {
		err = auth.CheckKeySet(ctx, url)
	}
	switch {
	case d.failed("auth", err, "correct the CAIRN_JWT_ variables"):
	case entry.localOnly:
		d.ok("auth", "none, and only this machine can connect")
	case guard == nil:
		d.warn("auth", "none: whoever reaches %s can read and change everything", d.address())
	case entry.custom != nil:
		d.ok("auth", "the project's own handlers, which load with its graphs")
	default:
		d.ok("auth", "built in")
	}
	return entry
}

func (d *doctor) checkTracing(ctx context.Context) {
	stop, err := startTracing(ctx, d.project, d.settings)
	if d.failed("traces", err, "") {
		return
	}
	defer stop()
	if tracing.Enabled() && !d.failed("traces", tracing.Probe(ctx), "check OTEL_EXPORTER_OTLP_ENDPOINT and _HEADERS; port 4317 usually needs OTEL_EXPORTER_OTLP_PROTOCOL=grpc") {
		d.ok("traces", "the collector takes exports")
	}
}

func (d *doctor) checkGraphs(ctx context.Context, entry *gate, pool *workers.Pool) bool {
	program, err := d.find(d.project, d.dataDir(d.project.Dir))
	if d.failed("interpreter", err, "") {
		return false
	}
	d.ok("interpreter", "%s", strings.Join(strings.Fields(program.Python+" "+program.Node), " "))
	ctx, cancel := patiently(ctx)
	defer cancel()
	if entry != nil {
		err = entry.load(ctx, pool, program)
	} else {
		_, err = pool.Load(ctx, program)
	}
	if d.failed("graphs", err, "correct the code or its path in langgraph.json, or install what it imports") {
		return false
	}
	for _, graph := range d.project.Graphs {
		d.ok("graph", "%s loads, on LangGraph %s", graph.ID, pool.LoadedFor(graph.ID).Library)
	}
	return true
}
