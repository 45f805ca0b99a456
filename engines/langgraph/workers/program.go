package workers

import (
	"cmp"
	"os"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/store/cache"
)

// Program is what workers run.
type Program struct {
	// Python and Node are empty unless the project has code for them.
	Python, Node string
	Project      *config.Project
	// Auth is set only for the pool that runs the auth handlers.
	Auth *config.Code
	// Loopback is nil if nothing is served.
	Loopback *Loopback
	Address  Address
	// Credentials says that graphs will be given users or forwarded headers, so a worker checks as it loads that it can guard them.
	Credentials bool
	// Cache returns nil until the database is open, which may be after the project has loaded.
	Cache func() *cache.Cache

	// saver is set only for the pool that hosts the project's own checkpointer.
	saver        *config.Code
	textVersions bool
	// encryption is set only for the pool that runs the encryption handlers.
	encryption *config.Code
	// servesApp is set only for the pool that serves http.app.
	servesApp bool
}

// Loaded is what a worker found in the project.
type Loaded struct {
	// Names has the graphs that were compiled with a name.
	Names       map[string]string `json:"names"`
	Library     string            `json:"library"`
	Fingerprint string            `json:"fingerprint"`
	// Handlers lists the authorization handlers, as resource:action, or the encryption handlers.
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

// Address is where an SDK client that the project's code makes with a URL reaches the server. A part may be empty.
type Address struct{ Port, URL string }

// environ returns a worker's environment, with the variables in which the official servers name their address.
func (p Program) environ(language config.Language) []string {
	environ := p.Project.Environ()
	if p.Address.Port != "" && language == config.JavaScript {
		environ = append(environ, "PORT="+p.Address.Port)
	}
	if p.Address.URL != "" && p.Project.Getenv("LANGGRAPH_API_URL") == "" {
		environ = append(environ, "LANGGRAPH_API_URL="+p.Address.URL)
	}
	return environ
}

// AuthHandlers is the part of the program that auth.path names, for a pool of its own.
func (p Program) AuthHandlers() Program {
	whole := p.Project
	p.Project = withoutGraphs(whole)
	p.Project.Auth, p.Auth = whole.Auth, whole.Auth.Path
	return p
}

// EncryptionHandlers is the part of the program that encryption.path names, for a pool of its own.
// It leaves out http.app, whose lifespan may store something and would then wait for itself.
func (p Program) EncryptionHandlers() Program {
	p.Project, p.encryption = withoutGraphs(p.Project), p.Project.Encryption
	p.Project.App = config.App{}
	return p
}

// RunsJavaScript reports whether that is the language of a pool that has loaded the auth handlers.
func (p *Pool) RunsJavaScript() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.program != nil && p.program.languageOf(Call{}) == config.JavaScript
}

// loadArgs tell a new worker what to load.
type loadArgs struct {
	Main            string         `json:"main"`
	Dir             string         `json:"dir"`
	ImportDirs      []string       `json:"import_dirs"`
	Files           []string       `json:"files"`
	Graphs          []config.Graph `json:"graphs"`
	Auth            *config.Code   `json:"auth"`
	App             *config.Code   `json:"app"`
	Saver           *config.Code   `json:"saver"`
	Encryption      *config.Code   `json:"encryption"`
	Store           storeArgs      `json:"store"`
	Serde           config.Serde   `json:"serde"`
	Loopback        *Loopback      `json:"loopback"`
	TextVersions    bool           `json:"text_versions"`
	IsolatedLoops   bool           `json:"isolated_loops"`
	Credentials     bool           `json:"credentials"`
	SecretVariables []string       `json:"secret_variables"`
}

func (p Program) loadArgs(language config.Language, isolatedLoops bool) loadArgs {
	project := p.Project
	// Workers present this as the file of their main program, so it must exist.
	main := project.File
	if _, err := os.Stat(main); err != nil {
		main = project.Dir
	}
	return loadArgs{
		Main: main,
		Dir:  project.Dir, ImportDirs: append([]string{}, project.ImportDirs...), Files: project.Files(language),
		Graphs: p.graphs(language), Auth: p.Auth, Encryption: p.encryption,
		App: p.app(language), Saver: p.saver, Store: p.storeArgs(language),
		Serde: project.Serde, Loopback: p.Loopback, TextVersions: p.textVersions, IsolatedLoops: isolatedLoops,
		Credentials: p.Credentials, SecretVariables: config.SecretVariables,
	}
}

// storeArgs are what a worker needs of "store". The project's own store brings its own index.
type storeArgs struct {
	Path  *config.Code `json:"path,omitempty"`
	Embed *config.Code `json:"embed,omitempty"`
	TTL   struct {
		RefreshOnRead  *bool   `json:"refresh_on_read,omitempty"`
		DefaultMinutes float64 `json:"default_ttl,omitempty"`
	} `json:"ttl"`
}

func (p Program) storeArgs(language config.Language) storeArgs {
	var args storeArgs
	store := p.Project.Store
	switch {
	case store.Path != nil && store.Path.Language() != language:
		// Graphs reach it through the server, and its own defaults apply.
		return args
	case store.Path != nil:
		args.Path = store.Path
	case store.Index != nil && p.languageOf(Call{Op: OpEmbed}) == language:
		// A model that is named rather than imported has only a reference.
		args.Embed = cmp.Or(store.Index.EmbedCode, &config.Code{Reference: store.Index.Embed})
	}
	args.TTL.RefreshOnRead, args.TTL.DefaultMinutes = &store.TTL.RefreshOnRead, store.TTL.Default.Minutes()
	return args
}
