package releases

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/loop"
	"github.com/cairn-server/cairn/internal/metrics"
)

// flushInterval is how long a replica collects its runs' outcomes. All replicas of a release add to one row, which a write for each run would make a bottleneck.
const flushInterval = time.Second

var takeBacks = metrics.Counter("ramps_taken_back_total", "Ramps that this replica took back, by the release that failed too often.", "release")

// Outcomes counts how this replica's runs end, and takes back a ramp whose runs fail too often.
type Outcomes struct {
	releases *Releases

	mu      sync.Mutex
	tallies map[string]tally
}

type tally struct{ runs, failures int64 }

// NewOutcomes returns counts that are stored while Run lasts.
func NewOutcomes(releases *Releases) *Outcomes {
	return &Outcomes{releases: releases, tallies: map[string]tally{}}
}

// Count notes the end of a run.
func (o *Outcomes) Count(release string, failed bool) {
	ended := tally{runs: 1}
	if failed {
		ended.failures = 1
	}
	o.add(release, ended)
}

func (o *Outcomes) add(release string, more tally) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tallies[release] = tally{o.tallies[release].runs + more.runs, o.tallies[release].failures + more.failures}
}

// Run works until ctx ends.
func (o *Outcomes) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() {
		loop.Every(ctx, time.Hour, nil, "remove old releases", db.WithTimeout(loop.BatchTimeout, o.releases.DeleteExpired))
	})
	loop.Every(ctx, flushInterval, nil, "count a release's runs", db.WithTimeout(loop.QueryTimeout, o.Flush))
	if err := db.WithTimeout(time.Second, o.Flush)(context.WithoutCancel(ctx)); err != nil {
		slog.Debug("could not store the last counts of runs", "error", err)
	}
	wg.Wait()
}

// Flush stores what has been counted.
func (o *Outcomes) Flush(ctx context.Context) (err error) {
	o.mu.Lock()
	tallies := o.tallies
	o.tallies = map[string]tally{}
	o.mu.Unlock()
	for release, counted := range tallies {
		err = errors.Join(err, o.store(ctx, release, counted))
	}
	return err
}

func (o *Outcomes) store(ctx context.Context, release string, counted tally) error {
	const query = `
		WITH counted AS (
			INSERT INTO cairn.release_outcomes AS o (release, minute, runs, failures) VALUES ($1, date_trunc('minute', now()), $2, $3)
			ON CONFLICT (release, minute) DO UPDATE SET runs = o.runs + $2, failures = o.failures + $3
		)
		UPDATE cairn.release_choices SET runs = runs + $2, failures = failures + $3
		WHERE choice_id = (SELECT max(choice_id) FROM cairn.release_choices) AND ramp_release = $1 RETURNING ` + choiceColumns
	ramps, err := db.All(ctx, o.releases.db, scanChoice, query, release, counted.runs, counted.failures)
	if err != nil {
		o.add(release, counted)
		return err
	}
	if len(ramps) == 0 || !ramps[0].failsTooOften() {
		return nil
	}
	choice, err := o.releases.takeBack(ctx)
	if choice.Reason != nil {
		takeBacks.WithLabelValues(release).Inc()
		slog.Warn("took back a ramp", "reason", *choice.Reason, "release", *choice.Release)
	}
	return err
}
