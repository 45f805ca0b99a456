package runner

import (
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// isHead reports whether id names the thread's newest root checkpoint. "" stands for a thread without checkpoints.
//
// A root checkpoint stays the newest while a subgraph below it goes from one pause to the next.
// So id may also name the subgraph's checkpoint, which must be the newest there, as must all that it descends from.
func isHead(ctx context.Context, reader checkpoints.Reader, id string) (bool, error) {
	root, err := reader.Get(ctx, "", "")
	if err != nil || root == nil {
		return id == "", err
	}
	if id == "" || id == root.ID {
		return id == root.ID, nil
	}
	named, err := reader.List(ctx, checkpoints.Query{ID: id, Limit: 1})
	if err != nil || len(named) == 0 || named[0].Namespace == "" {
		return false, err
	}
	expected := jsonx.AsObject(jsonx.AsObject(named[0].Metadata)["parents"])
	if expected.Text("") != root.ID {
		return false, nil
	}
	delete(expected, "")
	expected[named[0].Namespace] = jsonx.Encode(id)
	for namespace := range expected {
		newest, err := reader.Get(ctx, namespace, "")
		if err != nil || newest == nil || newest.ID != expected.Text(namespace) {
			return false, err
		}
	}
	return true, nil
}

// checkHead compares a new run's if_checkpoint_id, if it has one, with its thread's head, and sets request.Head.
// Runs.Create draws the conclusion, because a repeated Idempotency-Key is answered whatever the head is now.
func (r *Runner) checkHead(ctx context.Context, caller auth.Caller, request *resources.NewRun) error {
	request.Head = nil
	if request.IfCheckpointID == nil {
		return nil
	}
	if request.ThreadID == uuid.Nil {
		return fault.New(fault.Invalid, "if_checkpoint_id: a stateless run has no checkpoints to compare it with")
	}
	thread, err := r.options.Threads.Get(ctx, request.CallerOr(caller), request.ThreadID)
	if fault.Is(err, fault.NotFound) {
		request.Head = &resources.HeadCheck{Matches: *request.IfCheckpointID == ""}
		return nil
	}
	if err != nil || thread.Claimed {
		return err
	}
	matches, err := isHead(ctx, r.options.Saver.Reader(thread.Key), *request.IfCheckpointID)
	request.Head = &resources.HeadCheck{Key: thread.Key, Epoch: thread.Epoch, Matches: matches}
	return err
}

// requireHead enforces the if_checkpoint_id of a state update.
func (c *claimedThread) requireHead(id *string) error {
	if id == nil {
		return nil
	}
	matches, err := isHead(c.ctx, c.reader, *id)
	if err == nil && !matches {
		return resources.StaleHead(c.thread.ID)
	}
	return err
}
