package workers

import "github.com/cairn-server/cairn/internal/config"

// Program is what workers run.
type Program struct {
	// Python and Node are empty unless the project has code for them.
	Python, Node string
	Project      *config.Project
	// Auth is set only for the pool that runs the auth handlers.
	Auth *config.Code
	// Loopback is nil if nothing is served.
	Loopback *Loopback
	// Credentials says that graphs will be given users or forwarded headers, so a worker checks as it loads that it can guard them.
	Credentials bool

	// saver is set only for the pool that hosts the project's own checkpointer.
	saver        *config.Code
	textVersions bool
	// checkApp is set only for the pool that serves http.app.
	checkApp func(*config.Project, App) error
}

// Loaded is what a worker found in the project.
type Loaded struct {
	// Names has the graphs that were compiled with a name.
	Names       map[string]string `json:"names"`
	Library     string            `json:"library"`
	Fingerprint string            `json:"fingerprint"`
	// Handlers lists the authorization handlers, as resource:action.
	Handlers []string      `json:"handlers"`
	Saver    SaverFeatures `json:"saver"`
	App      App           `json:"app"`
	// JSLibrary is set by Pool.Loaded, whose Library is Python's.
	JSLibrary string `json:"-"`
}

// Loopback is where an SDK client that the project's code makes without a URL reaches the server.
type Loopback struct {
	URL   string `json:"url"`
	Token string `json:"token"`
}

// AuthHandlers is the part of the program that auth.path names, for a pool of its own.
func (p Program) AuthHandlers() Program {
	whole := p.Project
	p.Project = withoutGraphs(whole)
	p.Project.Auth, p.Auth = whole.Auth, whole.Auth.Path
	return p
}

// RunsJavaScript reports whether that is the language of a pool that has loaded the auth handlers.
func (p *Pool) RunsJavaScript() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.program != nil && p.program.languageOf(Call{}) == config.JavaScript
}

// storeSettings is what a worker needs of "store". The project's own store brings its own index.
func storeSettings(program Program, language config.Language) map[string]any {
	store := program.Project.Store
	ttl := map[string]any{"refresh_on_read": store.TTL.RefreshOnRead}
	if store.TTL.Default > 0 {
		ttl["default_ttl"] = store.TTL.Default.Minutes()
	}
	settings := map[string]any{"ttl": ttl}
	switch {
	case store.Path != nil && store.Path.Language() == language:
		settings["path"] = store.Path
	case store.Path != nil:
		// Graphs reach it through the server, and its own defaults apply.
		settings["ttl"] = map[string]any{}
	case store.Index == nil || program.languageOf(Call{Op: OpEmbed}) != language:
	case store.Index.EmbedCode != nil:
		settings["embed"] = store.Index.EmbedCode
	default:
		settings["embed"] = map[string]string{"reference": store.Index.Embed}
	}
	return settings
}
