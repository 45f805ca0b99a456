package runner

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/keyring"
)

const (
	// handlerWaitLeases is how many leases a run waits for the project's encryption handlers before it fails.
	// The wait has an end because a revoked key looks the same as an outage, and the run holds a slot.
	handlerWaitLeases    = 3
	handlerRetryInterval = time.Second
)

// load fetches what the job's claim left out and the key for what it will store, and renews the lease meanwhile.
// It reports whether the job can go on.
func (r *Runner) load(job *queue.Job) bool {
	ctx, done := r.options.Leases.Hold(context.Background(), job.Claim, nil)
	defer done()
	clock := r.options.Clock
	deadline := clock.Now().Add(handlerWaitLeases * r.options.Queue.Lease())
	for {
		loaded, err := r.tryLoad(ctx, *job)
		if err != nil {
			slog.Warn("could not read a run's input; it is retried when its lease runs out", "run_id", job.Run.ID, "error", err)
			return false
		}
		waits := db.Transient(loaded.Unreadable) || errors.Is(loaded.Unreadable, keyring.ErrHandler) && clock.Now().Before(deadline)
		if !waits {
			*job = loaded
			return true
		}
		select {
		case <-clock.After(handlerRetryInterval):
		case <-ctx.Done():
			return false
		case <-r.shutdown.cutOff:
			return false
		}
	}
}

func (r *Runner) tryLoad(ctx context.Context, job queue.Job) (_ queue.Job, err error) {
	if job.Partial {
		if job, err = r.options.Queue.LoadKwargs(ctx, job); err != nil {
			return job, err
		}
	}
	if job.Unreadable == nil {
		_, job.Unreadable = r.options.DB.Keys().For(keyring.WithContext(ctx, job.Run.Kwargs.Actor.Encryption))
	}
	if job.Unreadable != nil {
		// The run is ended without a data key, so its end must have nothing of the request to store.
		job.Run.Kwargs, job.Run.Metadata = execution.Kwargs{}, nil
	}
	return job, nil
}
