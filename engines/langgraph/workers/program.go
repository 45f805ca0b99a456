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

	// saver is set only for the pool that hosts the project's own checkpointer.
	saver        *config.Code
	textVersions bool
	// vetApp is set only for the pool that serves http.app.
	vetApp func(*config.Project, App) error
}

// Loaded is what a worker found in the project.
type Loaded struct {
	// Names has the graphs that were compiled with a name.
	Names       map[string]string `json:"names"`
	Library     string            `json:"library"`
	Fingerprint string            `json:"fingerprint"`
	// Handlers lists the authorization handlers, as resource:action.
	Handlers []string       `json:"handlers"`
	Saver    SaverAbilities `json:"saver"`
	App      App            `json:"app"`
	// JSLibrary is set by Pool.Loaded, whose Library is Python's.
	JSLibrary string `json:"-"`
}
