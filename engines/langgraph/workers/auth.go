package workers

import "github.com/cairn-server/cairn/internal/config"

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
