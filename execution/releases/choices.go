package releases

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// The actions that a Choice records.
const (
	ActionUse      = "use"
	ActionRamp     = "ramp"
	ActionTakeBack = "take_back"
	ActionReset    = "reset"
)

// defaultMinRuns keeps the first failure or two from ending a ramp.
const defaultMinRuns = 10

// Choice says where new work goes.
type Choice struct {
	Action string `json:"action" enums:"use,ramp,take_back,reset"`
	// Gets the new work that a ramp does not. Null after a reset.
	Release *string `json:"release" example:"v1"`
	Ramp    *Ramp   `json:"ramp"`
	// The admin who chose. Null for a command, a take-back, and a server without auth.
	MadeBy *string `json:"made_by"`
	// Why a ramp was taken back.
	Reason    *string   `json:"reason"`
	CreatedAt time.Time `json:"created_at"`
}

// Ramp gives a share of the threads to another release.
type Ramp struct {
	Release string `json:"release" example:"v2"`
	Percent int    `json:"percent" example:"10"`
	// Null if the ramp is never taken back by itself.
	MaxFailureRate *float64 `json:"max_failure_rate" example:"0.05"`
	MinRuns        int      `json:"min_runs" example:"10"`
	// The ramped release's runs and failures since this choice was made.
	Runs     int64 `json:"runs"`
	Failures int64 `json:"failures"`
}

func (c Choice) uses(name string) bool  { return c.Release != nil && *c.Release == name }
func (c Choice) ramps(name string) bool { return c.Ramp != nil && c.Ramp.Release == name }

const (
	choiceColumns = `action, release, ramp_release, percent, max_failure_rate, min_runs, runs, failures, made_by, reason, created_at`
	latestChoices = `SELECT ` + choiceColumns + ` FROM cairn.release_choices ORDER BY choice_id DESC LIMIT $1`
)

func scanChoice(row pgx.CollectableRow) (c Choice, err error) {
	var ramp Ramp
	var ramped *string
	err = row.Scan(&c.Action, &c.Release, &ramped, &ramp.Percent, &ramp.MaxFailureRate, &ramp.MinRuns, &ramp.Runs, &ramp.Failures, &c.MadeBy, &c.Reason, &c.CreatedAt)
	if ramped != nil {
		ramp.Release, c.Ramp = *ramped, &ramp
	}
	return c, err
}

// UseRequest asks for all new work to go to one release.
type UseRequest struct {
	Release string `json:"release" validate:"required" example:"v2"`
}

// Use chooses a release, and ends any ramp. by is the admin's identity, or "".
func (r *Releases) Use(ctx context.Context, by string, request UseRequest) (Choice, error) {
	return r.choose(ctx, by, func(_ Choice, live []string) (*Choice, error) {
		return &Choice{Action: ActionUse, Release: &request.Release}, requireLive(request.Release, live)
	})
}

// RampRequest asks for a share of the threads to go to a release.
type RampRequest struct {
	Release string `json:"release" validate:"required" example:"v2"`
	// The share of threads, from 0 to 100.
	Percent *int `json:"percent" validate:"required" example:"10"`
	// The ramp is taken back once more than this share of the release's runs has failed: 0.05 is one in twenty.
	// A ramp that is only raised or lowered keeps its rate.
	MaxFailureRate *float64 `json:"max_failure_rate" example:"0.05"`
	// How many runs must have ended before the rate counts. The default is 10.
	MinRuns *int `json:"min_runs" example:"10"`
}

// RefusesUnknown implements decode.Strict. A misspelt limit would leave the ramp without one.
func (*RampRequest) RefusesUnknown() {}

// over returns the ramp that the request makes of the choice in force.
func (q RampRequest) over(earlier Choice) (Ramp, error) {
	ramp := Ramp{Release: q.Release, Percent: *q.Percent, MinRuns: defaultMinRuns}
	if earlier.ramps(q.Release) {
		ramp.MaxFailureRate, ramp.MinRuns = earlier.Ramp.MaxFailureRate, earlier.Ramp.MinRuns
	}
	if q.MaxFailureRate != nil {
		ramp.MaxFailureRate = q.MaxFailureRate
	}
	if q.MinRuns != nil {
		ramp.MinRuns = *q.MinRuns
	}
	switch rate := ramp.MaxFailureRate; {
	case ramp.Percent < 0 || ramp.Percent > 100:
		return ramp, fault.New(fault.Invalid, "percent: must be from 0 to 100, not %d", ramp.Percent)
	case rate != nil && !(*rate >= 0 && *rate < 1):
		return ramp, fault.New(fault.Invalid, "max_failure_rate: must be at least 0 and below 1, as 0.05 is for 5%%, not %g", *rate)
	case ramp.MinRuns < 1 || ramp.MinRuns > 1e9:
		return ramp, fault.New(fault.Invalid, "min_runs: must be from 1 to 1000000000, not %d", ramp.MinRuns)
	case rate == nil && q.MinRuns != nil:
		return ramp, fault.New(fault.Invalid, "min_runs: it has no effect without max_failure_rate")
	}
	return ramp, nil
}

