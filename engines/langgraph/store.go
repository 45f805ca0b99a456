package langgraph

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/store"
)

// serveStore answers a graph's batch in the background, because it may have to wait for another worker to embed a text.
func (e *Engine) serveStore(request workers.Request, stores engines.Stores, fence store.Fence) {
	go func() {
		var results []store.Result
		err := panics.Catch("serve a graph's store", func() (err error) {
			results, err = batch(store.WithFence(e.life, fenceFor(request, fence)), request, stores)
			return err
		})
		if errors.Is(err, checkpoints.ErrFenced) {
			slog.Info("dropped a write to the store, because its thread was deleted or taken over meanwhile")
		}
		if err != nil {
			request.Fail(err)
			return
		}
		request.Answer(nil, [][]byte{jsonx.Encode(append([]store.Result{}, results...))})
	}()
}

// batch waits out a database outage, since a failure here would fail the node.
func batch(ctx context.Context, request workers.Request, stores engines.Stores) (results []store.Result, err error) {
	if request.Op != workers.OpStore || len(request.Blobs) != 1 {
		return nil, fmt.Errorf("%s is only available while its run lasts", request.Op)
	}
	var ops []store.Op
	if err := json.Unmarshal(request.Blobs[0], &ops); err != nil {
		return nil, fault.New(fault.Invalid, "an operation of the store has a wrong type: %w", err)
	}
	var ticket string
	_ = json.Unmarshal(request.Args, &ticket) // Code that works for nobody sends none.
	visible, err := stores(ticket)
	if err != nil {
		return nil, err
	}
	err = db.Retry(ctx, func() (err error) {
		results, err = visible.Batch(ctx, ops)
		return err
	})
	return results, err
}

// fenceFor keeps a slow write from landing on top of what the thread's next run has stored.
func fenceFor(request workers.Request, fence store.Fence) store.Fence {
	if fence == nil {
		return nil
	}
	return func(ctx context.Context, q db.Querier) error {
		err := fence(ctx, q)
		if errors.Is(err, checkpoints.ErrFenced) && request.CallSucceeded() {
			// The call did not wait for this write, so it is a background task's, which may outlive the claim.
			return nil
		}
		return err
	}
}

// Embedder returns a function that embeds texts with the project's store.index.embed.
func Embedder(pool *workers.Pool) func(ctx context.Context, texts []string, query bool) ([][]float32, error) {
	return func(ctx context.Context, texts []string, query bool) (vectors [][]float32, err error) {
		call := workers.Call{Op: workers.OpEmbed, Args: struct {
			Texts []string `json:"texts"`
			Query bool     `json:"query"`
		}{texts, query}}
		reply, err := pool.Do(ctx, call)
		if _, crashed := errors.AsType[*engines.Crash](err); crashed {
			reply, err = pool.Do(ctx, call)
		}
		if err == nil {
			err = json.Unmarshal(reply.Blobs[0], &vectors)
		}
		return vectors, engines.AsFault(err, fault.Unavailable, "store.index.embed failed")
	}
}

// CustomStore is the project's own store, which store.path names.
type CustomStore struct {
	Workers *workers.Pool
	// DB is where a write's fence is checked.
	DB *db.DB
}

// LacksETags tells auth that it cannot make a write conditional.
func (CustomStore) LacksETags() {}

// Batch implements store.Store.
func (c CustomStore) Batch(ctx context.Context, ops []store.Op) ([]store.Result, error) {
	if err := store.Validate(ops); err != nil {
		return nil, err
	}
	ops = slices.Clone(ops)
	for i, op := range ops {
		if op.IfMatch != nil || op.IfNoneMatch != "" {
			return nil, fault.New(fault.Invalid, "If-Match, If-None-Match: the project's own store (store.path) has no conditional writes")
		}
		ops[i].Limit = new(op.PageSize())
	}
	results, err := c.send(ctx, ops)
	kind := fault.Unavailable
	if raised, ok := errors.AsType[*engines.Exception](err); ok && slices.Contains(refusals, raised.Class) {
		kind = fault.Invalid
	}
	return results, engines.AsFault(err, kind, "the project's store")
}

// send lets at most one worker apply a batch that writes. The pool sends a call again if its worker is slow to start it,
// and that worker may still wake up. So a worker asks before it writes, and one that was given up on is refused.
func (c CustomStore) send(ctx context.Context, ops []store.Op) (results []store.Result, err error) {
	writing := false
	call := workers.Call{Op: workers.OpStore, Args: struct {
		Ops    []store.Op `json:"ops"`
		Writes bool       `json:"writes"`
	}{ops, slices.ContainsFunc(ops, store.Op.Writes)}}
	call.Serve = func(request workers.Request) error {
		if request.Op != opBeginWrite {
			request.Fail(fmt.Errorf("%s is not available to the project's store", request.Op))
			return nil
		}
		if err := store.FenceOf(ctx).Check(ctx, c.DB); err != nil {
			return err
		}
		writing = true
		request.Answer(nil, nil)
		return nil
	}
	reply, err := c.Workers.Do(ctx, call)
	if _, crashed := errors.AsType[*engines.Crash](err); crashed && !writing {
		reply, err = c.Workers.Do(ctx, call)
	}
	if crash, crashed := errors.AsType[*engines.Crash](err); crashed && writing {
		return nil, fault.New(fault.Unavailable, "the project's store may or may not have made the write, because %v", crash)
	}
	if err == nil {
		err = json.Unmarshal(reply.Blobs[0], &results)
	}
	return results, err
}

// refusals are the exceptions by which a store turns down its input.
var refusals = []string{"ValueError", "TypeError", "NotImplementedError", "InvalidNamespaceError"}
