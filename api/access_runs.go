package api

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// admitRun is callerForRun for a request that makes one run, after which callerOf has the filters.
func admitRun(r *http.Request, request *resources.NewRun) (err error) {
	v := visitOf(r)
	v.caller, err = v.server.callerForRun(r, request)
	return err
}

// callerForRun raises the events of a new run, which may rewrite the request.
func (s *Server) callerForRun(r *http.Request, request *resources.NewRun) (auth.Caller, error) {
	ctx, caller := r.Context(), callerOf(r)
	if !caller.Restricted() {
		return caller, nil
	}
	assistant, err := s.options.Assistants.Resolve(request.AssistantID)
	if err != nil {
		return auth.Nobody, err
	}
	request.ID = uuid.Must(uuid.NewV7())
	value := runValue(*request, assistant)
	if caller.Threads, err = caller.Authorize(ctx, auth.ThreadsCreateRun, value); err != nil {
		return auth.Nobody, err
	}
	request.Metadata = jsonx.AsObject(value["metadata"])
	if caller.Assistants = auth.DefaultAssistants; !s.options.Assistants.IsDefault(request.AssistantID) {
		caller.Assistants, err = caller.Authorize(ctx, auth.AssistantsRead, jsonx.Object{"assistant_id": jsonx.Encode(assistant)})
	}
	switch {
	case err != nil:
	case request.ThreadID == uuid.Nil:
		caller.Threads = nil // its thread is new, and the only one that this caller is used for
	case request.IfNotExists == "create":
		err = s.admitThreadOfRun(r, request)
	}
	if err != nil {
		return auth.Nobody, err
	}
	request.Caller = &caller
	return caller, nil
}

// admitThreadOfRun raises threads.create if the run is to make its thread.
func (s *Server) admitThreadOfRun(r *http.Request, request *resources.NewRun) error {
	_, err := s.options.Threads.Get(r.Context(), auth.Caller{}, request.ThreadID)
	if !fault.Is(err, fault.NotFound) {
		request.IfNotExists = "reject" // or a deletion just now would let it be made unasked
		return err
	}
	thread := resources.NewThread{ID: &request.ThreadID, Metadata: request.Metadata, IfExists: "do_nothing"}
	_, err = callerForNewThread(r, &thread)
	request.Metadata = thread.Metadata
	return err
}

func runValue(request resources.NewRun, assistant uuid.UUID) jsonx.Object {
	config := jsonx.Merge(request.Config, jsonx.Object{"configurable": jsonx.AsObject(request.Config["configurable"]).JSON()})
	return jsonx.Object{
		"assistant_id": jsonx.Encode(assistant), "thread_id": idOrNull(request.ThreadID), "run_id": jsonx.Encode(request.ID),
		"status": jsonx.Encode("pending"), "metadata": request.Metadata.JSON(), "multitask_strategy": jsonx.Encode(request.MultitaskStrategy),
		"prevent_insert_if_inflight": jsonx.Encode(request.MultitaskStrategy == "reject"),
		"if_not_exists":              jsonx.Encode(request.IfNotExists), "after_seconds": jsonx.Encode(request.AfterSeconds),
		"kwargs": jsonx.Object{
			"input": request.Input, "command": jsonx.Encode(request.Command), "config": config.JSON(), "context": request.Context.JSON(),
			"stream_mode": jsonx.Encode(request.StreamMode), "webhook": jsonx.Encode(request.Webhook), "durability": jsonx.Encode(request.Durability),
			"interrupt_before": jsonx.Encode(request.InterruptBefore), "interrupt_after": jsonx.Encode(request.InterruptAfter),
			"subgraphs": jsonx.Encode(request.StreamSubgraphs), "resumable": jsonx.Encode(request.StreamResumable),
			"temporary": jsonx.Encode(request.ThreadID == uuid.Nil && request.OnCompletion == "delete"),
		}.JSON(),
	}
}

// admitNewCron also raises the events of the cron's runs, since nobody is there to ask when they fire.
func admitNewCron(s *Server, r *http.Request) (auth.Caller, error) {
	raw, err := readBody(r)
	if err != nil {
		return auth.Nobody, err
	}
	request, err := crons.ParseRequest(raw)
	if err != nil {
		return auth.Nobody, err
	}
	body := jsonx.AsObject(raw)
	if _, request.Metadata, err = raiseForCron(r, auth.CronsCreate, body); err != nil {
		return auth.Nobody, err
	}
	run := resources.NewRun{RunRequest: request.RunRequest}
	var readable auth.Filter
	if run.ThreadID, _ = pathUUID(r, "thread_id"); run.ThreadID != uuid.Nil {
		if readable, err = raise(r, auth.ThreadsRead, jsonx.Object{}); err != nil {
			return auth.Nobody, err
		}
	}
	caller, err := s.callerForRun(r, &run)
	caller.Threads = caller.Threads.And(readable)
	body["metadata"] = run.Metadata.JSON()
	setBody(r, body.JSON())
	return caller, err
}

// admitCronPatch raises the events of the cron's runs again if the patch changes what they do.
func admitCronPatch(s *Server, r *http.Request) (auth.Caller, error) {
	body, err := bodyOf[jsonx.Object](r)
	if err != nil {
		return auth.Nobody, err
	}
	if _, err := (crons.Cron{}).ParsePatch(body.JSON()); err != nil {
		return auth.Nobody, err
	}
	filter, metadata, err := raiseForCron(r, auth.CronsUpdate, body)
	if err != nil {
		return auth.Nobody, err
	}
	body["metadata"] = metadata.JSON()
	setBody(r, body.JSON())
	caller := callerOf(r).With(auth.CronsUpdate, filter)
	id, _ := pathUUID(r, "cron_id")
	cron, err := s.options.Crons.Get(r.Context(), caller, id)
	if err != nil {
		return caller, err
	}
	next, changed, err := cron.RunAfter(body.JSON())
	if err != nil || !changed {
		return caller, err
	}
	if caller, err = s.callerForRun(r, &resources.NewRun{RunRequest: next, ThreadID: cron.Thread()}); err == nil {
		_, err = s.options.Assistants.Get(r.Context(), caller, next.AssistantID)
	}
	if err == nil && cron.ThreadID != nil {
		_, err = s.options.Threads.Get(r.Context(), caller, cron.Thread())
	}
	return caller.With(auth.CronsUpdate, filter), err
}

// raiseForCron returns the cron's metadata too, which a handler may change in the value or in its payload.
func raiseForCron(r *http.Request, event auth.Event, body jsonx.Object) (auth.Filter, jsonx.Object, error) {
	sent, value := jsonx.AsObject(body["metadata"]), event.ValueIn(body)
	value["metadata"], value["payload"] = sent.JSON(), jsonx.Merge(body, jsonx.Object{"metadata": sent.JSON()}).JSON()
	if event == auth.CronsCreate {
		value["user_id"], value["cron_id"], value["thread_id"] = jsonx.Encode(callerOf(r).Identity), nil, nil
	}
	filter, err := raise(r, event, value)
	inPayload := jsonx.AsObject(jsonx.AsObject(value["payload"])["metadata"])
	maps.DeleteFunc(inPayload, func(key string, now json.RawMessage) bool {
		return bytes.Equal(now, sent[key]) || sent[key] != nil && jsonx.Contains(now, sent[key]) && jsonx.Contains(sent[key], now)
	})
	return filter, jsonx.Merge(jsonx.AsObject(value["metadata"]), inPayload), err
}
