package auth_test

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/auth/authtest"
	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

type (
	rule   = authtest.Rule
	rules  = authtest.Rules
	object = map[string]any
)

// customServer is a replica with scripted handlers.
type customServer struct {
	*testserver.Server
	handlers *authtest.Handlers
}

func startCustom(t *testing.T, config object) customServer {
	t.Helper()
	handlers := &authtest.Handlers{}
	return customServer{testserver.Start(t, testserver.Options{Handlers: handlers, Config: config}), handlers}
}

// ada's handlers return no filter and rewrite no namespace, unless the script says so.
func (s customServer) ada(t *testing.T, script rules) testserver.Client {
	all := rules{"*": authtest.NoFilter}
	maps.Copy(all, script)
	return s.Client(t).Bearer(s.handlers.User("ada", all).Token)
}

// authenticate takes pairs of a header's name and its value.
func authenticate(t *testing.T, guard auth.Guard, header ...string) (auth.Caller, error) {
	t.Helper()
	request := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
	for i := 0; i < len(header); i += 2 {
		request.Header.Set(header[i], header[i+1])
	}
	return guard.Authenticate(t.Context(), auth.Request{Request: request})
}

func signIn(t *testing.T, guard auth.Guard, token string) auth.Caller {
	t.Helper()
	caller, err := authenticate(t, guard, "Authorization", "Bearer "+token)
	if err != nil {
		t.Fatal(err)
	}
	return caller
}

// wantAt checks the compact JSON at a gjson path of a response.
func wantAt(t *testing.T, response testserver.Response, path, want string) {
	t.Helper()
	if got := response.OK().Get(path + "|@ugly").Raw; got != want {
		t.Errorf("%s = %s, want %s", path, got, want)
	}
}
