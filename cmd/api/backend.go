package main

import (
	"context"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/checkpoints/placement"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
)

// openBackend returns the database that keeps records, if it is the one that has the deployment's.
// With the project's own checkpointer that is PostgreSQL, for the rendered states.
func (s *services) openBackend(ctx context.Context, project *config.Project, database *db.DB) (_ checkpoints.Backend, err error) {
	backend, chosen := postgres.New(database), project.Checkpointer
	var documents *mongo.Backend
	if chosen.Backend == config.BackendMongo {
		if documents, err = mongo.Open(ctx, chosen.MongoURI); err != nil {
			return nil, err
		}
		backend = documents
		// Most routes work without it, so its outage must not take every replica out of service.
		s.dependencies = append(s.dependencies, api.Dependency{Name: "mongodb", Check: documents.Ping, Optional: true})
		s.loops = append(s.loops, func(ctx context.Context) {
			<-ctx.Done()
			documents.Close()
		})
	}
	if err := placement.Require(ctx, database, chosen.Backend, documents); err != nil {
		return nil, err
	}
	guard := placement.NewGuard(database, chosen.Backend, backend)
	s.loops = append(s.loops, guard.Run)
	return guard, nil
}
