package main

import (
	"fmt"
	"os"

	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/checkpoints/placement"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/resources"
)

type migrateCheckpointsCommand struct {
	projectFlags
	To string `help:"The backend to move to: mongo or postgres. LS_MONGODB_URI or MONGODB_URI names MongoDB either way." enum:"mongo,postgres" required:""`
}

func (c *migrateCheckpointsCommand) Run(signals signals) error {
	ctx := signals.stop
	o, err := c.openOffline(ctx, false)
	if err != nil {
		return err
	}
	defer o.database.close()
	if err := o.project.Checkpointer.CheckMongoURI(); err != nil {
		return err
	}
	documents, err := mongo.Open(ctx, o.project.Checkpointer.MongoURI)
	if err != nil {
		return err
	}
	defer documents.Close()
	err = placement.Move{
		Database: o.database.DB, Documents: documents, To: c.To,
		Reap:   resources.NewQueue(o.database.DB, db.NewNotices(o.database.DB), o.settings.Lease).Reap,
		Report: func(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) },
	}.Run(ctx)
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("stopped, with nothing lost; run it again to go on, or with the other --to to give the move up (%w)", err)
	}
	return err
}
