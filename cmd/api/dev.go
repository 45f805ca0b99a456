package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/internal/watch"
)

// devGrace replaces the usual wait for runs at shutdown. They carry on at the next start.
const devGrace = 2 * time.Second

// watchOverlap is how long a watcher outlives its replacement's start.
const watchOverlap = 2 * time.Second

type devCommand struct {
	serverFlags
	NoReload bool `help:"Do not reload on edit."`
	// These flags of langgraph dev ask for what Cairn does anyway.
	NoBrowser     bool `hidden:""`
	AllowBlocking bool `hidden:""`

	// serving is the project that was last loaded whole.
	serving *config.Project
	watched []string
	unwatch context.CancelFunc
	edits   chan string
}

func (c *devCommand) Run(signals signals) error {
	c.edits = make(chan string, 1)
	program, settings, err := c.prepare(signals.stop)
	if err != nil {
		return err
	}
	if program.Project.Getenv("BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS") == "" {
		settings.ShutdownGrace = devGrace
	}
	c.serving = program.Project
	return c.serve(signals, program, settings, "all", func(s *services, url string) {
		greet(url+program.Project.Routes.MountPrefix, program.Project, settings, c.dataDir(program.Project.Dir))
		for {
			select {
			case edited := <-c.edits:
				panics.Contain("reload the project", func() { c.reload(signals.stop, s, program.Project, edited) })
			case <-signals.stop.Done():
				return
			}
		}
	})
}

func (c *devCommand) prepare(ctx context.Context) (workers.Program, config.Settings, error) {
	project, settings, err := c.load()
	if err == nil && !c.NoReload {
		// Before the graphs are imported, so that no edit falls in between.
		err = c.watch(ctx, project)
	}
	if err != nil {
		return workers.Program{}, settings, err
	}
	program, err := c.install(ctx, project, c.dataDir(project.Dir))
	return program, settings, err
}

// watch adds the project's files to those already watched. An edit of its config may name new ones.
func (c *devCommand) watch(ctx context.Context, project *config.Project) error {
	paths := append([]string{project.Dir, project.File, project.EnvFile}, project.ImportDirs...)
	for _, graph := range project.Graphs {
		paths = append(paths, graph.File)
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" || slices.Contains(c.watched, path) })
	if len(paths) == 0 {
		return nil
	}
	paths = append(paths, c.watched...)
	watching, unwatch := context.WithCancel(ctx)
	changes, err := watch.Changes(watching, paths, []string{c.dataDir(project.Dir)})
	if err != nil {
		unwatch()
		return err
	}
	if c.unwatch != nil {
		// The old watcher may yet report an edit made since the config was read.
		time.AfterFunc(watchOverlap, c.unwatch)
	}
	c.watched, c.unwatch = paths, unwatch
	go func() {
		for edited := range changes {
			select {
			case c.edits <- edited:
			default: // A reload is due already, and will see this edit too.
			}
		}
	}()
	return nil
}

// reload leaves the last good code serving if the new does not load.
func (c *devCommand) reload(ctx context.Context, s *services, first *config.Project, edited string) {
	slog.Info("reloading", "edited", edited)
	s.workers.SourceChanged()
	program, _, err := c.prepare(ctx)
	if err == nil {
		err = c.apply(ctx, s, program)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		slog.Error("the edit did not load, so the code from before it still serves")
		fmt.Fprintln(os.Stderr, err)
	case !reflect.DeepEqual(serverSide(first), serverSide(program.Project)):
		slog.Warn("reloaded the graphs; the server's own settings changed too, and take effect when you restart cairn dev")
	default:
		slog.Info("reloaded")
	}
}

// apply replaces the graphs, auth handlers, app, checkpointer and default assistants, or none of them.
func (c *devCommand) apply(ctx context.Context, s *services, program workers.Program) error {
	published := false
	err := s.gate.replace(ctx, s.workers, program, func() error {
		published = true
		if err := s.publish(ctx, program.Project); err != nil {
			return err
		}
		// Last, because the app's lifespan may use a graph that the edit added.
		return s.gate.startApp(ctx, program.Project)
	})
	if err == nil {
		c.serving = program.Project
	} else if published {
		err = errors.Join(err, s.publish(ctx, c.serving))
	}
	return err
}

// serverSide is what a reload cannot change.
func serverSide(project *config.Project) []any {
	settings, _ := project.Settings()
	return []any{
		settings, project.Store, project.Checkpointer, project.ThreadTTL, project.Webhooks, project.DisableWebhooks, project.CORS, project.Routes,
		project.LoggedHeaders, project.Auth.Path != nil, project.Auth.Cache, project.Auth.OpenAPI, project.App.Code != nil, project.App.Authenticated,
	}
}

func greet(url string, project *config.Project, settings config.Settings, dataDir string) {
	ids := make([]string, len(project.Graphs))
	for i, graph := range project.Graphs {
		ids[i] = graph.ID
	}
	data := "a private PostgreSQL in " + dataDir
	if settings.DatabaseURI != "" {
		data = "the PostgreSQL that the environment names"
	}
	request := fmt.Sprintf(`{"assistant_id": %s, "input": {"messages": [{"role": "user", "content": "Hello"}]}}`, jsonx.Encode(ids[0]))
	credentials := ""
	if settings.Auth.Builtin() || project.Auth.Path != nil {
		credentials = ` -H "Authorization: Bearer $TOKEN"`
	}
	fmt.Printf(`
Cairn is serving %s

  API      %s
  Console  %[2]s/console
  Docs     %[2]s/docs
  Studio   https://smith.langchain.com/studio/?baseUrl=%[2]s
  Data     %s

Try it:

  curl -s %[2]s/runs/wait -H 'Content-Type: application/json'%[5]s \
    -d '%[4]s'

`, strings.Join(ids, ", "), url, data, strings.ReplaceAll(request, "'", `'\''`), credentials)
}
