// Package releases knows the versions of a project's code that are deployed side by side.
// It has the rule for which of them takes a piece of work, what admins have chosen, and how each one's runs end.
package releases

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/words"
)

// choicesShown is how many past choices an Overview has.
const choicesShown = 20

// Releases reads and chooses releases. Replicas announce theirs through package queue.
type Releases struct{ db *db.DB }

// New returns the releases of a database.
func New(database *db.DB) *Releases { return &Releases{db: database} }

// NameOf names the release of code that has no CAIRN_RELEASE. fingerprints has one for each graph.
func NameOf(fingerprints []string) string {
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(fingerprints)), " ")))
	return hex.EncodeToString(sum[:6])
}

// Release is a version of the project's code.
type Release struct {
	// Its `CAIRN_RELEASE`, or else a fingerprint of the code.
	Name string `json:"name" example:"v2"`
	// A release that was seen first is the older one.
	FirstSeenAt time.Time `json:"first_seen_at"`
	// Those that are up, also if they take no runs.
	Replicas int `json:"replicas" example:"2"`
	// The graphs whose runs it takes. Empty if none of its replicas takes runs.
	Graphs      []string `json:"graphs" example:"agent"`
	RunningRuns int      `json:"running_runs"`
	// Threads that it has paused, and that have not been answered.
	WaitingThreads int `json:"waiting_threads"`
	// The runs that ended in the last hour, without those that were cancelled or came too late, as a second click does.
	Runs     int64 `json:"runs"`
	Failures int64 `json:"failures"`
	// `failures` divided by `runs`, or null without runs.
	FailureRate *float64 `json:"failure_rate" example:"0.02"`
	// True if nothing needs this release any more.
	CanStop bool `json:"can_stop"`
	// Why it cannot be stopped yet.
	NeededFor []string `json:"needed_for" example:"3 threads wait on it"`
}

// Overview is what is deployed, and where new work goes.
type Overview struct {
	// Oldest first. A release without replicas is listed while threads wait on it, and for an hour after its last run.
	Releases []Release `json:"releases"`
	// The choice that is in force, or null if there is none.
	Choice *Choice `json:"choice"`
	// The latest choices, newest first. It includes the ramps that were taken back.
	History []Choice `json:"history"`
}

// TakesRuns reports whether a replica of the release does.
func (o Overview) TakesRuns(name string) bool {
	return slices.ContainsFunc(o.Releases, func(v Release) bool { return v.Name == name && v.takesRuns() })
}

// Overview counts each release's work.
func (r *Releases) Overview(ctx context.Context) (overview Overview, err error) {
	if overview.History, err = db.All(ctx, r.db, scanChoice, latestChoices, choicesShown); err != nil {
		return overview, fmt.Errorf("read the choices of releases: %w", err)
	}
	overview.History = append([]Choice{}, overview.History...)
	var choice Choice
	if len(overview.History) > 0 && overview.History[0].Release != nil {
		choice = overview.History[0]
		overview.Choice = &choice
	}
	if overview.Releases, err = r.list(ctx); err != nil {
		return overview, fmt.Errorf("list releases: %w", err)
	}
	for i := range overview.Releases {
		release := &overview.Releases[i]
		release.NeededFor = release.neededFor(overview.Releases, choice)
		release.CanStop = len(release.NeededFor) == 0
		if release.Runs > 0 {
			release.FailureRate = new(float64(release.Failures) / float64(release.Runs))
		}
	}
	return overview, nil
}

func (r *Releases) list(ctx context.Context) ([]Release, error) {
	const query = `
		WITH up AS (
			SELECT release AS name, count(DISTINCT replica_id) AS replicas, array_remove(array_agg(DISTINCT graph_id), NULL) AS graphs
			FROM cairn.replicas LEFT JOIN unnest(graph_ids) graph_id ON true WHERE expires_at > now() GROUP BY 1
		), running AS (
			SELECT release AS name, count(*) AS running FROM cairn.runs WHERE status = 'running' GROUP BY 1
		), waiting AS (
			SELECT ` + waitsOn + ` AS name, count(*) AS waiting FROM cairn.threads t WHERE status <> 'idle' AND resting_status = 'interrupted' GROUP BY 1
		), ended AS (
			SELECT release AS name, sum(runs)::bigint AS runs, sum(failures)::bigint AS failures
			FROM cairn.release_outcomes WHERE minute > now() - interval '1 hour' GROUP BY 1
		)
		SELECT name, first_seen_at, coalesce(replicas, 0), coalesce(graphs, '{}'), coalesce(running, 0), coalesce(waiting, 0), coalesce(runs, 0), coalesce(failures, 0)
		FROM cairn.releases LEFT JOIN up USING (name) LEFT JOIN running USING (name) LEFT JOIN waiting USING (name) LEFT JOIN ended USING (name)
		WHERE num_nonnulls(replicas, running, waiting, runs) > 0 ORDER BY first_seen_at`
	found, err := db.All(ctx, r.db, func(row pgx.CollectableRow) (v Release, err error) {
		err = row.Scan(&v.Name, &v.FirstSeenAt, &v.Replicas, &v.Graphs, &v.RunningRuns, &v.WaitingThreads, &v.Runs, &v.Failures)
		return v, err
	}, query)
	return append([]Release{}, found...), err
}

func (v Release) takesRuns() bool { return len(v.Graphs) > 0 }

// neededFor says what would move to other code, or be left without any, if the release were stopped.
func (v Release) neededFor(all []Release, choice Choice) []string {
	needs := []string{}
	if v.takesRuns() {
		chosen := slices.ContainsFunc(all, func(other Release) bool { return other.takesRuns() && choice.uses(other.Name) })
		newer := slices.ContainsFunc(all, func(other Release) bool { return other.takesRuns() && other.FirstSeenAt.After(v.FirstSeenAt) })
		switch {
		case choice.uses(v.Name):
			needs = append(needs, "it is the chosen release")
		case choice.ramps(v.Name):
			needs = append(needs, "it is being ramped")
		case !chosen && !newer:
			needs = append(needs, "it is the newest release")
		default:
			for _, graph := range v.Graphs {
				if !slices.ContainsFunc(all, func(other Release) bool { return other.Name != v.Name && slices.Contains(other.Graphs, graph) }) {
					needs = append(needs, fmt.Sprintf("no other release has the graph %q", graph))
				}
			}
		}
	}
	if v.RunningRuns > 0 {
		needs = append(needs, words.Count(v.RunningRuns, "run is running", "runs are running"))
	}
	if v.WaitingThreads > 0 {
		needs = append(needs, words.Count(v.WaitingThreads, "thread waits on it", "threads wait on it"))
	}
	return needs
}

// DeleteExpired removes old counts, and the releases that have long been gone and that no thread waits on.
func (r *Releases) DeleteExpired(ctx context.Context) error {
	const query = `
		WITH counts AS (DELETE FROM cairn.release_outcomes WHERE minute < now() - interval '2 hours')
		DELETE FROM cairn.releases WHERE last_seen_at < now() - interval '30 days' AND name NOT IN (
			SELECT DISTINCT coalesce(` + waitsOn + `, '') FROM cairn.threads t WHERE status <> 'idle')`
	_, err := r.db.Exec(ctx, query)
	return err
}
