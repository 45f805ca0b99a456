package main

import (
	"context"
	"fmt"
	"os"

	"github.com/cairn-server/cairn/encryption"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/localpg"
)

// offline is a project's data, opened by a command that runs none of the project's code.
type offline struct {
	project  *config.Project
	settings config.Settings
	database *database
}

// openOffline shares a private PostgreSQL that is running, or starts it. Only with create does it make a new one.
func (f projectFlags) openOffline(ctx context.Context, create bool) (o offline, err error) {
	if o.project, o.settings, err = f.load(); err != nil {
		return o, err
	}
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
	o.database, err = openDatabase(ctx, o.settings, dataDir)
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
