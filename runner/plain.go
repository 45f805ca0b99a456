package runner

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// latestID stands for the newest checkpoint where an id is asked for.
const latestID = "latest"

const longestCheckpointID = 200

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
	if id := n.ID; id != nil && (strings.Trim(*id, ".") == "" || *id == latestID || len(*id) > longestCheckpointID ||
		!utf8.ValidString(*id) || strings.ContainsFunc(*id, unicode.IsControl)) {
		return fmt.Errorf("checkpoint_id: expected 1 to %d bytes of text, without control characters, other than %q and dots alone", longestCheckpointID, latestID)
	}
	if n.ParentID != nil && *n.ParentID == "" {
		return errors.New("parent_checkpoint_id: expected an id, or null for a thread's first checkpoint")
	}
	return nil
}

// checkpoint makes a channel of each key of the values. What LangGraph keeps in the body, this has no need of.
func (n *NewCheckpoint) checkpoint() checkpoints.Checkpoint {
	made := checkpoints.Checkpoint{
		ID: *cmp.Or(n.ID, new(uuid.Must(uuid.NewV7()).String())), ParentID: *cmp.Or(n.ParentID, new("")),
		Body:     checkpoints.Value{Type: resources.PlainJSON, Data: jsonx.Object{"ts": jsonx.Time(time.Now())}.JSON()},
		Metadata: n.Metadata.JSON(), Channels: map[string]checkpoints.Value{},
	}
	for key, value := range n.Values {
		made.Channels[key] = checkpoints.Value{Type: resources.PlainJSON, Data: value}
	}
	return made
}

// PutCheckpoint adds a checkpoint after the thread's newest, and returns once it is committed.
func (r *Runner) PutCheckpoint(ctx context.Context, caller auth.Caller, id uuid.UUID, request NewCheckpoint) (stored PlainCheckpoint, err error) {
	if err := checkpoints.RequireRecords(r.options.Saver, "putting a checkpoint"); err != nil {
		return stored, err
	}
	request.Metadata = jsonx.Merge(request.Metadata, r.serverProvenance())
	checkpoint := request.checkpoint()
	err = r.change(ctx, caller, id, func(claimed *claimedThread) (change resources.Change, err error) {
		if checkpoint, change, err = claimed.putPlain(checkpoint); err == nil {
			stored = plainOf(id, plainState(id, checkpoint))
		}
		return change, err
	})
	return stored, err
}

// putPlain returns the checkpoint that is stored, which is an earlier one if the request is a repeat.
func (c *claimedThread) putPlain(checkpoint checkpoints.Checkpoint) (checkpoints.Checkpoint, resources.Change, error) {
	head, earlier, err := c.plainHead(checkpoint)
	switch {
	case err != nil:
	case earlier != nil && sameContent(earlier.Checkpoint, checkpoint) && c.thread.IsPlain() && c.thread.StateEpoch == c.thread.Epoch-1:
		return earlier.Checkpoint, untouched, nil
	case earlier != nil && sameContent(earlier.Checkpoint, checkpoint):
		// The first request was cut off between its checkpoint and the thread's row.
		rendering, err := c.storePlain(head.Checkpoint)
		return earlier.Checkpoint, resources.Change{Rendering: rendering}, err
	case earlier != nil:
		err = fault.New(fault.Conflict, "checkpoint_id: thread %s has another checkpoint with the id %q", c.thread.ID, checkpoint.ID)
	case head.ID == "" && checkpoint.ParentID != "":
		err = fault.New(fault.Conflict, "parent_checkpoint_id: thread %s has no checkpoints, so it must be null", c.thread.ID)
	case head.ID != checkpoint.ParentID:
		err = fault.New(fault.Conflict, "parent_checkpoint_id: the newest checkpoint of thread %s is %q; read it and go on from there", c.thread.ID, head.ID)
	}
	if err != nil {
		return checkpoint, untouched, err
	}
	changed, unchanged := checkpoint, []string{}
	changed.Channels = maps.Clone(checkpoint.Channels)
	for key, value := range checkpoint.Channels {
		if bytes.Equal(head.Channels[key].Data, value.Data) {
			unchanged = append(unchanged, key)
			delete(changed.Channels, key)
		}
	}
	if err := c.writer.Put(c.ctx, changed, unchanged); err != nil {
		return checkpoint, untouched, err
	}
	rendering, err := c.storePlain(checkpoint)
	return checkpoint, resources.Change{Rendering: rendering}, err
}

// plainHead returns the newest checkpoint, zero if there is none, and the one that has taken the next one's id, if any.
func (c *claimedThread) plainHead(next checkpoints.Checkpoint) (head checkpoints.Tuple, named *checkpoints.Tuple, err error) {
	newest, err := c.reader.Get(c.ctx, "", "")
	if err != nil || newest == nil {
		return head, nil, err
	}
	if newest.Body.Type != resources.PlainJSON {
		return head, nil, fault.New(fault.Unsuitable, "thread %s has a graph's checkpoints: change it with POST /threads/%[1]s/state", c.thread.ID)
	}
	named, err = c.reader.Get(c.ctx, "", next.ID)
	if next.ParentID == newest.ID && (errors.Is(err, checkpoints.ErrDamaged) || named != nil && sameContent(named.Checkpoint, next)) {
		// A restore has gone back past it, so this is no repeat: the agent takes that step again.
		return *newest, nil, nil
	}
	return *newest, named, err
}

