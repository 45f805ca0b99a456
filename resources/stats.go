package resources

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/listing"
)

// StatsQuery cuts the recent past into equal periods.
type StatsQuery struct {
	PeriodSeconds int `json:"period_seconds" default:"3600" minimum:"1" maximum:"2678400"`
	Periods       int `json:"periods" default:"24" minimum:"1" maximum:"1000"`
}

// Stats sums up the runs and threads that a caller sees.
type Stats struct {
	Runs    RunStats     `json:"runs"`
	Queue   QueueStats   `json:"queue"`
	Threads ThreadCounts `json:"threads"`
}

// RunStats covers the runs that were created in the periods.
type RunStats struct {
	// Periods come oldest first. The last holds the present.
	Periods []RunPeriod `json:"periods"`
	// The durations are those of successful runs, from start to end, and null without any.
	MedianSeconds *float64 `json:"median_seconds"`
	P95Seconds    *float64 `json:"p95_seconds"`
}

// RunPeriod counts the runs that were created in one period, by their status now.
type RunPeriod struct {
	Start       time.Time `json:"start"`
	Pending     int       `json:"pending"`
	Running     int       `json:"running"`
	Success     int       `json:"success"`
	Error       int       `json:"error"`
	Timeout     int       `json:"timeout"`
	Interrupted int       `json:"interrupted"`
}

// QueueStats counts the runs that have yet to end.
type QueueStats struct {
	Running int `json:"running"`
	// Waiting runs are due, and scheduled ones are not.
	Waiting   int `json:"waiting"`
	Scheduled int `json:"scheduled"`
	// LongestWaitSeconds is the longest that a waiting run has been in the queue, since it was due or returned there.
	LongestWaitSeconds *float64 `json:"longest_wait_seconds"`
}

// ThreadCounts counts threads by status.
type ThreadCounts struct {
	Idle        int `json:"idle"`
	Busy        int `json:"busy"`
	Interrupted int `json:"interrupted"`
	Error       int `json:"error"`
}

// Stats reads the tables, so it covers every replica and no run that has been deleted.
func (r *Runs) Stats(ctx context.Context, caller auth.Caller, query StatsQuery) (stats Stats, err error) {
	if stats.Runs, err = r.runStats(ctx, caller, query); err != nil {
		return stats, err
	}
	const queueQuery = `
		SELECT count(*) FILTER (WHERE status = 'running'), count(*) FILTER (WHERE waits), count(*) FILTER (WHERE status = 'pending' AND NOT waits),
			extract(epoch FROM now() - min(` + queue.WaitingSince + `) FILTER (WHERE waits))::float8
		FROM cairn.runs r, LATERAL (SELECT status = 'pending' AND due_at <= now() AS waits) due`
	c := runsVisibleTo(caller).And(execution.IsActive)
	if stats.Queue, err = db.One(ctx, r.db, pgx.RowToStructByPos[QueueStats], queueQuery+c.Where(), c.Args...); err != nil {
		return stats, err
	}
	c = listing.VisibleTo(caller.Threads())
	threads := `SELECT ` + countsByStatus(execution.ThreadIdle, execution.ThreadBusy, execution.ThreadInterrupted, execution.ThreadError) + ` FROM cairn.threads`
	stats.Threads, err = db.One(ctx, r.db, pgx.RowToStructByPos[ThreadCounts], threads+c.Where(), c.Args...)
	return stats, err
}

func countsByStatus(statuses ...string) (columns string) {
	for _, status := range statuses {
		columns += `, count(*) FILTER (WHERE status = '` + status + `')`
	}
	return columns[2:]
}

func (r *Runs) runStats(ctx context.Context, caller auth.Caller, query StatsQuery) (RunStats, error) {
	now, err := db.One(ctx, r.db, pgx.RowTo[time.Time], `SELECT now()`)
	if err != nil {
		return RunStats{}, err
	}
	length := int64(query.PeriodSeconds)
	first := now.Unix()/length - int64(query.Periods) + 1
	startOf := func(period int) time.Time { return time.Unix((first+int64(period))*length, 0).UTC() }
	c := runsVisibleTo(caller).And("created_at >= ? AND created_at < ?", startOf(0), startOf(query.Periods))

	counts := fmt.Sprintf(`SELECT date_bin('%d seconds', created_at, 'epoch'), %s FROM cairn.runs r %s GROUP BY 1`,
		length, countsByStatus(execution.RunPending, execution.RunRunning, execution.RunSuccess, execution.RunError, execution.RunTimeout, execution.RunInterrupted), c.Where())
	counted, err := db.All(ctx, r.db, pgx.RowToStructByPos[RunPeriod], counts, c.Args...)
	if err != nil {
		return RunStats{}, err
	}
	stats := RunStats{Periods: make([]RunPeriod, query.Periods)}
	for _, period := range counted {
		stats.Periods[period.Start.Unix()/length-first] = period
	}
	for i := range stats.Periods {
		stats.Periods[i].Start = startOf(i)
	}
	const durations = `
		SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY seconds), percentile_cont(0.95) WITHIN GROUP (ORDER BY seconds)
		FROM cairn.runs r, LATERAL (SELECT extract(epoch FROM updated_at - started_at)::float8 AS seconds) took`
	c.And("status = ?", execution.RunSuccess)
	err = r.db.QueryRow(ctx, durations+c.Where(), c.Args...).Scan(&stats.MedianSeconds, &stats.P95Seconds)
	return stats, err
}

// StorageQuery bounds the work of measuring, which reads every record's header.
type StorageQuery struct {
	Threads int `json:"threads" default:"200" minimum:"1" maximum:"1000"`
}

// StorageStats is the size of the checkpoints of the threads that were updated last.
type StorageStats struct {
	Threads     int   `json:"threads"`
	Checkpoints int64 `json:"checkpoints"`
	StoredBytes int64 `json:"stored_bytes"`
	// WholeBytes is what they would take if each value were stored whole and uncompressed.
	WholeBytes int64 `json:"whole_bytes"`
}

// StorageStats measures thread by thread, which every backend can do.
func (t *Threads) StorageStats(ctx context.Context, caller auth.Caller, query StorageQuery) (StorageStats, error) {
	page := listing.Page{Limit: query.Threads}
	rest, args := listing.VisibleTo(caller.Threads()).Paged(page, "desc", "updated_at")
	keys, err := db.All(ctx, t.db, pgx.RowTo[int64], `SELECT storage_key FROM cairn.threads`+rest, args...)
	if err != nil {
		return StorageStats{}, err
	}
	keys, _ = listing.Cut(keys, page)
	stats := StorageStats{Threads: len(keys)}
	for _, key := range keys {
		usage, err := t.saver.Usage(ctx, key)
		if err != nil {
			return StorageStats{}, err
		}
		stats.Checkpoints += usage.Checkpoints
		stats.StoredBytes += usage.CheckpointBytes + usage.WriteBytes + usage.ValueBytes
		stats.WholeBytes += usage.CheckpointBytes + usage.WriteBytes + usage.ContentBytes
	}
	return stats, nil
}
