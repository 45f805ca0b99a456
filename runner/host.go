package runner

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/panics"
	"github.com/cairn-server/cairn/resources"
)

// threadNamespace derives an id for a thread that graph code calls by a name that is not a UUID.
var threadNamespace = uuid.MustParse("5c1f4f0e-7a53-4b6e-9d0b-2f3a8c41e7d9")

// host serves what a worker asks of the server during one call.
type host struct {
	runner *Runner
	ctx    context.Context //nolint:containedctx // a host lives for one call

	// The call's own thread, if it has one. writer is nil unless it is claimed.
	threadID uuid.UUID
	key      int64
	reader   checkpoints.Reader
	writer   checkpoints.Writer
	stateRef checkpoints.StateRef
	// wrote says that a checkpoint was put.
	wrote bool
	// beganEmpty says that the thread had no checkpoints before the call.
	beganEmpty bool
	// provenance goes into the metadata of every checkpoint that is put on the call's own thread.
	provenance jsonx.Object

	hides           func(checkpoints.Write) bool
	ignoresFailures func() bool
}

func (r *Runner) host(ctx context.Context, threadID uuid.UUID, key int64) *host {
	return &host{
		runner: r, ctx: ctx, threadID: threadID, key: key, reader: r.options.Saver.Reader(key),
		hides: func(checkpoints.Write) bool { return false }, ignoresFailures: func() bool { return false },
	}
}

func (h *host) writingTo(writer checkpoints.Writer, state checkpoints.StateRef) *host {
	h.reader, h.writer, h.stateRef = checkpoints.Expecting(writer, state), writer, state
	return h
}

// claims returns those that this replica believes it has on the call's thread, if the call needs one.
func (h *host) claims() []resources.Claim {
	if h.writer == nil {
		return nil
	}
	_, held := h.runner.leases.snapshot()
	return slices.DeleteFunc(held, func(claim resources.Claim) bool { return claim.Key != h.key })
}

// confirm guards writes that no epoch fences. A replica that wakes after a takeover must not make them.
func (h *host) confirm() error {
	return db.Retry(h.ctx, func() error { return resources.ConfirmClaims(h.ctx, h.runner.options.Notices.DB(), h.claims()) })
}

// changeOther changes another thread than the call's own. It confirms the call's claim once it has that thread,
// so that whoever takes the call's own thread over can only write there afterwards.
func (h *host) changeOther(threadID uuid.UUID, fn func(*claimedThread) (resources.Change, error)) error {
	return h.runner.change(h.ctx, auth.System, threadID, func(claimed *claimedThread) (resources.Change, error) {
		if err := h.confirm(); err != nil {
			return untouched, err
		}
		return fn(claimed)
	})
}

func (h *host) serve(request workers.Request) error {
	if request.Op == "store" {
		// It may wait for another worker to embed, which must not hold up this call's events.
		claims := h.claims()
		go func() {
			if panics.Contain("serve a graph's store", func() { h.runner.serveStore(h.runner.life, request, claims) }) {
				request.Fail(panics.ErrRecovered)
			}
		}()
		return nil
	}
	if request.Op == "threads" {
		return db.Retry(h.ctx, func() error { return h.listThreads(request) })
	}
	call := &saverCall{blobs: request.Blobs}
	if err := json.Unmarshal(request.Args, call); err != nil {
		return fmt.Errorf("read a worker's %s: %w", request.Op, err)
	}
	id := idOf(call.Thread)
	switch request.Op {
	case "get", "list", "history":
		return db.Retry(h.ctx, func() error { return h.read(request, id, call) })
	case "put", "put_writes", "prune":
		if err := h.write(request, id, call); err != nil {
			return err
		}
		request.Answer(nil, nil)
		return nil
	case "copy_thread", "delete_for_runs":
		return h.serveWholeThreads(request, call)
	default:
		return fmt.Errorf("a worker asked for %q, which is unknown", request.Op)
	}
}

func (h *host) read(request workers.Request, threadID uuid.UUID, call *saverCall) error {
	var reply answer
	reader := h.reader
	if threadID == h.threadID && request.Op == "get" && h.beganEmpty && !h.wrote {
		request.Answer(reply.tuples(nil), nil)
		return nil
	}
	if threadID != h.threadID {
		// A thread that does not exist has the key 0, under which nothing is stored.
		thread, err := h.runner.options.Threads.Get(h.ctx, auth.System, threadID)
		if err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
		reader = h.runner.options.Saver.Reader(thread.Key)
	}
	if request.Op == "history" {
		histories, err := reader.ChannelHistory(h.ctx, call.Namespace, call.ID, call.Channels)
		if err == nil {
			rows := reply.histories(call.Channels, histories)
			request.Answer(rows, reply.blobs)
		}
		return err
	}
	tuples, err := h.find(reader, request.Op, call)
	if err != nil {
		return err
	}
	for i := range tuples {
		tuples[i].Writes = slices.DeleteFunc(tuples[i].Writes, h.hides)
	}
	rows := reply.tuples(tuples)
	request.Answer(rows, reply.blobs)
	return nil
}

func (h *host) find(reader checkpoints.Reader, op string, call *saverCall) ([]checkpoints.Tuple, error) {
	if op == "get" {
		tuple, err := reader.Get(h.ctx, call.Namespace, call.ID)
		if tuple == nil {
			return nil, err
		}
		return []checkpoints.Tuple{*tuple}, err
	}
	if call.Limit != nil && *call.Limit <= 0 {
		return nil, nil
	}
	return reader.List(h.ctx, call.query())
}

func (h *host) write(request workers.Request, threadID uuid.UUID, call *saverCall) error {
	if threadID != h.threadID {
		return h.writeElsewhere(request.Op, threadID, call)
	}
	if h.writer == nil {
		return fault.New(fault.Unsuitable, "the graph wrote to thread %s while it was only being read", threadID)
	}
	if h.ignoresFailures() && slices.ContainsFunc(call.Writes, func(w wireWrite) bool { return w.Channel == errorChannel }) {
		return nil
	}
	if request.Op == "put" {
		h.wrote = true
		call.stamp(h.provenance)
	}
	if err := apply(h.ctx, h.writer, h.stateRef, request.Op, call); err != nil || !request.Awaited() {
		return err
	}
	return h.writer.Flush(h.ctx)
}

// writeElsewhere serves graph code that uses its checkpointer with another thread_id, claiming that thread for each write.
func (h *host) writeElsewhere(op string, threadID uuid.UUID, call *saverCall) error {
	if err := h.confirm(); err != nil {
		return err
	}
	if op != "prune" {
		create := resources.NewThread{ID: &threadID, IfExists: "do_nothing"}
		if _, _, err := h.runner.options.Threads.Create(h.ctx, auth.System, create, 0); err != nil {
			return err
		}
	}
	err := h.changeOther(threadID, func(claimed *claimedThread) (resources.Change, error) {
		if err := claimed.attribute(op, call); err != nil {
			return untouched, err
		}
		return resources.Change{}, apply(claimed.ctx, claimed.writer, claimed.stateRef, op, call)
	})
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}

func apply(ctx context.Context, writer checkpoints.Writer, state checkpoints.StateRef, op string, call *saverCall) error {
	switch op {
	case "prune":
		return writer.Prune(ctx, call.Keep, state)
	case "put":
		checkpoint, err := call.checkpoint()
		if err != nil {
			return err
		}
		return writer.Put(ctx, checkpoint, call.Unchanged)
	default:
		writes, err := call.writes()
		if err != nil {
			return err
		}
		return writer.PutWrites(ctx, call.Namespace, call.ID, writes)
	}
}
