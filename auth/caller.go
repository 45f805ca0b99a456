// Package auth says who the caller is, and asks their policy what an event lets them see. The policy is
// either built-in ownership or the project's handlers. Package auth/access says which events a request raises.
package auth

import (
	"context"
	"encoding/json"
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
	// State is what the middleware of http.app has put in request.state.
	State json.RawMessage
	// ReadBody leaves the body for the route to read too.
	ReadBody func() ([]byte, error)
}

// Caller is whom a request acts for. The zero Caller sees nothing and may do nothing.
type Caller struct {
	Identity string
	// Actor is what graphs learn of the caller.
	Actor Actor
	// Expiry is when the caller's credentials stop working, or zero if that is not known.
	Expiry time.Time
	// State is what the authenticate handler has put in request.state, for http.app.
	State json.RawMessage

	assistants, threads, crons visibility
	// trusted callers raise no events. They are the server itself and the project's own code.
	trusted bool
	admin   bool
	// policy is nil for the zero Caller and for trusted ones.
	policy policy
	// storeView is set for the project's own code under custom auth.
	storeView func(all store.Store) store.Store
}

// visibility is what a caller sees of one kind of resource. Unlike a Filter, its zero value admits nothing.
type visibility struct {
	granted bool
	filter  Filter
}

var everything = visibility{granted: true}

func (v visibility) asFilter() Filter {
	if !v.granted {
		return Filter{}
	}
	return v.filter
}

// policy decides on an event. It may change value.
type policy interface {
	decide(ctx context.Context, event Event, value jsonx.Object) (Filter, error)
	confine(all store.Store) store.Store
}

// System is the server itself, or anyone at all if there is no auth. It sees everything.
var System = Caller{trusted: true}.Unfiltered()

// ErrExpired refuses a caller who has outlasted their Expiry.
var ErrExpired = unauthorized("the token has expired")

// SystemFor is the server when it works for a user whose events were authorized earlier, as a cron does.
// Like System it sees everything, until With narrows that.
func SystemFor(identity string, actor Actor) Caller {
	caller := System
	caller.Identity, caller.Actor = identity, actor
	return caller
}

// closedStore is the store of the zero Caller.
type closedStore struct{}

func (closedStore) Batch(context.Context, []store.Op) ([]store.Result, error) {
	return nil, Forbidden("Forbidden")
}

// Assistants admits the assistants that the caller sees. It is nil for all of them.
func (c Caller) Assistants() Filter { return c.assistants.asFilter() }

// Threads admits the threads that the caller sees, and so their runs. It is nil for all of them.
func (c Caller) Threads() Filter { return c.threads.asFilter() }

// Crons admits the crons that the caller sees. It is nil for all of them.
func (c Caller) Crons() Filter { return c.crons.asFilter() }

// Restricted reports whether events need authorizing at all.
func (c Caller) Restricted() bool { return !c.trusted }

// HasHandler reports whether a handler of the project's decides on an event.
func (c Caller) HasHandler(event Event) bool {
	custom, ok := c.policy.(customPolicy)
	return ok && custom.handlerFor(event) != ""
}

// IsAdmin reports whether the caller may use the routes that span all users.
func (c Caller) IsAdmin() bool { return c.admin || c.trusted }

// Unfiltered is the same caller, seeing everything.
func (c Caller) Unfiltered() Caller {
	c.assistants, c.threads, c.crons = everything, everything, everything
	return c
}

// Authorize raises an event, and returns what the caller may reach by it, or a *Refusal.
// Afterwards value has the policy's edits, with nil for a member that it removed.
func (c Caller) Authorize(ctx context.Context, event Event, value jsonx.Object) (Filter, error) {
	switch {
	case c.trusted:
		return nil, nil
	case c.policy == nil:
		return nil, Forbidden("Forbidden")
	case !c.Expiry.IsZero() && time.Now().After(c.Expiry):
		return nil, ErrExpired
	}
	return c.policy.decide(ctx, event, value)
}

// Store is the part of a store that the caller may reach.
func (c Caller) Store(all store.Store) store.Store {
	switch {
	case c.storeView != nil:
		return c.storeView(all)
	case c.trusted:
		return all
	case c.policy == nil:
		return closedStore{}
	}
	return c.policy.confine(all)
}

// With is the same caller with the filter for an event's resource. A nil filter admits everything.
func (c Caller) With(event Event, filter Filter) Caller {
	seen := visibility{granted: true, filter: filter}
	switch event.Resource {
	case assistants:
		c.assistants = seen
	case threads:
		c.threads = seen
	case crons:
		c.crons = seen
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
