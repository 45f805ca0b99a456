package auth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/store"
)

const handlerTimeout = 30 * time.Second

// Custom is the Guard that asks the project's own handlers, which auth.path names.
type Custom struct {
	// Shared has the prefixes of the namespaces that handlers do not rewrite for graphs.
	Shared [][]string

	handlers Handlers
	// cache is nil without auth.cache.
	cache *userCache
}

// NewCustom takes a nil cache if users are not to be cached.
func NewCustom(handlers Handlers, cache *config.AuthCache) *Custom {
	return &Custom{handlers: handlers, cache: newUserCache(cache)}
}

// Kind implements Guard.
func (*Custom) Kind() string { return "custom" }

// Forget empties the cache, for handlers that have changed.
func (c *Custom) Forget() { c.cache.clear() }

// ask calls a handler, and returns its refusal as an error. It logs what the handler raises, without the secrets.
func ask[Call any](ctx context.Context, name string, do func(context.Context, Call) (Answer, error), call Call, secrets func() []string) (Answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handlerTimeout, fault.New(fault.Unavailable, "the handlers of auth.path did not answer within %v", handlerTimeout))
	defer cancel()
	got, err := do(ctx, call)
	if raised, ok := errors.AsType[*HandlerException](err); ok {
		slog.ErrorContext(ctx, name+" raised "+raised.Class, "traceback", redact(raised.Traceback, secrets()))
		return Answer{}, ErrHandler
	}
	if err != nil {
		return Answer{}, err
	}
	if got.Refusal == nil {
		return got, nil
	}
	if got.Refusal.Status < http.StatusMultipleChoices || got.Refusal.Status > 599 {
		got.Refusal.Status = http.StatusUnauthorized
	}
	return got, got.Refusal
}

// Authenticate implements Guard.
func (c *Custom) Authenticate(ctx context.Context, request Request) (Caller, error) {
	return c.cache.caller(request.Header, func() (Caller, error) { return c.authenticate(ctx, request) })
}

func (c *Custom) authenticate(ctx context.Context, request Request) (Caller, error) {
	headers := [][2]string{{"host", request.Host}}
	for _, name := range slices.Sorted(maps.Keys(request.Header)) {
		for _, value := range request.Header[name] {
			headers = append(headers, [2]string{strings.ToLower(name), value})
		}
	}
	url := *request.URL
	url.Scheme, url.Host, url.Path, url.RawPath = "http", cmp.Or(request.Host, "localhost"), request.Path, ""
	call := AuthenticateCall{
		Method: request.Method, URL: url.String(), Path: request.Path, PathParams: request.PathParams, Headers: headers, ReadBody: request.ReadBody,
		State: request.State,
	}
	got, err := ask(ctx, "authenticate", c.handlers.Authenticate, call, func() []string { return secretsOfRequest(request.Request) })
	if err != nil {
		return Caller{}, err
	}
	user := jsonx.AsObject(got.User)
	if user == nil {
		user = jsonx.Object{"identity": got.User}
	}
	if user.Text("identity") == "" {
		return Caller{}, fmt.Errorf("%w: authenticate must return a string, or a user whose identity is one", ErrHandler)
	}
	user = completed(user)
	actor := Actor{User: user}
	return Caller{Identity: actor.Identity(), Actor: actor, State: got.State, admin: actor.IsAdmin(), policy: customPolicy{c, user, got.Handle}}, nil
}

// actingAs lets graph code reach everything, as on the Agent Server. Only the store's namespaces are rewritten for its user.
func (c *Custom) actingAs(actor Actor) (Caller, error) {
	caller := SystemFor(actor.Identity(), actor)
	caller.storeView = func(all store.Store) store.Store { return c.graphStore(all, actor, c.Shared) }
	return caller, nil
}

// ReadableNow is the filter of threads.read for the user of a stored run, which the project's handler is asked for again.
// Where there is no handler to ask, or it fails, the filter is the one that the user had when the run was made.
func ReadableNow(ctx context.Context, guard Guard, actor Actor, threadID uuid.UUID) Filter {
	custom, ok := guard.(*Custom)
	if !ok || actor.Threads == nil {
		return actor.Threads
	}
	filter, err := customPolicy{Custom: custom, user: actor.User}.decide(ctx, ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(threadID)})
	switch {
	case IsDenial(err):
		return Filter{}
	case err != nil:
		return actor.Threads
	default:
		return filter
	}
}

// customPolicy is the policy of custom auth for one user.
type customPolicy struct {
	*Custom
	user   jsonx.Object
	handle string
}

// handlerFor names the most specific handler, or is "".
func (p customPolicy) handlerFor(event Event) string {
	registered := p.handlers.Registered()
	for _, name := range []string{event.Resource + ":" + event.Action, event.Resource + ":*", "*:" + event.Action, "*:*"} {
		if slices.Contains(registered, name) {
			return name
		}
	}
	return ""
}

func (p customPolicy) authorize(ctx context.Context, handler string, event Event, value jsonx.Object) (Answer, error) {
	call := AuthorizeCall{Handler: handler, Resource: event.Resource, Action: event.Action, User: p.user, Handle: p.handle, Value: value}
	return ask(ctx, "authorize", p.handlers.Authorize, call, func() []string { return secretsOfUser(p.user) })
}

func (p customPolicy) decide(ctx context.Context, event Event, value jsonx.Object) (Filter, error) {
	handler := p.handlerFor(event)
	if handler == "" {
		return nil, nil
	}
	sent := jsonx.Merge(event.blankValue(), value)
	got, err := p.authorize(ctx, handler, event, sent)
	if err != nil {
		return nil, err
	}
	if metadata := got.Value["metadata"]; !jsonx.IsNull(metadata) && metadata[0] != '{' {
		return nil, fmt.Errorf("%w: for %s it made metadata something other than an object", ErrHandler, event)
	}
	merger := editMerger{roundsNumbers: p.handlers.RoundsNumbers()}
	for key, left := range jsonx.Changes(sent, got.Value) {
		left = merger.merge(sent[key], left)
		if !bytes.Equal(left, sent[key]) && (!jsonx.IsNull(left) || !jsonx.IsNull(sent[key])) {
			value[key] = left
		}
	}
	switch string(got.Result) {
	case "", "null", "true":
		return nil, nil
	case "false":
		return nil, Forbidden("Forbidden")
	}
	filter, err := parseFilter(got.Result)
	if err != nil {
		return nil, fmt.Errorf("%w: its filter for %s: %w", ErrHandler, event, err)
	}
	filter.KeepSearchable(ctx, keyring.Model(strings.TrimSuffix(event.Resource, "s")))
	return filter, nil
}

func (p customPolicy) confine(all store.Store) store.Store { return handledStore{all, p} }
