package resources

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Settings are the config and the context of a run, a cron or an assistant, as a client sends them.
type Settings struct {
	Config, Context jsonx.Object
}

// Mirrored has each setting wherever a graph would find it, so that an auth handler
// which checks configurable also sees what was sent as context, and the other way round.
func (s Settings) Mirrored() Settings {
	both := mirror(s.configurable(), s.Context)
	return Settings{s.withConfigurable(both.configurable), jsonx.Merge(both.context)}
}

// Edited returns the settings after a handler made edited out of Mirrored, and the keys that it set or removed.
// Those change in both configurable and context, or a client could get past the handler by way of the other.
func (s Settings) Edited(edited Settings) (Settings, []string) {
	shown := s.Mirrored()
	inConfig, inContext := jsonx.Changes(shown.configurable(), edited.configurable()), jsonx.Changes(shown.Context, edited.Context)
	keys := slices.Collect(maps.Keys(jsonx.Merge(inConfig, inContext)))
	config := edited.withConfigurable(jsonx.Patched(shown.configurable(), inContext, inConfig))
	// The keys of a context stay out of checkpoints' metadata, so none is made up for a client that sent none.
	if len(s.Context) == 0 && len(inContext) == 0 {
		return Settings{config, s.Context}, keys
	}
	return Settings{config, jsonx.Patched(shown.Context, inConfig, inContext)}, keys
}

// configurable includes the config's unknown keys, which the library would move there.
func (s Settings) configurable() jsonx.Object {
	loose := jsonx.Merge(s.Config)
	maps.DeleteFunc(loose, func(key string, _ json.RawMessage) bool {
		return key == "configurable" || slices.Contains(configKeys, key)
	})
	return jsonx.Merge(loose, jsonx.AsObject(s.Config["configurable"]))
}

func (s Settings) withConfigurable(configurable jsonx.Object) jsonx.Object {
	return jsonx.Merge(s.Config.Only(configKeys), jsonx.Object{"configurable": configurable.JSON()})
}

// With lays other settings over these, key by key.
func (s Settings) With(other Settings) Settings {
	under, over := s.Mirrored(), other.Mirrored()
	edited, _ := s.Edited(Settings{
		Config:  Settings{Config: jsonx.Merge(under.Config, over.Config)}.withConfigurable(jsonx.Merge(under.configurable(), over.configurable())),
		Context: jsonx.Merge(under.Context, other.Context),
	})
	return edited
}
