package workers

import (
	"context"
	"time"

	"github.com/cairn-server/cairn/internal/config"
)

// Staged is a program whose workers have loaded and take no calls yet. It lets several pools change together:
// Activate each, and then Commit or Rollback each. Rollback also ends one that was never activated.
// A pool has one Staged at a time. The methods do nothing on nil.
type Staged struct {
	pool      *Pool
	program   *Program
	workers   []*worker
	loadLimit time.Duration
	// saver is the host of the program's own checkpointer, which changes with it.
	saver *Staged

	active bool
	// What Activate replaced.
	previous          *Program
	previousLanguages map[config.Language]languageState
}

// Load starts a worker of each language on program. If they load, new calls go to that program
// and calls in progress finish on the old one; if not, nothing changes.
func (p *Pool) Load(ctx context.Context, program Program) (Loaded, error) {
	staged, err := p.Stage(ctx, program)
	if err != nil {
		return Loaded{}, err
	}
	staged.Activate()
	staged.Commit()
	return p.Loaded(), nil
}

// Stage starts a worker of each language on program, or none.
func (p *Pool) Stage(ctx context.Context, program Program) (*Staged, error) {
	saver, err := p.stageSaver(ctx, &program)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	started, err := p.spawnEach(ctx, program)
	if err != nil {
		saver.Rollback()
		return nil, err
	}
	return &Staged{pool: p, program: &program, workers: started, saver: saver, loadLimit: max(loadTimeout, 5*time.Since(start))}, nil
}

// SourceChanged tells the pool that a new worker would not run the code that the others do.
// Until another program is committed, it starts one only for a call that no other can take.
func (p *Pool) SourceChanged() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sourceChanged = true
}

// Activate sends new calls to the staged program. The old workers stay, because their code may be gone from the disk.
func (s *Staged) Activate() {
	if s == nil {
		return
	}
	s.saver.Activate()
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, old := range p.workers {
		old.standby = true
	}
	s.active, s.previous, s.previousLanguages = true, p.program, map[config.Language]languageState{}
	for _, w := range s.workers {
		state := p.languages[w.language]
		s.previousLanguages[w.language] = *state
		state.loaded, state.loadError, state.loadLimit = w.loaded, nil, s.loadLimit
	}
	p.program, p.workers = s.program, append(p.workers, s.workers...)
	p.announce()
}

// Commit lets the old workers end with their last calls.
func (s *Staged) Commit() {
	if s == nil {
		return
	}
	s.saver.Commit()
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.workers {
		w.draining = w.draining || w.standby
	}
	p.sourceChanged = false
}

// Rollback leaves the pool with the program and the workers that it had before.
func (s *Staged) Rollback() {
	if s == nil {
		return
	}
	s.saver.Rollback()
	if !s.active {
		exitAll(s.workers)
		return
	}
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.workers {
		w.draining = w.draining || !w.standby
		w.standby = false
	}
	for language, before := range s.previousLanguages {
		state := p.languages[language]
		state.loaded, state.loadError, state.loadLimit = before.loaded, nil, before.loadLimit
	}
	p.program = s.previous
	p.announce()
}
