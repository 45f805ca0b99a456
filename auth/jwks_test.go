package auth

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

type members = map[string]any

func rsaJWK(key *rsa.PrivateKey, id string, more members) json.RawMessage {
	all := members{"kty": "RSA", "kid": id, "n": base64.RawURLEncoding.EncodeToString(key.N.Bytes()), "e": "AQAB"}
	maps.Copy(all, more)
	return jsonx.Encode(all)
}

// publishKeys gives a guard whose issuer has the keys, behind a redirect.
func publishKeys(t *testing.T, keys ...json.RawMessage) *Builtin {
	t.Helper()
	routes := http.NewServeMux()
	routes.Handle("/", http.RedirectHandler("/keys", http.StatusFound))
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintf(w, `{"keys":%s}`, jsonx.Array(keys)) })
	issuer := httptest.NewServer(routes)
	t.Cleanup(issuer.Close)
	return guardOf(t, config.JWT{JWKSURL: issuer.URL})
}

func TestAKeyIsUsedWhateverItsCertificateMembersSay(t *testing.T) {
	t.Parallel()
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	chain := []string{base64.StdEncoding.EncodeToString(certificate)}
	sum := sha256.Sum256(certificate)
	inHex := hex.EncodeToString(sum[:])
	for name, more := range map[string]members{
		"x5t in hex":            {"x5c": chain, "x5t": inHex[:40]},
		"x5t in base64 of hex":  {"x5c": chain, "x5t": base64.RawURLEncoding.EncodeToString([]byte(inHex[:40]))},
		"x5t#S256 in hex":       {"x5c": chain, "x5t#S256": inHex},
		"x5c that is no list":   {"x5c": chain[0]},
		"x5c that is not X.509": {"x5c": []string{"AAAA"}},
		"an unregistered use":   {"use": "jwt-svid", "key_ops": []string{"check"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			wantAdmitted(t, publishKeys(t, rsaJWK(key, "one", more)), sign("RS256", key, "one", nil))
		})
	}
}

func TestAnUnusableKeyLeavesTheOthersInUse(t *testing.T) {
	t.Parallel()
	good, other := must(rsa.GenerateKey(rand.Reader, 2048)), must(rsa.GenerateKey(rand.Reader, 2048))
	for name, unusable := range map[string]json.RawMessage{
		"a modulus that is not base64": rsaJWK(other, "bad", members{"n": "!"}),
		"no exponent":                  rsaJWK(other, "bad", members{"e": nil}),
		"a member of the wrong type":   rsaJWK(other, "bad", members{"alg": 256}),
		"an unknown type":              rsaJWK(other, "bad", members{"kty": "AKP"}),
		"for encryption, with one kid": rsaJWK(other, "good", members{"use": "enc"}),
		"a point off its curve":        []byte(`{"kty":"EC","kid":"bad","crv":"P-256","x":"AQ","y":"AQ"}`),
		"a secret":                     []byte(`{"kty":"oct","kid":"bad","k":"AQ"}`),
		"no object":                    []byte(`"bad"`),
		"null":                         []byte(`null`),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			guard := publishKeys(t, unusable, rsaJWK(good, "good", nil))
			wantAdmitted(t, guard, sign("RS256", good, "good", nil))
			wantRefused(t, guard, sign("RS256", other, "good", nil), "signature is wrong")
			wantRefused(t, guard, sign("RS256", other, "bad", nil), "not among the issuer's")
		})
	}
}

func TestASetWithNoUsableKeyAdmitsNobody(t *testing.T) {
	t.Parallel()
	key := must(rsa.GenerateKey(rand.Reader, 2048))
	guard := publishKeys(t, rsaJWK(key, "bad", members{"e": nil}))
	if _, err := present(t, guard, sign("RS256", key, "bad", nil)); !fault.Is(err, fault.Unavailable) {
		t.Errorf("error = %v, want it to be unavailable", err)
	}
}
