package workers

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
