package runner

import (
	"log/slog"

	"github.com/cairn-server/cairn/resources"
)

// complete fetches what the claim of a large run left out, under the claim's lease. It reports whether the job can go on.
func (r *Runner) complete(job *resources.Job) (ok bool) {
	if !job.Partial {
		return true
	}
	ctx, done := r.leases.hold(r.life, job.Claim, func(resources.Standing) {})
	defer done()
	loaded, err := r.options.Queue.LoadKwargs(ctx, *job)
	if err != nil {
		slog.Warn("could not read a run's input; it is retried when its lease runs out", "run_id", job.Run.ID, "error", err)
		return false
	}
	*job = loaded
	return true
}
