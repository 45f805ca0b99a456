package plain

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"time"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// PutRequest is a checkpoint to add after a thread's newest.
type PutRequest struct {
	ID string
	// ParentID must be the thread's newest checkpoint, or "" if it has none.
	ParentID         string
	Values, Metadata jsonx.Object
}

// PutResult is the outcome of a PutRequest.
type PutResult struct {
	// Stored is the state at the checkpoint, and Head that at the thread's newest. They differ only for a repeat.
	Stored, Head engines.State
	// Repeated says that an earlier request had stored the same checkpoint, and that nothing was written.
	Repeated bool
}

// Put queues a checkpoint on the host's writer. Each key of the values is a channel, and only those that changed are stored.
func Put(ctx context.Context, request PutRequest, host engines.Host) (PutResult, error) {
	checkpoint, thread := request.checkpoint(), host.ThreadID
	head, earlier, err := findHead(ctx, host, checkpoint)
	switch {
	case err != nil:
		return PutResult{}, err
	case earlier != nil && sameContent(earlier.Checkpoint, checkpoint):
		return PutResult{Stored: render(thread, earlier.Checkpoint), Head: render(thread, head), Repeated: true}, nil
	case earlier != nil:
		return PutResult{}, fault.New(fault.Conflict, "checkpoint_id: thread %s has another checkpoint with the id %q", thread, checkpoint.ID)
	case head.ID == "" && checkpoint.ParentID != "":
		return PutResult{}, fault.New(fault.Conflict, "parent_checkpoint_id: thread %s has no checkpoints, so it must be null", thread)
	case head.ID != checkpoint.ParentID:
		return PutResult{}, fault.New(fault.Conflict, "parent_checkpoint_id: the newest checkpoint of thread %s is %q; read it and go on from there", thread, head.ID)
	}

	changed, unchanged := checkpoint, []string{}
	changed.Channels = maps.Clone(checkpoint.Channels)
	for key, value := range checkpoint.Channels {
		if bytes.Equal(head.Channels[key].Data, value.Data) {
			unchanged = append(unchanged, key)
			delete(changed.Channels, key)
		}
	}
	state := render(thread, checkpoint)
	return PutResult{Stored: state, Head: state}, host.Writer.Put(ctx, changed, unchanged)
}

func (r PutRequest) checkpoint() checkpoints.Checkpoint {
	made := checkpoints.Checkpoint{
		ID: r.ID, ParentID: r.ParentID, Metadata: r.Metadata.JSON(), Channels: map[string]checkpoints.Value{},
		Body: checkpoints.Value{Type: Type, Data: jsonx.Object{"ts": jsonx.Time(time.Now())}.JSON()},
	}
	for key, value := range r.Values {
		made.Channels[key] = checkpoints.Value{Type: Type, Data: value}
	}
	return made
}

// findHead returns the newest checkpoint, which is zero if there is none, and the one that already has next's id, if any.
func findHead(ctx context.Context, host engines.Host, next checkpoints.Checkpoint) (head checkpoints.Checkpoint, sameID *checkpoints.Tuple, err error) {
	newest, err := host.Reader.Get(ctx, "", "")
	if err != nil || newest == nil {
		return head, nil, err
	}
	if newest.Body.Type != Type {
		return head, nil, fault.New(fault.Unsuitable, "thread %s has a graph's checkpoints: change it with POST /threads/%[1]s/state", host.ThreadID)
	}
	sameID, err = host.Reader.Get(ctx, "", next.ID)
	if next.ParentID == newest.ID && (errors.Is(err, checkpoints.ErrDamaged) || sameID != nil && sameContent(sameID.Checkpoint, next)) {
		// A restore has moved the head back to before that checkpoint. This is no repeat: the agent takes the step again.
		return newest.Checkpoint, nil, nil
	}
	return newest.Checkpoint, sameID, err
}

// sameContent ignores the metadata that the server adds, since a request may be repeated after a restore or an upgrade.
func sameContent(a, b checkpoints.Checkpoint) bool {
	given := func(metadata json.RawMessage) []byte {
		members := jsonx.AsObject(metadata)
		delete(members, checkpoints.RestoreNote)
		delete(members, engines.ServerVersionKey)
		return members.JSON()
	}
	return a.ParentID == b.ParentID && bytes.Equal(given(a.Metadata), given(b.Metadata)) &&
		maps.EqualFunc(a.Channels, b.Channels, func(x, y checkpoints.Value) bool { return bytes.Equal(x.Data, y.Data) })
}
