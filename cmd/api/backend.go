package main

import (
	"context"
	"fmt"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/custom"
	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/checkpoints/placement"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
)

func (s *services) openSaver(ctx context.Context, project *config.Project, settings config.Settings, database *db.DB) (checkpoints.Saver, error) {
	own := project.Checkpointer.Path != nil
	switch {
	case own && s.workers.SaverHost() == nil:
		return nil, fmt.Errorf("%s: checkpointer.path: this command does not work with the project's own checkpointer, which only a server opens", project.File)
	case own && settings.Keys.Encrypts():
		return nil, fmt.Errorf("%s: checkpointer.path: LANGGRAPH_AES_KEY cannot cover the project's own checkpointer; remove one or the other", project.File)
	}
	backend, err := s.openBackend(ctx, project, database)
	if err != nil {
		return nil, err
	}
	saver := checkpoints.New(backend, checkpoints.WithKeys(settings.Keys))
	if own {
		s.dependencies = append(s.dependencies, api.Dependency{Name: "checkpointer", Check: s.workers.SaverHost().Check, Optional: true})
		saver = custom.New(database, s.workers.SaverHost(), saver)
	}
	return saver, nil
}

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
