package runner

import (
	"context"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/errortext"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// queueWebhook returns what puts the run's webhook into the outbox, in the commit that ends the run.
// The receiver is told no more than whoever started the run could read now.
func (a *attempt) queueWebhook(ctx context.Context, state resources.State) (func(context.Context, db.Querier, resources.Run) error, error) {
	run := a.job.Run
	readable, err := a.threadPasses(ctx, auth.ReadableNow(ctx, a.options.Guard, run.Kwargs.Actor, run.ThreadID))
	view := errortext.View{Full: a.options.LocalOnly || run.Kwargs.Actor.IsAdmin()}
	return func(ctx context.Context, tx db.Querier, ended resources.Run) error {
		ended.Error = view.Error(ended.Error)
		payload := jsonx.Merge(ended.Object(), jsonx.Object{"run_started_at": jsonx.Time(*ended.StartedAt), "run_ended_at": jsonx.Time(ended.UpdatedAt)})
		if ended.Status == resources.RunSuccess || !readable {
			delete(payload, "error")
		}
		if ended.Status == resources.RunRollback || !readable {
			payload["values"] = nil
		} else if !run.Kwargs.Temporary {
			payload["values"] = state.Values
		}
		return a.options.Webhooks.Add(ctx, tx, run.ID, run.ThreadID, *run.Kwargs.Webhook, payload)
	}, err
}

// threadPasses reports whether a filter admits the run's thread as it is now.
func (a *attempt) threadPasses(ctx context.Context, filter auth.Filter) (bool, error) {
	if filter == nil {
		return true, nil
	}
	err := db.Retry(ctx, func() error {
		_, err := a.options.Threads.Get(ctx, auth.System.With(auth.ThreadsRead, filter), a.job.Run.ThreadID)
		return err
	})
	if fault.Is(err, fault.NotFound) {
		return false, nil
	}
	return err == nil, err
}
