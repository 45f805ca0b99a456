package cairn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/internal/watch"
)

// watchOverlap is how long a watcher goes on after its replacement has started.
const watchOverlap = 2 * time.Second

// uiSourceName matches the files that components import, and whose edits do not reload the graphs.
var uiSourceName = regexp.MustCompile(`^[^.].*\.(css|jsx|json)$`)

// reloader loads an App's project again when its files change.
type reloader struct {
	app *App
	// serving is the last project that loaded completely.
	serving *config.Project
	watched []string
	unwatch context.CancelFunc
	edits   chan string
	// uiProject is the last project whose configuration loaded. uiEdits is nil until one has had components.
	uiProject *project.Project
	uiEdits   <-chan string

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newReloader(app *App) *reloader {
	ctx, cancel := context.WithCancel(context.Background())
	return &reloader{app: app, edits: make(chan string, 1), ctx: ctx, cancel: cancel}
}

// start reloads on each edit, including one made since watch was first called.
func (r *reloader) start() {
	r.serving, r.uiProject = r.app.project.Project, r.app.project
	r.running.Go(func() {
		for {
			select {
			case edited := <-r.edits:
				panics.Contain("reload the project", func() { r.reload(r.ctx, edited) })
			case _, watching := <-r.uiEdits:
				if watching {
					r.app.buildUI(r.uiProject)
				}
			case <-r.ctx.Done():
				return
			}
		}
	})
}

// stop ends the watching, and waits until no reload is under way.
func (r *reloader) stop() {
	r.cancel()
	r.running.Wait()
}

// watch adds the project's files to those already watched, since an edit of its config may name new ones.
func (r *reloader) watch(p *project.Project) (err error) {
	if r.uiEdits == nil && len(p.UI.Entries) > 0 {
		if r.uiEdits, err = watch.ChangesOf(r.ctx, uiSourceName, []string{p.Dir}, []string{p.DataDir}); err != nil {
			return err
		}
	}
	paths := append([]string{p.Dir, p.File, p.EnvFile}, p.ImportDirs...)
	for _, graph := range p.Graphs {
		paths = append(paths, graph.File)
		if graph.Upgrades != nil {
			for _, function := range graph.Upgrades.State {
				paths = append(paths, function.File)
			}
		}
	}
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == "" || slices.Contains(r.watched, path) })
	if len(paths) == 0 {
		return nil
	}
	paths = append(paths, r.watched...)
	watching, unwatch := context.WithCancel(r.ctx)
	changes, err := watch.Changes(watching, paths, []string{p.DataDir})
	if err != nil {
		unwatch()
		return err
	}
	if r.unwatch != nil {
		// The old watcher may still report an edit that was made after the config was read.
		time.AfterFunc(watchOverlap, r.unwatch)
	}
	r.watched, r.unwatch = paths, unwatch
	go func() {
		for edited := range changes {
			select {
			case r.edits <- edited:
			default: // A reload is due already, and will see this edit too.
			}
		}
	}()
	return nil
}

// reload leaves the last good code serving if the new code does not load.
func (r *reloader) reload(ctx context.Context, edited string) {
	slog.Info("reloading", "edited", edited)
	r.app.workers.Graphs.SourceChanged()
	p, program, err := r.app.loadProject(ctx)
	if err == nil {
		r.uiProject = p
		r.app.buildUI(p)
		err = r.apply(ctx, program)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		slog.Error("the edit did not load, so the code from before it still serves")
		fmt.Fprintln(os.Stderr, err)
	case !reflect.DeepEqual(fixedSettings(r.app.project.Project), fixedSettings(p.Project)):
		slog.Warn("reloaded the graphs; the server's own settings changed too, and take effect when you restart cairn dev")
	default:
		slog.Info("reloaded")
	}
}

// apply replaces the graphs, auth handlers, custom routes, checkpointer and default assistants, or none of them.
func (r *reloader) apply(ctx context.Context, program workers.Program) error {
	s, published := r.app.services, false
	err := s.Workers.Replace(ctx, program, func() error {
		published = true
		if err := s.PublishGraphs(ctx, program.Project); err != nil {
			return err
		}
		// This comes last, because the app's lifespan may use a graph that the edit added.
		return s.Workers.StartApp(ctx, program.Project, s.LocalOnly)
	})
	if err == nil {
		r.serving = program.Project
	} else if published {
		err = errors.Join(err, s.PublishGraphs(ctx, r.serving))
	}
	return err
}

// fixedSettings lists what a reload cannot change.
func fixedSettings(p *config.Project) []any {
	settings, _ := p.Settings() // They were valid when the project was loaded.
	return []any{
		settings, p.Store, p.Checkpointer, p.ThreadTTL, p.Webhooks, p.DisableWebhooks, p.CORS, p.Routes,
		p.LoggedHeaders, p.Auth.Path != nil, p.Auth.Cache, p.Auth.OpenAPI, p.App.Code != nil, p.App.Authenticated, p.App.AuthFirst, p.App.OwnRoutesOnly,
		p.App.Code != nil && len(p.UI.Entries) > 0,
	}
}
