package api

import (
	"context"
	"errors"
	"net/http"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// access is what a route asks of its caller.
type access struct {
	// public routes ask for no credentials.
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

// guarded puts a route's access before its handler.
func (s *Server) guarded(_, _ string, h handler, declared []access) handler {
	asked := append(declared, forAdmins)[0]
	return func(w http.ResponseWriter, r *http.Request) (err error) {
		if asked.public {
			return h(w, r)
		}
		v := &visit{server: s}
		r = r.WithContext(context.WithValue(r.Context(), visitKey{}, v))
		if v.caller, err = asked.admit(s, r); err != nil {
			return err
		}
		return h(w, r)
	}
}

// callerFor raises events about the resources that the path names, and returns the caller with their filters.
func callerFor(r *http.Request, events ...auth.Event) (auth.Caller, error) {
	caller := callerOf(r)
	for _, event := range events {
		filter, err := caller.Authorize(r.Context(), event, jsonx.Object{})
		if err != nil {
			return caller, err
		}
		caller = caller.With(event, filter)
	}
	return caller, nil
}

// callerForNewThread raises threads.create, which may rewrite the thread's metadata.
func callerForNewThread(r *http.Request, _ *resources.NewThread) (auth.Caller, error) {
	return callerFor(r, auth.ThreadsCreate)
}

// callerForRun raises the events of a new run, which may rewrite the request.
func (s *Server) callerForRun(r *http.Request, request *resources.NewRun) (auth.Caller, error) {
	return callerFor(r, auth.ThreadsCreateRun, auth.AssistantsRead)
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
