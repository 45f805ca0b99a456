package resources

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/engines"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// RunRequest is the body of every route that creates a run.
type RunRequest struct {
	// AssistantID is an assistant's id, or a graph's.
	AssistantID string `json:"assistant_id" validate:"required"`
	// Input is the graph's. With neither it nor Command, the run goes on from the checkpoint.
	Input   json.RawMessage  `json:"input"`
	Command *engines.Command `json:"command"`
	// Config is the library's, such as recursion_limit, tags and configurable.
	Config jsonx.Object `json:"config"`
	// Context is what nodes get as runtime.context.
	Context  jsonx.Object `json:"context"`
	Metadata jsonx.Object `json:"metadata"`
	// Checkpoint or CheckpointID starts the run from an old checkpoint.
	Checkpoint   engines.Coordinates `json:"checkpoint"`
	CheckpointID string              `json:"checkpoint_id"`
	// IfCheckpointID refuses the run with 409 unless this is the thread's newest checkpoint and no other run comes first.
	// An empty string stands for a thread without checkpoints.
	IfCheckpointID *string `json:"if_checkpoint_id"`
	// InterruptBefore and InterruptAfter name nodes to pause at, or "*" for all.
	InterruptBefore decode.Strings `json:"interrupt_before"`
	InterruptAfter  decode.Strings `json:"interrupt_after"`
	StreamMode      decode.Strings `json:"stream_mode" enums:"values,updates,messages,messages-tuple,custom,tasks,checkpoints,debug,events,tools,lifecycle"`
	StreamSubgraphs bool           `json:"stream_subgraphs"`
	// StreamResumable keeps the events, so that a client can rejoin where it left.
	StreamResumable bool `json:"stream_resumable"`
	// MultitaskStrategy says what happens if the thread is busy.
	MultitaskStrategy string `json:"multitask_strategy" default:"enqueue" enums:"enqueue,reject,interrupt,rollback"`
	// IfNotExists says what happens if there is no such thread.
	IfNotExists  string `json:"if_not_exists" default:"reject" enums:"reject,create"`
	OnDisconnect string `json:"on_disconnect" default:"continue" enums:"continue,cancel"`
	// OnCompletion says what becomes of a stateless run's thread.
	OnCompletion string `json:"on_completion" default:"delete" enums:"delete,keep"`
	// AfterSeconds delays the start.
	AfterSeconds float64 `json:"after_seconds" minimum:"0" maximum:"1000000000"`
	// Durability says when checkpoints are committed. CheckpointDuring is its older form.
	Durability       string `json:"durability" enums:"sync,async,exit"`
	CheckpointDuring *bool  `json:"checkpoint_during"`
	// Webhook is a URL that gets a POST when the run has ended.
	Webhook *string `json:"webhook"`
	// FeedbackKeys are refused, because they need LangSmith.
	FeedbackKeys []string        `json:"feedback_keys"`
	Tracer       *engines.Tracer `json:"langsmith_tracer"`
	// StrictResume fails a resume that no pending interrupt matches.
	StrictResume bool `json:"strict_resume"`
}

// Check implements decode.Checker.
func (r *RunRequest) Check() error {
	if len(r.FeedbackKeys) > 0 {
		return errors.New("feedback_keys: not supported, because its URLs are signed by LangSmith")
	}
	if r.Command != nil && r.Command.IsEmpty() {
		if jsonx.IsNull(r.Input) {
			return errors.New("command: expected at least one of update, resume and goto; null cannot be a resume value")
		}
		r.Command = nil
	}
	return checkConfig(r.Config)
}

// Start is the checkpoint that the run starts from. With no ID it is the thread's head.
func (r *RunRequest) Start() engines.Coordinates {
	return r.Checkpoint.Over(engines.Coordinates{ID: r.CheckpointID}.Over(engines.StartOf(r.Config)))
}

// freeze merges the request with its assistant and thread, and sets the run's metadata and kwargs.
func (n *NewRun) freeze(run *execution.Run, assistant Assistant, threadMetadata jsonx.Object, user, durability string) {
	var merged runConfig
	merged.overlay(assistant.Config, assistant.Context)
	merged.overlay(n.Config, n.Context)

	owner := ownerMetadata(assistant)
	run.Metadata = jsonx.Merge(assistant.Metadata, threadMetadata, n.Metadata, owner)
	ids := jsonx.Merge(owner, jsonx.Object{"run_id": jsonx.Encode(run.ID), "thread_id": jsonx.Encode(run.ThreadID)})
	if n.CronID != uuid.Nil {
		ids["cron_id"] = jsonx.Encode(n.CronID)
	}
	if n.AfterSeconds > 0 {
		ids[execution.AfterSecondsKey] = jsonx.Encode(n.AfterSeconds)
	}
	configurable := jsonx.Merge(jsonx.Object{"user_id": jsonx.Encode(user)}, merged.configurable, n.Start().Object(), ids)
	// The library uses these keys of the metadata to recognize a retry and to rebuild a DeltaChannel, so a client must not set them.
	metadata := jsonx.Merge(merged.metadata, run.Metadata)
	delete(metadata, "run_id")
	delete(metadata, "counters_since_delta_snapshot")

	switch {
	case n.Durability != "":
		durability = n.Durability
	case n.CheckpointDuring == nil:
	case *n.CheckpointDuring:
		durability = "async"
	default:
		durability = "exit"
	}
	modes := []string(n.StreamMode)
	if len(modes) == 0 {
		modes = []string{"values"}
	}
	run.Kwargs = execution.Kwargs{
		Input: n.Input, Command: n.Command, Context: merged.context, ContextKeys: slices.Sorted(maps.Keys(merged.contextKeys)),
		Config:     jsonx.Merge(merged.config, jsonx.Object{"configurable": configurable.JSON(), "metadata": metadata.JSON()}),
		StreamMode: modes, InterruptBefore: breakpoints(n.InterruptBefore), InterruptAfter: breakpoints(n.InterruptAfter),
		Webhook: n.Webhook, Subgraphs: n.StreamSubgraphs, Resumable: n.StreamResumable,
		Durability: durability, StrictResume: n.StrictResume, Tracer: n.Tracer, AssistantVersion: assistant.Version,
		IfCheckpointID: n.IfCheckpointID,
	}
}

// ownerMetadata is what a run writes into its thread's metadata.
func ownerMetadata(assistant Assistant) jsonx.Object {
	return jsonx.Object{"graph_id": jsonx.Encode(assistant.GraphID), "assistant_id": jsonx.Encode(assistant.ID)}
}

func breakpoints(nodes []string) json.RawMessage {
	if slices.Contains(nodes, "*") {
		return jsonx.Encode("*")
	}
	return jsonx.Encode(nodes)
}
