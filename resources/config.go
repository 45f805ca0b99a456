package resources

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
)

var (
	// configKeys are the top-level keys of a config. The library would move any other into configurable.
	configKeys = []string{"tags", "metadata", "run_name", "max_concurrency", "recursion_limit"}
	// serverKeys say which run this is, and coordinateKeys where it starts. Neither is a setting.
	serverKeys     = []string{"run_id", "thread_id", "graph_id", "assistant_id", "callbacks", "configurable", "__cairn_task_key"}
	coordinateKeys = []string{"checkpoint_id", "checkpoint_ns", "checkpoint_map"}
)

func checkConfig(config jsonx.Object) error {
	var shape struct {
		Config struct {
			Tags           []string     `json:"tags"`
			Metadata       jsonx.Object `json:"metadata"`
			RunName        string       `json:"run_name"`
			MaxConcurrency int          `json:"max_concurrency" minimum:"1"`
			RecursionLimit int          `json:"recursion_limit" minimum:"1"`
			Configurable   Coordinates  `json:"configurable"`
		} `json:"config"`
	}
	return decode.JSON(jsonx.Object{"config": config.JSON()}.JSON(), &shape)
}

// Coordinates name a checkpoint.
type Coordinates struct {
	Namespace string            `json:"checkpoint_ns,omitempty"`
	ID        string            `json:"checkpoint_id,omitempty"`
	Map       map[string]string `json:"checkpoint_map,omitempty"`
}

// Over lays the coordinates that are set over others.
func (c Coordinates) Over(under Coordinates) Coordinates {
	if c.Namespace != "" {
		under.Namespace = c.Namespace
	}
	if c.ID != "" {
		under.ID = c.ID
	}
	if len(c.Map) > 0 {
		under.Map = c.Map
	}
	return under
}

// Object has the coordinates that are set.
func (c Coordinates) Object() jsonx.Object { return jsonx.AsObject(jsonx.Encode(c)) }

func coordinatesIn(config jsonx.Object) (found Coordinates) {
	if configurable := config["configurable"]; !jsonx.IsNull(configurable) {
		_ = decode.JSON(configurable, &found) // checkConfig has accepted it
	}
	return found
}

// settings are what a graph can read as configurable and as context.
type settings struct {
	configurable, context jsonx.Object
}

// mirror lets either stand in for the other, so graphs and clients old and new work together.
func mirror(configurable, context jsonx.Object) settings {
	switch {
	case len(configurable) == 0:
		return settings{context, context}
	case len(context) == 0:
		return settings{configurable, withoutReserved(configurable)}
	default:
		return settings{configurable, context}
	}
}

// standsForBoth reports whether there is one set of settings, given once or given twice.
func standsForBoth(configurable, context jsonx.Object) bool {
	return len(configurable) == 0 || len(context) == 0 || maps.EqualFunc(configurable, context, sameJSON)
}

func sameJSON(a, b json.RawMessage) bool { return bytes.Equal(jsonx.Encode(a), jsonx.Encode(b)) }

// withoutReserved drops the keys by which a client could steer the library or pass for a user.
func withoutReserved(object jsonx.Object) jsonx.Object {
	kept := jsonx.Merge(object)
	maps.DeleteFunc(kept, func(key string, _ json.RawMessage) bool {
		return slices.Contains(serverKeys, key) || slices.Contains(coordinateKeys, key) ||
			strings.HasPrefix(key, "__pregel_") || strings.HasPrefix(key, "langgraph_auth_")
	})
	return kept
}

// runConfig is an assistant's configuration with a request's laid over it.
type runConfig struct {
	config, configurable, context, metadata jsonx.Object
	// contextKeys are the keys of configurable that a context gave, as it may hold credentials.
	contextKeys map[string]bool
}

func (r *runConfig) lay(config, context jsonx.Object) {
	loose := jsonx.Merge(config)
	maps.DeleteFunc(loose, func(key string, _ json.RawMessage) bool { return slices.Contains(configKeys, key) })
	layer := mirror(withoutReserved(jsonx.Merge(loose, jsonx.AsObject(config["configurable"]))), context)

	r.config = jsonx.Merge(r.config, config.Only(configKeys))
	r.metadata = jsonx.Merge(r.metadata, jsonx.AsObject(config["metadata"]))
	r.context = jsonx.Merge(r.context, layer.context)
	r.configurable = jsonx.Merge(r.configurable)
	if r.contextKeys == nil {
		r.contextKeys = map[string]bool{}
	}
	for key, value := range withoutReserved(layer.configurable) {
		r.configurable[key] = value
		if delete(r.contextKeys, key); context[key] != nil {
			r.contextKeys[key] = true
		}
	}
}

// GraphConfig is the config that the assistant's graph is made with outside runs.
func (a Assistant) GraphConfig() jsonx.Object {
	var merged runConfig
	merged.lay(a.Config, a.Context)
	ids := jsonx.Object{"graph_id": jsonx.Encode(a.GraphID), "assistant_id": jsonx.Encode(a.ID)}
	return jsonx.Merge(merged.config, jsonx.Object{"configurable": jsonx.Merge(merged.configurable, ids).JSON()})
}
