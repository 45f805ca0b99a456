package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// access is what a route asks of its caller.
type access struct {
	// public routes ask for no credentials, and get no caller.
	public bool
	// admit returns the caller with the filters that the route works with. It may replace the body.
	admit func(s *Server, r *http.Request) (auth.Caller, error)
}

var (
	forAnyone = access{public: true}
	// forUsers leaves it to the handler to raise events. Until it does, the caller sees nothing.
	forUsers  = access{admit: func(_ *Server, r *http.Request) (auth.Caller, error) { return callerOf(r), nil }}
	forAdmins = access{admit: func(_ *Server, r *http.Request) (auth.Caller, error) {
		if !callerOf(r).IsAdmin() {
			return auth.Caller{}, auth.Forbidden("only an admin may use %s %s", r.Method, r.URL.Path)
		}
		return callerOf(r).Unfiltered(), nil
	}}
)

// needs raises events about the resources that the path names.
func needs(events ...auth.Event) access {
	return access{admit: func(_ *Server, r *http.Request) (auth.Caller, error) { return callerFor(r, events...) }}
}

// visit is what is known of a request that was let in.
type visit struct {
	server *Server
	caller auth.Caller
	// credentials are kept for a stream, which presents them again. They are nil if no Guard was asked.
	credentials *auth.Request
	// copyMetadata is what the handlers gave the copy of a thread.
	copyMetadata jsonx.Object
	// threadTTL is what the handlers gave a thread that is copied or imported.
	threadTTL *resources.TTLRequest
	// run is set for a request that makes one run.
	run runAccess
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

// guarded puts a route's access before its handler. A route that has declared none is for admins.
func (s *Server) guarded(method, pattern string, h handler, declared []access) handler {
	asked, known := agentServerAccess[method+" "+pattern]
	if len(declared) > 0 {
		asked = declared[0]
	} else if !known {
		asked = forAdmins
	}
	// The rate limit needs the caller's name, and should spare the project's handlers.
	admitted := s.paced(func(w http.ResponseWriter, r *http.Request) (err error) {
		if v := visitOf(r); !asked.public && v.caller.Restricted() {
			if v.caller, err = asked.admit(s, r); err != nil {
				return err
			}
		}
		return h(w, r)
	})
	disabled := s.disables(pattern)
	return func(w http.ResponseWriter, r *http.Request) error {
		if disabled && !isLoopback(r) {
			return noRoute(r)
		}
		r = withParentRun(r)
		if asked.public {
			return admitted(w, r)
		}
		r, err := s.identify(r)
		if err != nil {
			return err
		}
		return forClient(r, admitted(w, r))
	}
}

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

// logRoutes lists what the router serves, for the operator and for the test that tries each route as a stranger.
func logRoutes(router chi.Routes) {
	_ = chi.Walk(router, func(method, pattern string, _ http.Handler, _ ...func(http.Handler) http.Handler) error {
		slog.Debug("route", "method", method, "pattern", pattern)
		return nil
	})
}
