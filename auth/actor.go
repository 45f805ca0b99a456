package auth

import (
	"context"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// ownerKey is the key of metadata by which built-in auth tells whose a resource is.
const ownerKey = "owner"

// Actor is on whose behalf a graph works. It is stored with a run or a cron, and
// never shown to clients, since a user's fields and headers may be credentials.
type Actor struct {
	// User has at least identity, display_name, is_authenticated and permissions. It is nil without auth.
	User jsonx.Object `json:"user,omitempty"`
	// Owner, if set, confines the graph to what that subject owns.
	Owner string `json:"owner,omitempty"`
	// Admin is set for an admin of built-in auth.
	Admin bool `json:"admin,omitempty"`
	// Headers are those that http.configurable_headers forwards.
	Headers map[string]string `json:"headers,omitempty"`
}

// Identity is the user's, or "".
func (a Actor) Identity() string { return a.User.Text("identity") }

// On confines an admin who works on somebody else's thread to that owner's data.
// The graph then finds the owner's memories, and cannot copy other people's into the thread.
func (a Actor) On(threadMetadata jsonx.Object) Actor {
	if owner := threadMetadata.Text(ownerKey); a.Admin && owner != "" && owner != a.Identity() {
		a.Owner, a.Admin = owner, false
	}
	return a
}

// Configurable is what a graph's config gains.
func (a Actor) Configurable() jsonx.Object {
	configurable := jsonx.Object{}
	for name, value := range a.Headers {
		configurable[name] = jsonx.Encode(value)
	}
	if a.User != nil {
		configurable["langgraph_auth_user"] = a.User.JSON()
		configurable["langgraph_auth_user_id"] = a.User["identity"]
		configurable["langgraph_auth_permissions"] = a.User["permissions"]
	}
	return configurable
}

type actorKey struct{}

// WithActor makes the graphs that are called under ctx work for the actor.
func WithActor(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// ActorOf returns the zero Actor if ctx has none.
func ActorOf(ctx context.Context) Actor {
	actor, _ := ctx.Value(actorKey{}).(Actor)
	return actor
}
