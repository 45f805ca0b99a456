package resources

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/listing"
)

// Selection picks the threads that maintenance works on, among those that Caller sees. The other fields select all if they are zero.
type Selection struct {
	Caller                       auth.Caller
	IDs                          []uuid.UUID
	Metadata                     jsonx.Object
	CreatedBefore, UpdatedBefore time.Time
}

// Among narrows the selection to ids, of which there must be some.
func (s Selection) Among(ids ...uuid.UUID) Selection {
	s.IDs = ids
	return s
}

// Conditions is the selection as SQL.
func (s Selection) Conditions() *listing.Conditions {
	c := ThreadFilter{IDs: s.IDs, Metadata: s.Metadata}.conditions(s.Caller)
	if !s.CreatedBefore.IsZero() {
		c.And("created_at < ?", s.CreatedBefore)
	}
	if !s.UpdatedBefore.IsZero() {
		c.And("updated_at < ?", s.UpdatedBefore)
	}
	return c
}

// CountSelected counts what Selected would page through.
func (t *Threads) CountSelected(ctx context.Context, selection Selection) (int, error) {
	return selection.Conditions().Count(ctx, t.db, "cairn.threads")
}

// Selected returns, of the next limit threads by id, those that are at rest and those with an active run.
// last is where the next call goes on, or uuid.Nil if there were none.
func (t *Threads) Selected(ctx context.Context, selection Selection, after uuid.UUID, limit int) (resting, busy []uuid.UUID, last uuid.UUID, err error) {
	type row struct {
		ID   uuid.UUID
		Busy bool
	}
	page := listing.Page{Limit: limit}
	rest, args := selection.Conditions().And("thread_id > ?", after).Paged(page, "asc", "thread_id")
	rows, err := db.All(ctx, t.db, pgx.RowToStructByPos[row], `SELECT thread_id, status = 'busy' FROM cairn.threads`+rest, args...)
	rows, _ = listing.Cut(rows, page)
	for _, r := range rows {
		last = r.ID
		if r.Busy {
			busy = append(busy, r.ID)
		} else {
			resting = append(resting, r.ID)
		}
	}
	return resting, busy, last, err
}
