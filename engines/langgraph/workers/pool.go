// Package workers runs the project's code in a pool of processes, and speaks their protocol.
package workers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
)

const (
	pingInterval = 250 * time.Millisecond
	// stuckAfter is the silence after which a worker gets no new work.
	stuckAfter = 1500 * time.Millisecond
	// killTimeout is how long a stuck worker that ignored a cancel may hold up its other runs.
	killTimeout = 15 * time.Second
	// idleTimeout is how long a worker beyond the pool's size may idle.
	idleTimeout = 30 * time.Second
	// respawnPause keeps a project that no longer loads from being started in a tight loop.
	respawnPause = 2 * time.Second
	// loadTimeout is how long a call waits while workers fail to load.
	loadTimeout = 20 * time.Second
)

// Options sizes the pool.
type Options struct {
	// Size is how many workers of each language share the load. They start as it grows.
	Size int
	// MaxWorkers bounds the processes, with those that are stuck, draining or alone.
	MaxWorkers int
	// MemoryLimit is the resident size, in bytes, past which a worker is replaced. 0 means none.
	MemoryLimit   int64
	IsolatedLoops bool
}

// worker is a process in the pool. The pool's lock guards its fields.
type worker struct {
	*process
	language  config.Language
	loaded    Loaded
	calls     int
	idleSince time.Time
	// alone marks a worker that is lent to one call. A draining one ends with its last call.
	alone, draining, ignoredCancel bool
	// standby marks a worker of the old program while a new one is on trial.
	standby bool
	// used says that the worker has had a call. Only then does the memory limit apply, or a project that is over it from the start would be restarted for ever.
	used bool
	// retiring says that it has been told to end.
	retiring bool
}

func (w *worker) available() bool {
	return !w.alone && !w.draining && !w.standby && w.silence() < stuckAfter && !w.hasEnded()
}

// Pool keeps workers running.
type Pool struct {
	options Options
	// life ends with Close.
	life       context.Context // workers start in the background, on no caller's behalf
	close      context.CancelFunc
	background sync.WaitGroup
	unattended atomic.Pointer[func(Request)]
	saverHost  atomic.Pointer[Pool]

	mu        sync.Mutex
	program   *Program
	workers   []*worker
	languages map[config.Language]*languageState
	// sourceChanged says that the project on the disk is not the one that is loaded.
	sourceChanged bool
	// changed is closed and replaced whenever a waiting call should look again.
	changed chan struct{}
}

// NewPool returns a pool that takes calls once Load has succeeded.
func NewPool(options Options) *Pool {
	p := &Pool{options: options, changed: make(chan struct{}), languages: map[config.Language]*languageState{config.Python: {}, config.JavaScript: {}}}
	p.life, p.close = context.WithCancel(context.Background())
	p.background.Go(func() { panics.Loop(p.life, "monitor the workers", p.monitor) })
	return p
}

// Close ends every worker and waits until they are gone.
func (p *Pool) Close() {
	if host := p.SaverHost(); host != nil {
		defer host.Close()
	}
	p.close()
	p.background.Wait()
	p.mu.Lock()
	ending := slices.Clone(p.workers)
	for _, w := range ending {
		w.retire()
	}
	// The lock is not held while they end, because the end of a lifespan may call the server, which needs the pool.
	p.mu.Unlock()
	for _, w := range ending {
		<-w.ended
	}
}

func (p *Pool) spawn(ctx context.Context, program Program, language config.Language) (w *worker, err error) {
	err = panics.Catch("start a worker", func() (err error) {
		w, err = p.startWorker(ctx, program, language)
		return err
	})
	return w, err
}

func (p *Pool) startWorker(ctx context.Context, program Program, language config.Language) (*worker, error) {
	started, err := startProcess(program, language, program.withCache(p.life, p.ServeUnattended))
	if err != nil {
		return nil, err
	}
	project := program.Project
	_, inbox := started.begin(opLoad, jsonx.Encode(program.loadArgs(language, p.options.IsolatedLoops)))
	w := &worker{process: started, language: language, idleSince: time.Now()}
	select {
	case <-ctx.Done():
		err = fmt.Errorf("%w, at %s", context.Cause(ctx), started.loading.Load())
		started.kill()
	case <-started.ended:
		err = fmt.Errorf("%s: %w while it loaded %s with %s", project.File, started.crash(), started.loading.Load(), program.interpreter(language))
	case <-inbox.filled:
		if reply := inbox.take()[0]; reply.Error != nil {
			err = fmt.Errorf("%s: %s", project.File, exceptionOf(reply.Error).Message)
		} else {
			err = json.Unmarshal(reply.Args, &w.loaded)
		}
	}
	if err != nil {
		started.exit()
		return nil, err
	}
	if started.compiler != nil {
		w.loaded.Fingerprint = started.compiler.Fingerprint(w.loaded.Fingerprint)
	}
	w.loaded.Fingerprint = withUpgrades(w.loaded.Fingerprint, program.graphs(language))
	return w, nil
}

