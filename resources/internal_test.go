package resources

import (
	"context"

	"github.com/cairn-server/cairn/auth"
)

// CreateWays are the two ways to create one run. claim asks for the run to start at once.
var CreateWays = map[string]func(ctx context.Context, r *Runs, request NewRun, claim bool) (Created, error){
	"unlocked": func(ctx context.Context, r *Runs, request NewRun, claim bool) (Created, error) {
		request.claim = claim
		return r.createUnlocked(ctx, auth.System, request)
	},
	"locked": func(ctx context.Context, r *Runs, request NewRun, claim bool) (Created, error) {
		request.claim = claim
		created, err := r.createLocked(ctx, auth.System, request)
		return created[0], err
	},
}

// Job returns the claim of a run that started at once.
func (c Created) Job() any { return c.job }
