package execution

import (
	"context"
	"log/slog"
	"time"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/checkpoints"
	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/metrics"
)

// renderTimeout bounds how long the holder of a claim waits for a graph to say what state its thread is in.
const renderTimeout = time.Minute

// Hosts makes the Host for each call to an engine.
type Hosts struct {
	Engine  engines.Engine
	Saver   checkpoints.Saver
	Store   engines.Stores
	Threads engines.Threads
	// Version is the server's.
	Version string
	// Release returns that of the project's code.
	Release func() string
}

// Reading returns a host for a thread that is not claimed. Its reader checks the records against the thread's row.
func (h Hosts) Reading(thread Thread) engines.Host {
	return engines.Host{ThreadID: thread.ID, Reader: checkpoints.WithExpectedState(h.Saver.Reader(thread.Key), thread.StateRef), Store: h.Store, Threads: h.Threads}
}

// Writing returns a host for the holder of a claim.
func (h Hosts) Writing(claim Claim, writer checkpoints.Writer) engines.Host {
	return engines.Host{
		ThreadID: claim.ThreadID, Reader: checkpoints.WithExpectedState(writer, claim.StateRef), Writer: writer, StateRef: claim.StateRef,
		Fence: claim.Check, Store: h.Store, Threads: h.Threads,
	}
}

// RenderHead has the graph that config names read the newest state of a claimed thread.
func (h Hosts) RenderHead(ctx context.Context, host engines.Host, config jsonx.Object) (engines.State, error) {
	ctx, cancel := context.WithTimeout(ctx, renderTimeout)
	defer cancel()
	return h.Engine.State(ctx, engines.StateRequest{Graph: GraphFor(auth.ActorOf(ctx), config)}, host)
}

// ServerProvenance is the metadata that a checkpoint gets even if no graph made it.
func (h Hosts) ServerProvenance() jsonx.Object {
	return jsonx.Object{engines.ServerVersionKey: jsonx.Encode(h.Version)}
}

// releaseKey is the key of a checkpoint's metadata that names the release which wrote it.
const releaseKey = "cairn_release"

// ReleaseOf returns the release that wrote a state's checkpoint, or "".
func ReleaseOf(state engines.State) string {
	return jsonx.CleanText(gjson.GetBytes(state.Metadata, releaseKey).Str)
}

// Provenance is the metadata that says which server, library and code made a graph's checkpoint.
func (h Hosts) Provenance(graphID string) jsonx.Object {
	code := h.Engine.Code(graphID)
	return jsonx.Merge(h.ServerProvenance(), jsonx.Object{
		"langgraph_version": jsonx.Encode(code.Library), "graph_id": jsonx.Encode(graphID), "graph_fingerprint": jsonx.Encode(code.Fingerprint),
		releaseKey: jsonx.Encode(h.Release()),
	})
}

// ProvenanceWriter adds to the metadata of every checkpoint, because not every library copies a run's metadata there.
type ProvenanceWriter struct {
	checkpoints.Writer
	Provenance jsonx.Object
	// Wrote says that a checkpoint has been put.
	Wrote bool
}

// Put implements checkpoints.Writer.
func (w *ProvenanceWriter) Put(ctx context.Context, checkpoint checkpoints.Checkpoint, unchanged []string) error {
	w.Wrote = true
	checkpoint.Metadata = jsonx.Merge(jsonx.Members(checkpoint.Metadata), w.Provenance).JSON()
	return w.Writer.Put(ctx, checkpoint, unchanged)
}

var restores = metrics.Counter("restores_total", "Threads whose head was restored, by reason.", "reason")

// LogRestore records that a thread's head was moved back, by a request or after a failed run.
func LogRestore(log *slog.Logger, reason string, restored checkpoints.Restored) {
	restores.WithLabelValues(reason).Inc()
	log.Warn("restored a thread", "reason", reason, "checkpoint_id", restored.Head, "previous_checkpoint_id", restored.PreviousHead)
}
