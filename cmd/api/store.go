package main

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/runner"
	"github.com/cairn-server/cairn/store"
)

func (s *services) openStore(ctx context.Context, project *config.Project, database *db.DB) (store.Store, error) {
	settings := project.Store
	if settings.Path != nil {
		if settings.Index != nil || settings.TTL.Default > 0 {
			slog.Warn("store.index and store.ttl do not apply to the store that store.path names; configure them in its code")
		}
		return runner.CustomStore{Workers: s.workers, DB: database}, nil
	}
	memory, err := store.NewPostgres(ctx, database, store.Options{
		TTL:   store.TTLOptions{Default: settings.TTL.Default, NoRefreshOnRead: !settings.TTL.RefreshOnRead, SweepInterval: settings.TTL.SweepInterval},
		Index: indexOptions(settings.Index, s.workers),
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", project.File, err)
	}
	s.loops = append(s.loops, memory.Run)
	return memory, nil
}

func indexOptions(index *config.StoreIndex, pool *workers.Pool) *store.IndexOptions {
	if index == nil {
		return nil
	}
	return &store.IndexOptions{Dims: index.Dims, Fields: index.Fields, Model: index.Embed, Embed: runner.Embedder(pool)}
}
