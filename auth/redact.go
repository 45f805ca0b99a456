package auth

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// minSecretLength keeps words such as "en" and "1" from being struck out of a whole traceback.
const minSecretLength = 4

// redact strikes secrets out of text, the longest first, since one may contain another.
func redact(text string, secrets []string) string {
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for _, secret := range secrets {
		if len(secret) >= minSecretLength {
			text = strings.ReplaceAll(text, secret, "[redacted]")
		}
	}
	return text
}

// plainHeaders never hold credentials. Under custom auth, any other header may.
var plainHeaders = []string{"Accept", "Accept-Encoding", "Accept-Language", "Connection", "Content-Length", "Content-Type", "User-Agent"}

func secretsOfRequest(r *http.Request) (secrets []string) {
	for name, values := range r.Header {
		if !slices.Contains(plainHeaders, name) {
			secrets = append(secrets, strings.FieldsFunc(strings.Join(values, " "), func(c rune) bool { return strings.ContainsRune(` ,;="`, c) })...)
		}
	}
	for _, values := range r.URL.Query() {
		secrets = append(secrets, values...)
	}
	return append(secrets, r.URL.RawQuery)
}

// secretsOfUser is all text in the fields that the handler added.
func secretsOfUser(user jsonx.Object) (secrets []string) {
	var collect func(_, value gjson.Result) bool
	collect = func(_, value gjson.Result) bool {
		secrets = append(secrets, value.Str)
		if value.Type == gjson.JSON {
			value.ForEach(collect)
		}
		return true
	}
	for name, value := range user {
		if !slices.Contains(standardFields, name) {
			collect(gjson.Result{}, gjson.ParseBytes(value))
		}
	}
	return secrets
}
