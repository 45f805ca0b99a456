package main

import (
	"fmt"
	"os"

	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/checkpoints/placement"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/process"
)

type migrateCommand struct {
	projectFlags
}

func (c *migrateCommand) Run(signals process.Signals) error {
	opened, err := c.openDatabase(signals.Stop, true)
	if err != nil {
		return err
	}
	defer opened.Close()
	_, err = fmt.Printf("Schema %s is up to date (%d migrations applied).\n", opened.Schema(), opened.Applied)
	return err
}

type migrateCheckpointsCommand struct {
	projectFlags
	To string `help:"The backend to move to: mongo or postgres. LS_MONGODB_URI or MONGODB_URI names MongoDB either way." enum:"mongo,postgres" required:""`
}

func (c *migrateCheckpointsCommand) Run(signals process.Signals) error {
	ctx := signals.Stop
	data, err := c.openData(ctx, false)
	if err != nil {
		return err
	}
	defer data.Close()
	if err := data.Project.Checkpointer.CheckMongoURI(); err != nil {
		return err
	}
	documents, err := mongo.Open(ctx, data.Project.Checkpointer.MongoURI)
	if err != nil {
		return err
	}
	defer documents.Close()
	err = placement.Move{
		Database: data.Database.DB, Documents: documents, To: c.To,
		Reap:   queue.New(data.Database.DB, db.NewNotices(data.Database.DB), data.Project.Settings.Lease).Reap,
		Report: func(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) },
	}.Run(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped, with nothing lost; run it again to go on, or with the other --to to give the move up (%w)", err)
	}
	return err
}
