// Package check finds the stored work that a project's code would break: threads, assistants, crons and pending runs.
//
// It runs before a deploy, and so before that deploy's migrations. Its queries may use only what MinSchema has.
package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/resources"
)

// MinSchema is the oldest version of the database's schema that can be checked.
const MinSchema = 25

// callTimeout bounds the work on one thread or request, since a factory or an upgrade may block.
const callTimeout = 2 * time.Minute

// Options says what to check.
type Options struct {
	DB        *db.DB
	Resources resources.Resources
	// Graphs are those of the code.
	Graphs []config.Graph
	// Only, unless it is empty, leaves out the work of all other graphs.
	Only []string
	// Sample is how many of each graph's threads at rest are loaded, unless All is set.
	Sample int
	All    bool
	// Concurrency is how many threads are loaded at once.
	Concurrency int
	// Progress is called after each thread, never by two goroutines at once.
	Progress func(done, total int)
}

type checker struct {
	Options
	engine engines.Checker

	mu    sync.Mutex
	tally tally
}

// Database checks the work that is stored. An error means that some of it could not be checked.
func Database(ctx context.Context, options Options) (Report, error) {
	engine, ok := options.Resources.Hosts.Engine.(engines.Checker)
	if !ok {
		return Report{}, errors.New("the graphs' engine cannot check stored work")
	}
	c := &checker{Options: options, engine: engine, tally: newTally()}
	ids, err := c.selectThreads(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("list the threads: %w", err)
	}
	for _, id := range c.Only {
		if c.graph(id) == nil && !c.tally.graphsInUse[id] {
			return Report{}, fmt.Errorf("neither langgraph.json nor any thread has the graph %q", id)
		}
	}
	if err := c.checkThreads(ctx, ids); err != nil {
		return Report{}, err
	}
	for _, step := range []func(context.Context) error{c.checkAssistants, c.checkCrons, c.checkRuns} {
		if err := step(ctx); err != nil {
			return Report{}, err
		}
	}
	return c.tally.report(c.graph), nil
}

// graph returns nil if the code has no such graph.
func (c *checker) graph(id string) *config.Graph {
	if at := slices.IndexFunc(c.Graphs, func(graph config.Graph) bool { return graph.ID == id }); at >= 0 {
		return &c.Graphs[at]
	}
	return nil
}

func (c *checker) covers(graphID string) bool {
	return len(c.Only) == 0 || slices.Contains(c.Only, graphID)
}

// forEach calls work with a time limit for each item, several at once, and stops at the first error.
func forEach[T any](ctx context.Context, limit int, items []T, work func(context.Context, T) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(max(limit, 1))
	for _, item := range items {
		if working.Err() != nil {
			break
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(working, callTimeout)
			defer cancel()
			return work(ctx, item)
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (c *checker) checkThreads(ctx context.Context, ids []uuid.UUID) error {
	done := 0
	return forEach(ctx, c.Concurrency, ids, func(ctx context.Context, id uuid.UUID) error {
		graphID, checked, err := c.checkThread(ctx, id)
		if errors.Is(err, checkpoints.ErrDamaged) {
			// A prune or a deletion since the row was read looks like damage, but is none.
			graphID, checked, err = c.checkThread(ctx, id)
		}
		if errors.Is(err, checkpoints.ErrDamaged) {
			checked.Findings = []engines.Finding{{Cause: engines.UnreadableState, Detail: err.Error()}}
		} else if err != nil && !fault.Is(err, fault.NotFound) {
			return fmt.Errorf("check thread %s: %w", id, err)
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tally.add(Thread, graphID, id, checked)
		done++
		c.Progress(done, len(ids))
		return nil
	})
}

func (c *checker) checkThread(ctx context.Context, id uuid.UUID) (graphID string, checked engines.Checked, err error) {
	thread, err := c.thread(ctx, id)
	if graphID = thread.GraphID(); err != nil || graphID == "" || thread.IsPlain() {
		return graphID, checked, err
	}
	if c.graph(graphID) == nil {
		return graphID, missingGraph, nil
	}
	ctx = auth.WithActor(ctx, thread.ActorFor(auth.System))
	graph, err := c.Resources.States.LastGraph(ctx, thread)
	if err != nil {
		return graphID, checked, err
	}
	host := c.Resources.Hosts.Reading(thread)
	host.StateRef = thread.StateRef
	checked, err = c.engine.CheckThread(ctx, graph, host)
	return graphID, checked, err
}

var missingGraph = engines.Checked{Findings: []engines.Finding{{Cause: engines.MissingGraph}}}
