// Package doctor checks a project by going through what a server does as it starts.
// It serves nothing, takes no run and upgrades no schema.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/internal/tracing"
	"github.com/cairn-server/cairn/internal/uibundle"
)

// checkTimeout bounds a check that could wait for ever, such as an import that blocks.
const checkTimeout = 2 * time.Minute

// Options are the flags that the server would be started with.
type Options struct {
	Config, DataDir, Address, Version string
	Runtimes                          project.Runtimes
}

type doctor struct {
	options  Options
	project  *project.Project
	failures int
}

// Run prints the outcome of each check as it comes, and returns an error if any failed.
func Run(ctx context.Context, options Options) error {
	d := &doctor{options: options}
	if !d.checkConfig() {
		return d.verdict()
	}
	d.checkAddress(ctx)
	d.checkTracing(ctx)
	processes := d.checkAuth(ctx)
	if processes == nil {
		processes = d.project.NewWorkers()
	}
	defer processes.Close()
	loaded := d.checkGraphs(ctx, processes)
	d.checkUI(ctx)
	d.checkData(ctx, processes, loaded)
	return d.verdict()
}

func withCheckTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, checkTimeout, errors.New("it did not finish within "+checkTimeout.String()))
}

func (d *doctor) checkConfig() bool {
	var err error
	d.project, err = project.Load(d.options.Config, d.options.DataDir)
	if d.failed("config", err, "correct each line above; the other checks need that first") {
		return false
	}
	quiet := d.project.Settings
	if quiet.LogLevel == slog.LevelInfo {
		quiet.LogLevel = slog.LevelWarn
	}
	process.SetUpLogging(quiet)
	d.ok("config", "%s", d.project.File)
	for _, warning := range d.project.Warnings {
		d.warn("config", "%s", warning)
	}
	return true
}

func (d *doctor) checkAddress(ctx context.Context) {
	address := d.options.Address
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
func (d *doctor) checkAuth(ctx context.Context) *project.Workers {
	address, err := net.ResolveTCPAddr("tcp", d.options.Address)
	if err != nil {
		return nil // checkAddress has said so
	}
	localOnly, err := d.project.CheckAccess(address)
	if d.failed("auth", err, "") {
		return nil
	}
	processes, err := d.project.NewServerWorkers(ctx)
	if d.failed("auth", err, "") {
		return nil
	}
	guard, err := processes.NewGuard(ctx, func(string) bool { return false })
	if url := d.project.Settings.Auth.JWT.JWKSURL; url != "" && err == nil {
		err = auth.CheckKeySet(ctx, url)
	}
	switch {
	case d.failed("auth", err, "correct the CAIRN_JWT_ variables"):
	case localOnly:
		d.ok("auth", "none, and only this machine can connect")
	case guard == nil:
		d.warn("auth", "none: whoever reaches %s can read and change everything", d.options.Address)
	case d.project.Auth.Path != nil:
		d.ok("auth", "the project's own handlers, which load with its graphs")
	default:
		d.ok("auth", "built in")
	}
	return processes
}

func (d *doctor) checkTracing(ctx context.Context) {
	stop, err := d.project.StartTracing(ctx, d.options.Version)
	if d.failed("traces", err, "") {
		return
	}
	defer stop()
	if tracing.Enabled() && !d.failed("traces", tracing.Probe(ctx), "check OTEL_EXPORTER_OTLP_ENDPOINT and _HEADERS; port 4317 usually needs OTEL_EXPORTER_OTLP_PROTOCOL=grpc") {
		d.ok("traces", "the collector takes exports")
	}
}

func (d *doctor) checkGraphs(ctx context.Context, processes *project.Workers) bool {
	program, err := d.project.FindProgram(ctx, d.options.Runtimes)
	if d.failed("interpreter", err, "") {
		return false
	}
	d.ok("interpreter", "%s", strings.Join(strings.Fields(program.Python+" "+program.Node), " "))
	ctx, cancel := withCheckTimeout(ctx)
	defer cancel()
	err = processes.Load(ctx, program)
	if d.failed("graphs", err, "correct the code or its path in langgraph.json, or install what it imports") {
		return false
	}
	for _, graph := range d.project.Graphs {
		d.ok("graph", "%s loads, on LangGraph %s", graph.ID, processes.Graphs.LoadedFor(graph.ID).Library)
	}
	return true
}

func (d *doctor) checkUI(ctx context.Context) {
	bundler := uibundle.Bundler{Node: d.options.Runtimes.Node, DataDir: d.project.DataDir}
	for _, entry := range d.project.UI.Entries {
		if _, err := bundler.Build(ctx, d.project.Project, entry); !d.failed("ui", err, "") {
			d.ok("ui", "the components of %s build", entry.Namespace)
		}
	}
}

func (d *doctor) print(verdict, check, text string) {
	const indent = "\n                    "
	fmt.Printf("%-5s %-13s %s\n", verdict, check, strings.ReplaceAll(strings.TrimSpace(text), "\n", indent))
}

func (d *doctor) ok(check, format string, args ...any) {
	d.print("ok", check, fmt.Sprintf(format, args...))
}

func (d *doctor) warn(check, format string, args ...any) {
	d.print("warn", check, fmt.Sprintf(format, args...))
}

// failed reports err, unless it is nil. advice is empty if the error says what to do.
func (d *doctor) failed(check string, err error, advice string) bool {
	if err == nil {
		return false
	}
	d.failures++
	if advice != "" {
		advice = "\nTo mend it: " + advice
	}
	d.print("FAIL", check, err.Error()+advice)
	return true
}

func (d *doctor) verdict() error {
	if d.failures > 0 {
		return fmt.Errorf("checks that failed: %d", d.failures)
	}
	fmt.Println("\nNo check failed. No thread was looked at: `cairn check` finds those that this code would break.")
	return nil
}
