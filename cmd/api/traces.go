package main

import (
	"context"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/tracing"
)

func startTracing(ctx context.Context, project *config.Project, settings config.Settings) (stop func(), err error) {
	if settings.OTelDisabled {
		return func() {}, nil
	}
	return tracing.SetUp(ctx, project.Env, version)
}
