package checkpoints

import (
	"time"

	"github.com/cairn-server/cairn/internal/metrics"
)

var (
	committedBytes = metrics.Counter("checkpoint_bytes_total", "Bytes of checkpoint records committed, after deltas and compression.").WithLabelValues()
	commitLag      = metrics.Seconds("checkpoint_commit_lag_seconds", "How long the oldest record of a commit had waited for it.").WithLabelValues()
)

func (s queuePart) noteCommitted() {
	committedBytes.Add(float64(dataSize(s.records)))
	commitLag.Observe(time.Since(s.since).Seconds())
}
