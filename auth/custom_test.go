package auth_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// authenticating has an authenticate handler of its own, and no other.
type authenticating func(auth.AuthenticateCall) (auth.Answer, error)

func (authenticating) Registered() []string { return nil }

func (authenticating) RoundsNumbers() bool { return false }

func (a authenticating) Authenticate(_ context.Context, call auth.AuthenticateCall) (auth.Answer, error) {
	return a(call)
}

func (authenticating) Authorize(context.Context, auth.AuthorizeCall) (auth.Answer, error) {
	return auth.Answer{}, errors.New("no handler is registered")
}

func TestAuthenticateIsShownTheRequestAndMaySetTheAnswer(t *testing.T) {
	t.Parallel()
	s := testserver.Start(t, testserver.Options{Handlers: authenticating(func(call auth.AuthenticateCall) (auth.Answer, error) {
		body, err := call.ReadBody()
		if call.Method == http.MethodPost {
			return auth.Answer{User: jsonx.Encode("ada")}, err
		}
		seen := jsonx.Encode(object{"call": call, "body": string(body)})
		return auth.Answer{Refusal: &auth.Refusal{Status: http.StatusTeapot, Detail: string(seen), Header: map[string]string{"X-Reason": "teapot"}}}, err
	})})
	id := uuid.NewString()
	refusal := s.Client(t).With("X-Other", "other").Do(http.MethodPatch, "/threads/"+id+"?q=1", "sent").Want(http.StatusTeapot)
	for path, want := range map[string]string{
		"call.method": "PATCH", "call.path": "/threads/" + id, "call.url": s.URL + "/threads/" + id + "?q=1",
		"call.path_params.thread_id": id, `call.headers.#(0=="x-other").1`: "other", "body": "sent",
	} {
		if got := refusal.Get("detail.@fromstr." + path).Str; got != want {
			t.Errorf("%s = %q, want %q", path, got, want)
		}
	}
	if got := refusal.Header.Get("X-Reason"); got != "teapot" {
		t.Errorf("X-Reason = %q, want the handler's", got)
	}
	// The route can still read a body that the handler has read.
	wantAt(t, s.Client(t).Post("/threads", `{"metadata":{"a":1}}`), "metadata", `{"a":1}`)
}

func TestWhatAuthenticateMayAnswer(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		user   string
		status int
		// want is the identity, or "" for a failure of the handler.
		want       string
		admin      bool
		wantStatus int
	}{
		{user: `"ada"`, want: "ada"},
		{user: `{"identity":"ada","permissions":["admin"]}`, want: "ada"},
		{user: `{"identity":"ada","permissions":["cairn:admin"]}`, want: "ada", admin: true},
		{user: `{"name":"ada"}`},
		{user: `{"identity":7}`},
		{user: `""`},
		{status: http.StatusPaymentRequired, wantStatus: http.StatusPaymentRequired},
		{status: http.StatusOK, wantStatus: http.StatusUnauthorized},
		{status: 1000, wantStatus: http.StatusUnauthorized},
	} {
		answer := auth.Answer{User: []byte(tc.user)}
		if tc.status != 0 {
			answer.Refusal = &auth.Refusal{Status: tc.status}
		}
		caller, err := authenticate(t, auth.NewCustom(authenticating(func(auth.AuthenticateCall) (auth.Answer, error) { return answer, nil }), nil))
		var status int
		if refusal, ok := errors.AsType[*auth.Refusal](err); ok {
			status = refusal.Status
		}
		if caller.Identity != tc.want || caller.IsAdmin() != tc.admin || status != tc.wantStatus || errors.Is(err, auth.ErrHandler) != (tc.want == "" && tc.status == 0) {
			t.Errorf("%+v: identity = %q, admin = %v, status = %d, error = %v", tc, caller.Identity, caller.IsAdmin(), status, err)
		}
	}
}

func TestTheMostSpecificHandlerDecides(t *testing.T) {
	t.Parallel()
	names := []string{"threads:delete", "threads:*", "*:delete", "*:*"}
	for i := range len(names) + 1 {
		handlers := &authtest.Handlers{Names: append([]string{"crons:*", "*:read"}, names[i:]...)}
		user := handlers.User("ada", nil)
		filter, err := signIn(t, auth.NewCustom(handlers, nil), user.Token).Authorize(t.Context(), auth.ThreadsDelete, jsonx.Object{})
		var asked []string
		for _, call := range user.TakeCalls() {
			asked = append(asked, call.Handler)
		}
		if want := names[i:min(i+1, len(names))]; err != nil || !slices.Equal(asked, want) || (filter == nil) != (len(want) == 0) {
			t.Errorf("of %q, %q were asked: filter = %v, error = %v", handlers.Names, asked, filter, err)
		}
	}
}

