package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// errEnoughStates ends a worker's call when the consumer of a history has stopped.
var errEnoughStates = errors.New("no more states are wanted")

// HistoryQuery selects a thread's states.
type HistoryQuery struct {
	At       resources.Coordinates
	Before   string
	Metadata jsonx.Object
	Limit    int
	// WithValues is false if nobody will look at them.
	WithValues bool
}

// States yields a thread's states, newest first. They are read and rendered only as fast as they are consumed.
func (r *Runner) States(ctx context.Context, thread resources.Thread, query HistoryQuery) iter.Seq2[resources.State, error] {
	if thread.IsPlain() {
		return r.plainHistory(ctx, thread, query)
	}
	return func(yield func(resources.State, error) bool) {
		if thread.GraphID() == "" || thread.Epoch == 0 && r.Checkpointer().Hashes {
			return
		}
		read := historyRead{host: r.reading(ctx, thread), yield: yield}
		if err := read.run(thread, query); err != nil && !errors.Is(err, errEnoughStates) {
			yield(resources.State{}, withRestoreAdvice(blameGraph(err, fault.Unsuitable, "the graph could not read the history"), thread))
		}
	}
}

// withRestoreAdvice names the way out, since damage does not pass by itself.
func withRestoreAdvice(err error, thread resources.Thread) error {
	if errors.Is(err, checkpoints.ErrDamaged) {
		return fmt.Errorf("%w; POST /threads/%s/restore sets the damage aside and keeps every intact checkpoint", err, thread.ID)
	}
	return err
}

// historyRead is one call in which a worker takes checkpoints a page at a time, and hands back their states.
type historyRead struct {
	*host
	yield func(resources.State, error) bool
	pages *checkpoints.Pager
}

func (h *historyRead) run(thread resources.Thread, query HistoryQuery) error {
	config, err := h.runner.graphConfig(h.ctx, thread)
	if err != nil {
		return err
	}
	call := h.call("read_history", config, map[string]any{
		"checkpoint": h.at(query.At), "before": query.Before, "metadata": query.Metadata, "limit": query.Limit, "values": query.WithValues,
	})
	call.Serve = h.serve
	reply, err := h.runner.options.Workers.Do(h.ctx, call)
	if err != nil {
		return err
	}
	return h.deliver(reply.Blobs)
}

func (h *historyRead) serve(request workers.Request) error {
	switch request.Op {
	case "list_page":
		return db.Retry(h.ctx, func() error { return h.nextPage(request) })
	case "states":
		// The worker waits for the answer, so a slow client slows the rendering.
		if err := h.deliver(request.Blobs); err != nil {
			return err
		}
		request.Answer(nil, nil)
		return nil
	default:
		return h.host.serve(request)
	}
}

// nextPage takes its query from the first request, because the graph decides which namespace holds a subgraph's checkpoints.
func (h *historyRead) nextPage(request workers.Request) error {
	if h.pages == nil {
		call := &saverCall{blobs: request.Blobs}
		if err := json.Unmarshal(request.Args, call); err != nil {
			return fmt.Errorf("read a worker's %s: %w", request.Op, err)
		}
		h.pages = checkpoints.NewPager(h.reader, call.query())
	}
	tuples, err := h.pages.Next(h.ctx)
	if err != nil {
		return err
	}
	var reply answer
	rows := reply.tuples(tuples)
	request.Answer(map[string]any{"rows": rows, "last": h.pages.Done()}, reply.blobs)
	return nil
}

// deliver takes two blobs for each state.
func (h *historyRead) deliver(blobs [][]byte) error {
	for ; len(blobs) >= 2; blobs = blobs[2:] {
		if !h.yield(resources.State{Values: blobs[0], Rest: blobs[1]}, nil) {
			return errEnoughStates
		}
	}
	return nil
}
