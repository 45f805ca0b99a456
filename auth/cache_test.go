package auth

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cairn-server/cairn/internal/config"
)

func TestCachedUsersExpireAndDoNotMix(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache := newUserCache(&config.AuthCache{Headers: []string{"a", "b"}, TTL: time.Minute, Size: 10})
		for i, step := range []struct {
			wait   time.Duration
			header http.Header
			cached bool
		}{
			{0, http.Header{"A": {"xy"}}, false},
			{59 * time.Second, http.Header{"A": {"xy"}, "Other": {"z"}}, true},
			{0, http.Header{"B": {"xy"}}, false},
			{0, http.Header{"A": {"x"}, "B": {"y"}}, false},
			{2 * time.Second, http.Header{"A": {"xy"}}, false},
		} {
			time.Sleep(step.wait)
			cached := true
			must(cache.caller(step.header, func() (Caller, error) {
				cached = false
				return Caller{}, nil
			}))
			if cached != step.cached {
				t.Errorf("step %d: cached = %v", i, cached)
			}
		}
	})
}
