package auth_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/app/testserver"
)

func TestWhereAnAPIKeyIsTaken(t *testing.T) {
	t.Parallel()
	const key, adminKey = "alice-key-0123456789abcdef", "root-key-0123456789abcdef"
	s := testserver.Start(t, testserver.Options{Env: map[string]string{"CAIRN_API_KEYS": "alice:" + key, "CAIRN_ADMIN_API_KEYS": "root:" + adminKey}})
	stranger := s.Client(t)
	const who, alice, nobody = "[auth,authenticated,identity,admin]", `["builtin",true,"alice",false]`, `["builtin",false,null,false]`
	for _, tc := range []struct {
		client testserver.Client
		want   string
	}{
		{stranger, nobody},
		{stranger.Bearer(key), alice},
		{stranger.With("X-Api-Key", key), alice},
		{stranger.With("X-Api-Key", "lsv2_sent_by_the_sdk").With("Authorization", "bearer "+key), alice},
		{stranger.With("X-Api-Key", key).Bearer("unknown"), nobody},
		{stranger.With("Authorization", "Basic "+key), nobody},
		{stranger.Bearer(key[:len(key)-1]), nobody},
		{stranger.Bearer(adminKey), `["builtin",true,"root",true]`},
	} {
		wantAt(t, tc.client.Get("/whoami"), who, tc.want)
	}

	refusal := stranger.Post("/threads/search?access_token="+key, nil).Want(http.StatusUnauthorized)
	if refusal.Header.Get("WWW-Authenticate") != "Bearer" || !strings.Contains(refusal.Body, "Authorization: Bearer") {
		t.Errorf("the refusal does not say how to sign in: %v %s", refusal.Header, refusal.Body)
	}
}
