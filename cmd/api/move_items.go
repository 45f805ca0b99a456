package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/cairn-server/cairn/store"
)

type moveItemsCommand struct {
	projectFlags
	From   string `arg:"" help:"The prefix of the namespaces to move, such as memories or memories.{user}. A name in braces stands for any one label."`
	To     string `arg:"" help:"The prefix that replaces it, such as ada.memories or {user}.memories.{user}."`
	DryRun bool   `help:"Print what would be moved, and change nothing."`
}

func (c *moveItemsCommand) Run(signals signals) error {
	move, err := store.ParseMove(c.From, c.To)
	if err != nil {
		return err
	}
	o, err := c.openOffline(signals.stop, false)
	if err != nil {
		return err
	}
	defer o.database.close()
	if o.project.Store.Path != nil {
		return fmt.Errorf("%s: the items are in the project's own store (store.path), so move them with that store's tools", o.project.File)
	}
	var items, left int
	err = move.Run(signals.stop, o.database.DB, c.DryRun, func(moved store.Moved) {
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
