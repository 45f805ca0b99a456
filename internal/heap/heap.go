// Package heap paces the garbage collector. A server's live heap is so small that,
// left alone, it would be collected several times for each turn of a long chat.
package heap

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	interval = 250 * time.Millisecond
	// A server is busy while it allocates this much in an interval.
	busyBytes = 512 << 10
	// headroom is the minimum of garbage that a busy server accumulates between collections.
	headroom = 32 << 20
	// After this many quiet intervals the memory goes back to the system.
	quietIntervals = 12

	defaultPercent = 100
	// minHeap is the size below which Go does not collect, at the usual percentage.
	minHeap = 4 << 20
)

// Pace adjusts the garbage collector to the server's load until ctx ends. It does
// nothing if GOGC is set.
func Pace(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var allocated uint64
	for quiet, percent := 0, defaultPercent; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(samples)
		before, wanted := allocated, percent
		allocated, quiet = samples[0].Value.Uint64(), quiet+1
		if allocated-before >= busyBytes {
			quiet, wanted = 0, percentFor(samples[1].Value.Uint64())
		} else if quiet == quietIntervals {
			wanted = defaultPercent
			debug.FreeOSMemory()
		}
		if wanted != percent {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

// percentFor is the GOGC that leaves about headroom above the live heap, in steps so that it seldom changes.
func percentFor(live uint64) int {
	return max(1, int(headroom/max(live, minHeap))) * defaultPercent
}
