package cairn

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/checkpoints/custom"
	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/checkpoints/placement"
	"github.com/cairn-server/cairn/checkpoints/postgres"
	"github.com/cairn-server/cairn/engines/langgraph"
	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/execution/webhooks"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
	"github.com/cairn-server/cairn/store"
)

// openSaver returns the checkpointer that the project chose, and refuses settings that it cannot honour.
func (s *services) openSaver(ctx context.Context) (checkpoints.Saver, error) {
	p, host := s.Project, s.Workers.Graphs.SaverHost()
	own := p.Checkpointer.Path != nil
	switch {
	case own && host == nil:
		return nil, fmt.Errorf("%s: checkpointer.path: this command does not work with the project's own checkpointer, which only a server opens", p.File)
	case own && p.Encryption != nil:
		return nil, fmt.Errorf("%s: checkpointer.path: encryption.path cannot cover the project's own checkpointer; remove one or the other", p.File)
	case own && p.Settings.Keys.Encrypts():
		return nil, fmt.Errorf("%s: checkpointer.path: LANGGRAPH_AES_KEY cannot cover the project's own checkpointer; remove one or the other", p.File)
	}
	backend, err := s.openCheckpointBackend(ctx)
	if err != nil {
		return nil, err
	}
	saver := checkpoints.New(backend, checkpoints.WithKeys(p.Settings.Keys))
	if own {
		s.dependencies = append(s.dependencies, api.Dependency{Name: "checkpointer", Check: host.Check, Optional: true})
		saver = custom.New(s.Database, host, saver)
	}
	switch integrity := p.Settings.Integrity; {
	case integrity.RestoreOnDamage || integrity.RestoreOnFailure:
		err = checkpoints.RequireRecords(saver, "CAIRN_AUTO_RESTORE")
	case integrity.ScrubInterval > 0:
		err = checkpoints.RequireRecords(saver, "CAIRN_SCRUB_INTERVAL_SECONDS")
	}
	return saver, err
}

// openCheckpointBackend returns the configured database, and fails if the deployment's checkpoints are in the other.
// With the project's own checkpointer it is PostgreSQL, which then holds only the rendered states.
func (s *services) openCheckpointBackend(ctx context.Context) (_ checkpoints.Backend, err error) {
	backend, chosen := postgres.New(s.Database), s.Project.Checkpointer
	var documents *mongo.Backend
	if chosen.Backend == config.BackendMongo {
		open := mongo.Open
		if s.Database.ReadOnly() {
			open = mongo.OpenToRead
		}
		if documents, err = open(ctx, chosen.MongoURI); err != nil {
			return nil, err
		}
		backend = documents
		s.closers = append(s.closers, documents.Close)
		// Most routes work without MongoDB, so its outage must not take every replica out of service.
		s.dependencies = append(s.dependencies, api.Dependency{Name: "mongodb", Check: documents.Ping, Optional: true})
	}
	if err := placement.Require(ctx, s.Database, chosen.Backend, documents); err != nil {
		return nil, err
	}
	guard := placement.NewGuard(s.Database, chosen.Backend, backend)
	s.loops = append(s.loops, guard.Run)
	return guard, nil
}

func (s *services) openStore(ctx context.Context) (store.Store, error) {
	settings := s.Project.Store
	if settings.Path != nil {
		if s.Project.Settings.Keys.EncryptsDocuments() {
			return nil, fmt.Errorf("%s: store.path: neither LANGGRAPH_AES_JSON_KEYS nor an encrypt.json handler can cover the project's own store; remove one or the other", s.Project.File)
		}
		if settings.Index != nil || settings.TTL.Default > 0 {
			slog.Warn("store.index and store.ttl do not apply to the store that store.path names; configure them in its code")
		}
		return langgraph.CustomStore{Workers: s.Workers.Graphs, DB: s.Database}, nil
	}
	items, err := store.NewPostgres(ctx, s.Database, store.Options{
		TTL:   store.TTLOptions{Default: settings.TTL.Default, NoRefreshOnRead: !settings.TTL.RefreshOnRead, SweepInterval: settings.TTL.SweepInterval},
		Index: s.Workers.StoreIndex(),
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.Project.File, err)
	}
	s.loops = append(s.loops, items.Run)
	return items, nil
}

func (s *services) openEventLog(ctx context.Context, notices *db.Notices) (events.Log, error) {
	settings := s.Project.Settings
	if settings.RedisURI == "" {
		return events.NewPostgresLog(s.Database, notices), nil
	}
	// The prefix names the deployment, because storage keys repeat across databases that share one Redis.
	deployment, err := resources.DeploymentID(ctx, s.Database)
	if err != nil {
		return nil, err
	}
	log, err := events.NewRedisLog(ctx, settings.RedisURI, settings.RedisKeyPrefix+deployment.String()+":")
	if err != nil {
		return nil, fmt.Errorf("REDIS_URI: %w", err)
	}
	return log, nil
}

// newOutbox returns nil if webhooks are disabled.
func (s *services) newOutbox(notices *db.Notices) (outbox *webhooks.Outbox, err error) {
	p := s.Project
	policy, err := webhooks.ParseConfig(p.Webhooks, p.Getenv)
	if err == nil && !p.DisableWebhooks && p.HasAuth() {
		err = policy.ProtectSecrets()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.File, err)
	}
	if err := webhooks.CheckSecret(p.Settings.WebhookSecret); err != nil {
		return nil, fmt.Errorf("CAIRN_WEBHOOK_SECRET: %w", err)
	}
	if !p.DisableWebhooks {
		outbox = webhooks.New(s.Database, notices, policy, p.Settings.WebhookSecret)
	}
	return outbox, nil
}
