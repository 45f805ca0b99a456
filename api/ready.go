package api

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/cairn-server/cairn/api/internal/httpx"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

// checkTimeout is within the time that load balancers give a probe.
const checkTimeout = 2 * time.Second

// Dependency is a service that the replica works with.
type Dependency struct {
	Name  string
	Check func(context.Context) error
	// Optional says that the replica stays ready without it, because most requests still succeed.
	Optional bool
}

// readiness says whether the replica should be sent requests.
type readiness struct {
	OK       bool                     `json:"ok"`
	Draining bool                     `json:"draining"`
	Services map[string]serviceHealth `json:"services"`
}

// serviceHealth is the outcome of checking one Dependency.
type serviceHealth struct {
	OK        bool    `json:"ok"`
	Required  bool    `json:"required"`
	LatencyMS float64 `json:"latency_ms"`
	Error     string  `json:"error,omitempty"`
}

// @Summary Check each dependency
// @ID getReadiness
// @Tags System
// @Success 200 {object} readiness "It is ready"
// @Failure 503 {object} readiness "It should be sent no requests"
// @x-public true
// @Router /ready [get]
func (s *Server) ready(w http.ResponseWriter, r *http.Request) error {
	found, status := s.readiness(r.Context()), http.StatusOK
	if !found.OK {
		status = http.StatusServiceUnavailable
	}
	httpx.Write(w, status, jsonx.Encode(found))
	return nil
}

// readiness lets callers share a check that is under way, because anyone may ask for one.
func (s *Server) readiness(ctx context.Context) readiness {
	shared, _, _ := s.probes.Do("readiness", func() (any, error) { return s.checkAll(context.WithoutCancel(ctx)), nil })
	return shared.(readiness)
}

func (s *Server) checkAll(ctx context.Context) readiness {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	found := make([]serviceHealth, len(s.options.Dependencies))
	var wg sync.WaitGroup
	for i, dependency := range s.options.Dependencies {
		wg.Go(func() { found[i] = dependency.health(ctx) })
	}
	wg.Wait()
	draining := s.options.Draining()
	all := readiness{OK: !draining, Draining: draining, Services: map[string]serviceHealth{}}
	for i, health := range found {
		all.Services[s.options.Dependencies[i].Name] = health
		all.OK = all.OK && (health.OK || !health.Required)
	}
	return all
}

func (d Dependency) health(ctx context.Context) serviceHealth {
	began := time.Now()
	err := panics.Catch("check a dependency", func() error { return d.Check(ctx) })
	health := serviceHealth{OK: err == nil, Required: !d.Optional, LatencyMS: httpx.Milliseconds(time.Since(began))}
	if err != nil {
		// The error is not shown, because it names hosts and users and this route is public.
		health.Error = "it is not working; the server's log has the cause"
		if cause := db.UnwritableReason(err); cause != "" {
			health.Error = cause
		}
		slog.Warn("a readiness check failed", "service", d.Name, "error", err)
	}
	return health
}
