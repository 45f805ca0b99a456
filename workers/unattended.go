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
func storeSettings(store config.Store) map[string]any {
	ttl := map[string]any{"refresh_on_read": store.TTL.RefreshOnRead}
	if store.TTL.Default > 0 {
		ttl["default_ttl"] = store.TTL.Default.Minutes()
	}
	settings := map[string]any{"ttl": ttl, "path": store.Path}
	switch {
	case store.Path != nil || store.Index == nil:
	case store.Index.EmbedCode != nil:
		settings["embed"] = store.Index.EmbedCode
	default:
		settings["embed"] = map[string]string{"reference": store.Index.Embed}
	}
	return settings
}
