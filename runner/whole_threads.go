package runner

import (
	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// The optional methods of the checkpointer that graphs are given.

// idOf derives an id for what graph code calls by a name that is not a UUID.
func idOf(name string) uuid.UUID {
	if id, err := uuid.Parse(name); err == nil {
		return id
	}
	return uuid.NewSHA1(threadNamespace, []byte(name))
}

// serveWholeThreads lets the graph catch a refusal, which has changed nothing of its own thread.
func (h *host) serveWholeThreads(request workers.Request, call *saverCall) error {
	err := h.confirm()
	if err == nil && request.Op == "copy_thread" {
		err = h.copyThread(idOf(call.Thread), idOf(call.Target))
	} else if err == nil {
		err = h.deleteForRuns(call.Runs)
	}
	switch {
	case fault.Is(err, fault.Conflict), fault.Is(err, fault.Unsuitable):
		request.Fail(fault.New(fault.Invalid, "%s: %w", request.Op, err))
	case err != nil:
		return err
	default:
		request.Answer(nil, nil)
	}
	return nil
}

func (h *host) copyThread(source, target uuid.UUID) error {
	request := resources.CopyRequest{Target: target}
	if source == h.threadID && h.writer != nil {
		if err := h.writer.Flush(h.ctx); err != nil {
			return err
		}
		request.WithWorkInProgress = true
	}
	if _, err := h.runner.copyThread(h.ctx, auth.System, source, request); !fault.Is(err, fault.NotFound) {
		return err
	}
	return nil
}

func (h *host) deleteForRuns(names []string) error {
	runs := make([]uuid.UUID, len(names))
	for i, name := range names {
		runs[i] = idOf(name)
	}
	places, err := h.runner.options.Threads.MarksOfRuns(h.ctx, runs)
	if err != nil {
		return err
	}
	for _, place := range places {
		if place.Thread == h.threadID && h.writer != nil {
			err = h.writer.DeleteRuns(h.ctx, place.Marks, h.stateRef)
		} else {
			err = h.changeOther(place.Thread, func(claimed *claimedThread) (resources.Change, error) {
				if err := claimed.writer.DeleteRuns(claimed.ctx, place.Marks, claimed.stateRef); err != nil {
					return resources.Change{}, err
				}
				return resources.Change{Rendering: claimed.rerender()}, nil
			})
		}
		if err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	return nil
}

// attribute lets deleteForRuns find a checkpoint that graph code puts into this thread from another.
func (c *claimedThread) attribute(op string, call *saverCall) error {
	if op != "put" {
		return nil
	}
	run := jsonx.AsObject(call.blob(call.Metadata)).Text("run_id")
	if run == "" {
		return nil
	}
	return c.runner.options.Threads.AttributeWork(c.ctx, c.thread.ID, c.work, idOf(run))
}
