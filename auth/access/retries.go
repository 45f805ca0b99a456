package access

import (
	"context"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/resources"
)

// RetryRun raises the events of a new run for a planned retry, and returns the caller to create it as.
//
// A retry works for the user who sent the failed run. If that is the caller, it has their present credentials and the
// handlers' edits. An admin's retry has neither, because both would bring in the admin's identity. Nobody else may retry it.
func (a *Rules) RetryRun(ctx context.Context, caller auth.Caller, plan *resources.Retry) (auth.Caller, error) {
	sender := plan.Failed.Kwargs.Actor
	// An imported run names no sender. Its settings may be anybody's work, so an admin's rights must not stand behind them.
	adopts := sender.User == nil && !caller.IsAdmin()
	if adopts || sender.Identity() == caller.Actor.Identity() {
		admitted, err := a.CreateRun(ctx, caller, &plan.Request, InBackground)
		return admitted.Caller, err
	}
	if !caller.IsAdmin() {
		return auth.Caller{}, auth.Forbidden("only the user who sent it, or an admin, may retry it")
	}
	if sender.User == nil {
		return auth.Caller{}, auth.Forbidden("its sender is not known, so only a user of its thread may retry it")
	}

	shown := plan.Request
	admitted, err := a.CreateRun(ctx, caller, &shown, InBackground)
	if err != nil {
		return auth.Caller{}, err
	}
	if still, err := a.isVisible(ctx, sender.Threads, shown.ThreadID); err != nil {
		return auth.Caller{}, err
	} else if !still {
		return auth.Caller{}, auth.Forbidden("its thread has changed hands since it was sent")
	}
	plan.Request.ID = shown.ID
	return auth.SystemFor(sender.Identity(), sender).
		With(auth.ThreadsRead, admitted.Caller.Threads().And(sender.Threads)).With(auth.AssistantsRead, admitted.Caller.Assistants()), nil
}
