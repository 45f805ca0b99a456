// Package authtest has scripted auth handlers for tests, which stand for those that a project's auth.path names.
//
// Unless a user's rules say otherwise, they are the usual ones: what a user creates gets their name as its owner,
// they see only what they own, and their name is put before each namespace of the Store. The user "root" is an admin
// who sees everything.
package authtest

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Rule is what the handler does about one event of one user.
type Rule struct {
	// Set has edits to the value as JSON, by dotted path. An empty one removes the member.
	Set map[string]string
	// Return is the handler's result as JSON. The default is the user's own filter, or nothing for the Store.
	Return string
	// Status, if set, refuses the event.
	Status int
	// Err, if set, is how the call fails.
	Err error
	// If, if set, limits the rule to the values that it accepts.
	If func(value jsonx.Object) bool
}

// Rules are keyed by event, such as "threads.read". The key "*" is for every event that has no rule of its own.
type Rules map[string]Rule

// The rules that tests need most.
var (
	NoFilter = Rule{Return: "null"}
	Anything = Rule{Return: "{}"}
	Deny     = Rule{Return: "false"}
)

// Handlers implements auth.Handlers. Its zero value has one handler for all events, and knows no user.
type Handlers struct {
	// Names, if set, are the handlers that are registered.
	Names []string

	users sync.Map
}

// User is the holder of one token.
type User struct {
	Name, Token string

	rules Rules

	mu              sync.Mutex
	refusal         int
	authentications int
	calls           []auth.AuthorizeCall
}

// User issues a new token. Users of the same name have the same identity, but each has its own rules.
func (h *Handlers) User(name string, rules Rules) *User {
	user := &User{Name: name, Token: name + "-" + uuid.NewString(), rules: rules}
	h.users.Store(user.Token, user)
	return user
}

// Refuse makes the authenticate handler refuse the user's token with the status from now on.
func (u *User) Refuse(status int) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.refusal = status
}

// Authentications counts how often the user's token has been presented.
func (u *User) Authentications() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.authentications
}

// TakeCalls returns the events that were raised for the user since it was last called.
func (u *User) TakeCalls() (calls []auth.AuthorizeCall) {
	u.mu.Lock()
	defer u.mu.Unlock()
	calls, u.calls = u.calls, nil
	return calls
}

// Registered implements auth.Handlers.
func (h *Handlers) Registered() []string {
	if h.Names == nil {
		return []string{"*:*"}
	}
	return h.Names
}

// RoundsNumbers implements auth.Handlers.
func (*Handlers) RoundsNumbers() bool { return false }

// Authenticate implements auth.Handlers. It adds the token to the user as a field, which makes it a secret that the server holds.
func (h *Handlers) Authenticate(_ context.Context, call auth.AuthenticateCall) (auth.Answer, error) {
	var token string
	for _, header := range call.Headers {
		if header[0] == "authorization" {
			token = strings.TrimPrefix(header[1], "Bearer ")
		}
	}
	found, known := h.users.Load(token)
	if !known {
		return refuse(http.StatusUnauthorized, "the token is not valid"), nil
	}
	user := found.(*User)
	user.mu.Lock()
	defer user.mu.Unlock()
	user.authentications++
	if user.refusal != 0 {
		return refuse(user.refusal, "the token is not valid"), nil
	}
	fields := map[string]any{"identity": user.Name, "token": token}
	if user.Name == "root" {
		fields["permissions"] = []string{"cairn:admin"}
	}
	return auth.Answer{User: jsonx.Encode(fields)}, nil
}

// Authorize implements auth.Handlers.
func (h *Handlers) Authorize(_ context.Context, call auth.AuthorizeCall) (auth.Answer, error) {
	found, known := h.users.Load(call.User.Text("token"))
	if !known {
		return auth.Answer{}, &auth.HandlerException{Class: "KeyError", Traceback: "the user has no token"}
	}
	user := found.(*User)
	user.mu.Lock()
	user.calls = append(user.calls, call)
	user.mu.Unlock()

	rule, scripted := user.rules[call.Resource+"."+call.Action]
	if !scripted {
		rule, scripted = user.rules["*"]
	}
	if rule.If != nil && !rule.If(call.Value) {
		rule, scripted = Rule{}, false
	}
	answer, name := auth.Answer{Value: call.Value}, jsonx.Encode(user.Name)
	switch {
	case rule.Err != nil:
		return auth.Answer{}, rule.Err
	case rule.Status != 0:
		answer.Refusal = refuse(rule.Status, "the handler says no").Refusal
	case user.Name == "root":
	case call.Resource != "store":
		answer.Result = jsonx.Object{auth.OwnerKey: name}.JSON()
		if strings.HasPrefix(call.Action, "create") {
			answer.Value = set(answer.Value, "metadata."+auth.OwnerKey, name)
		}
	case !scripted:
		var labels []string
		_ = json.Unmarshal(call.Value["namespace"], &labels) // A missing namespace has no labels.
		answer.Value = set(answer.Value, "namespace", jsonx.Encode(append([]string{user.Name}, labels...)))
	}
	for path, value := range rule.Set {
		answer.Value = set(answer.Value, path, json.RawMessage(value))
	}
	if rule.Return != "" {
		answer.Result = jsonx.Encode(json.RawMessage(rule.Return))
	}
	return answer, nil
}

func refuse(status int, detail string) auth.Answer {
	return auth.Answer{Refusal: &auth.Refusal{Status: status, Detail: detail}}
}

// set returns a copy of object with value at the dotted path, or without that member if value is empty.
func set(object jsonx.Object, path string, value json.RawMessage) jsonx.Object {
	key, rest, nested := strings.Cut(path, ".")
	if nested {
		value = set(jsonx.AsObject(object[key]), rest, value).JSON()
	}
	object = jsonx.Merge(object, jsonx.Object{key: value})
	if len(value) == 0 {
		delete(object, key)
	}
	return object
}
