package auth

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

const (
	// adminPermission opens the routes that span all users. A plain "admin" often means a tenant's.
	adminPermission = "cairn:admin"
	handlerPatience = 30 * time.Second
)

// errHandler keeps a handler's mistake, and whatever it quotes, from the client.
var errHandler = errors.New("a handler of auth.path failed")

// Custom has the handlers that auth.path names decide.
type Custom struct {
	// Shared has the prefixes of the namespaces that handlers do not rewrite for graphs.
	Shared [][]string

	pool *workers.Pool
	// cache is nil without auth.cache.
	cache *userCache
}

// NewCustom takes a pool that has loaded the handlers.
func NewCustom(pool *workers.Pool, cache *config.AuthCache) *Custom {
	return &Custom{pool: pool, cache: newUserCache(cache)}
}

// Kind implements Guard.
func (*Custom) Kind() string { return "custom" }

// Forget empties the cache, for handlers that have changed.
func (c *Custom) Forget() { c.cache.clear() }

// answer is a worker's, to authenticate or to authorize.
type answer struct {
	Refusal *Refusal        `json:"refusal"`
	User    json.RawMessage `json:"user"`
	// Handle lets the worker find the very object that authenticate returned.
	Handle string          `json:"handle"`
	Result json.RawMessage `json:"result"`
	Value  jsonx.Object    `json:"value"`
}

// ask logs what a handler raises, without the secrets.
func (c *Custom) ask(ctx context.Context, call workers.Call, secrets func() []string) (got answer, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, handlerPatience, fault.New(fault.Unavailable, "the handlers of auth.path did not answer within %v", handlerPatience))
	defer cancel()
	reply, err := c.pool.Do(ctx, call)
	if _, crashed := errors.AsType[*workers.Crash](err); crashed {
		reply, err = c.pool.Do(ctx, call)
	}
	if crash, ok := errors.AsType[*workers.Crash](err); ok {
		return got, fault.New(fault.Unavailable, "auth.path: %w", crash)
	}
	if raised, ok := errors.AsType[*workers.Exception](err); ok {
		slog.ErrorContext(ctx, call.Op+" raised "+raised.Class, "traceback", redact(raised.Traceback, secrets()))
		return got, errHandler
	}
	if err != nil {
		return got, err
	}
	if len(reply.Blobs) != 1 || json.Unmarshal(reply.Blobs[0], &got) != nil {
		return got, fmt.Errorf("%w: %s gave a value, status or header of a wrong type", errHandler, call.Op)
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
	got, err := c.ask(ctx, workers.Call{
		Op:   "authenticate",
		Args: map[string]any{"method": request.Method, "url": url.String(), "path": request.Path, "path_params": request.PathParams, "headers": headers},
		// Few handlers look at the body, and a stranger's should not be read for nothing.
		Serve: func(asked workers.Request) error {
			if asked.Op != "body" {
				asked.Fail(fmt.Errorf("%s is not available during authenticate", asked.Op))
				return nil
			}
			body, err := request.ReadBody()
			if err == nil {
				asked.Answer(nil, [][]byte{body})
			}
			return err
		},
	}, func() []string { return secretsOfRequest(request.Request) })
	if err != nil {
		return Caller{}, err
	}
	user := jsonx.AsObject(got.User)
	if user == nil {
		user = jsonx.Object{"identity": got.User}
	}
	if user.Text("identity") == "" {
		return Caller{}, fmt.Errorf("%w: authenticate must return a string, or a user whose identity is one", errHandler)
	}
	user = completed(user)
	actor := Actor{User: user}
	return Caller{Identity: actor.Identity(), Actor: actor, admin: actor.IsAdmin(), policy: handlers{c, user, got.Handle}}, nil
}

// actingAs lets graph code reach everything, as on the Agent Server. Only the store's namespaces are its user's.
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
	filter, err := handlers{Custom: custom, user: actor.User}.decide(ctx, ThreadsRead, jsonx.Object{"thread_id": jsonx.Encode(threadID)})
	switch {
	case IsDenial(err):
		return Filter{}
	case err != nil:
		return actor.Threads
	default:
		return filter
	}
}

// handlers is the policy of custom auth for one user.
type handlers struct {
	*Custom
	user   jsonx.Object
	handle string
}

// handlerFor names the most specific handler, or is "".
func (h handlers) handlerFor(event Event) string {
	registered := h.pool.LoadedFor("").Handlers
	for _, name := range []string{event.Resource + ":" + event.Action, event.Resource + ":*", "*:" + event.Action, "*:*"} {
		if slices.Contains(registered, name) {
			return name
		}
	}
	return ""
}

func (h handlers) decide(ctx context.Context, event Event, value jsonx.Object) (Filter, error) {
	handler := h.handlerFor(event)
	if handler == "" {
		return nil, nil
	}
	sent := jsonx.Merge(event.blankValue(), value)
	got, err := h.ask(ctx, workers.Call{Op: "authorize", Args: map[string]any{
		"handler": handler, "resource": event.Resource, "action": event.Action, "user": h.user, "handle": h.handle,
		"value": sent,
	}}, func() []string { return secretsOfUser(h.user) })
	if err != nil {
		return nil, err
	}
	if metadata := got.Value["metadata"]; !jsonx.IsNull(metadata) && metadata[0] != '{' {
		return nil, fmt.Errorf("%w: for %s it made metadata something other than an object", errHandler, event)
	}
	merger := editMerger{roundsNumbers: h.pool.RunsJavaScript()}
	for key, left := range jsonx.Changes(sent, got.Value) {
		if left = merger.merge(sent[key], left); !bytes.Equal(left, sent[key]) && (!jsonx.IsNull(left) || !jsonx.IsNull(sent[key])) {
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
		return nil, fmt.Errorf("%w: its filter for %s: %w", errHandler, event, err)
	}
	return filter, nil
}

func (h handlers) confine(all store.Store) store.Store { return handledStore{all, h} }
