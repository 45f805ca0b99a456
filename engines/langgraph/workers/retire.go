package workers

import (
	"log/slog"
	"time"

	"github.com/cairn-server/cairn/internal/panics"
)

// exitGrace is how long the project's signal handlers, threads and exit handlers may take.
const exitGrace = 10 * time.Second

// retire ends a worker, after its app's lifespan and its exit handlers. The caller holds the pool's lock.
func (w *worker) retire() {
	switch {
	case w.retiring:
	case w.silence() > killTimeout:
		w.kill()
	default:
		w.retiring = true
		// Code that has ignored a cancel must not get the time to go on.
		mayExit := !w.ignoredCancel
		panics.Go("end a worker", func() {
			defer w.kill()
			if w.loaded.App.Lifespan {
				w.endLifespan()
			}
			if mayExit {
				w.exit()
			}
		})
	}
}

// exit has the process end as a program does, kills it if that takes too long, and waits until it is gone.
func (p *process) exit() {
	p.mu.Lock()
	p.killed, p.exiting = true, true
	p.mu.Unlock()
	p.outbox.put(frame{Op: opExit})
	select {
	case <-p.ended:
	case <-time.After(exitGrace):
		slog.Warn("killing a worker whose exit handlers did not end in time", "worker", p.pid(), "seconds", exitGrace.Seconds())
		p.kill()
		<-p.ended
	}
}

// exitAll ends workers that never took a call.
func exitAll(workers []*worker) {
	for _, w := range workers {
		if w != nil {
			w.exit()
		}
	}
}
