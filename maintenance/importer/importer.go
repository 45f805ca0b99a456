// Package importer brings another deployment's data into Cairn. It only reads its source.
package importer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/maintenance/archive"
	"github.com/cairn-server/cairn/resources"
)

// threadsAtOnce is how many threads are copied at a time, and so how many connections a source gets.
const threadsAtOnce = 4

// Source is a deployment to import from.
type Source interface {
	// Limits says what this kind of source cannot carry.
	Limits() string
	Close()

	assistants(ctx context.Context) ([]assistant, error)
	threadNames(ctx context.Context) ([]string, error)
	// thread calls visit unless the thread has gone. What visit is given lasts until it returns.
	thread(ctx context.Context, name string, visit func(thread) error) error
	crons(ctx context.Context) ([]cron, error)
	// items visits the Store, a page at a time.
	items(ctx context.Context, visit func([]item) error) error
}

// errNotServed is a source's answer for a kind of thing that it does not keep.
var errNotServed = errors.New("the source does not serve them")

// thread is one as its source has it.
type thread struct {
	resources.ArchivedThread
	// version changes whenever the thread's state does.
	version string
	// size is the bytes that the source has of its state.
	size int64
	// hints is the metadata of its last checkpoint.
	hints jsonx.Object
	// write is nil for a thread without state. It returns what the user should know.
	write func(context.Context, *draft) (warning string, err error)
}

// Importer copies a source into one deployment.
type Importer struct {
	resources.Resources
	Archives *archive.Archives
	// Graphs are the project's, and Graph is that of the threads that name none.
	Graphs []string
	Graph  string
	// ThreadPrefix, if set, selects threads by their id at the source.
	ThreadPrefix string
	Owners       Owners
	// OwnStore says that the project keeps its Store itself. ItemTTL is for items whose own is not known.
	OwnStore bool
	ItemTTL  time.Duration
	// Log is told of progress, and of each thing that fails or needs attention.
	Log io.Writer

	mu       sync.Mutex
	outcome  Outcome
	reported time.Time
}

// Outcome is what an import did.
type Outcome struct {
	// Skipped were up to date already.
	Imported, Skipped, Failed archive.Counts
	// Checkpoints, SourceBytes and StoredBytes are of the threads that were imported or skipped.
	Checkpoints, SourceBytes, StoredBytes int64
}

// Run copies what is new or changed. A thing that cannot be imported is logged and counted, and the rest goes on.
// After an error, the outcome says how far it got.
func (i *Importer) Run(ctx context.Context, source Source) (Outcome, error) {
	// A thread's graph may need its assistant's settings, and a cron needs its thread.
	for _, step := range []struct {
		what string
		copy func(context.Context, Source) error
	}{{"assistants", i.copyAssistants}, {"threads", i.copyThreads}, {"crons", i.copyCrons}, {"Store items", i.copyItems}} {
		if err := step.copy(ctx, source); errors.Is(err, errNotServed) {
			i.say("No %s were read: %v.", step.what, err)
		} else if err != nil {
			return i.outcome, fmt.Errorf("%s: %w", step.what, err)
		}
	}
	return i.outcome, nil
}

func (i *Importer) say(format string, args ...any) {
	i.mu.Lock()
	defer i.mu.Unlock()
	_, _ = fmt.Fprintf(i.Log, format+"\n", args...)
}

// progress logs at most once a second.
func (i *Importer) progress(format string, args ...any) {
	i.mu.Lock()
	due := time.Since(i.reported) >= time.Second
	if due {
		i.reported = time.Now()
	}
	i.mu.Unlock()
	if due {
		i.say(format, args...)
	}
}

func (i *Importer) fail(count *int, what string, err error) {
	i.say("Not imported: %s: %v", what, err)
	i.mu.Lock()
	defer i.mu.Unlock()
	*count++
}

// isOwnFault reports whether an error is about one thing alone, so that the others can still be imported.
func isOwnFault(err error) bool {
	kind, _ := fault.Of(err)
	return kind == fault.Invalid || kind == fault.Unsuitable || kind == fault.Conflict
}

func (i *Importer) selects(thread string) bool { return strings.HasPrefix(thread, i.ThreadPrefix) }

