package resources

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/tracing"
)

// RunRequest is the body of every route that creates a run.
type RunRequest struct {
	// AssistantID is an assistant's id, or a graph's.
	AssistantID string `json:"assistant_id" validate:"required"`
	// Input is the graph's. With neither it nor Command, the run goes on from the checkpoint.
	Input   json.RawMessage `json:"input"`
	Command *Command        `json:"command"`
	// Config is the library's, such as recursion_limit, tags and configurable.
	Config jsonx.Object `json:"config"`
	// Context is what nodes get as runtime.context.
	Context  jsonx.Object `json:"context"`
	Metadata jsonx.Object `json:"metadata"`
	// Checkpoint or CheckpointID starts the run from an old checkpoint.
	Checkpoint   Coordinates `json:"checkpoint"`
	CheckpointID string      `json:"checkpoint_id"`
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
	FeedbackKeys []string `json:"feedback_keys"`
	Tracer       *Tracer  `json:"langsmith_tracer"`
	// StrictResume fails a resume that no pending interrupt matches.
	StrictResume bool `json:"strict_resume"`
}

// Tracer says where LangSmith files a run's trace, if tracing is on.
type Tracer struct {
	ProjectName *string    `json:"project_name,omitempty"`
	ExampleID   *uuid.UUID `json:"example_id,omitempty"`
}

// Check implements decode.Checker.
func (r *RunRequest) Check() error {
	if len(r.FeedbackKeys) > 0 {
		return errors.New("feedback_keys: not supported, because its URLs are signed by LangSmith")
	}
	if r.Command != nil && r.Command.isEmpty() {
		if jsonx.IsNull(r.Input) {
			return errors.New("command: expected at least one of update, resume and goto; null cannot be a resume value")
		}
		r.Command = nil
	}
	return checkConfig(r.Config)
}

// Start is the checkpoint that the run starts from. With no ID it is the thread's head.
func (r *RunRequest) Start() Coordinates {
	return r.Checkpoint.Over(Coordinates{ID: r.CheckpointID}.Over(coordinatesIn(r.Config)))
}

// Command resumes or steers a graph.
type Command struct {
	Update json.RawMessage `json:"update,omitempty"`
	// Resume answers an interrupt, or several by their ids.
	Resume json.RawMessage `json:"resume,omitempty"`
	// Goto is a node, a {"node", "input"} to send, or a list of those.
	Goto json.RawMessage `json:"goto,omitempty"`
}

func (c *Command) isEmpty() bool { return c.Update == nil && c.Resume == nil && c.Goto == nil }

// Check implements decode.Checker. It also drops members that ask for nothing.
func (c *Command) Check() error {
	if jsonx.IsNull(c.Resume) {
		c.Resume = nil
	}
	for _, member := range []*json.RawMessage{&c.Update, &c.Goto} {
		if jsonx.IsNull(*member) || slices.Contains([]string{"[]", "{}"}, string(*member)) {
			*member = nil
		}
	}
	var pairs [][]json.RawMessage
	if c.Update != nil && c.Update[0] != '{' && (json.Unmarshal(c.Update, &pairs) != nil ||
		slices.ContainsFunc(pairs, func(pair []json.RawMessage) bool { return len(pair) != 2 || pair[0][0] != '"' })) {
		return errors.New("update: expected an object, or a list of [key, value] pairs")
	}
	var targets []json.RawMessage
	if c.Goto != nil && json.Unmarshal(c.Goto, &targets) != nil {
		targets = []json.RawMessage{c.Goto}
	}
	for _, target := range targets {
		if target[0] != '"' && jsonx.AsObject(target).Text("node") == "" {
			return fmt.Errorf(`goto: expected a node's name, {"node", "input"} or a list of these, got %.60s`, target)
		}
	}
	return nil
}

// AnsweredIDs returns the interrupts that a resume map names. It is empty for any other resume value.
func (c *Command) AnsweredIDs() []string {
	if c == nil {
		return nil
	}
	ids := slices.Sorted(maps.Keys(jsonx.AsObject(c.Resume)))
	if slices.ContainsFunc(ids, func(id string) bool { return !interruptID.MatchString(id) }) {
		return nil
	}
	return ids
}

var interruptID = regexp.MustCompile(`^[0-9a-f]{32}$`)

// Kwargs is what a run does, frozen when it is created.
type Kwargs struct {
	Input           json.RawMessage `json:"input"`
	Command         *Command        `json:"command"`
	Config          jsonx.Object    `json:"config"`
	Context         jsonx.Object    `json:"context"`
	StreamMode      []string        `json:"stream_mode"`
	InterruptBefore json.RawMessage `json:"interrupt_before"`
	InterruptAfter  json.RawMessage `json:"interrupt_after"`
	Webhook         *string         `json:"webhook"`
	FeedbackKeys    []string        `json:"feedback_keys"`
	Temporary       bool            `json:"temporary"`
	Subgraphs       bool            `json:"subgraphs"`
	Resumable       bool            `json:"resumable"`
	Durability      string          `json:"durability"`
	StrictResume    bool            `json:"strict_resume,omitempty"`
	IfCheckpointID  *string         `json:"if_checkpoint_id,omitempty"`
	Tracer          *Tracer         `json:"langsmith_tracer,omitempty"`
	Origin          tracing.Origin  `json:"origin,omitzero"`
	// Protocol has the run streamed for the thread protocol. The JS SDK looks for this name.
	Protocol bool `json:"__protocol_stream_run,omitempty"`
	// ContextKeys are in the config only as a copy of the context, and stay out of checkpoints.
	ContextKeys []string `json:"context_keys,omitempty"`
	// Actor is not shown to clients.
	Actor auth.Actor `json:"actor,omitzero"`
	// AssistantVersion is the one whose settings were frozen.
	AssistantVersion int `json:"assistant_version"`
}

// Configurable is the config's member of that name.
func (k Kwargs) Configurable() jsonx.Object { return jsonx.AsObject(k.Config["configurable"]) }

// Start is the checkpoint that the run was asked to start from.
func (k Kwargs) Start() Coordinates { return coordinatesIn(k.Config) }

// FromHead returns the config without the checkpoint that it starts from.
func (k Kwargs) FromHead() jsonx.Object {
	configurable := k.Configurable()
	for _, key := range coordinateKeys {
		delete(configurable, key)
	}
	return jsonx.Merge(k.Config, jsonx.Object{"configurable": configurable.JSON()})
}

// freeze merges the request with its assistant and thread, and sets the run's metadata and kwargs.
func (n *NewRun) freeze(run *Run, assistant Assistant, threadMetadata jsonx.Object, user, durability string) {
	var merged runConfig
	merged.lay(assistant.Config, assistant.Context)
	merged.lay(n.Config, n.Context)

	owner := ownerMetadata(assistant)
	run.Metadata = jsonx.Merge(assistant.Metadata, threadMetadata, n.Metadata, owner)
	ids := jsonx.Merge(owner, jsonx.Object{"run_id": jsonx.Encode(run.ID), "thread_id": jsonx.Encode(run.ThreadID)})
	if n.CronID != uuid.Nil {
		ids["cron_id"] = jsonx.Encode(n.CronID)
	}
	configurable := jsonx.Merge(jsonx.Object{"user_id": jsonx.Encode(user)}, merged.configurable, n.Start().Object(), ids)
	// The library reads these from metadata, to tell a retry and to rebuild a DeltaChannel.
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
	run.Kwargs = Kwargs{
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
