package main

import (
	"context"
	"fmt"
	"os"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/localpg"
	"github.com/cairn-server/cairn/maintenance/encryption"
)

// offline is a project's data, opened by a command that serves no clients and takes no runs.
type offline struct {
	project  *config.Project
	settings config.Settings
	database *database
}

func (f projectFlags) openOffline(ctx context.Context, create bool) (offline, error) {
	project, settings, err := f.load()
	if err != nil {
		return offline{}, err
	}
	return f.openData(ctx, project, settings, create)
}

// openData shares a private PostgreSQL that is running, or starts it. Only with create does it make a new one.
func (f projectFlags) openData(ctx context.Context, project *config.Project, settings config.Settings, create bool) (o offline, err error) {
	o.project, o.settings = project, settings
	dataDir := f.dataDir(o.project.Dir)
	if o.settings.DatabaseURI == "" {
		if _, err := os.Stat(dataDir); err != nil && !create {
			return o, fmt.Errorf("there is no database: set DATABASE_URI or --data-dir (%w)", err)
		}
		o.settings.DatabaseURI = localpg.Running(dataDir)
	}
	if o.settings.PoolSize == 1 {
		o.settings.PoolSize = 2 // an export holds one connection throughout
	}
	o.database, err = openDatabase(ctx, o.settings, dataDir, create)
	return o, err
}

// readOnly keeps a command that writes nothing from putting its key on record, which would stop replicas that lack it.
func (o offline) readOnly() offline {
	o.settings.Keys = o.settings.Keys.ReadOnly()
	return o
}

// with calls work with services that start no worker, and can claim threads.
func (o offline) with(ctx context.Context, work func(*services) error) error {
	pool := newPool(o.settings)
	defer pool.Close()
	s, err := wire(ctx, o.project, o.settings, roleAPI, o.database.DB, pool)
	if err != nil {
		return err
	}
	defer s.runner.Alone()()
	if o.settings.Keys.Encrypts() {
		// An import can outlast a lease, and `cairn reencrypt` must not retire the key under it.
		inUse, stop := context.WithCancel(ctx)
		defer stop()
		go encryption.KeepInUse(inUse, o.database.DB, o.settings.Lease)
	}
	return work(s)
}

// withGraphs calls work with services that can also ask the project's graphs.
func (o offline) withGraphs(ctx context.Context, program workers.Program, work func(*services) error) error {
	return o.with(ctx, func(s *services) error {
		// A lifespan or a factory may make a client without a URL. Left to itself, that would fail, or reach another server.
		if err := s.gate.listen(ctx, o.settings); err != nil {
			return err
		}
		defer s.gate.close()
		defer s.workers.Close()
		if err := s.gate.load(ctx, s.workers, program); err != nil {
			return err
		}
		if err := s.publish(ctx, o.project); err != nil {
			return err
		}
		s.gate.serve(s.api)
		return work(s)
	})
}
