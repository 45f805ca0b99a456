package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const testSecret = "a-secret-of-at-least-32-characters"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// sign makes Ada's token, with the changes laid over its claims. A nil removes one.
func sign(algorithm string, key any, keyID string, changes jwt.MapClaims) string {
	claims := jwt.MapClaims{"sub": "ada", "exp": time.Now().Add(time.Hour).Unix(), "iss": "issuer", "aud": []string{"other", "cairn"}}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	token := jwt.NewWithClaims(jwt.GetSigningMethod(algorithm), claims)
	if keyID != "" {
		token.Header["kid"] = keyID
	}
	return must(token.SignedString(key))
}

func guardOf(t *testing.T, settings config.JWT) *Builtin {
	t.Helper()
	settings.Issuer, settings.Audience = "issuer", "cairn"
	return must(NewBuiltin(t.Context(), config.Auth{JWT: settings}, nil))
}

func present(t *testing.T, guard Guard, token string) (Caller, error) {
	t.Helper()
	return guard.Authenticate(t.Context(), Request{Request: &http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}})
}

func wantAdmitted(t *testing.T, guard Guard, token string) {
	t.Helper()
	if caller, err := present(t, guard, token); err != nil || caller.Identity != "ada" || caller.IsAdmin() {
		t.Errorf("caller = %q, error = %v, want ada", caller.Identity, err)
	}
}

func wantRefused(t *testing.T, guard Guard, token, cause string) {
	t.Helper()
	caller, err := present(t, guard, token)
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok || refusal.Status != http.StatusUnauthorized || !strings.Contains(refusal.Detail, cause) || caller.IsAdmin() {
		t.Errorf("error = %v, want a 401 with %q", err, cause)
	}
}

func TestTokensSignedWithASecret(t *testing.T) {
	t.Parallel()
	guard, secret := guardOf(t, config.JWT{Secret: testSecret}), []byte(testSecret)
	wantAdmitted(t, guard, sign("HS256", secret, "", nil))
	for cause, changes := range map[string][]jwt.MapClaims{
		"expired":               {{"exp": time.Now().Add(-time.Minute).Unix()}},
		"exp claim is required": {{"exp": nil}},
		"not valid yet":         {{"nbf": time.Now().Add(time.Hour).Unix()}},
		"iss":                   {{"iss": "another"}, {"iss": nil}},
		"aud":                   {{"aud": "another"}, {"aud": nil}},
		"sub":                   {{"sub": nil}, {"sub": 7}, {"sub": "ada\x00"}, {"sub": "ada\ufffd"}, {"sub": strings.Repeat("a", 256)}},
	} {
		for _, change := range changes {
			wantRefused(t, guard, sign("HS256", secret, "", change), cause)
		}
	}
	wantRefused(t, guard, sign("HS256", []byte("another"), "", nil), "signature is wrong")
	wantRefused(t, guard, sign("HS512", secret, "", nil), "must be signed with HS256")
	wantRefused(t, guard, sign("none", jwt.UnsafeAllowNoneSignatureType, "", nil), "must be signed with HS256")
	wantRefused(t, guard, "a.b.c", "not a JWT")
	wantRefused(t, guard, "", "needs credentials")
}

func TestTokensSignedWithAPrivateKey(t *testing.T) {
	t.Parallel()
	for algorithm, key := range map[string]crypto.Signer{
		"RS256": must(rsa.GenerateKey(rand.Reader, 2048)),
		"ES384": must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		"EdDSA": ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)),
	} {
		public := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must(x509.MarshalPKIXPublicKey(key.Public()))})
		guard := guardOf(t, config.JWT{PublicKey: string(public)})
		wantAdmitted(t, guard, sign(algorithm, key, "", nil))
		wantRefused(t, guard, sign("HS256", public, "", nil), "must be signed with "+algorithm)

		_, err := NewBuiltin(t.Context(), config.Auth{JWT: config.JWT{PublicKey: string(public), Algorithms: []string{"HS256"}}}, nil)
		if err == nil || !strings.Contains(err.Error(), "does not go with the key") {
			t.Errorf("HS256 with a public key: error = %v", err)
		}
	}
}

func TestAKeySetRotatesAndOutlastsItsIssuer(t *testing.T) {
	t.Parallel()
	var published atomic.Value
	published.Store("")
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, published.Load()) }))
	defer issuer.Close()
	publish := func(id string) (token string) {
		public, private, _ := ed25519.GenerateKey(nil)
		published.Store(fmt.Sprintf(`{"keys":[{"kty":"OKP","crv":"Ed25519","kid":%q,"x":%q}]}`, id, base64.RawURLEncoding.EncodeToString(public)))
		return sign("EdDSA", private, id, nil)
	}

	first := publish("first")
	keys := published.Swap("")
	guard := guardOf(t, config.JWT{JWKSURL: issuer.URL, Algorithms: []string{"EdDSA"}})
	if _, err := present(t, guard, first); !fault.Is(err, fault.Unavailable) {
		t.Errorf("without any key: error = %v, want it to be unavailable", err)
	}
	published.Store(keys)
	wantAdmitted(t, guard, first)

	second := publish("second")
	wantAdmitted(t, guard, second)
	issuer.Close()
	wantRefused(t, guard, first, "not among the issuer's")
	wantAdmitted(t, guard, second)
}

func TestAdminClaims(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		setting string
		claims  jwt.MapClaims
		want    bool
	}{
		{"", jwt.MapClaims{"admin": true}, true},
		{"", jwt.MapClaims{"admin": "false"}, false},
		{"", jwt.MapClaims{"admin": []any{true}}, false},
		{"role=boss", jwt.MapClaims{"admin": true, "role": "not boss"}, false},
		{"realm.roles=boss", jwt.MapClaims{"realm": map[string]any{"roles": []string{"a", "boss"}}}, true},
		{"https://a.example/role=boss", jwt.MapClaims{"https://a.example/role": "boss"}, true},
		{"scope=boss", jwt.MapClaims{"scope": "read boss"}, true},
	} {
		settings := config.JWT{Secret: testSecret, AdminClaim: tc.setting, Issuer: "issuer", Audience: "cairn"}
		guard := guardOf(t, settings)
		if got := must(present(t, guard, sign("HS256", []byte(testSecret), "", tc.claims))).IsAdmin(); got != tc.want {
			t.Errorf("%q with %v: admin = %v", tc.setting, tc.claims, got)
		}
		for _, admin := range []bool{true, false} {
			if got := must(present(t, guard, must(MintToken(settings, "ada", admin, time.Hour)))).IsAdmin(); got != admin {
				t.Errorf("%q: a token minted with admin = %v gives %v", tc.setting, admin, got)
			}
		}
	}
}

func TestAnOpenConnectionCanDoNothingOnceItsTokenHasExpired(t *testing.T) {
	t.Parallel()
	caller := guardOf(t, config.JWT{Secret: testSecret}).callerOf(Actor{Owner: "ada"}, time.Now().Add(-time.Minute))
	if _, err := caller.Authorize(t.Context(), ThreadsRead, jsonx.Object{}); err == nil {
		t.Error("it was authorized")
	}
}

func TestCodeThatWorksForNobodyReachesNothing(t *testing.T) {
	t.Parallel()
	for _, ticket := range []string{"", "?", Actor{}.Ticket()} {
		if caller, err := Redeem(guardOf(t, config.JWT{Secret: testSecret}), ticket); err == nil || caller.Threads() == nil {
			t.Errorf("ticket %q: error = %v, filter = %v", ticket, err, caller.Threads())
		}
	}
}
