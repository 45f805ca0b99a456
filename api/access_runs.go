package api

import (
	"bytes"
	"maps"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// runDelivery says what the caller gets of a new run.
type runDelivery int

const (
	// inBackground gives only the run's row, which a caller who may not read the thread can do without.
	inBackground runDelivery = iota
	withOutput
)

// runAccess is what the caller's policy made of a new run.
type runAccess struct {
	caller auth.Caller
	// edits are the changes to the run's request, by the names of its body.
	edits jsonx.Object
	// writeOnly says that the caller may start a run on the thread, but not read it.
	writeOnly bool
	// ownThread says that the run makes a thread which no filter will admit. It has only what the caller put there.
	ownThread bool
}

// admitRun is authorizeRun for a request that makes one run, after which callerOf has the filters.
func admitRun(r *http.Request, request *resources.NewRun, delivery runDelivery) error {
	v := visitOf(r)
	admitted, err := v.server.authorizeRun(r, request, delivery)
	if err == nil {
		v.caller, v.run = admitted.caller, admitted
	}
	return err
}

// authorizeRun raises the events of a new run, which may rewrite the request.
func (s *Server) authorizeRun(r *http.Request, request *resources.NewRun, delivery runDelivery) (admitted runAccess, err error) {
	if !callerOf(r).Restricted() {
		return runAccess{caller: callerOf(r)}, nil
	}
	if admitted, err = s.raiseCreateRun(r, request); err != nil {
		return admitted, err
	}
	runnable, err := s.runnableAssistants(r, request.AssistantID)
	if err != nil {
		return admitted, err
	}
	admitted.caller = admitted.caller.With(auth.AssistantsRead, runnable)
	if request.ThreadID == uuid.Nil {
		err = s.admitStateless(r, request, &admitted)
	} else {
		err = s.admitThreadOfRun(r, request, delivery, &admitted)
	}
	request.Caller = &admitted.caller
	return admitted, err
}

// kwargNames gives the body's name for each member of a handler's kwargs.
var kwargNames = map[string]string{
	"input": "input", "command": "command", "config": "config", "context": "context", "stream_mode": "stream_mode", "webhook": "webhook",
	"durability": "durability", "interrupt_before": "interrupt_before", "interrupt_after": "interrupt_after",
	"subgraphs": "stream_subgraphs", "resumable": "stream_resumable", "feedback_keys": "feedback_keys", "checkpoint_during": "checkpoint_during",
}

func (s *Server) raiseCreateRun(r *http.Request, request *resources.NewRun) (runAccess, error) {
	assistant, err := s.options.Assistants.Resolve(request.AssistantID)
	if err == nil {
		err = callerOf(r).Actor.CheckUserID(request.Config, request.Context)
	}
	if err != nil {
		return runAccess{}, err
	}
	request.ID = uuid.Must(uuid.NewV7())
	settings, err := settingsFor(r, auth.ThreadsCreateRun, resources.Settings{Config: request.Config, Context: request.Context})
	if err != nil {
		return runAccess{}, err
	}
	kwargs := jsonx.Merge(settingsObject(settings.Mirrored()), jsonx.Object{
		"input": request.Input, "command": jsonx.Encode(request.Command),
		"stream_mode": jsonx.Encode(request.StreamMode), "webhook": jsonx.Encode(request.Webhook), "durability": jsonx.Encode(request.Durability),
		"interrupt_before": jsonx.Encode(request.InterruptBefore), "interrupt_after": jsonx.Encode(request.InterruptAfter),
		"subgraphs": jsonx.Encode(request.StreamSubgraphs), "resumable": jsonx.Encode(request.StreamResumable),
		"temporary":     jsonx.Encode(request.ThreadID == uuid.Nil && request.OnCompletion == "delete"),
		"feedback_keys": jsonx.Encode(request.FeedbackKeys), "checkpoint_during": jsonx.Encode(request.CheckpointDuring),
	}).JSON()
	got, err := authorize(r, auth.ThreadsCreateRun, jsonx.Object{
		"assistant_id": jsonx.Encode(assistant), "thread_id": idOrNull(request.ThreadID), "run_id": jsonx.Encode(request.ID),
		"status": jsonx.Encode("pending"), "metadata": request.Metadata.JSON(), "multitask_strategy": jsonx.Encode(request.MultitaskStrategy),
		"prevent_insert_if_inflight": jsonx.Encode(request.MultitaskStrategy == "reject"),
		"if_not_exists":              jsonx.Encode(request.IfNotExists), "after_seconds": jsonx.Encode(request.AfterSeconds), "kwargs": kwargs,
	}, "thread_id", "run_id", "status")
	if err != nil {
		return runAccess{}, err
	}
	admitted := runAccess{caller: callerOf(r).With(auth.ThreadsCreateRun, got.filter), edits: runEdits(kwargs, got.edits)}
	admitted.caller.Actor.Headers = maps.Clone(admitted.caller.Actor.Headers)
	for _, key := range settings.pin(admitted.edits) {
		delete(admitted.caller.Actor.Headers, key) // a forwarded header would take the setting's place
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
func (s *Server) runnableAssistants(r *http.Request, id string) (auth.Filter, error) {
	if s.options.Assistants.IsDefault(id) {
		return auth.DefaultAssistants, nil
	}
	assistant, err := s.options.Assistants.Resolve(id)
	if err != nil {
		return nil, err
	}
	got, err := authorize(r, auth.AssistantsRead, jsonx.Object{"assistant_id": jsonx.Encode(assistant)}, "assistant_id")
	return got.filter, err
}

// admitStateless needs no filter for the run's thread, unless that is kept and so can change hands.
func (s *Server) admitStateless(r *http.Request, request *resources.NewRun, admitted *runAccess) error {
	admitted.caller, admitted.ownThread = admitted.caller.With(auth.ThreadsRead, nil), true
	if request.OnCompletion == "delete" {
		return nil
	}
	kept, err := s.options.Runs.ThreadOfKey(r.Context(), request.Once)
	if err != nil {
		return err
	}
	readable, err := readFilter(r, auth.ThreadsRead, jsonx.Object{"thread_id": idOrNull(kept)})
	if kept != uuid.Nil || readable.Admits(request.Metadata) {
		admitted.watch(readable)
	}
	return err
}

// admitThreadOfRun raises threads.read, since a run's output shows the thread, and threads.create if the run is to make it.
func (s *Server) admitThreadOfRun(r *http.Request, request *resources.NewRun, delivery runDelivery, admitted *runAccess) error {
	makesThread, err := s.raiseCreateThread(r, request)
	if err != nil {
		return err
	}
	readable, err := readableThreads(r, request.ThreadID)
	if err != nil {
		return err
	}
	caller := &admitted.caller
	// Only a filter of its own says that create_run means to let in somebody who may not read.
	ownFilter := caller.Threads() != nil && readable != nil && !bytes.Equal(jsonx.Encode(caller.Threads()), jsonx.Encode(readable))
	if ownFilter && !makesThread && delivery == inBackground && request.Webhook == nil {
		visible, err := s.isVisible(r, readable, request.ThreadID)
		if admitted.writeOnly = !visible; !visible {
			return err
		}
	}
	if ownFilter || caller.Threads() == nil {
		*caller = caller.With(auth.ThreadsRead, caller.Threads().And(readable))
	}
	if admitted.ownThread = makesThread && !caller.Threads().Admits(request.Metadata); !admitted.ownThread {
		admitted.watch(caller.Threads())
	}
	return nil
}

// watch has the run's stream and webhook depend on the thread's staying readable.
func (a *runAccess) watch(readable auth.Filter) {
	a.caller = a.caller.With(auth.ThreadsRead, readable)
	a.ownThread, a.caller.Actor.Threads = false, readable
	if readable == nil && a.caller.HasHandler(auth.ThreadsRead) {
		a.caller.Actor.Threads = auth.Filter{{}} // it admits all, but says that the handler is to be asked again
	}
}

// raiseCreateThread raises threads.create if the run is to make its thread, and reports that.
func (s *Server) raiseCreateThread(r *http.Request, request *resources.NewRun) (bool, error) {
	if request.IfNotExists != "create" {
		return false, nil
	}
	if exists, err := s.isVisible(r, nil, request.ThreadID); exists || err != nil {
		request.IfNotExists = "reject" // or a deletion just now would let it be made unasked
		return false, err
	}
	thread := resources.NewThread{ID: &request.ThreadID, Metadata: request.Metadata}
	_, err := callerForNewThread(r, &thread, "thread_id")
	request.Metadata, request.ThreadTTL = thread.Metadata, thread.TTL
	return true, err
}

// shown is a new run as its caller may see it. A run's metadata and config have its thread's metadata in them.
func (a runAccess) shown(run resources.Run, request resources.NewRun) resources.Run {
	if a.writeOnly {
		run.Metadata, run.Error = request.Metadata, nil
		run.Kwargs.Input, run.Kwargs.Config, run.Kwargs.Context, run.Kwargs.Webhook = request.Input, request.Config, request.Context, nil
		run.Kwargs.Actor = a.caller.Actor
	}
	return run
}
