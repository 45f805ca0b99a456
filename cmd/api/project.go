package main

import (
	"log/slog"
	"path/filepath"

	"github.com/cairn-server/cairn/internal/config"
)

// projectFlags say where the project and its data are.
type projectFlags struct {
	Config  string `help:"The project's langgraph.json." default:"langgraph.json" placeholder:"PATH"`
	DataDir string `help:"Where the private PostgreSQL and the prepared environment live. Default: .cairn beside the config." placeholder:"DIR"`
}

func (f projectFlags) load() (*config.Project, config.Settings, error) {
	project, err := config.Load(f.Config)
	if err != nil {
		return nil, config.Settings{}, err
	}
	settings, err := project.Settings()
	if err != nil {
		return nil, settings, err
	}
	setUpLogging(settings)
	for _, warning := range project.Warnings {
		slog.Warn(warning)
	}
	return project, settings, nil
}

func (f projectFlags) dataDir(projectDir string) string {
	dir := f.DataDir
	if dir == "" {
		dir = filepath.Join(projectDir, ".cairn")
	}
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}
