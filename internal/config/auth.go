package config

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

const (
	// minSecretLength is the key length that RFC 7518 requires for HS256.
	minSecretLength = 32
	minAPIKeyLength = 16
)

// CustomAuth is "auth".
type CustomAuth struct {
	// Path is the user's Auth object, or nil.
	Path *Code
	// Cache is nil without "auth.cache".
	Cache *AuthCache
	// OpenAPI is "auth.openapi", or nil.
	OpenAPI json.RawMessage
}

// AuthCache is "auth.cache".
type AuthCache struct {
	Headers []string
	TTL     time.Duration
	Size    int
}

func (p *Project) readAuth(auth node) {
	auth.refuseUnknown("path", "cache", "openapi", "disable_studio_auth", "allow_langsmith_api_keys")
	auth.get("disable_studio_auth").flag(true) // only validated: Studio's header never bypasses auth
	p.Auth = CustomAuth{Path: p.readCode(auth.get("path")), OpenAPI: auth.get("openapi").raw()}
	cache := auth.get("cache")
	if !cache.present() {
		return
	}
	if !auth.get("path").present() {
		cache.fail("needs auth.path, whose results it keeps")
	}
	cache.refuseUnknown("cache_keys", "ttl_seconds", "max_size")
	p.Auth.Cache = &AuthCache{
		Headers: cache.get("cache_keys").texts(),
		TTL:     time.Duration(cache.get("ttl_seconds").count(0, 60)) * time.Second,
		Size:    cache.get("max_size").count(1, 1000),
	}
	if len(p.Auth.Cache.Headers) == 0 {
		p.Auth.Cache.Headers = []string{"authorization", "x-api-key", "cookie"}
	}
}

// Auth holds the settings of built-in auth, which come from the environment.
type Auth struct {
	// None is CAIRN_AUTH=none, by which the operator confirms that no auth is wanted.
	None    bool
	JWT     JWT
	APIKeys []APIKey
	// Shared and SharedReadOnly are prefixes of the Store's namespaces.
	Shared, SharedReadOnly [][]string
	AllowedHosts           []string
}

// JWT has at most one of Secret, PublicKey and JWKSURL.
type JWT struct {
	Secret string
	// PublicKey is in PEM.
	PublicKey        string
	JWKSURL          string
	Algorithms       []string
	Issuer, Audience string
	// AdminClaim is a claim that is true for admins, or claim=value.
	AdminClaim string
}

// APIKey is a key that authenticates a subject.
type APIKey struct {
	Subject, Key string
	Admin        bool
}

// Enabled reports whether tokens are accepted.
func (j JWT) Enabled() bool { return j.Secret != "" || j.PublicKey != "" || j.JWKSURL != "" }

// Builtin reports whether built-in auth is on.
func (a Auth) Builtin() bool { return a.JWT.Enabled() || len(a.APIKeys) > 0 }

// refuse records a mistake as fail does, but does not quote the value.
func (v *variables) refuse(name, format string, args ...any) {
	v.mistakes = append(v.mistakes, fmt.Errorf("%s%s: %s", v.origin(name), name, fmt.Sprintf(format, args...)))
}

func (v *variables) auth() Auth {
	a := Auth{JWT: v.jwt(), AllowedHosts: v.list("CAIRN_ALLOWED_HOSTS")}
	a.APIKeys = v.apiKeys("CAIRN_ADMIN_API_KEYS", true, v.apiKeys("CAIRN_API_KEYS", false, nil))
	a.Shared, a.SharedReadOnly = v.sharedNamespaces("CAIRN_STORE_SHARED"), v.sharedNamespaces("CAIRN_STORE_SHARED_READ_ONLY")
	if a.Shared != nil && !a.Builtin() && v.noCustomAuth {
		v.refuse("CAIRN_STORE_SHARED", "applies only to built-in auth or auth.path, and neither is on")
	}
	if a.SharedReadOnly != nil && !a.Builtin() {
		v.refuse("CAIRN_STORE_SHARED_READ_ONLY", "applies only to built-in auth, which no variable turns on")
	}
	switch mode := v.text("CAIRN_AUTH"); {
	case mode == "":
	case !strings.EqualFold(mode, "none"):
		v.fail("CAIRN_AUTH", "none, or unset; auth is turned on by giving its keys", mode)
	case a.Builtin():
		v.refuse("CAIRN_AUTH", "is none, but keys for auth are set too; remove one or the other")
	default:
		a.None = true
	}
	return a
}

