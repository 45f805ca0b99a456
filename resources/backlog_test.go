package resources_test

import (
	"math"
	"testing"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/testdb"
	"github.com/cairn-server/cairn/resources"
)

func TestStatsAndMetricsAgreeOnTheQueuesAge(t *testing.T) {
	t.Parallel()
	const hour = 3600.0
	for name, times := range map[string]string{
		"never started":         `due_at = now() - interval '1 hour', updated_at = now() - interval '9 hours'`,
		"returned to the queue": `due_at = now() - interval '9 hours', updated_at = now() - interval '1 hour', attempt = 1`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, testdb.New(t))
			s.Starter.NoSlots.Store(true)
			s.create(s.request())
			s.ok(s.executing(`UPDATE cairn.runs SET ` + times)(s.db))
			backlog, err := s.Runs.Backlog(t.Context())
			s.ok(err)
			stats, err := s.Runs.Stats(t.Context(), auth.System, resources.StatsQuery{PeriodSeconds: 60, Periods: 1})
			s.ok(err)
			for view, seconds := range map[string]float64{"metrics": backlog.OldestSeconds, "stats": *stats.Queue.LongestWaitSeconds} {
				if math.Round(seconds/hour) != 1 {
					t.Errorf("%s: %.0f seconds, want an hour", view, seconds)
				}
			}
		})
	}
}
