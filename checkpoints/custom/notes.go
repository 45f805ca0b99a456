package custom

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// Names that LangGraph defines.
const (
	nullTask         = "00000000-0000-0000-0000-000000000000"
	resumeChannel    = "__resume__"
	interruptChannel = "__interrupt__"
)

// note records the writes that another run's checkpoint had before a run added to them. It is
// needed for rollback, because a checkpoint's metadata names its run but a write does not.
type note struct {
	place
	Writes []checkpoints.Write
}

func (s *saver) notes(ctx context.Context, key int64, runs ...uuid.UUID) ([]note, error) {
	return db.All(ctx, s.db, func(row pgx.CollectableRow) (n note, err error) {
		var stored []byte
		if err = row.Scan(&stored); err == nil {
			err = json.Unmarshal(stored, &n)
		}
		return n, err
	}, `SELECT DISTINCT note FROM cairn.saver_notes WHERE storage_key = $1 AND run_id = ANY ($2)`, key, runs)
}

// dropOlderNotes deletes other runs' notes before a writer's first write. Rolling back to an older
// note would undo that write too. A retry takes over the notes of the runs that it continues, since its Progress needs them.
func (w *writer) dropOlderNotes(ctx context.Context) error {
	if len(w.known) > 0 {
		return nil
	}
	const query = `
		WITH kept AS (UPDATE cairn.saver_notes SET run_id = $2 WHERE storage_key = $1 AND run_id = ANY ($3) AND run_id <> $2)
		DELETE FROM cairn.saver_notes WHERE storage_key = $1 AND run_id <> ALL ($3)`
	return w.exec(ctx, query, w.key, w.claim.Run, w.claim.Runs())
}

// takeNote commits a note before the run's first write to a checkpoint that is not its own.
func (w *writer) takeNote(ctx context.Context, at place) error {
	if w.known[at] {
		return nil
	}
	if err := w.dropOlderNotes(ctx); err != nil {
		return err
	}
	taken, err := w.notes(ctx, w.key, w.claim.Run)
	w.known[at] = true
	if err != nil || slices.ContainsFunc(taken, func(n note) bool { return n.place == at }) {
		return err
	}
	tuple, err := w.reader.Get(ctx, at.Namespace, at.ID)
	if err != nil || tuple == nil || tuple.Run == w.claim.Run {
		return err
	}
	const insert = `INSERT INTO cairn.saver_notes (storage_key, run_id, note) VALUES ($1, $2, $3)`
	return w.exec(ctx, insert, w.key, w.claim.Run, []byte(jsonx.Encode(note{at, tuple.Writes})))
}

func (w *writer) Progress(ctx context.Context) (progress checkpoints.Progress, err error) {
	var made []checkpoints.Tuple
	for _, run := range w.claim.Runs() {
		tuples, err := w.List(ctx, checkpoints.Query{Metadata: jsonx.Object{"run_id": jsonx.Encode(run)}.JSON()})
		if err != nil {
			return progress, err
		}
		made = append(made, tuples...)
	}
	notes, err := w.notes(ctx, w.key, w.claim.Runs()...)
	if err != nil {
		return progress, err
	}
	add := func(at place, writes []checkpoints.Write) {
		for _, write := range writes {
			progress.Writes = append(progress.Writes, at.with(write))
			w.own[at.with(write)] = true
		}
	}
	for _, before := range notes {
		now, err := w.reader.Get(ctx, before.Namespace, before.ID)
		if err != nil {
			return progress, err
		}
		if now != nil {
			added, answered := before.since(now.Writes)
			add(before.place, added)
			progress.Answered = append(progress.Answered, answered...)
		}
	}
	for _, tuple := range slices.Backward(made) {
		tuple.Body, tuple.Channels = checkpoints.Value{}, nil
		progress.Checkpoints = append(progress.Checkpoints, tuple.Checkpoint)
		add(placeOf(tuple.Checkpoint), tuple.Writes)
	}
	return progress, nil
}

// since returns the writes that the note lacks, and its interrupts whose tasks have taken an answer since.
func (n note) since(now []checkpoints.Write) (added []checkpoints.Write, answered []checkpoints.Value) {
	resumed := map[string]bool{}
	isNew := func(write checkpoints.Write) bool {
		return !slices.ContainsFunc(n.Writes, func(old checkpoints.Write) bool {
			return old.TaskID == write.TaskID && old.Channel == write.Channel && bytes.Equal(old.Value.Data, write.Value.Data)
		})
	}
	for _, write := range now {
		if isNew(write) && write.Channel == resumeChannel {
			resumed[write.TaskID] = true
		}
	}
	for _, write := range now {
		// A second, identical answer can be told from the first only by the task that consumed it.
		if isNew(write) || write.TaskID == nullTask && write.Channel == resumeChannel && len(resumed) > 0 {
			added = append(added, write)
		}
	}
	for _, write := range n.Writes {
		if write.Channel == interruptChannel && resumed[write.TaskID] {
			answered = append(answered, write.Value)
		}
	}
	return added, answered
}
