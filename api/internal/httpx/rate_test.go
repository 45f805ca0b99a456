package httpx

import (
	"net/http"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/config"
)

func TestEachCallerHasABucketUntilItIsFullAgain(t *testing.T) {
	var rates callerRates
	limits, start := config.Limits{RatePerMinute: 6, RateBurst: 2}, time.Now()
	for i, step := range []struct {
		caller   string
		at, wait time.Duration
	}{
		{"a", 0, 0}, {"a", 0, 0}, {"a", 0, 10 * time.Second}, {"b", 0, 0},
		{"a", 4 * time.Second, 6 * time.Second}, {"a", 11 * time.Second, 0}, {"c", time.Hour, 0},
	} {
		if wait := rates.take(rateKey{identity: step.caller}, limits, start.Add(step.at)); wait.Round(time.Millisecond) != step.wait {
			t.Errorf("step %d: wait %v, want %v", i, wait, step.wait)
		}
	}
	if len(rates.buckets) != 1 {
		t.Errorf("%d buckets remain, want only the last caller's", len(rates.buckets))
	}
}

func TestCallersWithoutIdentityAreToldApartByNetwork(t *testing.T) {
	for pair, same := range map[[2]string]bool{
		{"192.0.2.1:1", "192.0.2.1:2"}:             true,
		{"192.0.2.1:1", "192.0.2.2:1"}:             false,
		{"192.0.2.1:1", "[::ffff:192.0.2.1]:1"}:    true,
		{"[2001:db8::1]:1", "[2001:db8::2]:1"}:     true,
		{"[2001:db8::1]:1", "[2001:db8:0:1::1]:1"}: false,
	} {
		if got := rateKeyOf(&http.Request{RemoteAddr: pair[0]}) == rateKeyOf(&http.Request{RemoteAddr: pair[1]}); got != same {
			t.Errorf("%v: same caller = %v", pair, got)
		}
	}
}
