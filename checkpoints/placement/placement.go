// Package placement records which backend has a deployment's checkpoints, keeps
// servers from using another, and moves them between PostgreSQL and MongoDB.
package placement

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints/mongo"
	"github.com/cairn-server/cairn/internal/config"
	"github.com/cairn-server/cairn/internal/db"
)

// marker is the row of the deployment table, which says where the checkpoints are.
type marker struct {
	Deployment        uuid.UUID
	Backend, MovingTo string
	MovedThrough      int64
}

const markerColumns = `deployment_id, checkpoint_backend, checkpoints_moving_to, checkpoints_moved_through`

// used is a condition that holds once a backend may contain any of the deployment's checkpoints.
const used = `(EXISTS (SELECT FROM cairn.threads WHERE epoch > 0) OR EXISTS (SELECT FROM cairn.deletions))`

func readMarker(ctx context.Context, database *db.DB) (marker, error) {
	return db.One(ctx, database, pgx.RowToStructByPos[marker], `SELECT `+markerColumns+` FROM cairn.deployment`)
}

var titles = map[string]string{
	config.BackendPostgres: "PostgreSQL", config.BackendMongo: "MongoDB", config.BackendCustom: "the project's own checkpointer",
}

// Require refuses a backend other than the one that has the checkpoints. A deployment that has none takes any.
// If the backend is MongoDB, documents is its database.
func Require(ctx context.Context, database *db.DB, backend string, documents *mongo.Backend) error {
	found, err := readMarker(ctx, database)
	if err != nil {
		return err
	}
	inUse, err := db.One(ctx, database, pgx.RowTo[bool], `SELECT `+used)
	if err != nil {
		return err
	}
	if found.MovingTo != "" || inUse && found.Backend != backend {
		return found.refusal(backend)
	}
	if database.ReadOnly() && !inUse {
		return nil // There is nothing to read, and the choice is left to the first server.
	}
	if documents != nil {
		if err := pair(ctx, database, documents, found.Deployment, inUse); err != nil {
			return err
		}
	}
	if found.Backend == backend {
		return nil
	}
	const choose = `
		UPDATE cairn.deployment SET checkpoint_backend = CASE WHEN ` + used + ` THEN checkpoint_backend ELSE $1 END
		RETURNING ` + markerColumns
	if found, err = db.One(ctx, database, pgx.RowToStructByPos[marker], choose, backend); err == nil && found.Backend != backend {
		return found.refusal(backend)
	}
	return err
}

func (m marker) refusal(wanted string) error {
	if m.MovingTo != "" {
		return fmt.Errorf("the checkpoints are being moved from %s to %s; finish that with `cairn migrate-checkpoints --to %s`, or give it up with `--to %s`",
			titles[m.Backend], titles[m.MovingTo], m.MovingTo, m.Backend)
	}
	otherwise := "move them with `cairn migrate-checkpoints --to " + wanted + "`"
	if m.Backend == config.BackendCustom || wanted == config.BackendCustom {
		otherwise = "start afresh with another database, CAIRN_SCHEMA or --data-dir"
	}
	return fmt.Errorf("this deployment's checkpoints are in %s, but it is configured to use %s, where its threads would be empty; change the checkpointer back, or %s",
		titles[m.Backend], titles[wanted], otherwise)
}

// pair ties a MongoDB database to one deployment, so that a wrong URI is an error instead of making
// every thread look empty.
func pair(ctx context.Context, database *db.DB, documents *mongo.Backend, deployment uuid.UUID, hasCheckpoints bool) error {
	owner, err := documents.Owner(ctx)
	if err == nil && owner == uuid.Nil && !hasCheckpoints {
		owner, err = documents.Adopt(ctx, deployment)
	}
	switch {
	case err != nil:
		return fmt.Errorf("read MongoDB database %q: %w", documents.Database(), err)
	case owner == uuid.Nil:
		return fmt.Errorf("MongoDB database %q does not have this deployment's checkpoints; name the one that does in the URI's path", documents.Database())
	case owner != deployment:
		return fmt.Errorf("MongoDB database %q has the checkpoints of another deployment (another PostgreSQL database, schema or data folder); name a database of this one's own in the URI's path", documents.Database())
	}
	return nil
}
