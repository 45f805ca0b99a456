package auth

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/store"
)

// OwnerKey is the key of metadata under which built-in auth stores a resource's owner.
const OwnerKey = "owner"

const (
	// userIDKey is the setting by which graphs commonly choose whose data to use.
	userIDKey = "user_id"
	// adminPermission opens the routes that span all users. A plain "admin" often means a tenant's admin.
	adminPermission = "cairn:admin"
	// actAsPermission is for a backend that starts runs for its own users.
	actAsPermission = "cairn:act-as"
)

// Actor is the user on whose behalf a graph works. It is stored with a run or a cron, and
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
	// Threads is what the user could read when they asked for the work. The thread may have changed
	// hands by the time that a cron fires or a webhook is sent.
	Threads Filter `json:"threads,omitzero"`
	// Encryption is the context for what the work stores.
	Encryption keyring.Context `json:"encryption,omitempty"`
	// Erased names the headers and the user's fields that were taken out when the actor's run ended.
	Erased []string `json:"erased,omitempty"`
	// RunID is set while a run executes. It is not stored, and reaches the worker in the ticket.
	RunID uuid.UUID `json:"-"`
}

// Named is a user of whom only the identity is known.
func Named(identity string) Actor {
	return Actor{User: completed(jsonx.Object{"identity": jsonx.Encode(identity)})}
}

// Identity is the user's, or "".
func (a Actor) Identity() string { return a.User.Text("identity") }

// On confines an admin who works on somebody else's thread to that owner's data.
// The graph then finds the owner's memories, and cannot copy other people's into the thread.
func (a Actor) On(threadMetadata jsonx.Object) Actor {
	if owner := threadMetadata.Text(OwnerKey); a.Admin && owner != "" && owner != a.Identity() {
		a.Owner, a.Admin = owner, false
	}
	return a
}

// Assistants admits those that are known to be the actor's without asking a handler.
// It is for an assistant that a thread's metadata names, which anybody can write.
func (a Actor) Assistants() Filter {
	switch {
	case a.User == nil || a.Admin:
		return nil
	case a.Owner == "":
		return DefaultAssistants
	default:
		return append(Filter{{Contains: jsonx.Object{OwnerKey: jsonx.Encode(a.Owner)}}}, DefaultAssistants...)
	}
}

// Configurable is how a graph's config names the user.
func (a Actor) Configurable() jsonx.Object {
	if a.User == nil {
		return nil
	}
	return jsonx.Object{
		"langgraph_auth_user": a.User.JSON(), "langgraph_auth_user_id": a.User["identity"], "langgraph_auth_permissions": a.User["permissions"],
	}
}

type actorKey struct{}

// WithActor makes the graphs that are called under ctx work for the actor, and encrypts what is stored under it for them.
func WithActor(ctx context.Context, actor Actor) context.Context {
	return context.WithValue(keyring.WithContext(ctx, actor.Encryption), actorKey{}, actor)
}

// ActorOf returns the zero Actor if ctx has none.
func ActorOf(ctx context.Context) Actor {
	actor, _ := ctx.Value(actorKey{}).(Actor)
	return actor
}

// standardFields are those that every user has.
var standardFields = []string{"identity", "display_name", "is_authenticated", "permissions"}

// completed fills in the standard fields that a user lacks.
func completed(user jsonx.Object) jsonx.Object {
	for name, otherwise := range (jsonx.Object{"display_name": user["identity"], "is_authenticated": jsonx.Encode(true), "permissions": jsonx.Array(nil)}) {
		if jsonx.IsNull(user[name]) || string(user[name]) == `""` {
			user[name] = otherwise
		}
	}
	return user
}

// Public is the actor without credentials. Clients may be shown its user.
func (a Actor) Public() Actor {
	if a.User == nil {
		return Actor{Encryption: a.Encryption}
	}
	return Actor{User: a.User.Only(standardFields), Encryption: a.Encryption}
}

// Ticket is what a worker hands back when it asks for something on the actor's behalf.
// It needs no signature: only workers are asked for one, and they run the operator's own code.
func (a Actor) Ticket() string {
	a.Headers, a.Threads = nil, nil
	return base64.RawURLEncoding.EncodeToString(jsonx.Encode(ticketContent{a, a.RunID}))
}

type ticketContent struct {
	Actor
	Run uuid.UUID `json:"run,omitzero"`
}

// readTicket returns the zero content for what is not a ticket.
func readTicket(ticket string) (content ticketContent) {
	if raw, err := base64.RawURLEncoding.DecodeString(ticket); err != nil || json.Unmarshal(raw, &content) != nil {
		return ticketContent{}
	}
	return content
}

// RunOf returns the run whose code holds the ticket, or uuid.Nil.
func RunOf(ticket string) uuid.UUID { return readTicket(ticket).Run }

// Redeem returns whom a worker acts for. guard is nil without auth.
func Redeem(guard Guard, ticket string) (caller Caller, err error) {
	actor := readTicket(ticket).Actor
	caller = System
	if guard != nil {
		caller, err = guard.actingAs(actor)
	}
	caller.Actor.Encryption = actor.Encryption
	return caller, err
}

// StoreFor returns the part of a store that the holder of a ticket may reach. What it stores is encrypted for them.
func StoreFor(guard Guard, ticket string, all store.Store) (store.Store, error) {
	caller, err := Redeem(guard, ticket)
	return storeInContext{caller.Store(all), caller.Actor.Encryption}, err
}

type storeInContext struct {
	store.Store
	encryption keyring.Context
}

func (s storeInContext) Batch(ctx context.Context, ops []store.Op) ([]store.Result, error) {
	return s.Store.Batch(keyring.WithContext(ctx, s.encryption), ops)
}

func (a Actor) hasPermission(name string) bool {
	var permissions []any
	_ = json.Unmarshal(a.User["permissions"], &permissions)
	return slices.Contains(permissions, any(name))
}

// IsAdmin reports whether the actor is an admin, under either kind of auth.
func (a Actor) IsAdmin() bool { return a.Admin || a.Owner == "" && a.hasPermission(adminPermission) }

// CheckUserID refuses settings in which a user of built-in auth names another as user_id.
// Under custom auth that is for the handlers to decide.
func (a Actor) CheckUserID(config, context jsonx.Object) error {
	if a.Owner == "" || a.hasPermission(actAsPermission) {
		return nil
	}
	for _, named := range []struct {
		where string
		id    json.RawMessage
	}{
		{"config.configurable.user_id", jsonx.AsObject(config["configurable"])[userIDKey]},
		{"config.user_id", config[userIDKey]},
		{"context.user_id", context[userIDKey]},
		{"the header user_id", jsonx.Encode(a.Headers[userIDKey])},
	} {
		if id := cmp.Or(gjson.ParseBytes(named.id).String(), a.Owner); id != a.Owner && id != a.Identity() {
			return fault.New(fault.Forbidden, "%s: %.60q is another user; that takes an admin or the permission %s", named.where, id, actAsPermission)
		}
	}
	return nil
}
