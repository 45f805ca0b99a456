// Command cairn serves a LangGraph project as an Agent Server, and looks after its data.
// This package has only the flags and the printing; the server is package cairn.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/alecthomas/kong"

	"github.com/cairn-server/cairn"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/internal/starter"
)

type commands struct {
	Dev       devCommand       `cmd:"" help:"Serve a project, preparing its environment and reloading on edit."`
	Serve     serveCommand     `cmd:"" help:"Serve a project."`
	Init      initCommand      `cmd:"" help:"Start a new project."`
	Doctor    doctorCommand    `cmd:"" help:"Check the configuration, interpreters, graphs and databases, and say how to mend what fails. It looks at no thread."`
	Check     checkCommand     `cmd:"" help:"Before a deploy, find the threads, assistants, crons and runs that this code would break. It writes nothing. The exit status is 2 if there are any."`
	Health    healthCommand    `cmd:"" help:"Ask a running server whether it is ready."`
	Releases  releasesCommand  `cmd:"" help:"Show the releases that are deployed, and choose which gets new work."`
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
	_, err := fmt.Printf("cairn %s (%s, %s/%s)\n", cairn.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

type initCommand struct {
	Dir      string `arg:"" optional:"" default:"." help:"The project's folder, which is made if need be."`
	Language string `help:"The graph's language: python or typescript." enum:"python,typescript" default:"python"`
}

func (c *initCommand) Run() error {
	written, kept, err := starter.Write(c.Dir, c.Language)
	if err != nil {
		return err
	}
	fmt.Printf("Wrote %s\n", strings.Join(written, ", "))
	if len(kept) > 0 {
		fmt.Printf("Left as they were: %s\n", strings.Join(kept, ", "))
	}
	where := "here"
	if filepath.Clean(c.Dir) != "." {
		where = "in " + c.Dir
	}
	_, err = fmt.Printf("\nTo serve it, run `cairn dev` %s.\n", where)
	return err
}

type tokenCommand struct {
	Config    string        `help:"The project's langgraph.json, whose env may hold CAIRN_JWT_SECRET." default:"langgraph.json" placeholder:"PATH"`
	Subject   string        `help:"Whom the token stands for." default:"me"`
	Admin     bool          `help:"Let it see and change everything."`
	ExpiresIn time.Duration `help:"How long it holds, as in 15m or 24h." default:"1h"`
}

func (c *tokenCommand) Run() error {
	if c.ExpiresIn <= 0 || c.Subject == "" {
		return errors.New("--expires-in must be above zero, and --subject cannot be empty")
	}
	settings, err := config.ReadSettings(os.Getenv)
	if _, absent := os.Stat(c.Config); absent == nil || c.Config != "langgraph.json" {
		var p *project.Project
		if p, err = (projectFlags{Config: c.Config}).load(); err == nil {
			settings = p.Settings
		}
	}
	if err != nil {
		return err
	}
	token, err := auth.MintToken(settings.Auth.JWT, c.Subject, c.Admin, c.ExpiresIn)
	if err == nil {
		_, err = fmt.Println(token)
	}
	return err
}

func main() {
	process.HideSecrets()
	if len(os.Args) == 1 {
		os.Args = append(os.Args, "--help")
	} else if os.Args[1] == "--version" {
		os.Args[1] = "version"
	}
	parsed := kong.Parse(&commands{}, kong.Name("cairn"), kong.Description("An open Agent Server for LangGraph projects."), kong.ShortUsageOnError())
	if err := parsed.Run(process.WatchSignals()); err != nil {
		fmt.Fprintln(os.Stderr, "cairn:", err)
		os.Exit(1)
	}
}
