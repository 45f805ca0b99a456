package crons

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/keyring"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/resources"
)

const (
	// lockedRetryDelay is the wait before trying a due cron again that was locked.
	lockedRetryDelay = 100 * time.Millisecond
	// failureRetryDelay is the wait after the database has failed.
	failureRetryDelay = time.Second
	// maxTickDelay is how late a tick may be without counting as missed. It lets a
	// tick at exactly end_time fire.
	maxTickDelay = 5 * time.Second
)

// Run fires crons as they fall due, until ctx ends. Any number of replicas may run it.
func (c *Crons) Run(ctx context.Context) {
	for {
		// The timeout covers a connection that died silently. Crons that were not fired stay due.
		bounded, cancel := context.WithTimeout(ctx, 30*time.Second)
		pause, err := c.fireDue(bounded)
		cancel()
		if err != nil && ctx.Err() == nil {
			slog.Error("firing crons failed; they stay due", "error", err)
			pause = failureRetryDelay
		}
		select {
		case <-ctx.Done():
			return
		case <-c.changed:
		case <-time.After(pause):
		}
	}
}

type dueCron struct {
	ID       uuid.UUID
	ThreadID *uuid.UUID
}

// hasGraph selects the crons whose graph this replica has, and leaves the others due for a replica
// that does. $1 lists this replica's graphs.
const hasGraph = `NOT EXISTS (SELECT FROM cairn.assistants a WHERE a.assistant_id = crons.assistant_id AND a.graph_id <> ALL($1))`

// fireDue tries each due cron once, even if another fails, and returns how long to
// wait before the next round.
func (c *Crons) fireDue(ctx context.Context) (time.Duration, error) {
	const query = `SELECT cron_id, thread_id FROM cairn.crons WHERE next_run_date <= now() AND ` + hasGraph + ` ORDER BY next_run_date`
	graphs := c.graphs.Local()
	due, err := db.All(ctx, c.db, pgx.RowToStructByPos[dueCron], query, graphs)
	if err != nil {
		return 0, err
	}
	var failure error
	for _, cron := range due {
		if err := panics.Catch("fire a cron", func() error { return c.fire(ctx, cron) }); ctx.Err() != nil || db.Transient(err) {
			return 0, err
		} else if err != nil {
			failure = fmt.Errorf("cron %s: %w", cron.ID, err)
		}
	}
	if failure != nil {
		return 0, failure
	}
	const untilNext = `
		SELECT least((SELECT next_run_date FROM cairn.crons WHERE next_run_date IS NOT NULL AND ` + hasGraph + ` ORDER BY 1 LIMIT 1) - now(), $2::interval)`
	pause, err := db.One(ctx, c.db, pgx.RowTo[time.Duration], untilNext, graphs, c.notices.PollInterval())
	if pause <= 0 {
		pause = lockedRetryDelay
	}
	return pause, err
}

// fire creates a tick's run and advances the cron in one transaction, so that a tick fires once
// despite crashes and races. It waits for no lock: a cron that it skips is being fired by another
// replica, or stays due.
func (c *Crons) fire(ctx context.Context, due dueCron) error {
	const take = `SELECT ` + columns + ` FROM cairn.crons WHERE cron_id = $1 AND next_run_date <= now() FOR NO KEY UPDATE SKIP LOCKED`
	const advance = `
		UPDATE cairn.crons SET next_run_date = $2, last_run_date = $3, last_skip_date = $4, last_skip_reason = nullif($5, '')
		WHERE cron_id = $1`
	var (
		taken   bool
		created resources.Created
		refusal string
	)
	err := c.db.Tx(ctx, func(tx db.Querier) (err error) {
		taken = false
		if due.ThreadID != nil {
			if err := lockThread(ctx, tx, auth.System, *due.ThreadID, "FOR NO KEY UPDATE SKIP LOCKED"); err != nil {
				return err
			}
		}
		cron, err := db.One(ctx, tx, scanCron, take, due.ID)
		if err != nil {
			return err
		}
		taken = true
		if created, refusal, err = c.tick(ctx, tx, &cron); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, advance, cron.ID, cron.NextRunDate, cron.LastRunDate, cron.LastSkipDate, cron.LastSkipReason)
		return err
	})
	switch {
	case !taken && errors.Is(err, pgx.ErrNoRows):
	case errors.Is(err, keyring.ErrHandler):
		// Its key may be revoked for good, and the other crons must not wait for its handler in every round.
		slog.Error("a cron is postponed by a minute", "cron_id", due.ID, "error", err)
		_, err = c.db.Exec(ctx, `UPDATE cairn.crons SET next_run_date = now() + interval '1 minute' WHERE cron_id = $1 AND next_run_date <= now()`, due.ID)
		return err
	case err != nil:
		return err
	case refusal != "":
		slog.Warn("a cron skipped a tick", "cron_id", due.ID, "reason", refusal)
	default:
		c.runs.Announce(created)
	}
	return nil
}

// tick creates the run that is due, or returns why it is refused. Either way it plans the next tick
// from the current time, so all missed ticks result in this one run.
func (c *Crons) tick(ctx context.Context, tx db.Querier, cron *Cron) (created resources.Created, refusal string, err error) {
	scheduled := *cron.NextRunDate
	timing, err := parseSchedule(cron.Schedule, cron.Timezone)
	if err != nil {
		// This replica does not know the time zone. Another may, so the cron is
		// postponed instead of ended.
		cron.plan(cron.Now.Add(time.Minute))
	} else {
		cron.plan(timing.next(scheduled, later(cron.Now, scheduled)))
		created, err = c.createRun(ctx, tx, *cron, scheduled)
	}
	switch kind, reason := fault.Of(err); {
	case err == nil:
		cron.LastRunDate = &scheduled
	case kind != 0 && kind != fault.Unavailable:
		cron.LastSkipDate, cron.LastSkipReason = &scheduled, jsonx.CleanText(reason)
		return created, reason, nil
	}
	return created, "", err
}

// createRun creates a tick's run. If the run is refused, it rolls back to a savepoint so that
// nothing of it remains.
func (c *Crons) createRun(ctx context.Context, tx db.Querier, cron Cron, scheduled time.Time) (created resources.Created, err error) {
	if cron.EndTime != nil && cron.Now.After(*cron.EndTime) && cron.Now.Sub(scheduled) > maxTickDelay {
		return created, fault.New(fault.Conflict, "the tick was missed, and end_time has passed since")
	}
	request, err := cron.runRequest()
	if err != nil {
		return created, err
	}
	request.OnCompletion = cron.OnRunCompleted
	request.Metadata = jsonx.Merge(request.Metadata, jsonx.Object{"cron_id": jsonx.Encode(cron.ID), "cron_scheduled_at": jsonx.Time(scheduled)})
	if _, err := tx.Exec(ctx, `SAVEPOINT run`); err != nil {
		return created, err
	}
	caller := cron.caller()
	created, err = c.runs.CreateIn(keyring.WithContext(ctx, caller.Actor.Encryption), tx, caller, resources.NewRun{RunRequest: request, ThreadID: cron.Thread(), CronID: cron.ID})
	if kind, _ := fault.Of(err); kind != 0 {
		if _, err := tx.Exec(ctx, `ROLLBACK TO run`); err != nil {
			return created, err
		}
	}
	return created, err
}