func (v *variables) jwt() JWT {
	j := JWT{
		Secret: v.text("CAIRN_JWT_SECRET"), PublicKey: v.pem("CAIRN_JWT_PUBLIC_KEY"), JWKSURL: v.text("CAIRN_JWT_JWKS_URL"),
		Algorithms: v.list("CAIRN_JWT_ALGORITHM"), Issuer: v.text("CAIRN_JWT_ISSUER"), Audience: v.text("CAIRN_JWT_AUDIENCE"),
		AdminClaim: v.text("CAIRN_JWT_ADMIN_CLAIM"),
	}
	isUnset := func(name string) bool { return v.text(name) == "" }
	sources := []string{"CAIRN_JWT_SECRET", "CAIRN_JWT_PUBLIC_KEY", "CAIRN_JWT_JWKS_URL"}
	switch set := slices.DeleteFunc(slices.Clone(sources), isUnset); len(set) {
	case 0:
		for _, name := range slices.DeleteFunc([]string{"CAIRN_JWT_ALGORITHM", "CAIRN_JWT_ISSUER", "CAIRN_JWT_AUDIENCE", "CAIRN_JWT_ADMIN_CLAIM"}, isUnset) {
			v.refuse(name, "needs one of %s", strings.Join(sources, ", "))
		}
	case 1:
	default:
		v.refuse(set[1], "cannot be combined with %s; tokens are checked against one of them", set[0])
	}
	if j.Secret != "" && len(j.Secret) < minSecretLength {
		v.refuse("CAIRN_JWT_SECRET", "must have at least %d characters, or it can be guessed from a token; try `openssl rand -hex 32`", minSecretLength)
	}
	if parsed, err := url.Parse(j.JWKSURL); j.JWKSURL != "" && (err != nil || parsed.Host == "" || parsed.Scheme != "https" && parsed.Scheme != "http") {
		v.refuse("CAIRN_JWT_JWKS_URL", "must be an https or http URL")
	}
	return j
}

// pem reads a variable that holds either PEM text, in which \n may stand for a line break, or the
// path of a PEM file.
func (v *variables) pem(name string) string {
	text := v.text(name)
	if text == "" || strings.Contains(text, "-----BEGIN") {
		return strings.ReplaceAll(text, `\n`, "\n")
	}
	content, err := os.ReadFile(text)
	if err != nil || len(content) == 0 {
		v.refuse(name, "must be a key in PEM, or the path of a readable file with one")
	}
	return string(content)
}

func (v *variables) apiKeys(name string, admin bool, keys []APIKey) []APIKey {
	for i, entry := range v.list(name) {
		// A subject may have colons, as a URN does.
		colon := strings.LastIndexByte(entry, ':')
		key := APIKey{Subject: strings.TrimSpace(entry[:max(colon, 0)]), Key: strings.TrimSpace(entry[colon+1:]), Admin: admin}
		switch {
		case key.Subject == "":
			v.refuse(name, "entry %d must have the form subject:key", i+1)
		case len(key.Key) < minAPIKeyLength:
			v.refuse(name, "the key of entry %d must have at least %d characters; try `openssl rand -hex 24`", i+1, minAPIKeyLength)
		case slices.ContainsFunc(keys, func(other APIKey) bool { return other.Key == key.Key }):
			v.refuse(name, "the key of entry %d is given twice", i+1)
		}
		keys = append(keys, key)
	}
	return keys
}

func (v *variables) sharedNamespaces(name string) (prefixes [][]string) {
	for _, dotted := range v.list(name) {
		labels := strings.Split(dotted, ".")
		if slices.Contains(labels, "") || slices.Contains(labels, "*") || strings.HasPrefix(dotted, "~") {
			v.fail(name, "a list of namespaces such as docs,team.notes, without * or a leading ~", dotted)
		}
		prefixes = append(prefixes, labels)
	}
	return prefixes
}
