package auth

import (
	"context"
	"crypto/sha256"
	"net/http"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

// maxSubjectBytes is OpenID Connect's limit, in bytes.
const maxSubjectBytes = 255

// Builtin takes JWTs and API keys, and lets each subject reach what it owns.
type Builtin struct {
	// tokens is nil if only API keys are taken.
	tokens *tokenChecker
	// keys are looked up by their hash, so that timing reveals nothing about a key.
	keys      map[[sha256.Size]byte]config.APIKey
	sharing   store.Sharing
	isDefault func(assistantID string) bool
}

// NewBuiltin keeps a JWKS fresh until ctx ends. isDefault knows the default assistants.
func NewBuiltin(ctx context.Context, settings config.Auth, isDefault func(assistantID string) bool) (b *Builtin, err error) {
	b = &Builtin{
		keys: map[[sha256.Size]byte]config.APIKey{}, isDefault: isDefault,
		sharing: store.Sharing{Writable: settings.Shared, ReadOnly: settings.SharedReadOnly},
	}
	for _, key := range settings.APIKeys {
		b.keys[sha256.Sum256([]byte(key.Key))] = key
	}
	if settings.JWT.Enabled() {
		b.tokens, err = newTokenChecker(ctx, settings.JWT)
	}
	return b, err
}

// Kind implements Guard.
func (*Builtin) Kind() string { return "builtin" }

// subject is whom a credential stands for.
type subject struct {
	id, name    string
	permissions []string
	admin       bool
	// expiry is zero for an API key.
	expiry time.Time
}

// Authenticate implements Guard. Either header may have either kind of credential, since some clients can set only one.
func (b *Builtin) Authenticate(ctx context.Context, request Request) (Caller, error) {
	// The SDKs send a LangSmith key as x-api-key unasked, so that header comes second.
	credential := strings.TrimSpace(request.Header.Get("X-Api-Key"))
	if scheme, token, _ := strings.Cut(request.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		credential = strings.TrimSpace(token)
	}
	who, err := b.subjectOf(ctx, credential)
	if err != nil {
		return Caller{}, err
	}
	// Such characters are changed when they are stored, so the id could then equal another subject's.
	if who.id == "" || len(who.id) > maxSubjectBytes || strings.ContainsFunc(who.id, func(r rune) bool { return unicode.IsControl(r) || r == utf8.RuneError }) {
		return Caller{}, unauthorized("the token's sub must be plain text of 1 to 255 bytes")
	}
	actor := Actor{User: completed(jsonx.Object{
		"identity": jsonx.Encode(who.id), "display_name": jsonx.Encode(who.name), "permissions": jsonx.Encode(who.permissions),
	}), Admin: who.admin}
	if !who.admin {
		actor.Owner = who.id
	}
	return b.callerOf(actor, who.expiry), nil
}

func (b *Builtin) subjectOf(ctx context.Context, credential string) (subject, error) {
	key, known := b.keys[sha256.Sum256([]byte(credential))]
	switch {
	case credential == "":
		return subject{}, unauthorized("this server needs credentials: send Authorization: Bearer <token>, or x-api-key: <key>")
	case known:
		return subject{id: key.Subject, admin: key.Admin}, nil
	case b.tokens != nil && (len(b.keys) == 0 || strings.Count(credential, ".") == 2):
		return b.tokens.check(ctx, credential)
	default:
		return subject{}, unauthorized("the API key is not known")
	}
}

func unauthorized(detail string) error {
	return &Refusal{Status: http.StatusUnauthorized, Detail: detail, Header: map[string]string{"WWW-Authenticate": "Bearer"}}
}

func (b *Builtin) actingAs(actor Actor) (Caller, error) {
	if actor.Owner == "" && !actor.Admin {
		return Caller{}, Forbidden("this code works for no user: with built-in auth, the server and its Store are reached from inside a user's run")
	}
	return b.callerOf(actor, time.Time{}), nil
}

func (b *Builtin) callerOf(actor Actor, expiry time.Time) Caller {
	identity := actor.Owner
	if actor.Admin {
		identity = actor.Identity()
	}
	caller := Caller{Identity: identity, Actor: actor, admin: actor.Admin, policy: ownership{b, identity, actor.Admin}}
	if !expiry.IsZero() {
		caller.Expiry = expiry.Add(clockSkew)
	}
	return caller
}

// ownership is the policy of built-in auth for one subject.
type ownership struct {
	*Builtin
	subject string
	admin   bool
}

func (o ownership) decide(_ context.Context, event Event, value jsonx.Object) (Filter, error) {
	own, metadata := jsonx.Object{OwnerKey: jsonx.Encode(o.subject)}, jsonx.AsObject(value["metadata"])
	makes := event.Action == "create" || event == ThreadsCreateRun && jsonx.IsNull(value["thread_id"])
	if o.admin {
		// An admin may name another owner, and does not become one by editing.
		if makes {
			value["metadata"] = jsonx.Merge(own, metadata).JSON()
		}
		return nil, nil
	}
	if makes || event == ThreadsCreateRun || event.Action == "update" && metadata[OwnerKey] != nil {
		value["metadata"] = jsonx.Merge(metadata, own).JSON()
	}
	filter := Filter{{Contains: own}}
	switch {
	case event == AssistantsRead, event == AssistantsSearch:
		return append(filter, DefaultAssistants...), nil
	case event.Resource == assistants && event != AssistantsCreate && o.isDefault(value.Text("assistant_id")):
		return nil, Forbidden("only an admin may change or delete a default assistant; create one of your own for its graph")
	}
	return filter, nil
}

func (o ownership) confine(all store.Store) store.Store {
	if o.admin {
		return all
	}
	return store.OwnedBy(all, o.subject, o.sharing)
}
