package resources

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Settings are the config and the context of a run, a cron or an assistant, as a client sends them.
type Settings struct {
	Config, Context jsonx.Object
}

// Mirrored has each setting wherever a graph would find it, so that an auth handler
// which checks configurable also sees what was sent as context, and the other way round.
func (s Settings) Mirrored() Settings {
	configurable := s.configurable()
	return Settings{s.withConfigurable(jsonx.Merge(s.Context, configurable)), jsonx.Merge(execution.WithoutReserved(configurable), s.Context)}
}

// HasBoth reports whether there are settings in configurable and in the context, which a graph would otherwise get apart.
func (s Settings) HasBoth() bool {
	return len(s.Context) > 0 && len(execution.WithoutReserved(s.configurable())) > 0
}

// IsDoubled reports whether configurable and the context have the same settings.
func (s Settings) IsDoubled() bool {
	return s.HasBoth() && isOneSetOfSettings(execution.WithoutReserved(s.configurable()), s.Context)
}

// CheckAgreement refuses a key that has different values in configurable, the context or a header.
// An auth handler that set the key to one of those values would seem to have changed nothing, and the other value would get through.
func (s Settings) CheckAgreement(headers map[string]string) error {
	configurable := s.configurable()
	for key, value := range jsonx.Merge(configurable, s.Context) {
		if other := configurable[key]; other != nil && (!jsonx.Contains(other, value) || !jsonx.Contains(value, other)) {
			return fault.New(fault.Invalid, "context.%s: it differs from config.configurable.%[1]s, and the server's auth handler takes one value for a setting", key)
		}
		if header, forwarded := headers[key]; forwarded && !jsonx.Same(jsonx.Encode(header), value) {
			return fault.New(fault.Invalid, "%s: the setting differs from the header of that name, and the server's auth handler takes one value for a setting", key)
		}
	}
	return nil
}

// Edited applies an auth handler's changes. edited is what the handler made of Mirrored. It also returns the keys that were set or removed.
// Each changes in both configurable and the context, or a client could get past the handler by sending the other.
func (s Settings) Edited(edited Settings) (Settings, []string) {
	shown := s.Mirrored()
	inConfig, inContext := jsonx.Changes(shown.configurable(), edited.configurable()), jsonx.Changes(shown.Context, edited.Context)
	keys := slices.Collect(maps.Keys(jsonx.Merge(inConfig, inContext)))
	config := edited.withConfigurable(jsonx.ApplyChanges(shown.configurable(), inContext, inConfig))
	// A context's keys are kept out of checkpoint metadata. So a client that sent no context gets none, or its settings would vanish from there.
	if len(s.Context) == 0 && len(inContext) == 0 {
		return Settings{config, s.Context}, keys
	}
	return Settings{config, jsonx.ApplyChanges(shown.Context, inConfig, inContext)}, keys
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
