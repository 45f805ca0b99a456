package resources

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// DeploymentID tells this database's data from another's in services that they share.
func DeploymentID(ctx context.Context, database *db.DB) (uuid.UUID, error) {
	return db.One(ctx, database, pgx.RowTo[uuid.UUID], `SELECT deployment_id FROM cairn.deployment`)
}
