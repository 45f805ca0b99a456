package httpx

import (
	"errors"
	"maps"
	"math"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
)

// callerRates has a token bucket for each caller who has sent lately.
type callerRates struct {
	mu      sync.Mutex
	buckets map[rateKey]*rate.Limiter
	sweptAt time.Time
}

// rateKey is an identity or, for a caller without one, a network.
type rateKey struct {
	identity string
	network  netip.Prefix
}

// tooFast is a refusal that knows when the caller may send again.
type tooFast struct {
	error
	wait time.Duration
}

func (t tooFast) Unwrap() error { return t.error }

func retryAfter(err error) string {
	refusal, _ := errors.AsType[tooFast](err)
	return strconv.Itoa(max(1, int(math.Ceil(refusal.wait.Seconds()))))
}

// Throttle applies the rate limit, if there is one. Probes are exempt: a refused one would take the replica out of service.
func Throttle(r *http.Request) error {
	limiter := exchangeOf(r).limiter
	limits := limiter.limits
	if limits.RatePerMinute == 0 || IsProbe(routeOf(r)) {
		return nil
	}
	if wait := limiter.rates.take(rateKeyOf(r), limits, time.Now()); wait > 0 {
		return tooFast{fault.OverLimit("CAIRN_RATE_LIMIT_PER_MINUTE", limits.RatePerMinute, "you are sending too many requests"), wait}
	}
	return nil
}

func rateKeyOf(r *http.Request) rateKey {
	if identity := Caller(r.Context()).Identity; identity != "" {
		return rateKey{identity: identity}
	}
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	// One IPv6 client has a whole /64 to choose from.
	address := peer.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))
	return rateKey{network: network}
}

// take spends a token, or returns how long it is until there is one.
func (c *callerRates) take(key rateKey, limits config.Limits, now time.Time) (wait time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now.Sub(c.sweptAt) > time.Minute {
		// A full bucket is the same as none.
		maps.DeleteFunc(c.buckets, func(_ rateKey, bucket *rate.Limiter) bool { return bucket.TokensAt(now) >= float64(limits.RateBurst) })
		c.sweptAt = now
	}
	if c.buckets == nil {
		c.buckets = map[rateKey]*rate.Limiter{}
	}
	bucket := c.buckets[key]
	if bucket == nil {
		bucket = rate.NewLimiter(rate.Limit(limits.RatePerMinute)/60, limits.RateBurst)
		c.buckets[key] = bucket
	}
	if bucket.AllowN(now, 1) {
		return 0
	}
	return time.Duration((1 - bucket.TokensAt(now)) / float64(bucket.Limit()) * float64(time.Second))
}
