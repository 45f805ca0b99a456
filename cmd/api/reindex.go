package main

import (
	"fmt"
	"time"

	"github.com/cairn-server/cairn/store"
)

type reindexCommand struct {
	projectFlags
	runtimeFlags
	All bool `help:"Embed every item, for a model that has changed behind the same name."`
}

func (c *reindexCommand) Run(signals signals) error {
	ctx := signals.stop
	project, settings, err := c.load()
	if err != nil {
		return err
	}
	if project.Store.Index == nil || project.Store.Path != nil {
		return fmt.Errorf("%s: there is nothing to reindex without store.index, or with store.path", project.File)
	}
	program, err := c.find(project, c.dataDir(project.Dir))
	if err != nil {
		return err
	}
	pool := newPool(settings)
	defer pool.Close()
	if _, err := pool.Load(ctx, program); err != nil {
		return err
	}
	opened, err := openDatabase(ctx, settings, c.dataDir(project.Dir), false)
	if err != nil {
		return err
	}
	defer opened.close()

	embedded, reported := 0, time.Now()
	err = store.Reindex(ctx, opened.DB, *indexOptions(project.Store.Index, pool), store.ReindexOptions{All: c.All, Progress: func(done, total int) {
		if embedded = done; time.Since(reported) > time.Second {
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
