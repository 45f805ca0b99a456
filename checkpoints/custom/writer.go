package custom

import (
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/db"
)

// place names a checkpoint.
type place struct{ Namespace, ID string }

func placeOf(c checkpoints.Checkpoint) place { return place{c.Namespace, c.ID} }

type writer struct {
	reader
	claim checkpoints.Claim
	id    uuid.UUID
	// rendered stores the thread's rendered state.
	rendered checkpoints.Writer

	// held are the writes of a held claim that wait for a flush.
	held []func(context.Context) error
	// err is the first failure of a write.
	err error

	// made lists the checkpoints that this writer has put. known has those too, and the ones that
	// already have a note.
	made  []place
	known map[place]bool
	// own has the writes that the claim's run has made onto other runs' checkpoints.
	own map[checkpoints.PlacedWrite]bool
}

func (s *saver) Writer(ctx context.Context, claim checkpoints.Claim) (checkpoints.Writer, error) {
	w := &writer{reader: reader{s, claim.Thread}, claim: claim, known: map[place]bool{}, own: map[checkpoints.PlacedWrite]bool{}}
	t, err := w.confirm(ctx)
	if err != nil {
		return nil, err
	}
	w.id = t.ID
	if err := s.adopt(ctx, w.key, t); err != nil {
		return nil, err
	}
	if w.rendered, err = s.states.Writer(ctx, claim); err != nil {
		return nil, err
	}
	return w, nil
}

// confirm checks that the claim still holds. This is the only fencing: a write that has passed it
// cannot be stopped.
func (w *writer) confirm(ctx context.Context) (t thread, err error) {
	err = db.Retry(ctx, func() (err error) {
		t, err = w.locate(ctx, w.key)
		return err
	})
	if err == nil && (t.ID == uuid.Nil || t.Epoch != w.claim.Epoch) {
		err = checkpoints.ErrFenced
	}
	return t, err
}

// write runs a write now, or at the next flush if the claim has Hold.
func (w *writer) write(ctx context.Context, write func(context.Context) error) error {
	w.held = append(w.held, write)
	if w.claim.Hold {
		return w.err
	}
	return w.release(ctx)
}

func (w *writer) release(ctx context.Context) error {
	held := w.held
	w.held = nil
	for _, write := range held {
		if w.err == nil {
			w.err = w.prepare(ctx)
		}
		if w.err == nil {
			w.err = write(ctx)
		}
	}
	return w.err
}

// prepare runs before every change. It confirms the claim, and finishes a rewrite that an earlier
// claim left incomplete.
func (w *writer) prepare(ctx context.Context) error {
	t, err := w.confirm(ctx)
	if err == nil && t.Spare != uuid.Nil {
		err = w.finishRewrite(ctx, t.Spare, t.SpareActive)
	}
	return err
}

func (w *writer) Put(ctx context.Context, checkpoint checkpoints.Checkpoint, unchanged []string) error {
	return w.write(ctx, func(ctx context.Context) error {
		if err := w.dropOlderNotes(ctx); err != nil {
			return err
		}
		w.made = append(w.made, placeOf(checkpoint))
		w.known[placeOf(checkpoint)] = true
		return w.call(ctx, putCall{Thread: w.id, Row: checkpoint, Unchanged: unchanged}, nil)
	})
}

func (w *writer) PutWrites(ctx context.Context, namespace, checkpointID string, writes []checkpoints.Write) error {
	if len(writes) == 0 {
		return w.err
	}
	return w.write(ctx, func(ctx context.Context) error {
		at := place{namespace, checkpointID}
		if err := w.takeNote(ctx, at); err != nil {
			return err
		}
		for _, write := range writes {
			w.own[at.with(write)] = true
		}
		return w.call(ctx, putWritesCall{Thread: w.id, Namespace: namespace, CheckpointID: checkpointID, Rows: writes}, nil)
	})
}

func (p place) with(write checkpoints.Write) checkpoints.PlacedWrite {
	return checkpoints.PlacedWrite{Namespace: p.Namespace, CheckpointID: p.ID, TaskID: write.TaskID, Channel: write.Channel}
}

func (w *writer) PutState(ctx context.Context, document []byte, previous checkpoints.StateRef) (checkpoints.StateRef, error) {
	if err := w.release(ctx); err != nil {
		return nil, err
	}
	return w.rendered.PutState(ctx, document, previous)
}

func (w *writer) Flush(ctx context.Context) error {
	if err := w.release(ctx); err != nil {
		return err
	}
	return w.rendered.Flush(ctx)
}

func (w *writer) Restore(context.Context, checkpoints.Restore) (checkpoints.Restored, error) {
	return checkpoints.Restored{}, checkpoints.RequireRecords(w.saver, "restoring a checkpoint")
}

func (w *writer) Close() { w.rendered.Close() }

// markOwnWrites sets Run on those of a checkpoint's writes that this run has made.
func (w *writer) markOwnWrites(tuple *checkpoints.Tuple) {
	for i, write := range tuple.Writes {
		if w.own[placeOf(tuple.Checkpoint).with(write)] {
			tuple.Writes[i].Run = w.claim.Run
		}
	}
}

func (w *writer) Get(ctx context.Context, namespace, id string) (*checkpoints.Tuple, error) {
	if err := w.release(ctx); err != nil {
		return nil, err
	}
	tuple, err := w.reader.Get(ctx, namespace, id)
	if tuple != nil {
		w.markOwnWrites(tuple)
	}
	return tuple, err
}

func (w *writer) List(ctx context.Context, query checkpoints.Query) ([]checkpoints.Tuple, error) {
	if err := w.release(ctx); err != nil {
		return nil, err
	}
	tuples, err := w.reader.List(ctx, query)
	for i := range tuples {
		w.markOwnWrites(&tuples[i])
	}
	return tuples, err
}

func (w *writer) ChannelHistory(ctx context.Context, namespace, id string, channels []string) (map[string]checkpoints.History, error) {
	if err := w.release(ctx); err != nil {
		return nil, err
	}
	return w.reader.ChannelHistory(ctx, namespace, id, channels)
}

func (w *writer) State(ctx context.Context, ref checkpoints.StateRef) ([]byte, error) {
	return w.rendered.State(ctx, ref)
}
