package offline

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/app/project"
	"github.com/cairn-server/cairn/internal/app/wiring"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/migrations"
)

// OpenToRead is Open without migrations or any other write. minSchema is the oldest version that the caller can read.
func OpenToRead(ctx context.Context, p *project.Project, minSchema int) (Data, error) {
	settings, err := databaseSettings(p, false)
	if err != nil {
		return Data{}, err
	}
	database, err := project.OpenDatabaseToRead(ctx, settings, p.DataDir)
	if err != nil {
		return Data{}, err
	}
	if err := requireSchema(ctx, database.DB, minSchema); err != nil {
		database.Close()
		return Data{}, err
	}
	data := Data{Project: p, Database: database}.ReadOnly()
	data.Project.Settings.RedisURI = "" // Nobody follows a run.
	return data, nil
}

func requireSchema(ctx context.Context, database *db.DB, minSchema int) error {
	version, err := db.One(ctx, database, pgx.RowTo[int], `SELECT max(version_id) FROM cairn.migrations`)
	if err != nil {
		return err
	}
	if version < minSchema {
		return fmt.Errorf("the database's schema is at version %d, and this command reads %d or later and migrates nothing: upgrade Cairn with the old code first", version, minSchema)
	}
	status, err := migrations.StatusOf(ctx, database)
	if err == nil && status.Unknown > 0 {
		return fmt.Errorf("the database's schema is at version %d, which this Cairn does not know: upgrade Cairn", version)
	}
	return err
}

// Reading calls work with services for data from OpenToRead. The program is loaded as on a server,
// with its auth, because that decides what a factory sees of the Store. Its own clients can only read.
func (d Data) Reading(ctx context.Context, program workers.Program, work func(wiring.Services) error) error {
	processes, err := d.Project.NewServerWorkers(ctx)
	if err != nil {
		return err
	}
	defer processes.Close()
	if err := processes.Load(ctx, program); err != nil {
		return err
	}
	replica, err := wiring.New(ctx, wiring.Inputs{Project: d.Project, Database: d.Database.DB, Workers: processes, NewGuard: processes.NewGuard})
	if err != nil {
		return err
	}
	defer replica.Close()
	// The workers end first, because a lifespan may call the services as it ends.
	defer processes.Close()
	var code queue.Code
	for _, graph := range d.Project.Graphs {
		code.Graphs = append(code.Graphs, graph.ID)
	}
	replica.Services().Graphs.SetLocal(code)
	processes.ServeLoopbackReads(replica.NewRouter())
	return work(replica.Services())
}
