package api

import (
	"context"
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/api/proxy"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/access"
)

// requirement is what a route asks of its caller before its handler is called.
type requirement struct {
	// public routes ask for no credentials, and get the zero caller.
	public bool
	// authorize, if set, returns the caller with the filters that the handler works with.
	authorize func(s *Server, r *http.Request) (auth.Caller, error)
}

var (
	forAnyone = requirement{public: true}
	// forUsers asks only for credentials. The caller sees nothing.
	forUsers = requirement{}
	// byRequest is forUsers for a route whose events depend on its body or its query. The handler decodes
	// the request and has package access authorize it, which gives the caller their filters.
	byRequest = forUsers
	forAdmins = requirement{authorize: func(_ *Server, r *http.Request) (auth.Caller, error) {
		if !callerOf(r).IsAdmin() {
			return auth.Caller{}, auth.Forbidden("only an admin may use %s %s", r.Method, r.URL.Path)
		}
		return callerOf(r).Unfiltered(), nil
	}}
	readsAssistant = requirement{authorize: func(s *Server, r *http.Request) (auth.Caller, error) {
		return s.access.ReadAssistant(r.Context(), callerOf(r), httpx.PathText(r, "assistant_id"))
	}}
)

// needs raises an event about the thread, run or cron that the path names.
func needs(event auth.Event) requirement {
	return requirement{authorize: func(_ *Server, r *http.Request) (auth.Caller, error) {
		target, err := pathTarget(r)
		if err != nil {
			return auth.Caller{}, err
		}
		return access.Require(r.Context(), callerOf(r), target, event)
	}}
}

func pathTarget(r *http.Request) (target access.Target, err error) {
	if target.Thread, err = httpx.PathUUID(r, "thread_id"); err != nil {
		return target, err
	}
	if target.Run, err = httpx.PathUUID(r, "run_id"); err != nil {
		return target, err
	}
	target.Cron, err = httpx.PathUUID(r, "cron_id")
	return target, err
}

// bodyToAuthorize is httpx.Body for a body that the project's handlers are shown and may edit.
func bodyToAuthorize[T any](r *http.Request) (*access.Body[T], error) {
	raw, err := httpx.ReadBody(r)
	if err != nil {
		return nil, err
	}
	return access.Decode[T](raw)
}

// authorizedSearch decodes and authorizes the body of a search or a count.
func authorizedSearch[T any](r *http.Request, event auth.Event) (search T, _ auth.Caller, err error) {
	body, err := bodyToAuthorize[T](r)
	if err != nil {
		return search, auth.Caller{}, err
	}
	caller, err := access.Search(r.Context(), callerOf(r), event, body)
	return body.Value, caller, err
}

// guard calls a route's handler if the route is switched on and the caller meets its requirement.
func (s *Server) guard(route route, w http.ResponseWriter, r *http.Request) error {
	if s.isOff(route.switches) && !isLoopback(r) {
		return noRoute(r)
	}
	r = withParentRun(r)
	if route.access.public {
		return s.admitAndHandle(route, w, r)
	}
	r, err := s.identifyOnce(r)
	if err == nil {
		r, err = s.withEncryption(r)
	}
	if err != nil {
		return err
	}
	proxy.Identified(r.Context(), callerOf(r))
	return httpx.ForClient(r.Context(), s.admitAndHandle(route, w, r))
}

func (s *Server) admitAndHandle(route route, w http.ResponseWriter, r *http.Request) error {
	// The rate limit comes after authentication, whose identity it needs, and before the project's handlers, to spare them.
	if err := httpx.Throttle(r); err != nil {
		return err
	}
	if route.access.authorize != nil && callerOf(r).Restricted() {
		caller, err := route.access.authorize(s, r)
		if err != nil {
			return err
		}
		r = httpx.WithCaller(r, caller)
	}
	return route.handler(w, r)
}

// grant takes a caller who has been authorized for the scope.
func (s *Server) grant(ctx context.Context, caller auth.Caller, scope access.Scope) *access.Grant {
	return s.access.Grant(ctx, caller, httpx.Credentials(ctx), scope)
}
