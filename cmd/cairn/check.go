package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/cairn-server/cairn/cmd/internal/offline"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/maintenance/check"
)

const (
	// exitWouldBreak tells findings from a check that could not be made, which exits with 1.
	exitWouldBreak = 2
	defaultSample  = 1000
	// threadsPerWorker keeps a worker busy while others of its threads are being read.
	threadsPerWorker = 8
)

type checkCommand struct {
	projectFlags
	runtimeFlags
	All    bool     `xor:"sample" help:"Check every thread at rest too."`
	Sample *int     `xor:"sample" help:"How many of each graph's threads at rest to check. Default: 1000." placeholder:"N"`
	Graph  []string `help:"Check only the work of these graphs." placeholder:"ID"`
	JSON   bool     `name:"json" help:"Print the report as JSON, with every id."`
}

func (c *checkCommand) Run(signals process.Signals) error {
	report, err := c.check(signals.Stop)
	if err != nil {
		return fmt.Errorf("could not check: %w", err)
	}
	if c.JSON {
		_, err = fmt.Printf("%s\n", jsonx.Encode(report))
	} else {
		_, err = fmt.Print(report)
	}
	if err == nil && !report.OK {
		os.Exit(exitWouldBreak)
	}
	return err
}

func (c *checkCommand) check(ctx context.Context) (report check.Report, err error) {
	sample := *cmp.Or(c.Sample, new(defaultSample))
	if sample < 0 {
		return report, errors.New("--sample cannot be negative")
	}
	p, err := c.load()
	if err != nil {
		return report, err
	}
	program, err := p.FindProgram(ctx, c.runtimes())
	if err != nil {
		return report, err
	}
	data, err := offline.OpenToRead(ctx, p, check.MinSchema)
	if err != nil {
		return report, err
	}
	defer data.Close()
	var reported time.Time
	progress := func(done, total int) {
		if done == total || time.Since(reported) >= time.Second {
			reported = time.Now()
			fmt.Fprintf(os.Stderr, "%d of %d threads\n", done, total)
		}
	}
	err = data.Reading(ctx, program, func(s wiring.Services) (err error) {
		report, err = check.Database(ctx, check.Options{
			DB: data.Database.DB, Resources: s.Resources, Graphs: p.Graphs, Only: c.Graph, Sample: sample, All: c.All,
			Concurrency: threadsPerWorker * p.Settings.Workers, Progress: progress,
		})
		return err
	})
	return report, err
}