// grow starts a worker in the background, one at a time. The caller holds the lock.
func (p *Pool) grow(language config.Language) {
	state := p.languages[language]
	// A language with no worker gets one, however many the other has.
	hasOne := slices.ContainsFunc(p.workers, func(w *worker) bool { return w.language == language })
	if state.starting || p.program == nil || p.life.Err() != nil || hasOne && len(p.workers) >= p.options.MaxWorkers ||
		state.loadError != nil && time.Since(state.failedAt) < respawnPause {
		return
	}
	state.starting = true
	program, limit := p.program, state.loadLimit
	p.background.Go(func() {
		ctx, cancel := context.WithTimeoutCause(p.life, limit, fmt.Errorf("it was still importing the project after %v", limit.Round(time.Second)))
		defer cancel()
		w, err := p.spawn(ctx, *program, language)
		p.mu.Lock()
		defer p.mu.Unlock()
		defer p.announce()
		state.starting = false
		if err != nil {
			if p.life.Err() == nil && state.loadError == nil {
				slog.Error("a worker did not start", "error", err)
			}
			state.loadError, state.failedAt = err, time.Now()
			return
		}
		state.loadError, w.draining = nil, program != p.program
		p.workers = append(p.workers, w)
	})
}

func (p *Pool) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// leastBusy returns the available worker with the fewest calls, and how many are available.
func (p *Pool) leastBusy(language config.Language) (best *worker, available int) {
	for _, w := range p.workers {
		if w.language == language && w.available() {
			available++
			if best == nil || w.calls < best.calls {
				best = w
			}
		}
	}
	return best, available
}

func (p *Pool) acquire(ctx context.Context, call Call) (*worker, error) {
	var failingSince time.Time
	for {
		p.mu.Lock()
		language := p.program.languageOf(call)
		best, available := p.leastBusy(language)
		if best == nil || best.calls > 0 && (call.Alone || available < p.options.Size && !p.sourceChanged) {
			p.grow(language)
		}
		if best != nil && (!call.Alone || best.calls == 0) {
			best.calls++
			best.alone, best.used = call.Alone, true
			p.mu.Unlock()
			return best, nil
		}
		changed, loadError := p.changed, p.languages[language].loadError
		p.mu.Unlock()
		if loadError == nil || failingSince.IsZero() {
			failingSince = time.Now()
		} else if time.Since(failingSince) > loadTimeout {
			return nil, fault.New(fault.Unavailable, "no worker can start: %w", errortext.Private(loadError.Error()))
		}
		select {
		case <-changed:
		case <-call.Stop:
			return nil, engines.ErrStopped
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (p *Pool) release(w *worker) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.calls--
	w.alone = false
	if w.calls == 0 {
		w.idleSince = time.Now()
		p.announce()
	}
}

// hasBetter reports whether w is stuck and another worker is not.
func (p *Pool) hasBetter(w *worker) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	best, _ := p.leastBusy(w.language)
	return w.silence() >= stuckAfter && best != nil
}

func (p *Pool) replaceIfWorkingOn(w *worker, call int64) {
	if w.hasEnded() || !w.isWorkingOn(call) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !w.ignoredCancel {
		slog.Warn("replacing a worker whose code did not stop when cancelled", "worker", w.pid())
	}
	w.draining, w.ignoredCancel = true, true
	if w.calls == 0 {
		w.kill()
	}
}

func (p *Pool) monitor(ctx context.Context) {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			p.inspect()
		}
	}
}

func (p *Pool) inspect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.workers = slices.DeleteFunc(p.workers, func(w *worker) bool {
		if w.hasEnded() && !w.crash().Replaced {
			slog.Warn("a worker ended unasked", "worker", w.pid(), "status", w.crash().Status)
			return true
		}
		return w.hasEnded() && w.crash().Replaced
	})
	available := map[config.Language]int{}
	for language := range p.languages {
		_, available[language] = p.leastBusy(language)
	}
	for _, w := range p.workers {
		w.ping()
		if limit, resident := p.options.MemoryLimit, w.resident.Load(); limit > 0 && resident > limit && !w.draining && w.used {
			slog.Warn("replacing a worker that outgrew CAIRN_WORKER_MEMORY_MB", "worker", w.pid(), "megabytes", resident>>20)
			w.draining = true
		}
		if available[w.language] > p.options.Size && w.available() && w.calls == 0 && time.Since(w.idleSince) > idleTimeout {
			w.draining = true
			available[w.language]--
		}
		if w.calls == 0 && (w.draining || w.silence() > killTimeout) || w.ignoredCancel && w.silence() > killTimeout {
			w.retire()
		}
	}
	for language, count := range available {
		if count == 0 && p.program != nil && slices.Contains(p.program.languages(), language) {
			p.grow(language)
		}
	}
	p.announce()
}

// OnUnattended sets what serves requests that are part of no call, as when a
// graph's background task uses the Store after its run. serve must not block.
func (p *Pool) OnUnattended(serve func(Request)) { p.unattended.Store(&serve) }

// ServeUnattended gives a request to what OnUnattended has set.
func (p *Pool) ServeUnattended(request Request) {
	if serve := p.unattended.Load(); serve != nil {
		(*serve)(request)
		return
	}
	request.Fail(errors.New("the server is not serving"))
}
