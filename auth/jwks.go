package auth

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"golang.org/x/time/rate"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	// jwksRefresh bounds how long a withdrawn key is still trusted.
	jwksRefresh = 5 * time.Minute
	// jwksMinInterval is the least time between fetches for keys that are not known yet.
	jwksMinInterval = time.Second
	jwksTimeout     = 5 * time.Second
	maxJWKSBytes    = 4 << 20
)

// fetchKeySet succeeds also if the issuer is down, so that its outage cannot keep a replica from starting.
func fetchKeySet(ctx context.Context, url string) (keyfunc.Keyfunc, error) {
	return keyfunc.NewDefaultOverrideCtx(ctx, []string{url}, keyfunc.Override{
		Client:      &http.Client{Transport: new(keyFilter)},
		HTTPTimeout: jwksTimeout, RateLimitWaitMax: jwksTimeout, RefreshInterval: jwksRefresh,
		RefreshUnknownKID: rate.NewLimiter(rate.Every(jwksMinInterval), 1),
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) {
			return func(_ context.Context, err error) {
				slog.Warn("could not fetch CAIRN_JWT_JWKS_URL; the keys fetched before still hold", "error", err)
			}
		},
	})
}

// CheckKeySet fails unless url gives a usable key. It is stricter than a server, which starts without keys and fetches on.
func CheckKeySet(ctx context.Context, url string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	set, err := fetchKeySet(ctx, url)
	if err != nil {
		return err
	}
	keys, err := set.Storage().KeyReadAll(ctx)
	if err == nil && len(keys) == 0 {
		err = errors.New("CAIRN_JWT_JWKS_URL gave no keys that can be used, so every token would be refused")
	}
	return err
}

// keyFilter is a transport that leaves only the usable keys in a key set.
// The library refuses a whole set for one key that it does not like, and has no option to skip it.
type keyFilter struct {
	// logged has the last problems that were logged. A set may be fetched every second.
	logged atomic.Value
}

func (f *keyFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	defer func(body io.Closer) { _ = body.Close() }(response.Body)
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, maxJWKSBytes)).Decode(&set); err != nil {
		return nil, fmt.Errorf("the answer is not a key set: %w", err)
	}
	body := jsonx.Object{"keys": jsonx.Array(f.usable(set.Keys))}.JSON()
	response.Body, response.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	return response, nil
}

func (f *keyFilter) usable(keys []json.RawMessage) (usable []json.RawMessage) {
	var problems []string
	for i, raw := range keys {
		var key publicJWK
		err := json.Unmarshal(raw, &key)
		if err == nil && key.Use == "enc" {
			continue // it signs nothing, and may have the same kid as a key that does
		}
		key.Use = ""
		if err == nil {
			err = panics.Catch("read a key of the JWKS", key.validate)
		}
		if err != nil {
			problems = append(problems, fmt.Sprintf("key %d (kid %.80q): %v", i+1, key.ID, err))
			continue
		}
		usable = append(usable, jsonx.Encode(key))
	}
	if text := strings.Join(problems, "; "); f.logged.Swap(text) != text && text != "" {
		slog.Warn("some keys at CAIRN_JWT_JWKS_URL cannot be used; the others are", "error", text)
	}
	return usable
}

// publicJWK has the members of a key that checking a signature needs. Certificates and their thumbprints
// are not among them: the URL vouches for the key, and some issuers write x5t in hex.
type publicJWK struct {
	Type      string `json:"kty"`
	ID        string `json:"kid,omitempty"`
	Use       string `json:"use,omitempty"`
	Algorithm string `json:"alg,omitempty"`
	Curve     string `json:"crv,omitempty"`
	X         string `json:"x,omitempty"`
	Y         string `json:"y,omitempty"`
	N         string `json:"n,omitempty"`
	E         string `json:"e,omitempty"`
}

func (k publicJWK) validate() error {
	_, err := keyfunc.NewJWKJSON(jsonx.Encode(k))
	return err
}
