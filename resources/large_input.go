package resources

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// isLarge says that the kwargs of run r may take long to fetch and decode. The size is that after compression.
const isLarge = `pg_column_size(r.kwargs) > 65536`

// claimedRunColumns leave out large kwargs. Nobody renews a lease until its claim has been
// decoded, and the replica claims nothing else meanwhile.
var claimedRunColumns = strings.Replace(runColumns, `r.kwargs::text`, `CASE WHEN NOT `+isLarge+` THEN r.kwargs::text END`, 1)

// LoadKwargs completes a job that is Partial. It waits out an outage. The caller must keep the claim's lease renewed.
func (q *Queue) LoadKwargs(ctx context.Context, job Job) (Job, error) {
	const query = `SELECT kwargs::text AS secret_kwargs, NULL AS unreadable FROM cairn.runs WHERE run_id = $1`
	type row struct {
		Kwargs     Kwargs
		Unreadable error
	}
	var found row
	err := db.Retry(ctx, func() (err error) {
		found, err = db.One(ctx, q.db, pgx.RowToStructByPos[row], query, job.Run.ID)
		return err
	})
	if job.Run.Kwargs, job.Partial = found.Kwargs, false; found.Unreadable != nil {
		job.Unreadable = found.Unreadable
	}
	return job, err
}
