package runner

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// childSlotsPerSlot sets how many extra slots each depth of child runs has.
//
// If parents could take every slot, their children would never start. So a child that finds none free takes one that
// is kept for its depth. A run only waits for deeper ones, and so the deepest can always finish and free their parents.
const childSlotsPerSlot = 2

// MaxRuns is how many runs a replica with that many ordinary slots can execute at once, with children at every depth.
func MaxRuns(slots int) int { return slots + resources.MaxDepth*childSlotsPerSlot*slots }

type parentKey struct{}

// WithParent says that the requests made under ctx come from the code of a run.
func WithParent(ctx context.Context, run uuid.UUID) context.Context {
	if run == uuid.Nil {
		return ctx
	}
	return context.WithValue(ctx, parentKey{}, run)
}

func parentOf(ctx context.Context) uuid.UUID {
	run, _ := ctx.Value(parentKey{}).(uuid.UUID)
	return run
}

// parentFor also recognizes a RemoteGraph that calls this server by its public address: it sends its own run's config along.
func parentFor(ctx context.Context, request resources.NewRun) uuid.UUID {
	inConfig, err := uuid.Parse(jsonx.AsObject(request.Config["configurable"]).Text("run_id"))
	if err != nil {
		return parentOf(ctx)
	}
	return cmp.Or(parentOf(ctx), inConfig)
}

// noteWaiting lets an existing run start without an ordinary slot, if the code of another run is about to wait for it.
func (r *Runner) noteWaiting(ctx context.Context, run resources.Run) error {
	if parent := parentOf(ctx); parent != uuid.Nil && run.Active() {
		return r.options.Runs.AddParent(ctx, run.ID, parent)
	}
	return nil
}

// claimChildren starts the runs that running runs may be waiting for, in the slots of their depths.
func (r *Runner) claimChildren(ctx context.Context) error {
	request, ok := r.childClaim()
	if !ok {
		return nil
	}
	depths, err := r.options.Queue.AwaitedDepths(ctx)
	for _, depth := range depths {
		request.Depth, request.Limit = depth, r.reserveChildSlots(depth)
		if request.Limit == 0 {
			continue
		}
		jobs, err := r.claimRuns(ctx, request)
		for _, job := range jobs {
			r.start(job, depth)
		}
		r.vacateChildSlots(depth, request.Limit-len(jobs))
		if err != nil {
			return err
		}
		if len(jobs) > 0 {
			r.queued.raise() // children that share a thread may have filled the claim's limit
		}
	}
	return err
}

// childClaim reports whether children should be claimed, and whose. A draining replica
// still starts the children of its own runs, which could not finish otherwise.
func (r *Runner) childClaim() (resources.ClaimRequest, bool) {
	request := r.claimRequest()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.draining {
		request.Parents = slices.Collect(maps.Keys(r.executing))
		return request, len(request.Parents) > 0 && !r.handoverBegan()
	}
	return request, r.backlog && r.options.Slots > 0
}

func (r *Runner) handoverBegan() bool {
	select {
	case <-r.handover:
		return true
	default:
		return false
	}
}

// reserveChildSlots takes all that are free at a depth.
func (r *Runner) reserveChildSlots(depth int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	free := childSlotsPerSlot*r.options.Slots - r.childSlotsUsed[depth]
	r.childSlotsUsed[depth] += free
	return free
}

func (r *Runner) vacateChildSlots(depth, slots int) {
	r.mu.Lock()
	r.childSlotsUsed[depth] -= slots
	r.mu.Unlock()
	r.vacated.raise()
}
