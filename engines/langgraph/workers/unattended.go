package workers

import (
	"errors"

	"github.com/cairn-server/cairn/internal/config"
)

// OnUnattended sets what serves requests that are part of no call, as when a
// graph's background task uses the Store after its run. serve must not block.
func (p *Pool) OnUnattended(serve func(Request)) { p.unattended.Store(&serve) }

func (p *Pool) serveUnattended(request Request) {
	if serve := p.unattended.Load(); serve != nil {
		(*serve)(request)
		return
	}
	request.Fail(errors.New("the server is not serving"))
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
	case store.Index == nil || program.languageOf(Call{Op: "embed"}) != language:
	case store.Index.EmbedCode != nil:
		settings["embed"] = store.Index.EmbedCode
	default:
		settings["embed"] = map[string]string{"reference": store.Index.Embed}
	}
	return settings
}
