package api

import (
	"errors"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// callerOf is whom a request acts for.
func callerOf(r *http.Request) auth.Caller { return httpx.Caller(r.Context()) }

// identify authenticates a request, and returns it with its caller.
func (s *Server) identify(r *http.Request) (_ *http.Request, err error) {
	visit := httpx.Visit{Local: s.options.LocalOnly}
	switch guard, credentials := s.options.Guard, httpx.Credentials(r.Context()); {
	case isLoopback(r):
		visit.Caller, err = auth.Redeem(guard, r.Header.Get(httpx.ActingForHeader))
	case credentials != nil:
		// These were accepted before. The app's middleware may have changed the headers since.
		visit = httpx.VisitOf(r.Context())
		visit.Caller, err = credentials(r.Context())
	case guard != nil:
		visit.Guard = guard
		visit.Caller, visit.Credentials, err = s.authenticate(r)
	default:
		visit.Caller = auth.System
	}
	return s.withVisit(r, visit), err
}

// identifyOnce is identify, unless that was done before the app's middleware.
func (s *Server) identifyOnce(r *http.Request) (*http.Request, error) {
	if visit := httpx.VisitOf(r.Context()); visit.Guard != nil {
		return s.withVisit(r, visit), nil
	}
	return s.identify(r)
}

func (s *Server) withVisit(r *http.Request, visit httpx.Visit) *http.Request {
	visit.Caller.Actor.Headers = s.forwardedHeaders(r)
	return httpx.WithVisit(r, visit)
}

// acceptTokenInURL is for a browser's WebSocket, which can send no header. No other request may have its token in the URL, where logs would keep it.
func acceptTokenInURL(r *http.Request) {
	if token := r.URL.Query().Get("access_token"); token != "" && httpx.IsWebSocket(r) && r.Header.Get("Authorization") == "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
}

// authenticate also returns what the Guard was shown, so that it can be shown again.
func (s *Server) authenticate(r *http.Request) (auth.Caller, auth.Request, error) {
	acceptTokenInURL(r)
	request := auth.Request{Request: r, Path: s.options.Routes.MountPrefix + r.URL.Path, PathParams: map[string]string{}}
	for _, name := range chi.RouteContext(r.Context()).URLParams.Keys {
		request.PathParams[name] = httpx.PathText(r, name)
	}
	request.State = auth.StateOf(r.Context())
	var body []byte
	request.ReadBody = func() (_ []byte, err error) {
		body, err = httpx.BufferBody(r)
		httpx.SetBody(r, body)
		return body, err
	}
	caller, err := s.options.Guard.Authenticate(r.Context(), request)
	request.ReadBody = func() ([]byte, error) { return body, nil }
	return caller, request, err
}

func (s *Server) forwardedHeaders(r *http.Request) (forwarded map[string]string) {
	rules := s.options.Routes.Headers
	if r.Header.Get(execution.TraceHeader) != "" {
		rules.Includes = append([]string{execution.TraceHeader, execution.BaggageHeader}, rules.Includes...)
	}
	if len(rules.Includes) == 0 {
		return nil
	}
	forwarded = map[string]string{}
	for name, values := range r.Header {
		name = strings.ToLower(name)
		if rules.Selects(name) && !strings.HasPrefix(name, "x-cairn-") {
			forwarded[name] = strings.Join(values, ", ")
		}
	}
	return forwarded
}

// Identity is who the server takes a caller for.
type Identity struct {
	// Auth is none, builtin or custom.
	Auth          string  `json:"auth" enums:"none,builtin,custom"`
	Authenticated bool    `json:"authenticated"`
	Identity      *string `json:"identity"`
	Admin         bool    `json:"admin"`
	// Detail says why the caller is not authenticated.
	Detail string `json:"detail,omitempty"`
}

// whoami answers strangers too, so that a page can tell whether to ask for a token.
//
// @Summary Tell who the credentials belong to
// @Description Missing or bad credentials get 200 too.
// @ID whoami
// @Tags System
// @Success 200 {object} Identity "The caller"
// @x-public true
// @Router /whoami [get]
func (s *Server) whoami(w http.ResponseWriter, r *http.Request) error {
	who := Identity{Auth: "none"}
	if s.options.Guard != nil {
		who.Auth = s.options.Guard.Kind()
	}
	r, err := s.identify(r)
	caller := callerOf(r)
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok && refusal.Status < http.StatusInternalServerError {
		who.Detail, err = refusal.Detail, nil
	} else {
		who.Authenticated, who.Admin = true, caller.IsAdmin()
		if caller.Identity != "" {
			who.Identity = &caller.Identity
		}
	}
	w.Header().Set("Cache-Control", "no-store")
	return httpx.Reply(w, jsonx.Encode(who), err)
}
