package access

import (
	"bytes"
	"context"
	"errors"
	"maps"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/execution"
	"github.com/cairn-server/cairn/execution/queue"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Delivery says what the caller gets of a new run.
type Delivery int

const (
	// InBackground gives only the run's row, so the caller need not be able to read the thread.
	InBackground Delivery = iota
	// WithOutput gives the run's events or its result.
	WithOutput
)

// Run is a caller's access to a run that they create or join.
type Run struct {
	Caller auth.Caller

	// edits are the changes to the run's request, by the names of its body.
	edits jsonx.Object
	// writeOnly says that the caller may start a run on the thread, but not read it.
	writeOnly bool
	// ownThread says that the run makes a thread which no filter will admit. It has only what the caller put there.
	ownThread bool
}

// CreateRun raises threads.create_run, and the events for the run's assistant and its thread.
func (a *Rules) CreateRun(ctx context.Context, caller auth.Caller, request *resources.NewRun, delivery Delivery) (Run, error) {
	if !caller.Restricted() {
		return Run{Caller: caller}, nil
	}
	admitted, err := a.raiseCreateRun(ctx, caller, request)
	if err != nil {
		return Run{}, err
	}
	runnable, err := a.runnableAssistants(ctx, caller, request.AssistantID)
	if err != nil {
		return Run{}, err
	}
	admitted.Caller = admitted.Caller.With(auth.AssistantsRead, runnable)
	if request.ThreadID == uuid.Nil {
		err = a.admitStateless(ctx, caller, request, &admitted)
	} else {
		err = a.admitThreadOfRun(ctx, caller, request, delivery, &admitted)
	}
	if err != nil {
		return Run{}, err
	}
	request.Caller = &admitted.Caller
	return admitted, nil
}

// kwargNames gives the body's name for each member of a handler's kwargs.
var kwargNames = map[string]string{
	"input": "input", "command": "command", "config": "config", "context": "context", "stream_mode": "stream_mode", "webhook": "webhook",
	"durability": "durability", "interrupt_before": "interrupt_before", "interrupt_after": "interrupt_after",
	"subgraphs": "stream_subgraphs", "resumable": "stream_resumable", "feedback_keys": "feedback_keys", "checkpoint_during": "checkpoint_during",
}

func (a *Rules) raiseCreateRun(ctx context.Context, caller auth.Caller, request *resources.NewRun) (Run, error) {
	assistant, err := a.Assistants.Resolve(request.AssistantID)
	if err == nil {
		err = caller.Actor.CheckUserID(request.Config, request.Context)
	}
	if err != nil {
		return Run{}, err
	}
	request.ID = uuid.Must(uuid.NewV7())
	settings, err := settingsFor(caller, auth.ThreadsCreateRun, resources.Settings{Config: request.Config, Context: request.Context})
	if err != nil {
		return Run{}, err
	}
	kwargs := jsonx.Merge(settingsObject(settings.Mirrored()), jsonx.Object{
		"input": request.Input, "command": jsonx.Encode(request.Command),
		"stream_mode": jsonx.Encode(request.StreamMode), "webhook": jsonx.Encode(request.Webhook), "durability": jsonx.Encode(request.Durability),
		"interrupt_before": jsonx.Encode(request.InterruptBefore), "interrupt_after": jsonx.Encode(request.InterruptAfter),
		"subgraphs": jsonx.Encode(request.StreamSubgraphs), "resumable": jsonx.Encode(request.StreamResumable),
		"temporary":     jsonx.Encode(request.ThreadID == uuid.Nil && request.OnCompletion == "delete"),
		"feedback_keys": jsonx.Encode(request.FeedbackKeys), "checkpoint_during": jsonx.Encode(request.CheckpointDuring),
	}).JSON()
	got, err := authorize(ctx, caller, auth.ThreadsCreateRun, jsonx.Object{
		"assistant_id": jsonx.Encode(assistant), "thread_id": idOrNull(request.ThreadID), "run_id": jsonx.Encode(request.ID),
		"status": jsonx.Encode("pending"), "metadata": request.Metadata.JSON(), "multitask_strategy": jsonx.Encode(request.MultitaskStrategy),
		"prevent_insert_if_inflight": jsonx.Encode(request.MultitaskStrategy == "reject"),
		"if_not_exists":              jsonx.Encode(request.IfNotExists), "after_seconds": jsonx.Encode(request.AfterSeconds), "kwargs": kwargs,
	}, "thread_id", "run_id", "status")
	if err != nil {
		return Run{}, err
	}
	admitted := Run{Caller: caller.With(auth.ThreadsCreateRun, got.filter), edits: runEdits(kwargs, got.edits)}
	admitted.Caller.Actor.Headers = maps.Clone(admitted.Caller.Actor.Headers)
	for _, key := range settings.pin(admitted.edits) {
		delete(admitted.Caller.Actor.Headers, key) // A forwarded header would override the handler's setting.
	}
	request.RunRequest, err = withEdits(request.RunRequest, admitted.edits)
	return admitted, err
}

// runEdits turns the edits to a create_run value into edits to a run's request.
func runEdits(kwargs []byte, ofValue jsonx.Object) jsonx.Object {
	edits := ofValue.Only([]string{"assistant_id", "metadata", "multitask_strategy", "if_not_exists", "after_seconds"})
	if prevent := ofValue["prevent_insert_if_inflight"]; prevent != nil && edits["multitask_strategy"] == nil {
		edits["multitask_strategy"] = choose(prevent, "reject", "enqueue")
	}
	edited, changed := ofValue["kwargs"]
	if !changed {
		return edits
	}
	for name, value := range jsonx.Changes(jsonx.Members(kwargs), jsonx.Members(edited)) {
		if name == "temporary" {
			edits["on_completion"] = choose(value, "delete", "keep")
		} else if member, known := kwargNames[name]; known {
			edits[member] = value
		}
	}
	return edits
}

func choose(condition []byte, ifTrue, otherwise string) []byte {
	if string(condition) == "true" {
		return jsonx.Encode(ifTrue)
	}
	return jsonx.Encode(otherwise)
}

// runnableAssistants lets anybody run a default assistant. Another must be readable.
func (a *Rules) runnableAssistants(ctx context.Context, caller auth.Caller, id string) (auth.Filter, error) {
	if a.Assistants.IsDefault(id) {
		return auth.DefaultAssistants, nil
	}
	assistant, err := a.Assistants.Resolve(id)
	if err != nil {
		return nil, err
	}
	got, err := authorize(ctx, caller, auth.AssistantsRead, jsonx.Object{"assistant_id": jsonx.Encode(assistant)}, "assistant_id")
	return got.filter, err
}

// admitStateless needs no filter for the run's thread, unless that is kept and so can get another owner.
func (a *Rules) admitStateless(ctx context.Context, caller auth.Caller, request *resources.NewRun, admitted *Run) error {
	admitted.Caller, admitted.ownThread = admitted.Caller.With(auth.ThreadsRead, nil), true
	if request.OnCompletion == "delete" {
		return nil
	}
	kept, err := a.Runs.ThreadOfKey(ctx, request.Once)
	if err != nil {
		return err
	}
	readable, err := readFilter(ctx, caller, auth.ThreadsRead, jsonx.Object{"thread_id": idOrNull(kept)})
	if kept != uuid.Nil || readable.Admits(request.Metadata) {
		admitted.watch(readable)
	}
	return err
}

// admitThreadOfRun raises threads.read, since a run's output shows the thread, and threads.create if the run is to make it.
func (a *Rules) admitThreadOfRun(ctx context.Context, caller auth.Caller, request *resources.NewRun, delivery Delivery, admitted *Run) error {
	makesThread, err := a.raiseCreateThread(ctx, caller, request)
	if err != nil {
		return err
	}
	readable, err := readableThreads(ctx, caller, request.ThreadID)
	if err != nil {
		return err
	}
	filter := admitted.Caller.Threads()
	// A caller who may not read the thread can start a run only if create_run gave a filter that differs from the read's.
	ownFilter := filter != nil && readable != nil && !bytes.Equal(jsonx.Encode(filter), jsonx.Encode(readable))
	if ownFilter && !makesThread && delivery == InBackground && request.Webhook == nil {
		visible, err := a.isVisible(ctx, readable, request.ThreadID)
		if !visible {
			admitted.writeOnly = true
			return err
		}
	}
	if ownFilter || filter == nil {
		filter = filter.And(readable)
	}
	if makesThread && !filter.Admits(request.Metadata) {
		admitted.Caller, admitted.ownThread = admitted.Caller.With(auth.ThreadsRead, filter), true
	} else {
		admitted.watch(filter)
	}
	return nil
}

// watch makes the run's stream and webhook last only while the caller can read the thread.
func (r *Run) watch(readable auth.Filter) {
	r.Caller = r.Caller.With(auth.ThreadsRead, readable)
	r.ownThread, r.Caller.Actor.Threads = false, readable
	if readable == nil && r.Caller.HasHandler(auth.ThreadsRead) {
		r.Caller.Actor.Threads = auth.Filter{{}} // Unlike nil, this filter has the handler asked again later.
	}
}

// raiseCreateThread raises threads.create if the run is to make its thread, and reports that.
func (a *Rules) raiseCreateThread(ctx context.Context, caller auth.Caller, request *resources.NewRun) (bool, error) {
	if request.IfNotExists != "create" {
		return false, nil
	}
	if exists, err := a.isVisible(ctx, nil, request.ThreadID); exists || err != nil {
		request.IfNotExists = "reject" // Otherwise a concurrent deletion would let the run make it without the event.
		return false, err
	}
	thread := resources.NewThread{ID: &request.ThreadID, Metadata: request.Metadata}
	_, err := a.createThread(ctx, caller, &thread, "thread_id")
	request.Metadata, request.ThreadTTL = thread.Metadata, thread.TTL
	return true, err
}

// Shown is a new run as its caller may see it. A run's metadata and config have its thread's metadata in them.
func (r Run) Shown(run execution.Run, request resources.NewRun) execution.Run {
	if r.writeOnly {
		run.Metadata, run.Error = request.Metadata, nil
		run.Kwargs.Input, run.Kwargs.Config, run.Kwargs.Context, run.Kwargs.Webhook = request.Input, request.Config, request.Context, nil
		run.Kwargs.Actor = r.Caller.Actor
	}
	return run
}

// JoinRun raises threads.read, and threads.update if the run is to be cancelled when the client leaves.
// If the target has no thread, JoinRun fills in the run's, for a handler that decides by a thread's id.
func (a *Rules) JoinRun(ctx context.Context, caller auth.Caller, target *Target, cancelOnDisconnect bool) (Run, error) {
	if caller.Restricted() && target.Thread == uuid.Nil {
		run, _, err := a.Runs.Get(ctx, auth.System, uuid.Nil, target.Run)
		switch {
		case fault.Is(err, fault.NotFound): // It may be a stateless run that has ended.
		case err != nil:
			return Run{}, err
		case !run.Kwargs.Temporary:
			target.Thread = run.ThreadID
		}
	}
	raised := []auth.Event{auth.ThreadsRead}
	if cancelOnDisconnect {
		raised = append(raised, auth.ThreadsUpdate)
	}
	caller, err := Require(ctx, caller, *target, raised...)
	return Run{Caller: caller}, err
}

// CancelOptions say how runs are cancelled.
type CancelOptions struct {
	Wait   bool   `json:"wait"`
	Action string `json:"action" default:"interrupt" enums:"interrupt,rollback"`
	Reason string `json:"reason" enums:"taken"`
}

// Check implements decode.Checker.
func (o *CancelOptions) Check() error {
	if o.Reason != "" && o.Action != queue.CancelInterrupt {
		return errors.New("reason: it goes only with the action interrupt")
	}
	return nil
}

// CancelRun raises threads.update for one run. A handler may change the action.
func CancelRun(ctx context.Context, caller auth.Caller, target Target, options *CancelOptions) (auth.Caller, error) {
	return cancel(ctx, caller, target, uuid.Nil, options)
}

// CancelRuns is CancelRun for some runs of a thread, or with uuid.Nil for the runs of all threads.
func CancelRuns(ctx context.Context, caller auth.Caller, thread uuid.UUID, options *CancelOptions) (auth.Caller, error) {
	return cancel(ctx, caller, Target{}, thread, options)
}

func cancel(ctx context.Context, caller auth.Caller, target Target, thread uuid.UUID, options *CancelOptions) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	got, err := raise(ctx, caller, auth.ThreadsUpdate, target.ids(), jsonx.Object{"action": jsonx.Encode(options.Action), "thread_id": idOrNull(thread)})
	if err == nil {
		err = editParameters(options, got.edits.Only([]string{"action"}))
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller.With(auth.ThreadsUpdate, got.filter), nil
}
