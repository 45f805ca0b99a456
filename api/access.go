package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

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
		return s.access.ReadAssistant(r.Context(), callerOf(r), pathText(r, "assistant_id"))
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
	if target.Thread, err = pathUUID(r, "thread_id"); err != nil {
		return target, err
	}
	if target.Run, err = pathUUID(r, "run_id"); err != nil {
		return target, err
	}
	target.Cron, err = pathUUID(r, "cron_id")
	return target, err
}

// bodyToAuthorize is bodyOf for a body that the project's handlers are shown and may edit.
func bodyToAuthorize[T any](r *http.Request) (*access.Body[T], error) {
	raw, err := readBody(r)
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
	r, err := s.identify(r)
	if err != nil {
		return err
	}
	return forClient(r, s.admitAndHandle(route, w, r))
}

func (s *Server) admitAndHandle(route route, w http.ResponseWriter, r *http.Request) (err error) {
	// The rate limit comes after authentication, whose identity it needs, and before the project's handlers, to spare them.
	if err := s.admit(r); err != nil {
		return err
	}
	if v := visitOf(r); route.access.authorize != nil && v.caller.Restricted() {
		if v.caller, err = route.access.authorize(s, r); err != nil {
			return err
		}
	}
	return route.handler(w, r)
}

// credentialsOf lets a stream present its request's credentials again.
func credentialsOf(r *http.Request) access.Credentials {
	v := visitOf(r)
	if v.credentials == nil {
		return nil
	}
	request := *v.credentials
	request.Request = request.Clone(r.Context())
	return func(ctx context.Context) (auth.Caller, error) {
		return v.server.options.Guard.Authenticate(ctx, request)
	}
}

// grant takes a caller who has been authorized for the scope.
func (s *Server) grant(r *http.Request, caller auth.Caller, scope access.Scope) *access.Grant {
	return s.access.Grant(r.Context(), caller, credentialsOf(r), scope)
}

// visit is what is known of a request that was let in.
type visit struct {
	server *Server
	caller auth.Caller
	// credentials are kept for a stream, which presents them again. They are nil if no Guard was asked.
	credentials *auth.Request
}

type visitKey struct{}

func visitOf(r *http.Request) *visit {
	if v, ok := r.Context().Value(visitKey{}).(*visit); ok {
		return v
	}
	return &visit{}
}

// callerOf is whom the request acts for. Without authentication that is someone who sees everything.
func callerOf(r *http.Request) auth.Caller { return visitOf(r).caller }

// identify authenticates a request, and returns it with its visit. It may replace the body.
func (s *Server) identify(r *http.Request) (_ *http.Request, err error) {
	v := &visit{server: s}
	switch {
	case isLoopback(r):
		v.caller, err = auth.Redeem(s.options.Guard, r.Header.Get(actingForHeader))
	case s.options.Guard != nil:
		v.caller, err = v.authenticate(r)
	default:
		v.caller = auth.System
	}
	v.caller.Actor.Headers = s.forwardedHeaders(r)
	return r.WithContext(context.WithValue(auth.WithActor(r.Context(), v.caller.Actor), visitKey{}, v)), err
}

func (v *visit) authenticate(r *http.Request) (auth.Caller, error) {
	// A browser's WebSocket can send no header. Elsewhere a token has no business in a URL.
	if token := r.URL.Query().Get("access_token"); token != "" && isWebSocket(r) && r.Header.Get("Authorization") == "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	options := &v.server.options
	request := auth.Request{Request: r, Path: options.Routes.MountPrefix + r.URL.Path, PathParams: map[string]string{}}
	for _, name := range chi.RouteContext(r.Context()).URLParams.Keys {
		request.PathParams[name] = pathText(r, name)
	}
	var body []byte
	request.ReadBody = func() (_ []byte, err error) {
		body, err = bufferBody(r)
		setBody(r, body)
		return body, err
	}
	caller, err := options.Guard.Authenticate(r.Context(), request)
	request.ReadBody = func() ([]byte, error) { return body, nil }
	v.credentials = &request
	return caller, err
}

func setBody(r *http.Request, body []byte) { r.Body = io.NopCloser(bytes.NewReader(body)) }

func (s *Server) forwardedHeaders(r *http.Request) (forwarded map[string]string) {
	rules := s.options.Routes.Headers
	if len(rules.Includes) == 0 {
		return nil
	}
	forwarded = map[string]string{}
	for name, values := range r.Header {
		if name = strings.ToLower(name); rules.Selects(name) && !strings.HasPrefix(name, "x-cairn-") {
			forwarded[name] = strings.Join(values, ", ")
		}
	}
	return forwarded
}

// refused answers if err is a refusal.
func refused(w http.ResponseWriter, err error) bool {
	refusal, ok := errors.AsType[*auth.Refusal](err)
	if ok {
		for name, value := range refusal.Header {
			w.Header().Set(name, value)
		}
		writeDetail(w, refusal.Status, refusal.Detail)
	}
	return ok
}
