// Package auth says who the caller is and what they may see.
package auth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/store"
)

// Guard tells who sent a request.
type Guard interface {
	// Authenticate returns a caller who sees nothing until an event is authorized, or a *Refusal.
	Authenticate(ctx context.Context, request Request) (Caller, error)
	// Kind is "builtin" or "custom".
	Kind() string
	// actingAs is the caller that graph code is, when it works for actor.
	actingAs(actor Actor) (Caller, error)
}

// Request is what a Guard judges.
type Request struct {
	*http.Request
	// Path includes any mount prefix.
	Path       string
	PathParams map[string]string
	// ReadBody leaves the body for the route to read too.
	ReadBody func() ([]byte, error)
}

// Caller is whom a request acts for. The zero Caller sees everything.
type Caller struct {
	Identity string
	// Runs are judged by their thread.
	Assistants, Threads, Crons Filter
	// Actor is what graphs learn of the caller.
	Actor Actor
	// Expiry is when the caller's credentials stop working, or zero if that is not known.
	Expiry time.Time

	admin  bool
	policy policy
	// storeView is set for the project's own code under custom auth, which has no policy.
	storeView func(all store.Store) store.Store
}

// policy decides on an event. It may change value.
type policy interface {
	decide(ctx context.Context, event Event, value jsonx.Object) (Filter, error)
	confine(all store.Store) store.Store
}

// System is the server itself, or anyone at all if there is no auth. It sees everything.
var System = Caller{}

// ErrExpired refuses a caller who has outlasted their Expiry.
var ErrExpired = unauthorized("the token has expired")

// Nobody sees nothing and may do nothing.
var Nobody = restricted("", false, Actor{}, closed{})

type closed struct{}

func (closed) decide(context.Context, Event, jsonx.Object) (Filter, error) {
	return nil, Forbidden("Forbidden")
}

func (c closed) confine(store.Store) store.Store { return c }

func (closed) Batch(context.Context, []store.Op) ([]store.Result, error) {
	return nil, Forbidden("Forbidden")
}

func restricted(identity string, admin bool, actor Actor, rules policy) Caller {
	return Caller{Identity: identity, Assistants: Filter{}, Threads: Filter{}, Crons: Filter{}, Actor: actor, admin: admin, policy: rules}
}

// Restricted reports whether events need authorizing at all.
func (c Caller) Restricted() bool { return c.policy != nil }

// HasHandler reports whether a handler of the project's decides on an event.
func (c Caller) HasHandler(event Event) bool {
	custom, ok := c.policy.(handlers)
	return ok && custom.handlerFor(event) != ""
}

// IsAdmin reports whether the caller may use the routes that span all users.
func (c Caller) IsAdmin() bool { return c.admin || !c.Restricted() }

// Unfiltered is the same caller, seeing everything.
func (c Caller) Unfiltered() Caller {
	c.Assistants, c.Threads, c.Crons = nil, nil, nil
	return c
}

// Authorize raises an event, and returns what the caller may reach by it, or a *Refusal.
// Afterwards value has the policy's edits, with nil for a member that it removed.
func (c Caller) Authorize(ctx context.Context, event Event, value jsonx.Object) (Filter, error) {
	if !c.Restricted() {
		return nil, nil
	}
	if !c.Expiry.IsZero() && time.Now().After(c.Expiry) {
		return nil, ErrExpired
	}
	return c.policy.decide(ctx, event, value)
}

// Store is the part of a store that the caller may reach.
func (c Caller) Store(all store.Store) store.Store {
	if c.storeView != nil {
		return c.storeView(all)
	}
	if !c.Restricted() {
		return all
	}
	return c.policy.confine(all)
}

// With is the same caller with the filter for an event's resource.
func (c Caller) With(event Event, filter Filter) Caller {
	switch event.Resource {
	case assistants:
		c.Assistants = filter
	case threads:
		c.Threads = filter
	case crons:
		c.Crons = filter
	}
	return c
}

// Refusal is the answer to a request that is not let in.
type Refusal struct {
	Status int               `json:"status"`
	Detail string            `json:"detail"`
	Header map[string]string `json:"headers"`
}

func (r *Refusal) Error() string { return r.Detail }

// IsDenial reports whether err refuses the caller, as opposed to asking them to try again later.
func IsDenial(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Status < http.StatusInternalServerError && refusal.Status != http.StatusTooManyRequests
}

// Forbidden is the refusal of a caller who is known.
func Forbidden(format string, args ...any) error {
	return &Refusal{Status: http.StatusForbidden, Detail: fmt.Sprintf(format, args...)}
}
