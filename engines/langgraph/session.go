package langgraph

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/engines/langgraph/workers"
	"github.com/cairn-server/cairn/internal/db"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

const threadsPerPage = 200

// session serves the checkpointer and the Store of a graph during one call to a worker.
type session struct {
	engine *Engine
	host   engines.Host
	// wrote says that a checkpoint was put on the call's own thread.
	wrote bool
	// notedUpgrade says that a write was made there to the upgradeChannel.
	notedUpgrade bool
	aliases      aliases

	// The rest is set only during a run.
	hideWrite      func(checkpoints.Write) bool
	dropTaskErrors func() bool
	onPut          func(checkpoints.Checkpoint)
}

// serve answers one request. An error ends the call.
func (s *session) serve(ctx context.Context, request workers.Request) error {
	switch request.Op {
	case workers.OpStore:
		s.engine.serveStore(request, s.host.Store, s.host.Fence)
		return nil
	case opAliases:
		return s.aliases.add(request.Args)
	case opListThreads:
		return db.Retry(ctx, func() error { return s.listThreads(ctx, request) })
	}

	call, err := saverCallIn(request)
	if err != nil {
		return err
	}
	switch request.Op {
	case opGet, opList, opChannelHistory:
		return db.Retry(ctx, func() error { return s.read(ctx, request, call) })
	case opPut, opPutWrites, opPrune:
		err = s.write(ctx, request, call)
	case opCopyThread, opDeleteForRuns:
		if request.Op == opCopyThread {
			err = s.copyThread(ctx, engines.IDOf(call.Thread), engines.IDOf(call.Target))
		} else {
			err = s.deleteForRuns(ctx, call.Runs)
		}
		if fault.Is(err, fault.Conflict) || fault.Is(err, fault.Unsuitable) {
			// The graph may catch this, since its own thread has not changed.
			request.Fail(fault.New(fault.Invalid, "%s: %w", request.Op, err))
			return nil
		}
	default:
		err = fmt.Errorf("a worker asked for %q, which is unknown", request.Op)
	}
	if err == nil {
		request.Answer(nil, nil)
	}
	return err
}

// listThreads serves a checkpointer that was asked to list without a thread_id, a page at a time.
func (s *session) listThreads(ctx context.Context, request workers.Request) error {
	threads, err := s.host.Threads.List(ctx, gjson.GetBytes(request.Args, "after").Int(), threadsPerPage)
	if err == nil {
		request.Answer(append([]engines.ThreadKey{}, threads...), nil)
	}
	return err
}

func (s *session) read(ctx context.Context, request workers.Request, call *saverCall) (err error) {
	var reply answer
	reader := s.host.Reader
	if thread := engines.IDOf(call.Thread); thread != s.host.ThreadID {
		if reader, err = s.host.Threads.Reader(ctx, thread); err != nil {
			return err
		}
	} else if request.Op == opGet && s.host.Empty && !s.wrote {
		request.Answer(reply.tuples(nil), nil)
		return nil
	}

	if request.Op == opChannelHistory {
		histories, err := reader.ChannelHistory(ctx, call.Namespace, call.ID, call.Channels)
		if err == nil {
			rows := reply.histories(call.Channels, histories)
			request.Answer(rows, reply.blobs)
		}
		return err
	}
	tuples, err := find(ctx, reader, request.Op, call)
	if err != nil {
		return err
	}
	for i := range tuples {
		tuples[i].Metadata = inThread(tuples[i].Metadata, call.Thread)
		if s.hideWrite != nil {
			tuples[i].Writes = slices.DeleteFunc(tuples[i].Writes, s.hideWrite)
		}
	}
	rows := reply.tuples(tuples)
	request.Answer(rows, reply.blobs)
	return nil
}

// inThread corrects the thread that a checkpoint's metadata names. LangGraph.js stores it there, and a copy has its original's records.
func inThread(metadata []byte, thread string) []byte {
	if named := gjson.GetBytes(metadata, "thread_id"); !named.Exists() || named.Str == thread {
		return metadata
	}
	return jsonx.Merge(jsonx.Members(metadata), jsonx.Object{"thread_id": jsonx.Encode(thread)}).JSON()
}

