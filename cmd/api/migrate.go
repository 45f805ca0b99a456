package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/cairn-server/cairn/internal/config"
)

type migrateCommand struct {
	projectFlags
}

func (c *migrateCommand) Run(signals signals) error {
	// A deployment's migration step often has the database's URI and no project.
	settings, err := config.ReadSettings(os.Getenv)
	projectDir := "."
	if _, missing := os.Stat(c.Config); !errors.Is(missing, fs.ErrNotExist) || settings.DatabaseURI == "" {
		var project *config.Project
		if project, settings, err = c.load(); err == nil {
			projectDir = project.Dir
		}
	}
	if err != nil {
		return err
	}
	opened, err := openDatabase(signals.stop, settings, c.dataDir(projectDir), true)
	if err != nil {
		return err
	}
	defer opened.close()
	_, err = fmt.Printf("Schema %s is up to date (%d migrations applied).\n", opened.Schema(), opened.applied)
	return err
}
