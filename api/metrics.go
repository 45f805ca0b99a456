package api

import (
	"context"
	"net/http"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/metrics"
)

// These gauges are set at each scrape.
var (
	buildInfo    = metrics.Gauge("build_info", "Always 1.", "version")
	serviceUp    = metrics.Gauge("service_up", "Whether a dependency passes its readiness check.", "service")
	openStreams  = metrics.Gauge("open_streams", "Clients that stream or wait.")
	queueDepth   = metrics.Gauge("queue_runs", "Runs of all replicas that have not ended.", "state")
	queueAge     = metrics.Gauge("queue_oldest_seconds", "How long the oldest due run has waited.")
	workerCount  = metrics.Gauge("workers", "Worker processes.", "state")
	workerMemory = metrics.Gauge("workers_resident_bytes", "Resident memory of all worker processes.")
)

type metricsQuery struct {
	Format string `json:"format" enums:"prometheus"`
}

// @Summary Get Prometheus metrics
// @Description With auth, for admins only.
// @ID getMetrics
// @Tags System
// @Param query query metricsQuery false "query"
// @Produce plain
// @Success 200 {string} string "The metrics"
// @x-answer "cairn_open_streams 3\n"
// @Router /metrics [get]
func (s *Server) scrape(w http.ResponseWriter, r *http.Request) error {
	if _, err := httpx.Query[metricsQuery](r); err != nil {
		return err
	}
	_, _, _ = s.probes.Do("metrics", func() (any, error) {
		s.readGauges(context.WithoutCancel(r.Context()))
		return nil, nil
	})
	metrics.Handler().ServeHTTP(w, r)
	return nil
}

func (s *Server) readGauges(ctx context.Context) {
	buildInfo.WithLabelValues(s.options.Version).Set(1)
	openStreams.WithLabelValues().Set(float64(s.limiter.OpenStreams()))
	for name, health := range s.readiness(ctx).Services {
		up := 0.0
		if health.OK {
			up = 1
		}
		serviceUp.WithLabelValues(name).Set(up)
	}

	inState, resident := map[string]float64{}, int64(0)
	for _, worker := range s.options.Workers.Status() {
		inState[worker.State]++
		resident += worker.ResidentBytes
	}
	for _, state := range workers.States {
		workerCount.WithLabelValues(state).Set(inState[state])
	}
	workerMemory.WithLabelValues().Set(float64(resident))

	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	backlog, err := s.options.Runs.Backlog(ctx)
	if err != nil {
		// A missing gauge misleads less than a stale one or a zero.
		queueDepth.Reset()
		queueAge.Reset()
		return
	}
	queueDepth.WithLabelValues("due").Set(float64(backlog.Due))
	queueDepth.WithLabelValues("scheduled").Set(float64(backlog.Scheduled))
	queueDepth.WithLabelValues("running").Set(float64(backlog.Running))
	queueAge.WithLabelValues().Set(backlog.OldestSeconds)
}
