package execution

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// This file decides what of a run's user goes to its graph, to other clients, and into storage.

// The keys of a config's configurable that only the server may set.
var serverKeys = []string{
	"run_id", "thread_id", "graph_id", "assistant_id", "callbacks", "configurable", "__cairn_task_key",
	"__is_for_execution__", AfterSecondsKey, requestStartKey, RequestIDKey,
}

// WithoutReserved drops the keys by which a client could steer the library or pass for another user.
func WithoutReserved(object jsonx.Object) jsonx.Object {
	kept := jsonx.Merge(object)
	maps.DeleteFunc(kept, func(key string, _ json.RawMessage) bool {
		return slices.Contains(serverKeys, key) || slices.Contains(engines.CoordinateKeys, key) ||
			strings.HasPrefix(key, "__pregel_") || strings.HasPrefix(key, "langgraph_auth_")
	})
	return kept
}

// GraphFor returns the graph that a config names, working for the actor.
func GraphFor(actor auth.Actor, config jsonx.Object) engines.Graph {
	settings := settingsOf(actor)
	headers := slices.Sorted(maps.Keys(headerSettings(actor.Headers)))
	return engines.Graph{
		ID: jsonx.AsObject(config["configurable"]).Text("graph_id"), Config: config,
		Actor: engines.Actor{Settings: settings, Headers: headers, Ticket: actor.Ticket()},
	}
}

// settingsOf returns what a graph learns of its actor.
func settingsOf(actor auth.Actor) jsonx.Object {
	return jsonx.Merge(headerSettings(actor.Headers), actor.Configurable())
}

// Public returns the kwargs as clients see them: the config names the user, without their credentials.
func (k Kwargs) Public() Kwargs {
	if settings := settingsOf(k.Actor.Public()); len(settings) > 0 {
		k.Config = engines.WithConfigurable(k.Config, settings)
	}
	k.Actor = auth.Actor{}
	return k
}

// HasCredentials reports whether an actor has forwarded headers, or user fields beyond the standard ones.
// A run keeps those only while an attempt may still need them.
func HasCredentials(actor auth.Actor) bool {
	return len(actor.Headers) > 0 || len(actor.User) > len(actor.Public().User)
}

// EraseCredentials returns the actor with only the names of its credentials. It keeps what confines the actor, for a retry.
func EraseCredentials(actor auth.Actor) auth.Actor {
	actor.Erased, actor.User, actor.Headers = credentialNames(actor), actor.Public().User, nil
	return actor
}

// MissingCredentials names what the actor of an ended run had, and another lacks.
func MissingCredentials(ended, now auth.Actor) []string {
	now.Erased = nil
	present := credentialNames(now)
	return slices.DeleteFunc(credentialNames(ended), func(name string) bool { return slices.Contains(present, name) })
}

// credentialNames includes those that were erased. It leaves out the headers of tracing, which no graph needs.
func credentialNames(actor auth.Actor) []string {
	names, standard := slices.Clone(actor.Erased), actor.Public().User
	for name := range actor.Headers {
		if name != TraceHeader && name != BaggageHeader {
			names = append(names, "the header "+name)
		}
	}
	for name := range actor.User {
		if _, kept := standard[name]; !kept {
			names = append(names, "the user's "+name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// WithoutCredentials is what replaces the stored kwargs when the run ends, or nil if they have no credentials.
func (k Kwargs) WithoutCredentials() db.Secret {
	if !HasCredentials(k.Actor) {
		return nil
	}
	k.Actor = EraseCredentials(k.Actor)
	return db.Secret(jsonx.Merge(k.stored, jsonx.Members(jsonx.Encode(k))).JSON())
}

// HidesContext reports whether a run's context, which is where a client puts tokens, is kept from a reader.
// Only the user who sent it and admins see it, also on a thread that is shared or has changed hands.
func HidesContext(sender, reader auth.Actor) bool {
	return sender.User != nil && reader.User != nil && !reader.IsAdmin() && reader.Identity() != sender.Identity()
}

// ShownTo returns the kwargs without what HidesContext keeps from the reader.
func (k Kwargs) ShownTo(reader auth.Actor) Kwargs {
	if !HidesContext(k.Actor, reader) {
		return k
	}
	configurable := k.Configurable()
	for _, key := range k.ContextKeys {
		delete(configurable, key)
	}
	k.Config, k.Context, k.ContextKeys = jsonx.Merge(k.Config, jsonx.Object{"configurable": configurable.JSON()}), nil, nil
	return k
}

// ActorKwarg is the key of Kwargs.Actor in the stored JSON.
const ActorKwarg = "actor"
