package main

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/cairn-server/cairn/execution/releases"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/process"
)

// choicesPrinted is how much of the history the table is followed by. --json has more.
const choicesPrinted = 5

type releasesCommand struct {
	projectFlags
	JSON bool `help:"Print the releases as GET /releases gives them."`

	List  listReleasesCommand  `cmd:"" default:"1" help:"Show each release's replicas, work and failures, and whether it can be stopped."`
	Use   useReleaseCommand    `cmd:"" help:"Send all new work to a release. To go back, use the old one."`
	Ramp  rampReleaseCommand   `cmd:"" help:"Send the new work of a share of the threads to a release."`
	Reset resetReleasesCommand `cmd:"" help:"Withdraw the choice, so that the releases share new work as in a rolling deploy."`
}

type listReleasesCommand struct{}

func (listReleasesCommand) Run(signals process.Signals, parent *releasesCommand) error {
	return parent.run(signals.Stop, nil)
}

type useReleaseCommand struct {
	Name string `arg:"" help:"The release."`
}

func (c *useReleaseCommand) Run(signals process.Signals, parent *releasesCommand) error {
	return parent.run(signals.Stop, func(ctx context.Context, all *releases.Releases) (releases.Choice, error) {
		return all.Use(ctx, "", releases.UseRequest{Release: c.Name})
	})
}

type rampReleaseCommand struct {
	Name           string   `arg:"" help:"The release."`
	Percent        string   `arg:"" help:"Its share of the threads, from 0 to 100."`
	MaxFailureRate *float64 `help:"Take the ramp back once more than this share of the release's runs has failed, as in 0.05." placeholder:"RATE"`
	MinRuns        *int     `help:"How many runs must have ended before that rate counts. Default: 10." placeholder:"N"`
}

func (c *rampReleaseCommand) Run(signals process.Signals, parent *releasesCommand) error {
	percent, err := strconv.Atoi(strings.TrimSuffix(c.Percent, "%"))
	if err != nil {
		return fmt.Errorf("percent: must be a whole number from 0 to 100, not %q", c.Percent)
	}
	return parent.run(signals.Stop, func(ctx context.Context, all *releases.Releases) (releases.Choice, error) {
		return all.Ramp(ctx, "", releases.RampRequest{Release: c.Name, Percent: &percent, MaxFailureRate: c.MaxFailureRate, MinRuns: c.MinRuns})
	})
}

type resetReleasesCommand struct{}

func (resetReleasesCommand) Run(signals process.Signals, parent *releasesCommand) error {
	return parent.run(signals.Stop, func(ctx context.Context, all *releases.Releases) (releases.Choice, error) { return all.Reset(ctx, "") })
}

// run makes a choice, unless choose is nil, and prints how things stand then.
func (c *releasesCommand) run(ctx context.Context, choose func(context.Context, *releases.Releases) (releases.Choice, error)) error {
	database, err := c.openDatabase(ctx, false)
	if err != nil {
		return err
	}
	defer database.Close()
	// Each claim reads the choice, so replicas need no notice of it.
	all := releases.New(database.DB)
	if choose != nil {
		if _, err := choose(ctx, all); err != nil {
			return err
		}
	}
	overview, err := all.Overview(ctx)
	if err != nil {
		return err
	}
	if c.JSON {
		_, err = fmt.Printf("%s\n", jsonx.Encode(overview))
		return err
	}
	return printReleases(overview)
}

func printReleases(overview releases.Overview) error {
	if len(overview.Releases) == 0 {
		_, err := fmt.Println("No replica is up, and no thread waits on a release.")
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RELEASE\tREPLICAS\tRUNNING\tWAITING\tFAILED (1 H)\tCAN STOP")
	for _, release := range overview.Releases {
		failed, canStop := "-", "yes"
		if release.FailureRate != nil {
			failed = fmt.Sprintf("%d of %d (%.1f%%)", release.Failures, release.Runs, 100**release.FailureRate)
		}
		if release.Replicas == 0 {
			canStop = "stopped"
		} else if !release.CanStop {
			canStop = "no: " + strings.Join(release.NeededFor, "; ")
		}
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%s\t%s\n", release.Name, release.Replicas, release.RunningRuns, release.WaitingThreads, failed, canStop)
	}
	fmt.Fprintf(table, "\n%s\n", describeRouting(overview))
	for i, choice := range overview.History[:min(len(overview.History), choicesPrinted)] {
		if i == 0 {
			fmt.Fprintln(table)
		}
		fmt.Fprintf(table, "%s\t%s\n", choice.CreatedAt.Local().Format(time.DateTime), describeChoice(choice))
	}
	return table.Flush()
}

// describeRouting says where new work goes. A choice holds only while its release takes runs.
func describeRouting(overview releases.Overview) string {
	const rolling = "to any release that is not older than its thread's."
	choice := overview.Choice
	if choice == nil {
		return "New work goes " + rolling
	}
	text := "New work goes to " + *choice.Release + "."
	if !overview.TakesRuns(*choice.Release) {
		text = "The chosen release " + *choice.Release + " takes no runs, so new work goes " + rolling
	}
	ramp := choice.Ramp
	if ramp == nil || !overview.TakesRuns(ramp.Release) {
		return text
	}
	text += fmt.Sprintf("\nA ramp sends %d%% of the threads to %s instead. So far %d of its %d runs have failed.", ramp.Percent, ramp.Release, ramp.Failures, ramp.Runs)
	if ramp.MaxFailureRate != nil {
		text += fmt.Sprintf("\nThe ramp is taken back above a failure rate of %g, once %d runs have ended.", *ramp.MaxFailureRate, ramp.MinRuns)
	}
	return text
}

func describeChoice(choice releases.Choice) (text string) {
	switch {
	case choice.Reason != nil:
		text = fmt.Sprintf("back to %s: %s", *choice.Release, *choice.Reason)
	case choice.Ramp != nil:
		text = fmt.Sprintf("ramp %s %d", choice.Ramp.Release, choice.Ramp.Percent)
		if rate := choice.Ramp.MaxFailureRate; rate != nil {
			text += fmt.Sprintf(" --max-failure-rate %g", *rate)
		}
	case choice.Release != nil:
		text = "use " + *choice.Release
	default:
		text = choice.Action
	}
	if choice.MadeBy != nil {
		text += fmt.Sprintf(", by %q", *choice.MadeBy)
	}
	return text
}
