// Package uibundle builds a project's generative UI components with @langchain/langgraph-ui, and
// keeps the results in memory.
package uibundle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/panics"
)

// Script is the name of each bundle's script. No file's name depends on the build, so any replica
// can serve the files that another has named.
const Script = "entrypoint.js"

// Bundle is the built components of one namespace.
type Bundle struct {
	// Global is the variable that Script defines.
	Global string
	Files  map[string][]byte
}

// BuildFunc is the type of [Bundler.Build].
type BuildFunc func(context.Context, *config.Project, config.UIEntry) (Bundle, error)

// ErrNotBuilt is wrapped by the error of a namespace that no build has succeeded for.
var ErrNotBuilt = errors.New("the UI components were not built")

// Bundles builds in the background, one namespace at a time, so that neither a slow build nor a
// failed one keeps the graphs from being served.
type Bundles struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// newest has each namespace's latest build, which may not have ended.
	newest map[string]*build
	// last is the build that the next one waits for.
	last *build
}

// build is one attempt to bundle a namespace. Its other fields are set before done is closed.
type build struct {
	done   chan struct{}
	bundle Bundle
	err    error
}

// New returns a set without namespaces. It must be closed.
func New() *Bundles {
	ctx, cancel := context.WithCancel(context.Background())
	return &Bundles{ctx: ctx, cancel: cancel}
}

// Close stops the builds, and waits until they have ended.
func (b *Bundles) Close() {
	b.cancel()
	b.running.Wait()
}

// Build replaces the namespaces with the project's, and begins to build them. A namespace whose
// build fails keeps the bundle that it had.
func (b *Bundles) Build(project *config.Project, bundler BuildFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	newest := map[string]*build{}
	for _, entry := range project.UI.Entries {
		next, ahead, replaced := &build{done: make(chan struct{})}, b.last, b.newest[entry.Namespace]
		newest[entry.Namespace], b.last = next, next
		b.running.Go(func() {
			defer close(next.done)
			if ahead != nil {
				<-ahead.done
			}
			next.err = ErrNotBuilt
			panics.Contain("build the UI components", func() { next.bundle, next.err = b.attempt(bundler, project, entry, next) })
			if next.err != nil && replaced != nil && replaced.err == nil {
				next.bundle, next.err = replaced.bundle, nil
			}
		})
	}
	b.newest = newest
}

func (b *Bundles) attempt(bundler BuildFunc, project *config.Project, entry config.UIEntry, this *build) (Bundle, error) {
	if b.newestOf(entry.Namespace) != this {
		return Bundle{}, ErrNotBuilt // A later edit has queued another build.
	}
	bundle, err := bundler(b.ctx, project, entry)
	switch {
	case err == nil:
		slog.Info("built the UI components", "namespace", entry.Namespace)
		return bundle, nil
	case b.ctx.Err() == nil:
		cause, report, _ := strings.Cut(err.Error(), ":\n")
		slog.Error("the UI components did not build", "namespace", entry.Namespace, "error", cause, "traceback", report)
	}
	return Bundle{}, fmt.Errorf("%w: %w", ErrNotBuilt, err)
}

func (b *Bundles) newestOf(namespace string) *build {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.newest[namespace]
}

// Get returns a namespace's bundle. It waits for a build that is under way, so that a page which
// is reloaded just after an edit shows the edit.
func (b *Bundles) Get(ctx context.Context, namespace string) (Bundle, error) {
	for {
		awaited := b.newestOf(namespace)
		if awaited == nil {
			return Bundle{}, fault.New(fault.NotFound, "no UI components for %.100q: the namespace must be a key of ui in langgraph.json", namespace)
		}
		select {
		case <-awaited.done:
		case <-ctx.Done():
			return Bundle{}, context.Cause(ctx)
		}
		if b.newestOf(namespace) == awaited {
			return awaited.bundle, awaited.err
		}
	}
}
