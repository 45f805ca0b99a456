package runner

import (
	"bytes"
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/execution/events"
	"github.com/cairn-server/cairn/resources"
)

// superseded returns what a replay from the start leaves out: the content of runs from before the
// thread was last branched. useStream would add their messages to those of the branch that it shows.
func (r *Runner) superseded(ctx context.Context, thread resources.Thread, after int64) (func(events.Event) bool, error) {
	var branch resources.Run
	var err error
	if after == events.Start && thread.Epoch > 1 {
		// Events outlive their retention until the next round of expiry.
		branch, err = r.options.Runs.LastBranch(ctx, thread, 2*r.options.Events.Retention())
	}
	return func(e events.Event) bool {
		content := !e.Closing && e.Name != "metadata" && e.Name != EventAnswered && e.Name != events.Gap
		// Ids rise with time too. Either alone could be fooled, by a clock or by a run that was delayed.
		return content && e.Time().Before(branch.CreatedAt) && bytes.Compare(e.Run[:], branch.ID[:]) < 0
	}, err
}

// ReplayRun gives the retained events of one of the thread's runs.
func (r *Runner) ReplayRun(ctx context.Context, thread resources.Thread, run uuid.UUID, each func(events.Event) error) error {
	return r.replay(ctx, events.Query{Thread: thread.Key, Run: run, After: events.Start}, events.LastID(thread.Epoch), each)
}

// replay waits for nothing that has yet to be emitted.
func (r *Runner) replay(ctx context.Context, query events.Query, through int64, each func(events.Event) error) error {
	subscription, err := r.options.Events.Subscribe(ctx, query)
	if err != nil {
		return err
	}
	defer subscription.Close()
	for {
		batch, err := subscription.Pending(ctx)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, event := range batch {
			if event.ID > through {
				return nil
			}
			if err := each(event); err != nil {
				return err
			}
		}
	}
}
