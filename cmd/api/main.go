// Command cairn serves a LangGraph project as an Agent Server.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/lmittmann/tint"

	"github.com/cairn-server/cairn/internal/config"
)

// version is set by the build.
var version = "dev"

type commands struct {
	Dev       devCommand       `cmd:"" help:"Serve a project, preparing its environment and reloading on edit."`
	Serve     serveCommand     `cmd:"" help:"Serve a project."`
	Init      initCommand      `cmd:"" help:"Start a new project."`
	Doctor    doctorCommand    `cmd:"" help:"Check the configuration, interpreters, graphs and databases, and say how to mend what fails."`
	Health    healthCommand    `cmd:"" help:"Ask a running server whether it is ready."`
	Migrate   migrateCommand   `cmd:"" help:"Bring the database's schema up to date. Serving does this too."`
	Prune     pruneCommand     `cmd:"" help:"Delete threads, or their older checkpoints, by age and metadata."`
	Verify    verifyCommand    `cmd:"" help:"Check threads' stored state. The exit status is 2 if any is damaged."`
	Reindex   reindexCommand   `cmd:"" help:"Embed the Store's items again, after store.index has changed."`
	Export    exportCommand    `cmd:"" help:"Write threads, assistants, crons and the Store to an archive."`
	Import    importCommand    `cmd:"" help:"Add what an archive, a LangGraph database or another Agent Server holds. Import only what you trust."`
	Reencrypt reencryptCommand `cmd:"" help:"Encrypt all stored data with LANGGRAPH_AES_KEY, and retire older keys."`
	Token     tokenCommand     `cmd:"" help:"Print a token signed with CAIRN_JWT_SECRET, for trying auth."`

	MoveItems          moveItemsCommand          `cmd:"" help:"Move the Store's items to other namespaces, such as their users' own."`
	MigrateCheckpoints migrateCheckpointsCommand `cmd:"" help:"Move the checkpoints between PostgreSQL and MongoDB."`

	Version versionCommand `cmd:"" help:"Print the version."`
}

type versionCommand struct{}

func (versionCommand) Run() error {
	_, err := fmt.Printf("cairn %s (%s, %s/%s)\n", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

// signals has a context for the first SIGINT or SIGTERM, which asks to stop, and one for the second, which asks to hurry.
type signals struct {
	stop, hurry context.Context //nolint:containedctx // they are the signals
}

func watchSignals() signals {
	stop, stopNow := context.WithCancel(context.Background())
	hurry, hurryNow := context.WithCancel(context.Background())
	received := make(chan os.Signal, 2)
	signal.Notify(received, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-received
		stopNow()
		<-received
		hurryNow()
		signal.Stop(received)
	}()
	return signals{stop, hurry}
}

func setUpLogging(settings config.Settings) {
	if settings.LogJSON {
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: settings.LogLevel})))
		return
	}
	info, err := os.Stderr.Stat()
	terminal := err == nil && info.Mode()&os.ModeCharDevice != 0
	text := tint.NewTextHandler(os.Stderr, &tint.Options{Level: settings.LogLevel, TimeFormat: time.DateTime, NoColor: !terminal})
	slog.SetDefault(slog.New(rawTracebacks{text, os.Stderr, new(sync.Mutex)}))
}

func main() {
	if err := hideSecrets(); err != nil {
		fmt.Fprintln(os.Stderr, "cairn: other processes of this user may be able to read the server's secrets:", err)
	}
	if len(os.Args) == 1 {
		os.Args = append(os.Args, "--help")
	} else if os.Args[1] == "--version" {
		os.Args[1] = "version"
	}
	parsed := kong.Parse(&commands{}, kong.Name("cairn"), kong.Description("An open Agent Server for LangGraph projects."), kong.ShortUsageOnError())
	if err := parsed.Run(watchSignals()); err != nil {
		fmt.Fprintln(os.Stderr, "cairn:", err)
		os.Exit(1)
	}
}
