package workers

import (
	"log/slog"
	"regexp"
	"time"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// lifespanGrace is how long the app's background tasks and the end of its lifespan may take.
const lifespanGrace = 10 * time.Second

// App is what a worker found in http.app.
type App struct {
	Routes []AppRoute `json:"routes"`
	// Middleware has the paths that middleware is registered for, such as "/*".
	Middleware []string `json:"middleware"`
	// ASGI is false for Hono, which chooses a route before it runs middleware, and has neither WebSockets nor an OpenAPI document.
	ASGI bool `json:"asgi"`
	// Lifespan says that the worker has something to do before it ends.
	Lifespan bool `json:"lifespan"`
}

// AppRoute is one of the app's routes, or an app that is mounted in it.
type AppRoute struct {
	// Path is as the project wrote it.
	Path    string      `json:"path"`
	Pattern pathPattern `json:"pattern"`
	// Methods is empty for all. A WebSocket's is WEBSOCKET.
	Methods []string `json:"methods"`
}

// pathPattern matches nothing if Go's regexp cannot compile it. Its route still works, but cannot replace a built-in one.
type pathPattern struct{ compiled *regexp.Regexp }

func (p *pathPattern) UnmarshalText(text []byte) error {
	p.compiled, _ = regexp.Compile(string(text))
	return nil
}

// Matches takes a path without the mount prefix.
func (r AppRoute) Matches(path string) bool {
	return r.Pattern.compiled != nil && r.Pattern.compiled.MatchString(path)
}

// Params returns the parameters in a path that the route matches.
func (r AppRoute) Params(path string) map[string]string {
	params := map[string]string{}
	if r.Matches(path) {
		values := r.Pattern.compiled.FindStringSubmatch(path)
		for i, name := range r.Pattern.compiled.SubexpNames() {
			if name != "" {
				params[name] = values[i]
			}
		}
	}
	return params
}

// CustomRoutes is the part of the program that http.app names, for a pool of its own.
func (p Program) CustomRoutes() Program {
	p.Project, p.servesApp = withoutGraphs(p.Project), true
	return p
}

// withoutGraphs is what a process that runs one other part of the project needs. It reaches the Store through the server.
func withoutGraphs(whole *config.Project) *config.Project {
	part := &config.Project{File: whole.File, Dir: whole.Dir, ImportDirs: whole.ImportDirs, Env: whole.Env, Serde: whole.Serde, App: whole.App}
	part.Store.TTL = whole.Store.TTL
	return part
}

// app returns the part of http.app that a worker loads. Python's graph and auth workers load it too, because they may use what its lifespan sets up.
func (p Program) app(language config.Language) *config.Code {
	code := p.Project.App.Code
	if code != nil && (p.servesApp || language == config.Python && code.Language() == language && p.saver == nil) {
		return code
	}
	return nil
}

func (w *worker) endLifespan() {
	_, inbox := w.begin(opStopApp, jsonx.Encode(map[string]float64{"tasks_seconds": lifespanGrace.Seconds() / 2}))
	for overdue := time.After(lifespanGrace); ; {
		select {
		case <-w.ended:
			return
		case <-overdue:
			slog.Warn("the lifespan of http.app did not end in time", "worker", w.pid(), "seconds", lifespanGrace.Seconds())
			return
		case <-inbox.filled:
		}
		for _, f := range inbox.take() {
			if f.Error != nil {
				slog.Error("the lifespan of http.app failed as it ended", "worker", w.pid(), "error", exceptionOf(f.Error).Message)
			}
			if f.Re != 0 {
				return
			}
		}
	}
}