func (i *Importer) copyThreads(ctx context.Context, source Source) error {
	names, err := source.threadNames(ctx)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !i.selects(name) })
	slices.Sort(names)
	names = slices.Compact(names)
	// Several spellings of a UUID can be several threads at the source. The usual spelling keeps the id.
	taken := make(map[uuid.UUID]string, len(names))
	for _, name := range names {
		if id := idOf(name); taken[id] == "" || id.String() == name {
			taken[id] = name
		}
	}
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(threadsAtOnce)
	for number, name := range names {
		if running.Err() != nil {
			break
		}
		group.Go(func() error {
			i.progress("Thread %d of %d", number+1, len(names))
			id := idOf(name)
			err := fault.New(fault.Conflict, "thread %.200q has the same id, %s", taken[id], id)
			if taken[id] == name {
				err = source.thread(running, name, func(t thread) error { return i.copyThread(running, name, t) })
			}
			if isOwnFault(err) {
				i.fail(&i.outcome.Failed.Threads, fmt.Sprintf("thread %.200q", name), err)
			} else if err != nil {
				return fmt.Errorf("%.200q: %w", name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

func (i *Importer) copyThread(ctx context.Context, name string, t thread) (err error) {
	if t.Metadata, err = i.Owners.assign(t.Metadata, t.hints); err != nil {
		return err
	}
	t.ID = idOf(name)
	noteOldID(t.Metadata, "imported_thread_id", name, t.ID)
	if assistant := t.Metadata.Text("assistant_id"); assistant != "" {
		t.Metadata["assistant_id"] = jsonx.Encode(i.assistantID(assistant))
	}
	mark := sha256.Sum256(jsonx.Encode([]any{t.version, t.Metadata, t.TTL}))
	earlier, err := i.Threads.ImportStatus(ctx, t.ID)
	if err != nil {
		return err
	}
	// The graph is set after the hash is taken, so that a different --graph does not count as a change at the source.
	same := bytes.HasPrefix(earlier.Mark, mark[:])
	graph, graphErr := i.graphOf(t)
	marked := append(mark[:], graph...)
	switch {
	case same && (graphErr != nil || !earlier.Untouched || bytes.Equal(earlier.Mark, marked)):
		usage, err := i.Archives.Saver.Usage(ctx, earlier.Key)
		if err == nil {
			i.count(&i.outcome.Skipped.Threads, t.size, usage)
		}
		return err
	case earlier.Key != 0 && earlier.Mark == nil:
		return fault.New(fault.Conflict, "Cairn has another thread with the id %s", t.ID)
	case earlier.Key != 0 && !earlier.Untouched:
		return fault.New(fault.Conflict, "it has changed both at the source and in Cairn; to take the source's, delete thread %s here and import again", t.ID)
	case graphErr != nil:
		return graphErr
	case graph != "":
		t.Metadata["graph_id"] = jsonx.Encode(graph)
	}
	warning := ""
	usage, err := adopt(ctx, i.Resources, t.ArchivedThread, marked, func(ctx context.Context, draft *draft) (err error) {
		if t.write != nil {
			warning, err = t.write(ctx, draft)
		}
		return err
	})
	if err != nil {
		return err
	}
	if warning != "" {
		i.say("Note: thread %.200q: %s", name, warning)
	}
	i.count(&i.outcome.Imported.Threads, t.size, usage)
	return nil
}

// graphOf returns "" for a thread that needs none.
func (i *Importer) graphOf(t thread) (string, error) {
	named := t.Metadata.Text("graph_id")
	switch {
	case t.write == nil, slices.Contains(i.Graphs, named):
		return named, nil
	case named != "":
		return "", fault.New(fault.Unsuitable, "it is of graph %.200q, which the project lacks", named)
	case slices.Contains(i.Graphs, t.hints.Text("graph_id")):
		return t.hints.Text("graph_id"), nil
	case i.Graph == "":
		return "", fault.New(fault.Unsuitable, "it names no graph: give one with --graph")
	}
	return i.Graph, nil
}

func (i *Importer) count(threads *int, size int64, usage checkpoints.Usage) {
	i.mu.Lock()
	defer i.mu.Unlock()
	*threads++
	i.outcome.Checkpoints += usage.Checkpoints
	i.outcome.SourceBytes += size
	i.outcome.StoredBytes += usage.CheckpointBytes + usage.WriteBytes + usage.ValueBytes
}

// noteOldID keeps a thing searchable by the name that it had.
func noteOldID(metadata jsonx.Object, key, name string, id uuid.UUID) {
	if name != id.String() {
		metadata[key] = jsonx.Encode(name)
	}
}
