package workers

import "github.com/cairn-server/cairn/internal/metrics"

var (
	exits = metrics.Counter("worker_exits_total", "Worker processes that ended.", "cause")
	// Both exist from the start, so that a rate sees the first.
	replacements, crashes = exits.WithLabelValues("replaced"), exits.WithLabelValues("crashed")
)

func (p *process) noteExit() {
	if p.crash().Replaced {
		replacements.Inc()
	} else {
		crashes.Inc()
	}
}
