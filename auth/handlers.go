package auth

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// ErrHandler hides a handler's mistake, and whatever it quotes, from the client.
var ErrHandler = errors.New("a handler of auth.path failed")

// Handlers runs the project's handlers, which auth.path names.
// Authenticate and Authorize return *HandlerException if the handler raises something other than a refusal.
type Handlers interface {
	// Registered names the handlers of events, as "threads:read", "threads:*", "*:read" or "*:*".
	Registered() []string
	// RoundsNumbers reports whether the handlers' language reads every number as a double, as JavaScript does.
	RoundsNumbers() bool
	Authenticate(ctx context.Context, call AuthenticateCall) (Answer, error)
	Authorize(ctx context.Context, call AuthorizeCall) (Answer, error)
}

// AuthenticateCall is the request that the authenticate handler judges.
type AuthenticateCall struct {
	Method     string            `json:"method"`
	URL        string            `json:"url"`
	Path       string            `json:"path"`
	PathParams map[string]string `json:"path_params"`
	// Headers are pairs of a lower-case name and a value.
	Headers [][2]string     `json:"headers"`
	State   json.RawMessage `json:"state,omitempty"`
	// ReadBody is called only for a handler that asks for the body, so that a stranger's is not read for nothing.
	ReadBody func() ([]byte, error) `json:"-"`
}

// AuthorizeCall is an event for one of the registered handlers.
type AuthorizeCall struct {
	Handler  string       `json:"handler"`
	Resource string       `json:"resource"`
	Action   string       `json:"action"`
	User     jsonx.Object `json:"user"`
	// Handle is that of the user's Answer, or "" for a user who was stored with a run.
	Handle string       `json:"handle"`
	Value  jsonx.Object `json:"value"`
}

// Answer is what a handler returned, or how it refused.
type Answer struct {
	Refusal *Refusal `json:"refusal"`

	// User is what Authenticate returned: an identity, or an object that has one.
	User json.RawMessage `json:"user"`
	// Handle lets a worker find the very object that the authenticate handler returned.
	Handle string `json:"handle"`
	// State is what Authenticate has put in request.state.
	State json.RawMessage `json:"state"`

	// Result is what Authorize returned: nothing, a boolean or a filter.
	Result json.RawMessage `json:"result"`
	// Value is the event's value as the handler left it.
	Value jsonx.Object `json:"value"`
}

// HandlerException is an exception that a handler raised. Its traceback may quote credentials.
type HandlerException struct {
	Class, Traceback string
}

func (e *HandlerException) Error() string { return "a handler of auth.path raised " + e.Class }
