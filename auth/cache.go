package auth

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/cairn-server/cairn/internal/config"
)

// userCache implements auth.cache. It keeps who a caller is, but never a refusal or what they may do.
// A nil *userCache keeps nothing.
type userCache struct {
	settings config.AuthCache
	entries  *lru.Cache[[sha256.Size]byte, cachedUser]
}

type cachedUser struct {
	caller Caller
	expiry time.Time
}

func newUserCache(settings *config.AuthCache) *userCache {
	if settings == nil {
		return nil
	}
	entries, _ := lru.New[[sha256.Size]byte, cachedUser](max(settings.Size, 1)) // only a size below 1 fails
	return &userCache{*settings, entries}
}

func (c *userCache) clear() {
	if c != nil {
		c.entries.Purge()
	}
}

// key returns false for a request that has none of the headers, since something else must then identify its user.
func (c *userCache) key(header http.Header) (key [sha256.Size]byte, ok bool) {
	if c == nil {
		return key, false
	}
	var text []byte
	for _, name := range c.settings.Headers {
		ok = ok || header.Get(name) != ""
		text = fmt.Appendf(text, "%q", header.Values(name))
	}
	return sha256.Sum256(text), ok
}

func (c *userCache) caller(header http.Header, authenticate func() (Caller, error)) (Caller, error) {
	key, ok := c.key(header)
	if !ok {
		return authenticate()
	}
	if entry, found := c.entries.Get(key); found && time.Now().Before(entry.expiry) {
		return entry.caller, nil
	}
	caller, err := authenticate()
	if err == nil {
		c.entries.Add(key, cachedUser{caller, time.Now().Add(c.settings.TTL)})
	}
	return caller, err
}
