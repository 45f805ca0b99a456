package langgraph

import (
	"maps"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// upgradesKey is where a checkpoint's metadata records the upgrades that its thread has had. Only workers write it.
const upgradesKey = "cairn_upgrades"

// withoutUpgradesKey keeps a client from setting that record, since the libraries copy metadata and settings to checkpoints.
func withoutUpgradesKey(given jsonx.Object) jsonx.Object {
	if _, found := given[upgradesKey]; found {
		given = maps.Clone(given)
		delete(given, upgradesKey)
	}
	return given
}

func configWithoutUpgradesKey(config jsonx.Object) jsonx.Object {
	for _, part := range []string{"configurable", "metadata"} {
		if members := jsonx.Members(config[part]); members[upgradesKey] != nil {
			config = jsonx.Merge(config, jsonx.Object{part: withoutUpgradesKey(members).JSON()})
		}
	}
	return config
}
