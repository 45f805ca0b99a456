package workers

import (
	"context"
	"errors"
	"slices"
)

// States lists what a worker may be doing.
var States = []string{"ready", "stuck", "draining", "alone"}

// Status describes one worker process.
type Status struct {
	PID           int    `json:"pid"`
	State         string `json:"state" enums:"ready,stuck,draining,alone"`
	Calls         int    `json:"calls"`
	ResidentBytes int64  `json:"resident_bytes"`
}

// Status describes the workers that are alive.
func (p *Pool) Status() []Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := []Status{}
	for _, w := range p.workers {
		if !w.hasEnded() {
			all = append(all, Status{PID: w.pid(), State: w.state(), Calls: w.calls, ResidentBytes: w.resident.Load()})
		}
	}
	return all
}

func (w *worker) state() string {
	switch {
	case w.draining:
		return "draining"
	case w.alone:
		return "alone"
	case w.silence() >= stuckAfter:
		return "stuck"
	default:
		return "ready"
	}
}

// Check fails if a language has no worker that can take a call, and none can be started. One that is being replaced is no failure.
func (p *Pool) Check(context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for language, state := range p.languages {
		hasOne := slices.ContainsFunc(p.workers, func(w *worker) bool { return w.language == language })
		switch best, _ := p.leastBusy(language); {
		case best != nil:
		case state.loadError != nil:
			return state.loadError
		case hasOne && len(p.workers) >= p.options.MaxWorkers:
			return errors.New("every worker is stuck or draining, and no more may start")
		}
	}
	return nil
}
