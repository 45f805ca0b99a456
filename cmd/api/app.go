package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/cairn-server/cairn/api"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
)

// newAppPool returns nil without http.app. One process means that all requests see the same globals, and that no node can block them.
func newAppPool(project *config.Project) *workers.Pool {
	if project.App.Code == nil {
		return nil
	}
	return workers.NewPool(workers.Options{Size: 1, MostWorkers: 1})
}

func (g *gate) stageApp(ctx context.Context, program workers.Program) (*workers.Staged, error) {
	if g.app == nil || program.Project.App.Code == nil {
		return nil, nil
	}
	return g.app.Stage(ctx, program.CustomRoutes(api.CheckMiddleware))
}

// startApp begins the app's lifespan, which may call the server.
func (g *gate) startApp(ctx context.Context, project *config.Project) error {
	if g.app == nil || project.App.Code == nil {
		return nil
	}
	if !g.localOnly && !project.App.Authenticated {
		slog.Warn("the routes of http.app ask for no credentials; http.enable_custom_route_auth puts them behind the server's auth")
	}
	_, err := g.app.Do(ctx, workers.Call{Op: "start_app", Args: struct{}{}})
	if raised, ok := errors.AsType[*workers.Exception](err); ok {
		err = errors.New(raised.Message)
	}
	if err != nil {
		return fmt.Errorf("%s: http.app (%s) failed to start:\n%w", project.File, project.App.Code.Reference, err)
	}
	return nil
}

// stopApp ends every process that runs the app's lifespan, while that can still call the server.
func (g *gate) stopApp(graphs *workers.Pool) {
	if g.app != nil {
		g.endWorkers()
		graphs.Close()
	}
}
