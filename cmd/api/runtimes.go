package main

import (
	"context"
	"os"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/nodeenv"
	"github.com/cairn-server/cairn/internal/pyenv"
)

// runtimeFlags name what runs the project's code. A language that it does not use needs nothing.
type runtimeFlags struct {
	Python string `help:"The Python that runs the project's Python code. Default: the project's environment." placeholder:"PATH"`
	Node   string `help:"The Node.js that runs its JavaScript and TypeScript. Default: node on PATH." placeholder:"PATH"`
}

// find changes nothing.
func (f runtimeFlags) find(project *config.Project, dataDir string) (workers.Program, error) {
	return programOf(project,
		func() (string, error) { return pyenv.Find(project, f.Python, dataDir) },
		func() (string, error) { return nodeenv.Find(context.Background(), project, f.Node) })
}

// install also installs the project's dependencies.
func (f runtimeFlags) install(ctx context.Context, project *config.Project, dataDir string) (workers.Program, error) {
	return programOf(project,
		func() (string, error) { return pyenv.Prepare(ctx, project, f.Python, dataDir, os.Stderr) },
		func() (string, error) { return nodeenv.Prepare(ctx, project, f.Node, os.Stderr) })
}

func programOf(project *config.Project, python, node func() (string, error)) (program workers.Program, err error) {
	program.Project = project
	for _, language := range project.Languages() {
		if language == config.Python {
			program.Python, err = python()
		} else {
			program.Node, err = node()
		}
		if err != nil {
			return workers.Program{}, err
		}
	}
	return program, nil
}
