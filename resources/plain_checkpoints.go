package resources

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/plain"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// latestID stands for the newest checkpoint where an id is asked for.
const latestID = "latest"

const maxCheckpointID = 200

// PlainCheckpoint is a checkpoint as the REST routes show it.
type PlainCheckpoint struct {
	ThreadID  uuid.UUID       `json:"thread_id"`
	ID        string          `json:"checkpoint_id"`
	ParentID  *string         `json:"parent_checkpoint_id"`
	Values    json.RawMessage `json:"values"`
	Metadata  json.RawMessage `json:"metadata"`
	CreatedAt json.RawMessage `json:"created_at"`
}

// NewCheckpoint is a request to store one for an agent that runs elsewhere.
type NewCheckpoint struct {
	// ID makes the request safe to repeat. Without it the server makes one.
	ID *string `json:"checkpoint_id"`
	// ParentID must be the thread's newest checkpoint, or null if it has none.
	ParentID *string      `json:"parent_checkpoint_id"`
	Values   jsonx.Object `json:"values" validate:"required"`
	Metadata jsonx.Object `json:"metadata"`
}

// Check implements decode.Checker.
func (n *NewCheckpoint) Check() error {
	if id := n.ID; id != nil && (strings.Trim(*id, ".") == "" || *id == latestID || len(*id) > maxCheckpointID ||
		!utf8.ValidString(*id) || strings.ContainsFunc(*id, unicode.IsControl)) {
		return fmt.Errorf("checkpoint_id: expected 1 to %d bytes of text, without control characters, other than %q and dots alone", maxCheckpointID, latestID)
	}
	if n.ParentID != nil && *n.ParentID == "" {
		return errors.New("parent_checkpoint_id: expected an id, or null for a thread's first checkpoint")
	}
	return nil
}

func plainCheckpointOf(thread uuid.UUID, state engines.State) PlainCheckpoint {
	shown := PlainCheckpoint{ThreadID: thread, ID: state.CheckpointID(), Values: state.Values, Metadata: state.Metadata, CreatedAt: jsonx.Encode(state.CreatedAt)}
	if state.ParentCheckpoint != nil {
		shown.ParentID = state.ParentCheckpoint.ID
	}
	return shown
}

// PutCheckpoint adds a plain checkpoint after the thread's newest, and returns once it is committed.
func (s *States) PutCheckpoint(ctx context.Context, caller auth.Caller, id uuid.UUID, request NewCheckpoint) (stored PlainCheckpoint, err error) {
	if err := checkpoints.RequireRecords(s.hosts.Saver, "putting a checkpoint"); err != nil {
		return stored, err
	}
	put := plain.PutRequest{
		ID: *cmp.Or(request.ID, new(uuid.Must(uuid.NewV7()).String())), ParentID: *cmp.Or(request.ParentID, new("")),
		Values: request.Values, Metadata: jsonx.Merge(request.Metadata, s.hosts.ServerProvenance()),
	}
	err = s.editor.Edit(ctx, caller, id, func(ctx context.Context, edit *Edit) (queue.Change, error) {
		result, err := plain.Put(ctx, put, edit.Host)
		if err != nil {
			return Untouched, err
		}
		stored = plainCheckpointOf(id, result.Stored)
		// A repeat still stores the state if the first request was cut off between its checkpoint and the thread's row.
		if thread := edit.Thread; result.Repeated && thread.IsPlain() && thread.StateEpoch == thread.Epoch-1 {
			return Untouched, nil
		}
		rendering, err := execution.StoreState(ctx, edit.Host, result.Head)
		return queue.Change{Rendering: rendering}, err
	})
	return stored, err
}

// Checkpoint returns one of a thread's root checkpoints, whether a graph or a client stored it.
func (s *States) Checkpoint(ctx context.Context, thread execution.Thread, id string) (PlainCheckpoint, error) {
	var at engines.Coordinates
	if id != latestID {
		at.ID = id
	}
	var state engines.State
	var err error
	if isReadAsPlain(thread) {
		state, err = s.render(ctx, thread, engines.StateRequest{At: at})
	} else {
		state, err = s.Get(ctx, thread, at, false)
	}
	if err == nil && state.CheckpointID() == "" {
		err = fault.New(fault.NotFound, "thread %s has no checkpoints", thread.ID)
	}
	return plainCheckpointOf(thread.ID, state), err
}

// Checkpoints yields a thread's root checkpoints, newest first, whether a graph or a client stored them.
func (s *States) Checkpoints(ctx context.Context, thread execution.Thread, before string, limit int) iter.Seq2[PlainCheckpoint, error] {
	history := s.History
	if isReadAsPlain(thread) {
		history = s.history
	}
	return func(yield func(PlainCheckpoint, error) bool) {
		// A history would compare an unknown id with the others as text.
		if err := engines.RequireCheckpoint(ctx, s.hosts.Saver.Reader(thread.Key), thread.ID, engines.Coordinates{ID: before}); err != nil {
			yield(PlainCheckpoint{}, err)
			return
		}
		for state, err := range history(ctx, thread, engines.HistoryQuery{Before: before, Limit: limit, WithValues: true}) {
			if !yield(plainCheckpointOf(thread.ID, state), err) {
				return
			}
		}
	}
}