// TestAFailingHandlersSecretsStayOutOfTheLog is not parallel, because it reads the process's log.
func TestAFailingHandlersSecretsStayOutOfTheLog(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	_, ofAuthenticate := authenticate(t, auth.NewCustom(authenticating(func(auth.AuthenticateCall) (auth.Answer, error) {
		return auth.Answer{}, &auth.HandlerException{Class: "KeyError", Traceback: "KeyError: s3cr3t-token, s3cr3t-cookie, text/plain, en"}
	}), nil), "Authorization", "Bearer s3cr3t-token", "Cookie", "language=en; session=s3cr3t-cookie", "Accept", "text/plain")

	handlers, raised := &authtest.Handlers{}, &auth.HandlerException{Class: "ValueError"}
	user := handlers.User("adelaide", rules{"*": {Err: raised}})
	raised.Traceback = "ValueError: " + user.Token + " of adelaide"
	_, ofAuthorize := signIn(t, auth.NewCustom(handlers, nil), user.Token).Authorize(t.Context(), auth.ThreadsRead, jsonx.Object{})

	for _, err := range []error{ofAuthenticate, ofAuthorize} {
		if err == nil || err.Error() != auth.ErrHandler.Error() {
			t.Errorf("error = %v, want only that a handler failed", err)
		}
	}
	for _, want := range []string{"KeyError: [redacted], [redacted], text/plain, en", "ValueError: [redacted] of adelaide"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q: %s", want, &log)
		}
	}
}

func TestTheCacheKeepsWhoACallerIsAndNothingElse(t *testing.T) {
	t.Parallel()
	handlers := &authtest.Handlers{}
	guard := auth.NewCustom(handlers, &config.AuthCache{Headers: []string{"x-session"}, TTL: time.Hour, Size: 2})
	ada, refused := handlers.User("ada", nil), handlers.User("eve", nil)
	refused.Refuse(http.StatusUnauthorized)
	for i, step := range []struct {
		user    *authtest.User
		session string
		forget  bool
		asked   bool
	}{
		{user: ada, session: "a", asked: true}, {user: ada, session: "a"}, {user: ada, session: "b", asked: true}, {user: ada, session: "a"}, {user: ada, session: "b"},
		// A third session pushes out the one that was used least recently.
		{user: ada, session: "c", asked: true}, {user: ada, session: "a", asked: true},
		{user: ada, asked: true}, {user: ada, asked: true},
		{user: refused, session: "refused", asked: true}, {user: refused, session: "refused", asked: true},
		{user: ada, session: "a"}, {user: ada, session: "a", forget: true, asked: true},
	} {
		if step.forget {
			guard.Forget()
		}
		before := step.user.Authentications()
		caller, err := authenticate(t, guard, "Authorization", "Bearer "+step.user.Token, "X-Session", step.session)
		if asked := step.user.Authentications() > before; asked != step.asked || (err != nil) != (step.user == refused) {
			t.Errorf("step %d: asked = %v, error = %v", i, asked, err)
		}
		if err == nil {
			if _, err := caller.Authorize(t.Context(), auth.ThreadsSearch, jsonx.Object{}); err != nil || len(ada.TakeCalls()) != 1 {
				t.Errorf("step %d: the event's handler was not asked: %v", i, err)
			}
		}
	}
}

func TestTheCacheIsSetUpByTheProject(t *testing.T) {
	t.Parallel()
	s := startCustom(t, object{"auth": object{"path": "./graph.py:auth", "cache": object{"cache_keys": []string{"x-session"}, "ttl_seconds": 600, "max_size": 2}}})
	ada := s.handlers.User("ada", nil)
	for _, session := range []string{"a", "a", "b", "c", "a"} {
		s.Client(t).Bearer(ada.Token).With("X-Session", session).Post("/threads/count", nil).OK()
	}
	if asked, events := ada.Authentications(), len(ada.TakeCalls()); asked != 4 || events != 5 {
		t.Errorf("%d authentications and %d events, want 4 and 5", asked, events)
	}
}

func TestAStoredRunsUserIsAskedAboutAgain(t *testing.T) {
	t.Parallel()
	handlers := &authtest.Handlers{}
	guard := auth.NewCustom(handlers, nil)
	owned := func(owner string) jsonx.Object { return jsonx.Object{auth.OwnerKey: jsonx.Encode(owner)} }
	for name, tc := range map[string]struct {
		read rule
		sees string
	}{
		"a new filter replaces the stored one": {rule{Return: `{"owner":"now"}`}, "now"},
		"a refusal admits nothing":             {authtest.Deny, ""},
		"an outage leaves the stored one":      {rule{Status: http.StatusServiceUnavailable}, "then"},
	} {
		actor := signIn(t, guard, handlers.User("ada", rules{"threads.read": tc.read}).Token).Actor
		actor.Threads = auth.Filter{{Contains: owned("then")}}
		filter := auth.ReadableNow(t.Context(), guard, actor, uuid.New())
		for _, owner := range []string{"then", "now"} {
			if filter.Admits(owned(owner)) != (owner == tc.sees) {
				t.Errorf("%s: filter = %v", name, filter)
			}
		}
	}
}