func find(ctx context.Context, reader checkpoints.Reader, op workers.Op, call *saverCall) ([]checkpoints.Tuple, error) {
	if op == opGet {
		tuple, err := reader.Get(ctx, call.Namespace, call.ID)
		if tuple == nil {
			return nil, err
		}
		return []checkpoints.Tuple{*tuple}, err
	}
	if call.Limit != nil && *call.Limit <= 0 {
		return nil, nil
	}
	return reader.List(ctx, call.query())
}

func (s *session) write(ctx context.Context, request workers.Request, call *saverCall) error {
	thread := engines.IDOf(call.Thread)
	if thread != s.host.ThreadID {
		return s.writeToOtherThread(ctx, request.Op, thread, call)
	}
	if s.host.Writer == nil {
		return fault.New(fault.Unsuitable, "the graph wrote to thread %s while it was only being read", thread)
	}
	isError := func(write wireWrite) bool { return write.Channel == errorChannel }
	if s.dropTaskErrors != nil && s.dropTaskErrors() && slices.ContainsFunc(call.Writes, isError) {
		return nil
	}
	if slices.ContainsFunc(call.Writes, func(write wireWrite) bool { return write.Channel == upgradeChannel }) {
		s.notedUpgrade = true
	}
	if request.Op == opPut {
		s.wrote = true
		if s.onPut != nil {
			s.onPut(checkpoints.Checkpoint{Namespace: call.Namespace, Metadata: call.blob(call.Metadata)})
		}
	}
	if err := apply(ctx, s.host, request.Op, call); err != nil || !request.Awaited() {
		return err
	}
	return s.host.Writer.Flush(ctx)
}

// writeToOtherThread serves graph code that uses its checkpointer with another thread_id.
func (s *session) writeToOtherThread(ctx context.Context, op workers.Op, thread uuid.UUID, call *saverCall) error {
	write := engines.ThreadWrite{
		ThreadID: thread, Fence: s.host.Fence, Create: op != opPrune,
		Apply: func(ctx context.Context, target engines.Host) error { return apply(ctx, target, op, call) },
	}
	if op == opPut {
		if run := jsonx.AsObject(call.blob(call.Metadata)).Text("run_id"); run != "" {
			write.Run = engines.IDOf(run)
		}
	}
	return s.host.Threads.Write(ctx, write)
}

func apply(ctx context.Context, target engines.Host, op workers.Op, call *saverCall) error {
	switch op {
	case opPrune:
		return target.Writer.Prune(ctx, call.Keep, target.StateRef)
	case opPut:
		checkpoint, err := call.checkpoint()
		if err != nil {
			return err
		}
		return target.Writer.Put(ctx, checkpoint, call.Unchanged)
	default:
		writes, err := call.writes()
		if err != nil {
			return err
		}
		return target.Writer.PutWrites(ctx, call.Namespace, call.ID, writes)
	}
}

// holds reports whether the call has the claim on a thread.
func (s *session) holds(thread uuid.UUID) bool {
	return thread == s.host.ThreadID && s.host.Writer != nil
}

func (s *session) copyThread(ctx context.Context, source, target uuid.UUID) error {
	if s.holds(source) {
		if err := s.host.Writer.Flush(ctx); err != nil {
			return err
		}
	}
	return s.host.Threads.Copy(ctx, engines.ThreadCopy{Source: source, Target: target, Fence: s.host.Fence, WithWorkInProgress: s.holds(source)})
}

func (s *session) deleteForRuns(ctx context.Context, names []string) error {
	runs := make([]uuid.UUID, len(names))
	for i, name := range names {
		runs[i] = engines.IDOf(name)
	}
	found, err := s.host.Threads.FindRuns(ctx, runs)
	if err != nil {
		return err
	}
	for _, place := range found {
		remove := func(ctx context.Context, target engines.Host) error {
			return target.Writer.DeleteRuns(ctx, place.Marks, target.StateRef)
		}
		if s.holds(place.ThreadID) {
			err = remove(ctx, s.host)
		} else {
			err = s.host.Threads.Write(ctx, engines.ThreadWrite{ThreadID: place.ThreadID, Fence: s.host.Fence, Render: true, Apply: remove})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
