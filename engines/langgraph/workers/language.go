package workers

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/config"
)

// languageState is what the pool knows of its workers of one language.
type languageState struct {
	loaded   Loaded
	starting bool
	// loadLimit is how long a later worker may take to load, judging by the first.
	loadLimit time.Duration
	// loadError is why the last worker did not start, at failedAt.
	loadError error
	failedAt  time.Time
}

func (p Program) interpreter(language config.Language) string {
	if language == config.JavaScript {
		return p.Node
	}
	return p.Python
}

// languages lists those that need workers. Auth handlers, encryption handlers and http.app have pools to themselves.
func (p Program) languages() []config.Language {
	if p.Auth != nil {
		return []config.Language{p.Auth.Language()}
	}
	if p.servesApp {
		return []config.Language{p.Project.App.Code.Language()}
	}
	rest := *p.Project
	rest.Auth.Path, rest.App.Code, rest.Encryption = nil, nil, p.encryption
	return rest.Languages()
}

func (p Program) graphs(language config.Language) []config.Graph {
	return slices.DeleteFunc(append([]config.Graph{}, p.Project.Graphs...), func(graph config.Graph) bool { return graph.Language() != language })
}

// languageOf returns the language whose workers take a call. An unknown graph goes to the first language, which reports the error.
func (p Program) languageOf(call Call) config.Language {
	store := p.Project.Store
	for _, graph := range p.Project.Graphs {
		if graph.ID == call.Graph {
			return graph.Language()
		}
	}
	switch {
	case call.Op == OpStore && store.Path != nil:
		return store.Path.Language()
	case call.Op == OpEmbed && store.Path == nil && store.Index != nil && store.Index.EmbedCode != nil:
		return store.Index.EmbedCode.Language()
	}
	return p.languages()[0]
}

// spawnEach starts a worker for each of the program's languages, or none.
func (p *Pool) spawnEach(ctx context.Context, program Program) ([]*worker, error) {
	languages := program.languages()
	started, errs := make([]*worker, len(languages)), make([]error, len(languages))
	var loading sync.WaitGroup
	for i, language := range languages {
		loading.Go(func() { started[i], errs[i] = p.spawn(ctx, program, language) })
	}
	loading.Wait()
	if err := errors.Join(errs...); err != nil {
		exitAll(started)
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	if slices.Contains(languages, config.JavaScript) {
		debug.FreeOSMemory() // an idle server would keep what compiling took for minutes
	}
	return started, nil
}

// Loaded describes the code that new calls run. It has no Fingerprint, since each language has its own.
func (p *Pool) Loaded() Loaded {
	p.mu.Lock()
	defer p.mu.Unlock()
	python, js := p.languages[config.Python].loaded, p.languages[config.JavaScript].loaded
	all := Loaded{Names: map[string]string{}, Library: python.Library, JSLibrary: js.Library}
	maps.Copy(all.Names, python.Names)
	maps.Copy(all.Names, js.Names)
	return all
}

// LoadedFor describes the code of a graph's language.
func (p *Pool) LoadedFor(graphID string) Loaded {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.program == nil {
		return Loaded{}
	}
	return p.languages[p.program.languageOf(Call{Graph: graphID})].loaded
}
