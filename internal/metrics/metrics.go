// Package metrics holds the process's Prometheus metrics. Each package declares
// its own. A label's values must be few: never an id, or a client's text.
package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const namespace = "cairn"

var registry = prometheus.NewRegistry()

func init() {
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
}

// durations are histogram buckets that range from a quick query to a long run.
var durations = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600}

// Counter declares a count that only grows.
func Counter(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Namespace: namespace, Name: name, Help: help}, labels)
}

// Gauge declares a value that can rise and fall.
func Gauge(name, help string, labels ...string) *prometheus.GaugeVec {
	return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: namespace, Name: name, Help: help}, labels)
}

// Seconds declares a histogram of durations.
func Seconds(name, help string, labels ...string) *prometheus.HistogramVec {
	return promauto.With(registry).NewHistogramVec(prometheus.HistogramOpts{Namespace: namespace, Name: name, Help: help, Buckets: durations}, labels)
}

// Handler answers a scrape. It does not compress, because a compressor holds more memory than the answer.
func Handler() http.Handler {
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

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