// Ramp gives a release a share of the threads. The others stay with the chosen release, or else go to the newest other one.
func (r *Releases) Ramp(ctx context.Context, by string, request RampRequest) (Choice, error) {
	return r.choose(ctx, by, func(earlier Choice, live []string) (*Choice, error) {
		ramp, err := request.over(earlier)
		if err == nil {
			err = requireLive(request.Release, live)
		}
		if err != nil {
			return nil, err
		}
		others := slices.DeleteFunc(live, func(name string) bool { return name == request.Release })
		if len(others) == 0 {
			return nil, fault.New(fault.Conflict, "release %q is the only one that takes runs, so it gets all threads; a ramp needs another for the rest", request.Release)
		}
		if earlier.uses(request.Release) {
			return nil, fault.New(fault.Conflict, "release %q is the chosen one, and gets the threads that a ramp leaves out; ramp another: %s", request.Release, strings.Join(others, ", "))
		}
		rest := others[max(slices.IndexFunc(others, earlier.uses), 0)]
		return &Choice{Action: ActionRamp, Release: &rest, Ramp: &ramp}, nil
	})
}

// Reset withdraws the choice, so that releases share new work as in a rolling deploy.
func (r *Releases) Reset(ctx context.Context, by string) (Choice, error) {
	return r.choose(ctx, by, func(Choice, []string) (*Choice, error) { return &Choice{Action: ActionReset}, nil })
}

func requireLive(name string, live []string) error {
	switch {
	case slices.Contains(live, name):
		return nil
	case len(live) == 0:
		return fault.New(fault.NotFound, "no replica of release %.100q takes runs, nor of any other; start one first", name)
	default:
		return fault.New(fault.NotFound, "no replica of release %.100q takes runs; start one, or choose from: %s", name, strings.Join(live, ", "))
	}
}

// choose records the choice that decide makes of the one in force and the live releases, newest first. With nil it records none.
// Choices take turns, so that a take-back cannot undo what an admin has just chosen.
func (r *Releases) choose(ctx context.Context, by string, decide func(earlier Choice, live []string) (*Choice, error)) (made Choice, err error) {
	const (
		lock     = `SELECT pg_advisory_xact_lock(hashtext('cairn releases'), hashtext($1))`
		listLive = `SELECT name FROM cairn.releases
			WHERE name IN (SELECT release FROM cairn.replicas WHERE expires_at > now() AND graph_ids <> '{}') ORDER BY first_seen_at DESC`
		insert = `INSERT INTO cairn.release_choices (action, release, ramp_release, percent, max_failure_rate, min_runs, made_by, reason)
			VALUES ($1, $2, nullif($3, ''), $4, $5, $6, nullif($7, ''), $8) RETURNING ` + choiceColumns
	)
	err = r.db.Tx(ctx, func(tx db.Querier) error {
		if _, err := tx.Exec(ctx, lock, r.db.Schema()); err != nil {
			return err
		}
		earlier, err := db.One(ctx, tx, scanChoice, latestChoices, 1)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
		live, err := db.All(ctx, tx, pgx.RowTo[string], listLive)
		if err != nil {
			return err
		}
		next, err := decide(earlier, live)
		if err != nil || next == nil {
			return err
		}
		var ramp Ramp
		if next.Ramp != nil {
			ramp = *next.Ramp
		}
		made, err = db.One(ctx, tx, scanChoice, insert, next.Action, next.Release, ramp.Release, ramp.Percent, ramp.MaxFailureRate, ramp.MinRuns, jsonx.CleanText(by), next.Reason)
		return err
	})
	if err != nil {
		return Choice{}, err
	}
	return made, nil
}

// takeBack ends the ramp in force if it is past its failure rate. It returns the zero Choice if it is not.
func (r *Releases) takeBack(ctx context.Context) (Choice, error) {
	return r.choose(ctx, "", func(earlier Choice, _ []string) (*Choice, error) {
		if !earlier.failsTooOften() {
			return nil, nil
		}
		ramp := earlier.Ramp
		reason := fmt.Sprintf("%d of %d runs of release %s failed, which is above the ramp's failure rate of %g", ramp.Failures, ramp.Runs, ramp.Release, *ramp.MaxFailureRate)
		return &Choice{Action: ActionTakeBack, Release: earlier.Release, Reason: &reason}, nil
	})
}

func (c Choice) failsTooOften() bool {
	ramp := c.Ramp
	return ramp != nil && ramp.MaxFailureRate != nil && ramp.Runs >= int64(ramp.MinRuns) && float64(ramp.Failures)/float64(ramp.Runs) > *ramp.MaxFailureRate
}
