package resources

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/internal/db"
)

// AttributeWork notes that a checkpoint which is put under a claim that is not a run's names a run all the same.
func (t *Threads) AttributeWork(ctx context.Context, thread, work, run uuid.UUID) error {
	_, err := t.db.Exec(ctx, `INSERT INTO cairn.foreign_checkpoints VALUES ($1, $2, $3)`, thread, work, run)
	return err
}

// RunMarks is the ids that mark some runs' records in one thread.
type RunMarks struct {
	Thread uuid.UUID
	Marks  []uuid.UUID
}

// MarksOfRuns finds where the runs have checkpoints.
func (t *Threads) MarksOfRuns(ctx context.Context, runs []uuid.UUID) ([]RunMarks, error) {
	const query = `
		SELECT thread_id, array_agg(mark) FROM (
			SELECT thread_id, run_id FROM cairn.runs WHERE run_id = ANY ($1)
			UNION SELECT thread_id, unnest(ARRAY[work_id, run_id]) FROM cairn.foreign_checkpoints WHERE run_id = ANY ($1)
		) AS found (thread_id, mark) GROUP BY thread_id`
	return db.All(ctx, t.db, pgx.RowToStructByPos[RunMarks], query, runs)
}
