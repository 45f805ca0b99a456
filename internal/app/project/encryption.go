package project

import (
	"context"

	"github.com/cairn-server/cairn/engines/langgraph"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/pyenv"
)

// newEncryptionPool returns nil without encryption.path. The handlers have a pool of their own, so that no node can block them.
func (p *Project) newEncryptionPool() *workers.Pool {
	if p.Encryption == nil {
		return nil
	}
	pool := workers.NewPool(workers.Options{Size: 1, MaxWorkers: 4, MemoryLimit: p.Settings.WorkerMemory})
	p.Settings.Keys.UseHandlers(langgraph.EncryptionHandlers{Workers: pool})
	return pool
}

func (w *Workers) stageEncryption(ctx context.Context, program workers.Program) (*workers.Staged, error) {
	if w.encryption == nil || program.Project.Encryption == nil {
		return nil, nil
	}
	return w.encryption.Stage(ctx, program.EncryptionHandlers())
}

// LoadEncryption starts only the encryption handlers, if the project has any and they are not running yet.
// It is for a command, which may need no other code of the project. program may be nil.
func (w *Workers) LoadEncryption(ctx context.Context, program *workers.Program) error {
	if w.encryption == nil || len(w.encryption.LoadedFor("").Handlers) > 0 {
		return nil
	}
	if program == nil {
		python, err := pyenv.Find(w.project.Project, "", w.project.DataDir)
		if err != nil {
			return err
		}
		program = &workers.Program{Project: w.project.Project, Python: python}
	}
	handlers := program.EncryptionHandlers()
	handlers.Cache = w.cache.Load
	_, err := w.encryption.Load(ctx, handlers)
	return err
}