func sameContent(a, b checkpoints.Checkpoint) bool {
	given := func(metadata json.RawMessage) []byte {
		members := jsonx.AsObject(metadata)
		delete(members, checkpoints.RestoreNote)
		// A request may be repeated after an upgrade.
		delete(members, serverKey)
		return members.JSON()
	}
	return a.ParentID == b.ParentID && bytes.Equal(given(a.Metadata), given(b.Metadata)) &&
		maps.EqualFunc(a.Channels, b.Channels, func(x, y checkpoints.Value) bool { return bytes.Equal(x.Data, y.Data) })
}

func (c *claimedThread) storePlain(head checkpoints.Checkpoint) (*resources.Rendering, error) {
	state := renderedState{State: plainState(c.thread.ID, head), code: resources.PlainJSON}
	return state.store(c.ctx, c.writer, c.stateRef)
}

// rerenderPlain is rerender for a thread without a graph.
func (c *claimedThread) rerenderPlain() *resources.Rendering {
	head, err := c.reader.Get(c.ctx, "", "")
	if err != nil {
		return nil
	}
	if head == nil {
		return &resources.Rendering{}
	}
	rendering, err := c.storePlain(head.Checkpoint)
	if err != nil {
		return nil
	}
	return rendering
}

// plainState renders a checkpoint as a graph with nothing left to do would.
func plainState(thread uuid.UUID, checkpoint checkpoints.Checkpoint) resources.State {
	at := func(id string) json.RawMessage {
		if id == "" {
			return nil
		}
		return jsonx.Encode(map[string]any{"thread_id": thread, "checkpoint_ns": "", "checkpoint_id": id})
	}
	values := jsonx.Object{}
	for key, value := range checkpoint.Channels {
		if value.Type == resources.PlainJSON {
			values[key] = value.Data
		}
	}
	rest := jsonx.Merge(jsonx.Members(emptyState(thread).Rest), jsonx.Object{
		"checkpoint": at(checkpoint.ID), "parent_checkpoint": at(checkpoint.ParentID),
		"metadata": checkpoint.Metadata, "created_at": jsonx.AsObject(checkpoint.Body.Data)["ts"],
	})
	return resources.State{Values: values.JSON(), Rest: rest.JSON()}
}

func plainOf(thread uuid.UUID, state resources.State) PlainCheckpoint {
	rest := jsonx.Members(state.Rest)
	plain := PlainCheckpoint{
		ThreadID: thread, ID: jsonx.AsObject(rest["checkpoint"]).Text("checkpoint_id"),
		Values: state.Values, Metadata: rest["metadata"], CreatedAt: rest["created_at"],
	}
	if parent := jsonx.AsObject(rest["parent_checkpoint"]).Text("checkpoint_id"); parent != "" {
		plain.ParentID = &parent
	}
	return plain
}

// plainHistory is States for a thread without a graph. It reads the checkpoints, never the thread's row.
func (r *Runner) plainHistory(ctx context.Context, thread resources.Thread, query HistoryQuery) iter.Seq2[resources.State, error] {
	tuples := checkpoints.Each(ctx, r.reading(ctx, thread).reader, checkpoints.Query{
		Namespace: &query.At.Namespace, ID: query.At.ID, Before: query.Before, Metadata: query.Metadata.JSON(), Limit: query.Limit,
	})
	return func(yield func(resources.State, error) bool) {
		for tuple, err := range tuples {
			if err != nil {
				yield(resources.State{}, withRestoreAdvice(err, thread))
				return
			}
			if tuple.Body.Type == resources.PlainJSON && !yield(plainState(thread.ID, tuple.Checkpoint), nil) {
				return
			}
		}
	}
}

// plainStateAt is State for a thread without a graph.
func (r *Runner) plainStateAt(ctx context.Context, thread resources.Thread, at resources.Coordinates) (resources.State, error) {
	for state, err := range r.plainHistory(ctx, thread, HistoryQuery{At: at, Limit: 1}) {
		return state, err
	}
	if at.ID != "" {
		return resources.State{}, fault.New(fault.NotFound, "checkpoint %.200s not found in thread %s", at.ID, thread.ID)
	}
	return emptyState(thread.ID), nil
}

// Checkpoint returns one of a thread's root checkpoints, whoever stored it.
func (r *Runner) Checkpoint(ctx context.Context, thread resources.Thread, id string) (PlainCheckpoint, error) {
	var at resources.Coordinates
	if id != latestID {
		at.ID = id
	}
	var state resources.State
	var err error
	// Until a first put has released the thread, its row does not say that it is plain.
	if thread.GraphID() == "" {
		state, err = r.plainStateAt(ctx, thread, at)
	} else {
		state, err = r.State(ctx, thread, at, false)
	}
	found := plainOf(thread.ID, state)
	if err == nil && found.ID == "" {
		err = fault.New(fault.NotFound, "thread %s has no checkpoints", thread.ID)
	}
	return found, err
}

// Checkpoints yields a thread's root checkpoints, newest first, whoever stored them.
func (r *Runner) Checkpoints(ctx context.Context, thread resources.Thread, before string, limit int) iter.Seq2[PlainCheckpoint, error] {
	history := r.States
	if thread.GraphID() == "" {
		history = r.plainHistory
	}
	return func(yield func(PlainCheckpoint, error) bool) {
		// A history would compare an unknown id with the others as text.
		if err := requireCheckpoint(ctx, r.options.Saver.Reader(thread.Key), thread.ID, resources.Coordinates{ID: before}); err != nil {
			yield(PlainCheckpoint{}, err)
			return
		}
		for state, err := range history(ctx, thread, HistoryQuery{Before: before, Limit: limit, WithValues: true}) {
			if !yield(plainOf(thread.ID, state), err) {
				return
			}
		}
	}
}
