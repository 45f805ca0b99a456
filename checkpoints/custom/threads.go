package custom

import (
	"context"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
)

// copyTries is how many times a copy is attempted if the original keeps changing.
const copyTries = 3

// thread is what PostgreSQL knows about a storage key. The project's checkpointer uses the thread's
// id instead, which can be reused after a deletion.
type thread struct {
	ID uuid.UUID
	// Epoch is -1 if the thread is deleted, or is an unfinished copy.
	Epoch int64
	// Adopted says that what the checkpointer has under the id belongs to this storage key.
	Adopted bool
	// HasPredecessor says that a deleted thread with the same id may have left data there.
	// HasSuccessor says that a later thread has taken the id over.
	HasPredecessor, HasSuccessor bool

	Spare       uuid.UUID
	SpareActive bool
	Turn        int64
}

// locate returns the zero thread if the key is unknown.
func (s *saver) locate(ctx context.Context, key int64) (thread, error) {
	const query = `
		SELECT t.thread_id, t.epoch, own.storage_key IS NOT NULL,
			own.storage_key IS NULL AND EXISTS (SELECT FROM cairn.deletions d WHERE d.thread_id = t.thread_id AND d.storage_key <> $1),
			t.epoch < 0 AND EXISTS (SELECT FROM cairn.threads heir JOIN cairn.saver_threads USING (storage_key) WHERE heir.thread_id = t.thread_id),
			own.spare_id, coalesce(own.spare_counts, false), coalesce(own.turn, 0)
		FROM (
			SELECT thread_id, epoch FROM cairn.threads WHERE storage_key = $1
			UNION ALL SELECT thread_id, -1 FROM cairn.deletions WHERE storage_key = $1
		) t LEFT JOIN cairn.saver_threads own ON own.storage_key = $1`
	found, err := db.One(ctx, s.db, pgx.RowToStructByPos[thread], query, key)
	if errors.Is(err, pgx.ErrNoRows) {
		return thread{}, nil
	}
	return found, err
}

// activeID returns the id under which the checkpointer has the thread's checkpoints now, or
// uuid.Nil if it has none.
func (t thread) activeID() uuid.UUID {
	switch {
	case t.HasPredecessor || t.Epoch < 0:
		return uuid.Nil
	case t.SpareActive:
		return t.Spare
	}
	return t.ID
}

// adopt takes over a thread's id before its first write, and erases what a deleted
// thread left under it.
func (s *saver) adopt(ctx context.Context, key int64, t thread) error {
	if t.Adopted {
		return nil
	}
	if t.HasPredecessor {
		if err := s.erase(ctx, t.ID); err != nil {
			return err
		}
	}
	return s.exec(ctx, `INSERT INTO cairn.saver_threads (storage_key) VALUES ($1) ON CONFLICT DO NOTHING`, key)
}

// exec runs a statement that is safe to repeat, through a short outage.
func (s *saver) exec(ctx context.Context, query string, args ...any) error {
	_, err := db.All(ctx, s.db, pgx.RowTo[int], query, args...)
	return err
}

func (s *saver) Delete(ctx context.Context, keys []int64) error {
	for _, key := range keys {
		t, err := s.locate(ctx, key)
		if err == nil && t.Spare != uuid.Nil {
			err = s.erase(ctx, t.Spare)
		}
		if err == nil && t.ID != uuid.Nil && !t.HasSuccessor {
			err = s.erase(ctx, t.ID)
		}
		if err != nil {
			return err
		}
	}
	if err := s.exec(ctx, `DELETE FROM cairn.saver_threads WHERE storage_key = ANY ($1)`, keys); err != nil {
		return err
	}
	return s.states.Delete(ctx, keys)
}

func (s *saver) Copy(ctx context.Context, from, to, epoch int64, state checkpoints.StateRef, latestOnly bool) error {
	if err := s.states.Copy(ctx, from, to, epoch, state, latestOnly); err != nil {
		return err
	}
	target, err := s.locate(ctx, to)
	if err == nil {
		err = s.adopt(ctx, to, target)
	}
	for tries := 0; err == nil; tries++ {
		if tries == copyTries {
			return fault.New(fault.Conflict, "the thread kept changing while it was copied; try again")
		}
		var whole bool
		if whole, err = s.copyOnce(ctx, from, target.ID, epoch, latestOnly); whole || err != nil {
			break
		}
		err = s.erase(ctx, target.ID)
	}
	return err
}

// copyOnce tries the copy once, and reports whether the source stayed unchanged. It leaves out a
// run in progress, which the checkpointer's own method cannot do.
func (s *saver) copyOnce(ctx context.Context, from int64, target uuid.UUID, epoch int64, latestOnly bool) (whole bool, err error) {
	source, err := s.locate(ctx, from)
	if err != nil || source.activeID() == uuid.Nil {
		return true, err
	}
	var chosen selection
	if latestOnly {
		chosen.Keep = 1
	}
	atRest := source.Epoch == epoch
	if !atRest {
		const active = `SELECT run_id FROM cairn.runs WHERE thread_id = $1 AND status IN ('pending', 'running')`
		if chosen.Without, err = db.All(ctx, s.db, pgx.RowTo[uuid.UUID], active, source.ID); err != nil {
			return false, err
		}
		if chosen.Restore, err = s.notes(ctx, from, chosen.Without...); err != nil {
			return false, err
		}
	}
	if atRest && !latestOnly && s.host.SaverFeatures().CopyThread {
		err = s.call(ctx, nativeCopyThread(source.activeID(), target), nil)
	} else {
		err = s.call(ctx, copyCall{Source: source.activeID(), Target: target, Selection: chosen}, nil)
	}
	if err != nil {
		return false, err
	}
	after, err := s.locate(ctx, from)
	return after.Turn == source.Turn && after.Epoch == source.Epoch, err
}
