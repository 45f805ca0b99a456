package runner

import (
	"github.com/cairn-server/cairn/internal/jsonx"
)

const serverKey = "cairn_version"

// serverProvenance is what a checkpoint records even if no graph made it.
func (r *Runner) serverProvenance() jsonx.Object {
	return jsonx.Object{serverKey: jsonx.Encode(r.options.Version)}
}

// codeOf says, in checkpoint metadata, which server, library and code a graph runs on.
func (r *Runner) codeOf(graphID string) jsonx.Object {
	loaded := r.options.Workers.LoadedFor(graphID)
	return jsonx.Merge(r.serverProvenance(), jsonx.Object{
		"langgraph_version": jsonx.Encode(loaded.Library), "graph_id": jsonx.Encode(graphID), "graph_fingerprint": jsonx.Encode(loaded.Fingerprint),
	})
}

// provenance is what each of the attempt's checkpoints records of its making.
func (a *attempt) provenance() jsonx.Object {
	run := a.job.Run
	return jsonx.Merge(a.codeOf(run.Kwargs.Configurable().Text("graph_id")), jsonx.Object{
		"run_id": jsonx.Encode(run.ID), "run_attempt": jsonx.Encode(run.Attempt),
		"assistant_id": jsonx.Encode(run.AssistantID), "assistant_version": jsonx.Encode(run.Kwargs.AssistantVersion),
	})
}

// stamp lays provenance over the metadata of a checkpoint that is being put. Not every library copies a run's metadata there.
func (c *saverCall) stamp(provenance jsonx.Object) {
	if metadata := c.blob(c.Metadata); c.missing == nil && provenance != nil {
		c.blobs[c.Metadata] = jsonx.Merge(jsonx.Members(metadata), provenance).JSON()
	}
}
