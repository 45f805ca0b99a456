package main

import (
	"context"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/maintenance/encryption"
)

// addCoreDependencies lists what readiness checks in every deployment.
func (s *services) addCoreDependencies(settings config.Settings, database *db.DB, hub *events.Hub) {
	postgres := func(ctx context.Context) error {
		if err := database.CheckWritable(ctx); err != nil {
			return err
		}
		return encryption.Ready(ctx, database)
	}
	s.dependencies = append(s.dependencies,
		api.Dependency{Name: "postgres", Check: postgres}, api.Dependency{Name: "workers", Check: s.workers.Check})
	if settings.RedisURI != "" {
		// Runs still start and end without it, so its outage must not take every replica out of service.
		s.dependencies = append(s.dependencies, api.Dependency{Name: "redis", Check: hub.Ping, Optional: true})
	}
}
