package resources

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// configKeys are the top-level keys of a config. The library would move any other into configurable.
var configKeys = []string{"tags", "metadata", "run_name", "max_concurrency", "recursion_limit"}

func checkConfig(config jsonx.Object) error {
	var shape struct {
		Config struct {
			Tags           []string            `json:"tags"`
			Metadata       jsonx.Object        `json:"metadata"`
			RunName        string              `json:"run_name"`
			MaxConcurrency int                 `json:"max_concurrency" minimum:"1"`
			RecursionLimit int                 `json:"recursion_limit" minimum:"1"`
			Configurable   engines.Coordinates `json:"configurable"`
		} `json:"config"`
	}
	return decode.JSON(jsonx.Object{"config": config.JSON()}.JSON(), &shape)
}

// settings are what a graph can read as configurable and as context.
type settings struct {
	configurable, context jsonx.Object
}

// mirror copies configurable to the context, or the other way round, if only one has settings.
// A client that sends one then works with a graph that reads the other.
func mirror(configurable, context jsonx.Object) settings {
	switch {
	case len(configurable) == 0:
		return settings{context, context}
	case len(context) == 0:
		return settings{configurable, execution.WithoutReserved(configurable)}
	default:
		return settings{configurable, context}
	}
}

// isOneSetOfSettings reports whether there is one set of settings, given once or given twice.
func isOneSetOfSettings(configurable, context jsonx.Object) bool {
	return len(configurable) == 0 || len(context) == 0 || maps.EqualFunc(configurable, context, jsonx.Same)
}

// runConfig is an assistant's configuration with a request's laid over it.
type runConfig struct {
	config, configurable, context, metadata jsonx.Object
	// contextKeys are the keys of configurable that were copied from a context. They are tracked because a context may hold credentials.
	contextKeys map[string]bool
}

func (r *runConfig) overlay(config, context jsonx.Object) {
	loose := jsonx.Merge(config)
	maps.DeleteFunc(loose, func(key string, _ json.RawMessage) bool { return slices.Contains(configKeys, key) })
	configurable, context := execution.WithoutReserved(jsonx.Merge(loose, jsonx.AsObject(config["configurable"]))), jsonx.Merge(context)
	// Only the scheduler says which cron made a run.
	delete(configurable, "cron_id")
	delete(context, "cron_id")
	layer := mirror(configurable, context)

	r.config = jsonx.Merge(r.config, config.Only(configKeys))
	r.metadata = jsonx.Merge(r.metadata, jsonx.AsObject(config["metadata"]))
	r.context = jsonx.Merge(r.context, layer.context)
	r.configurable = jsonx.Merge(r.configurable)
	if r.contextKeys == nil {
		r.contextKeys = map[string]bool{}
	}
	for key, value := range execution.WithoutReserved(layer.configurable) {
		r.configurable[key] = value
		if delete(r.contextKeys, key); context[key] != nil {
			r.contextKeys[key] = true
		}
	}
}

// GraphConfig is the config that the assistant's graph is made with outside runs.
func (a Assistant) GraphConfig() jsonx.Object {
	var merged runConfig
	merged.overlay(a.Config, a.Context)
	ids := jsonx.Object{"graph_id": jsonx.Encode(a.GraphID), "assistant_id": jsonx.Encode(a.ID)}
	return jsonx.Merge(merged.config, jsonx.Object{"configurable": jsonx.Merge(merged.configurable, ids).JSON()})
}
