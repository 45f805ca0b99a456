package queue

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/db"
)

// IsChildOf reports whether one of the parents made the run, or has joined it.
func (q *Queue) IsChildOf(ctx context.Context, run uuid.UUID, parents []uuid.UUID) (bool, error) {
	return db.One(ctx, q.db, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM cairn.runs WHERE run_id = $1 AND parent_ids && $2::uuid[])`, run, parents)
}

// AnyActive reports whether one of the runs has yet to end.
func (q *Queue) AnyActive(ctx context.Context, runs []uuid.UUID) (bool, error) {
	return db.One(ctx, q.db, pgx.RowTo[bool], `SELECT EXISTS (SELECT FROM cairn.runs WHERE run_id = ANY($1) AND `+execution.IsActive+`)`, runs)
}
