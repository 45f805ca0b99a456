package cairn

import (
	"context"

	"github.com/cairn-server/cairn/internal/offline"
)

// The commands reach the wiring through package offline, which keeps it out of this package's API.
func init() { offline.Register(runOffline) }

// runOffline calls work with services that can claim threads, but take no runs and serve no clients.
func runOffline(ctx context.Context, options offline.Options, work func(offline.Services) error) error {
	s, err := newServices(ctx, inputs{project: options.Project, role: RoleAPI, database: options.Database, workers: options.Workers})
	if err != nil {
		return err
	}
	defer s.close()
	defer s.runner.Alone()()
	if s.project.Settings.Keys.Encrypts() {
		// An import can outlast a lease, and `cairn reencrypt` must not retire the key meanwhile.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go s.keepKeysInUse(ctx)
	}
	if options.Program != nil {
		// A lifespan or a factory may make a client without a URL, which would otherwise fail or reach another server.
		if err := s.workers.ListenOnLoopback(ctx); err != nil {
			return err
		}
		// The workers end first, because a lifespan may call the services as it ends.
		defer s.workers.Close()
		if err := s.workers.Load(ctx, *options.Program); err != nil {
			return err
		}
		if err := s.publishGraphs(ctx, s.project.Project); err != nil {
			return err
		}
		s.workers.ServeLoopback(s.newRouter())
	}
	return work(offline.Services{Runner: s.runner, Archives: s.archives})
}
