package metrics

import "time"

var (
	sweepTime = Seconds("sweep_duration_seconds", "Time that a sweep for expired data took.", "sweep", "outcome")
	swept     = Counter("swept_total", "What sweeps have deleted or pruned.", "sweep", "action")
)

// Swept counts what a sweep has done.
func Swept(sweep, action string, count int) { swept.WithLabelValues(sweep, action).Add(float64(count)) }

// SweepEnded times a sweep.
func SweepEnded(sweep string, began time.Time, err error) {
	outcome := "success"
	if err != nil {
		outcome = "error"
	}
	sweepTime.WithLabelValues(sweep, outcome).Observe(time.Since(began).Seconds())
}
