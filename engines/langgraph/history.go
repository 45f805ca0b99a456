package langgraph

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// errConsumerStopped ends a worker's call when nobody wants more of its history.
var errConsumerStopped = errors.New("no more states are wanted")

// History implements engines.Engine.
func (e *Engine) History(ctx context.Context, request engines.HistoryRequest, host engines.Host) iter.Seq2[engines.State, error] {
	args := struct {
		graphArgs
		Checkpoint address      `json:"checkpoint"`
		Before     string       `json:"before"`
		Metadata   jsonx.Object `json:"metadata"`
		Limit      int          `json:"limit"`
		Values     bool         `json:"values"`
	}{e.graphArgs(request.Graph, false), address{host.ThreadID, request.At}, request.Before, request.Metadata, request.Limit, request.WithValues}

	return func(yield func(engines.State, error) bool) {
		read := &historyRead{session: session{engine: e, host: host}, yield: yield}
		reply, err := e.pool.Do(ctx, workers.Call{
			Op: opReadHistory, Graph: request.Graph.ID, Args: args,
			Serve: func(sent workers.Request) error { return read.serve(ctx, sent) },
		})
		if err == nil {
			err = read.deliver(ctx, reply.Blobs)
		}
		if err != nil && !errors.Is(err, errConsumerStopped) {
			yield(engines.State{}, err)
		}
	}
}

// historyRead is one call in which a worker takes checkpoints a page at a time, and hands back their states.
type historyRead struct {
	session
	yield func(engines.State, error) bool
	pages *checkpoints.Pager
	// delivered is set after the first state. Only that one can be the head.
	delivered bool
}

func (h *historyRead) serve(ctx context.Context, request workers.Request) error {
	switch request.Op {
	case opListPage:
		return db.Retry(ctx, func() error { return h.nextPage(ctx, request) })
	case opStates:
		// The worker waits for the answer, so a slow client slows the rendering.
		if err := h.deliver(ctx, request.Blobs); err != nil {
			return err
		}
		request.Answer(nil, nil)
		return nil
	default:
		return h.session.serve(ctx, request)
	}
}

// nextPage takes its query from the first request, because the graph decides which namespace holds a subgraph's checkpoints.
func (h *historyRead) nextPage(ctx context.Context, request workers.Request) error {
	if h.pages == nil {
		call, err := saverCallIn(request)
		if err != nil {
			return err
		}
		h.pages = checkpoints.NewPager(h.host.Reader, call.query())
	}
	tuples, err := h.pages.Next(ctx)
	if err != nil {
		return err
	}
	var reply answer
	page := struct {
		Rows []wireCheckpoint `json:"rows"`
		Last bool             `json:"last"`
	}{reply.tuples(tuples), h.pages.Done()}
	request.Answer(page, reply.blobs)
	return nil
}

// deliver takes two blobs for each state.
func (h *historyRead) deliver(ctx context.Context, blobs [][]byte) error {
	for parts := range slices.Chunk(blobs, 2) {
		state, err := stateIn(workers.Reply{Blobs: parts})
		if err == nil && !h.delivered {
			state, err = h.renamedIfHead(ctx, state)
		}
		h.delivered = true
		if err != nil {
			return err
		}
		if !h.yield(state, nil) {
			return errConsumerStopped
		}
	}
	return nil
}

// renamedIfHead leaves an older checkpoint with the names that it was stored with.
func (h *historyRead) renamedIfHead(ctx context.Context, state engines.State) (engines.State, error) {
	if h.aliases.none() || state.Checkpoint == nil {
		return state, nil
	}
	head, err := h.host.Reader.Get(ctx, state.Checkpoint.Namespace, "")
	if head == nil || head.ID != state.CheckpointID() {
		return state, err
	}
	return h.aliases.state(state), err
}
