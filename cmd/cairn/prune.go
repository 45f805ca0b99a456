package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/maintenance/retention"
	"github.com/cairn-server/cairn/resources"
)

type pruneCommand struct {
	projectFlags
	Strategy    string  `help:"delete removes the threads; keep_latest removes their older checkpoints." enum:"delete,keep_latest" required:""`
	KeepLast    *int    `help:"With keep_latest, how many checkpoints to keep. Default: 1." placeholder:"N"`
	OlderThan   age     `help:"Only threads created at least this long ago, such as 90d, 12h or 30m." placeholder:"AGE"`
	InactiveFor age     `help:"Only threads with no run or update for this long." placeholder:"AGE"`
	Metadata    *string `help:"Only threads whose metadata contains this JSON object." placeholder:"JSON"`
	All         bool    `help:"Every thread. Needed when no filter is given."`
	DryRun      bool    `help:"Print the ids of the threads that would be affected, and change nothing."`
}

// age is a duration that may also be given in days.
type age time.Duration

func (a *age) UnmarshalText(text []byte) error {
	duration, err := time.ParseDuration(string(text))
	if number, inDays := strings.CutSuffix(string(text), "d"); inDays {
		var days float64
		if days, err = strconv.ParseFloat(number, 64); days > 0 && days*float64(24*time.Hour) < math.MaxInt64 {
			duration = time.Duration(days * float64(24*time.Hour))
		}
	}
	if err != nil || duration <= 0 {
		return fmt.Errorf("expected a time above 0 such as 90d, 12h or 30m, got %q", text)
	}
	*a = age(duration)
	return nil
}

// before is the zero time if no age was given.
func (a age) before(now time.Time) time.Time {
	if a == 0 {
		return time.Time{}
	}
	return now.Add(-time.Duration(a))
}

func (c *pruneCommand) pruning() (retention.Pruning, error) {
	pruning := retention.Pruning{Selection: resources.Selection{Caller: auth.System}, Policy: resources.Policy{Strategy: c.Strategy}, Paced: !c.DryRun}
	if c.KeepLast != nil {
		pruning.Policy.KeepLast = *c.KeepLast
		if *c.KeepLast < 1 || c.Strategy != resources.StrategyKeepLatest {
			return pruning, errors.New("--keep-last: it needs a number from 1 up, and --strategy keep_latest")
		}
	}
	if c.Metadata != nil {
		if json.Valid([]byte(*c.Metadata)) {
			pruning.Selection.Metadata = jsonx.AsObject([]byte(*c.Metadata))
		}
		if len(pruning.Selection.Metadata) == 0 {
			return pruning, fmt.Errorf(`--metadata: expected a JSON object with a key, such as {"plan": "free"}, got %q`, *c.Metadata)
		}
	}
	if filtered := c.OlderThan > 0 || c.InactiveFor > 0 || c.Metadata != nil; filtered == c.All {
		return pruning, errors.New("choose the threads either with --older-than, --inactive-for and --metadata, or with --all")
	}
	if c.DryRun {
		pruning.DryRun = func(ids []uuid.UUID) { fmt.Println(strings.Join(uuid.UUIDs(ids).Strings(), "\n")) }
	}
	return pruning, nil
}

func (c *pruneCommand) Run(signals process.Signals) error {
	ctx := signals.Stop
	pruning, err := c.pruning()
	if err != nil {
		return err
	}
	data, err := c.openData(ctx, false)
	if err != nil {
		return err
	}
	defer data.Close()
	if c.DryRun {
		data = data.ReadOnly()
	}
	return data.With(ctx, func(s wiring.Services) error { return c.prune(ctx, s, pruning) })
}

func (c *pruneCommand) prune(ctx context.Context, s wiring.Services, pruning retention.Pruning) error {
	now := time.Now()
	pruning.Selection.CreatedBefore, pruning.Selection.UpdatedBefore = cmp.Or(c.OlderThan.before(now), now), c.InactiveFor.before(now)
	total, err := s.Threads.CountSelected(ctx, pruning.Selection)
	if err != nil {
		return err
	}
	var reported time.Time
	pruning.Progress = func(soFar retention.Pruned) {
		if !c.DryRun && time.Since(reported) >= time.Second {
			reported = time.Now()
			fmt.Fprintf(os.Stderr, "%d of %d threads\n", soFar.Count+len(soFar.Busy)+len(soFar.Damaged), total)
		}
	}
	outcome, err := s.Retention.Prune(ctx, pruning)
	if err == nil && !c.DryRun {
		// There may be no server to finish what this command or an earlier one has left.
		err = s.Threads.PurgeAll(ctx)
	}
	fmt.Fprintf(os.Stderr, "Threads %s: %d. In use and left alone: %d.\n", c.verb(), outcome.Count, len(outcome.Busy))
	return errors.Join(append(outcome.Damaged, err)...)
}

func (c *pruneCommand) verb() string {
	switch {
	case c.Strategy != resources.StrategyDelete:
		return "matched" // some may have had nothing to remove
	case c.DryRun:
		return "that would be deleted"
	default:
		return "deleted"
	}
}
