package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/process"
	"github.com/cairn-server/cairn/store"
)

type reindexCommand struct {
	projectFlags
	runtimeFlags
	All bool `help:"Embed every item, for a model that has changed behind the same name."`
}

func (c *reindexCommand) Run(signals process.Signals) error {
	ctx := signals.Stop
	p, err := c.load()
	if err != nil {
		return err
	}
	if p.Store.Index == nil || p.Store.Path != nil {
		return fmt.Errorf("%s: there is nothing to reindex without store.index, or with store.path", p.File)
	}
	program, err := p.FindProgram(ctx, c.runtimes())
	if err != nil {
		return err
	}
	processes := p.NewWorkers()
	defer processes.Close()
	if err := processes.Load(ctx, program); err != nil {
		return err
	}
	opened, err := project.OpenDatabase(ctx, p.Settings, p.DataDir, false)
	if err != nil {
		return err
	}
	defer opened.Close()

	embedded, reported := 0, time.Now()
	err = store.Reindex(ctx, opened.DB, *processes.StoreIndex(), store.ReindexOptions{All: c.All, Progress: func(done, total int) {
		embedded = done
		if time.Since(reported) > time.Second {
			reported = time.Now()
			fmt.Printf("%d of %d items\n", done, total)
		}
	}})
	if err != nil {
		return fmt.Errorf("stopped after %d items; run it again to continue: %w", embedded, err)
	}
	_, err = fmt.Printf("Reindexed %d items.\n", embedded)
	return err
}

type moveItemsCommand struct {
	projectFlags
	From   string `arg:"" help:"The prefix of the namespaces to move, such as memories or memories.{user}. A name in braces stands for any one label."`
	To     string `arg:"" help:"The prefix that replaces it, such as ada.memories or {user}.memories.{user}."`
	DryRun bool   `help:"Print what would be moved, and change nothing."`
}

func (c *moveItemsCommand) Run(signals process.Signals) error {
	move, err := store.ParseMove(c.From, c.To)
	if err != nil {
		return err
	}
	data, err := c.openData(signals.Stop, false)
	if err != nil {
		return err
	}
	defer data.Close()
	if data.Project.Store.Path != nil {
		return fmt.Errorf("%s: the items are in the project's own store (store.path), so move them with that store's tools", data.Project.File)
	}
	var items, left int
	err = move.Run(signals.Stop, data.Database.DB, c.DryRun, func(moved store.Moved) {
		items, left = items+moved.Items, left+moved.Left
		fmt.Printf("%s -> %s: %d of %d\n", strings.Join(moved.From, "."), strings.Join(moved.To, "."), moved.Items, moved.Items+moved.Left)
	})
	verb := "moved"
	if c.DryRun {
		verb = "that would be moved"
	}
	fmt.Fprintf(os.Stderr, "Items %s: %d.\n", verb, items)
	if err == nil && left > 0 {
		return fmt.Errorf("items that stay, because the new namespace already has their key: %d", left)
	}
	return err
}
