package auth

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/rsa"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
)

// clockSkew is how far the issuer's clock may differ from ours.
const clockSkew = 5 * time.Second

var (
	hmacAlgorithms = []string{"HS256", "HS384", "HS512"}
	rsaAlgorithms  = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	curveAlgorithm = map[int]string{256: "ES256", 384: "ES384", 521: "ES512"}
)

type tokenChecker struct {
	parser     *jwt.Parser
	algorithms []string
	adminClaim adminClaim
	// Either key or keySet is set.
	key    any
	keySet keyfunc.Keyfunc
}

func newTokenChecker(ctx context.Context, settings config.JWT) (c *tokenChecker, err error) {
	c = &tokenChecker{adminClaim: parseAdminClaim(settings.AdminClaim)}
	var possible []string
	switch {
	case settings.Secret != "":
		c.key, possible = []byte(settings.Secret), hmacAlgorithms
	case settings.PublicKey != "":
		c.key, possible, err = parsePublicKey([]byte(settings.PublicKey))
	default:
		if settings.Audience == "" {
			slog.Warn("without CAIRN_JWT_AUDIENCE, tokens that the issuer made for other services are taken too")
		}
		possible = slices.Concat(rsaAlgorithms, []string{"ES256", "ES384", "ES512", "EdDSA"})
		c.keySet, err = fetchKeySet(ctx, settings.JWKSURL)
	}
	if err == nil {
		c.algorithms, err = allowedAlgorithms(settings.Algorithms, possible)
	}
	options := []jwt.ParserOption{jwt.WithValidMethods(c.algorithms), jwt.WithExpirationRequired(), jwt.WithLeeway(clockSkew), jwt.WithIssuer(settings.Issuer)}
	if settings.Audience != "" {
		options = append(options, jwt.WithAudience(settings.Audience))
	}
	c.parser = jwt.NewParser(options...)
	return c, err
}

// allowedAlgorithms are those that the operator chose, or else the usual one for the key.
// A token's own header must never decide, or a public key could be used as an HMAC secret.
func allowedAlgorithms(chosen, possible []string) ([]string, error) {
	for _, algorithm := range chosen {
		if !slices.Contains(possible, algorithm) {
			return nil, fmt.Errorf("CAIRN_JWT_ALGORITHM: %q does not go with the key; it can be %s", algorithm, strings.Join(possible, ", "))
		}
	}
	if len(chosen) == 0 {
		return possible[:1], nil
	}
	return chosen, nil
}

func parsePublicKey(text []byte) (key any, algorithms []string, err error) {
	var (
		rsaKey   *rsa.PublicKey
		curveKey *ecdsa.PublicKey
	)
	if rsaKey, err = jwt.ParseRSAPublicKeyFromPEM(text); err == nil {
		return rsaKey, rsaAlgorithms, nil
	}
	if curveKey, err = jwt.ParseECPublicKeyFromPEM(text); err == nil && curveAlgorithm[curveKey.Params().BitSize] != "" {
		return curveKey, []string{curveAlgorithm[curveKey.Params().BitSize]}, nil
	}
	if key, err = jwt.ParseEdPublicKeyFromPEM(text); err == nil {
		return key, []string{"EdDSA"}, nil
	}
	return nil, nil, errors.New("CAIRN_JWT_PUBLIC_KEY: it is not an RSA, ECDSA or Ed25519 public key in PEM")
}

func (c *tokenChecker) check(ctx context.Context, text string) (subject, error) {
	find := func(*jwt.Token) (any, error) { return c.key, nil }
	if c.keySet != nil {
		find = c.keySet.KeyfuncCtx(ctx)
	}
	claims := jwt.MapClaims{}
	token, err := c.parser.ParseWithClaims(text, claims, find)
	if err != nil {
		return subject{}, c.explain(ctx, token, err)
	}
	who := subject{admin: c.adminClaim.holdsIn(claims), permissions: textsOf(claims["permissions"])}
	who.id, _ = claims["sub"].(string)
	who.name, _ = claims["name"].(string)
	if scope, ok := claims["scope"].(string); ok && who.permissions == nil {
		who.permissions = strings.Fields(scope)
	}
	expiry, err := claims.GetExpirationTime()
	if err == nil {
		who.expiry = expiry.Time
	}
	return who, err
}

// explain turns the parser's error into a refusal that does not quote the token.
func (c *tokenChecker) explain(ctx context.Context, token *jwt.Token, err error) error {
	switch {
	case errors.Is(err, jwt.ErrTokenMalformed):
		return unauthorized("the token is not a JWT")
	case token == nil || token.Method == nil || !slices.Contains(c.algorithms, token.Method.Alg()):
		return unauthorized("the token must be signed with " + strings.Join(c.algorithms, " or ") + " (CAIRN_JWT_ALGORITHM)")
	case errors.Is(err, jwt.ErrTokenInvalidClaims):
		return unauthorized(err.Error())
	case errors.Is(err, jwt.ErrTokenUnverifiable) && c.keySet != nil:
		if keys, _ := c.keySet.Storage().KeyReadAll(ctx); len(keys) == 0 {
			return fault.New(fault.Unavailable, "the keys at CAIRN_JWT_JWKS_URL could not be fetched, or none can be used; try again shortly")
		}
		return unauthorized("the token's key is not among the issuer's")
	default:
		return unauthorized("the token's signature is wrong")
	}
}

func textsOf(claim any) (texts []string) {
	items, _ := claim.([]any)
	for _, item := range items {
		if text, ok := item.(string); ok {
			texts = append(texts, text)
		}
	}
	return texts
}

// adminClaim holds if the claim is true or, with a value, if it is or lists that.
type adminClaim struct {
	name, value string
}

func parseAdminClaim(setting string) adminClaim {
	name, value, _ := strings.Cut(cmp.Or(setting, "admin"), "=")
	return adminClaim{strings.TrimSpace(name), strings.TrimSpace(value)}
}

func (a adminClaim) holdsIn(claims map[string]any) bool {
	// A claim's own name may have dots, as a URL does. Otherwise they lead into objects.
	claim, found := claims[a.name]
	if !found {
		claim = claims
		for name := range strings.SplitSeq(a.name, ".") {
			object, _ := claim.(map[string]any)
			claim = object[name]
		}
	}
	if a.value == "" {
		return claim == true
	}
	text, _ := claim.(string)
	if a.name == "scope" {
		return slices.Contains(strings.Fields(text), a.value)
	}
	return text == a.value || slices.Contains(textsOf(claim), a.value)
}

// MintToken signs a token that a server with these settings takes.
func MintToken(settings config.JWT, subject string, admin bool, lifetime time.Duration) (string, error) {
	if settings.Secret == "" {
		return "", errors.New("CAIRN_JWT_SECRET is not set; with a public key or a JWKS, tokens come from their issuer")
	}
	algorithms, err := allowedAlgorithms(settings.Algorithms, hmacAlgorithms)
	if err != nil {
		return "", err
	}
	now := time.Now()
	claims := jwt.MapClaims{"sub": subject, "iat": now.Unix(), "exp": now.Add(lifetime).Unix()}
	for name, value := range map[string]string{"iss": settings.Issuer, "aud": settings.Audience} {
		if value != "" {
			claims[name] = value
		}
	}
	if claim := parseAdminClaim(settings.AdminClaim); admin && claim.value == "" {
		claims[claim.name] = true
	} else if admin {
		claims[claim.name] = claim.value
	}
	return jwt.NewWithClaims(jwt.GetSigningMethod(algorithms[0]), claims).SignedString([]byte(settings.Secret))
}
