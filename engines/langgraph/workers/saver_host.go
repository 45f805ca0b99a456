package workers

import (
	"context"

	"github.com/cairn-server/cairn/internal/config"
)

// SaverFeatures is what the project's own checkpointer has beyond the required methods.
type SaverFeatures struct {
	CopyThread    bool `json:"copy_thread"`
	Prune         bool `json:"prune"`
	DeleteForRuns bool `json:"delete_for_runs"`
	// TextVersions says that its channel versions are text, which graphs must then make too.
	TextVersions bool `json:"text_versions"`
}

// SaverHost returns the pool whose one process has the project's own checkpointer, or nil if none is loaded.
// One process means that all runs see the same saver, even if it is in memory, and that no node can block it.
func (p *Pool) SaverHost() *Pool { return p.saverHost.Load() }

// SaverFeatures is for the pool that SaverHost returns.
func (p *Pool) SaverFeatures() SaverFeatures {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.languages[config.Python].loaded.Saver
}

// stageSaver starts the host of the program's checkpointer, if it has one. The host imports the graphs too, for their classes.
func (p *Pool) stageSaver(ctx context.Context, program *Program) (staged *Staged, err error) {
	if program.saver != nil || program.Auth != nil {
		return nil, nil
	}
	hosted := *program
	if hosted.Project.Checkpointer.Path == nil {
		// The server keeps the checkpointer that it started with, even if an edit has removed it.
		if host := p.SaverHost(); host != nil {
			program.textVersions = host.SaverFeatures().TextVersions
		}
		return nil, nil
	}
	if p.SaverHost() == nil {
		p.saverHost.Store(NewPool(Options{Size: 1, MaxWorkers: 1}))
	}
	hosted.saver, hosted.Node = hosted.Project.Checkpointer.Path, ""
	if staged, err = p.SaverHost().Stage(ctx, hosted); err != nil {
		return nil, err
	}
	for _, w := range staged.workers {
		program.textVersions = program.textVersions || w.loaded.Saver.TextVersions
	}
	return staged, nil
}
