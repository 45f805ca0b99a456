package resources

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// DamagedState is the class of an error about stored data that is altered or missing.
const DamagedState = "DamagedState"

// NextToScrub hands out each thread once in a pass, whichever replica asks. A pass begins an
// interval after the last one began. The id is nil between passes; ended says that one has just ended.
func (t *Threads) NextToScrub(ctx context.Context, interval time.Duration) (id *uuid.UUID, ended bool, err error) {
	const query = `
		UPDATE cairn.scrub s SET began_at = CASE WHEN after IS NULL THEN now() ELSE began_at END,
			after = (SELECT thread_id FROM cairn.threads WHERE thread_id > coalesce(s.after, $2) ORDER BY thread_id LIMIT 1)
		WHERE after IS NOT NULL OR began_at <= now() - $1::interval
		RETURNING after`
	id, err = db.One(ctx, t.db, pgx.RowTo[*uuid.UUID], query, interval, uuid.Nil)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, false, nil
	}
	return id, err == nil && id == nil, err
}
