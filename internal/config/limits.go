package config

import (
	"math"
	"time"
)

// Limits bound what clients may ask of a replica. The body's size is Settings.MaxBodyBytes.
type Limits struct {
	// BufferedBodyBytes limits the total size of the large request bodies that are in
	// memory at once.
	BufferedBodyBytes int64
	JSONValues        int
	QueuedRuns        int
	OpenStreams       int
	// RatePerMinute is 0 if callers may send as fast as they like.
	RatePerMinute int
	RateBurst     int
	ClientTimeout time.Duration
}

func (v *variables) limits(maxBodyBytes int64) Limits {
	count := func(name string, fallback, minimum int) int {
		return int(v.integer(name, int64(fallback), int64(minimum), math.MaxInt32))
	}
	limits := Limits{
		// The minimum is one body's limit, or a body of an allowed size could never be accepted.
		BufferedBodyBytes: v.integer("CAIRN_MAX_BUFFERED_BODY_BYTES", max(512*megabyte, maxBodyBytes), maxBodyBytes, math.MaxInt64),
		JSONValues:        count("CAIRN_MAX_JSON_VALUES", 2_000_000, 1),
		QueuedRuns:        count("CAIRN_MAX_QUEUED_RUNS", 100_000, 1),
		OpenStreams:       count("CAIRN_MAX_OPEN_STREAMS", 10_000, 1),
		RatePerMinute:     count("CAIRN_RATE_LIMIT_PER_MINUTE", 0, 0),
		ClientTimeout:     v.seconds("CAIRN_CLIENT_TIMEOUT_SECONDS", 30*time.Second, time.Millisecond, 24*time.Hour),
	}
	limits.RateBurst = count("CAIRN_RATE_LIMIT_BURST", limits.RatePerMinute, 1)
	if limits.RatePerMinute == 0 && limits.RateBurst > 0 {
		v.fail("CAIRN_RATE_LIMIT_BURST", "unset without CAIRN_RATE_LIMIT_PER_MINUTE", v.text("CAIRN_RATE_LIMIT_BURST"))
	}
	return limits
}
