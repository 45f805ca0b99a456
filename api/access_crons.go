package api

import (
	"net/http"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// admitNewCron also raises the events of the cron's runs, since nobody is there to ask when they fire.
func admitNewCron(s *Server, r *http.Request) (auth.Caller, error) {
	raw, err := readBody(r)
	if err == nil {
		_, err = crons.ParseRequest(raw)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	body := jsonx.AsObject(raw)
	got, err := raiseForCron(r, auth.CronsCreate, body)
	if err != nil {
		return auth.Caller{}, err
	}
	body = jsonx.Merge(body, got.edits)
	request, err := crons.ParseRequest(body.JSON())
	if err != nil {
		return auth.Caller{}, err
	}
	run := resources.NewRun{RunRequest: request.RunRequest}
	run.ThreadID, _ = pathUUID(r, "thread_id")
	admitted, err := s.authorizeRun(r, &run, withOutput)
	setBody(r, jsonx.Merge(body, cronEdits(admitted.edits)).JSON())
	if user := got.edits.Text("user_id"); user != "" {
		admitted.caller.Identity = user
	}
	return admitted.caller, err
}

// admitCronPatch raises the events of the cron's runs again if the patch changes what they do.
func admitCronPatch(s *Server, r *http.Request) (auth.Caller, error) {
	body, err := bodyOf[jsonx.Object](r)
	if err == nil {
		_, err = (crons.Cron{}).ParsePatch(body.JSON())
	}
	if err != nil {
		return auth.Caller{}, err
	}
	got, err := raiseForCron(r, auth.CronsUpdate, body)
	if err != nil {
		return auth.Caller{}, err
	}
	caller := callerOf(r).With(auth.CronsUpdate, got.filter)
	id, _ := pathUUID(r, "cron_id")
	cron, err := s.options.Crons.Get(r.Context(), caller, id)
	if err != nil {
		return caller, err
	}
	stored := settingsIn(cron.Payload)
	keepOtherSettings(stored, body, got.edits)
	body = jsonx.Merge(body, got.edits)
	// A pin leaves the stored settings in both places. A patch of one would then disagree with the other.
	if named := settingsIn(body).Mirrored(); stored.IsDoubled() && len(named.Context) > 0 && caller.HasHandler(auth.ThreadsCreateRun) {
		if jsonx.IsNull(body["config"]) {
			named.Config = jsonx.Merge(stored.Mirrored().Config, named.Config)
		}
		body = jsonx.Merge(body, settingsObject(named))
	}
	setBody(r, body.JSON())
	next, changed, err := cron.RunAfter(body.JSON())
	if err != nil || !changed {
		return caller, err
	}
	run := resources.NewRun{RunRequest: next, ThreadID: cron.Thread()}
	admitted, err := s.authorizeRun(r, &run, withOutput)
	if caller = admitted.caller; err == nil {
		_, err = s.options.Assistants.Get(r.Context(), caller, run.AssistantID)
	}
	if err == nil && cron.ThreadID != nil {
		_, err = s.options.Threads.Get(r.Context(), caller, cron.Thread())
	}
	if caller.Actor.Admin {
		delete(admitted.edits, "metadata") // an admin's edit leaves the cron its owner's
	}
	setBody(r, jsonx.Merge(body, cronEdits(admitted.edits)).JSON())
	return caller.With(auth.CronsUpdate, got.filter), err
}

// cronEdits gives the edits to a run's request the names that a cron has for them.
func cronEdits(ofRun jsonx.Object) jsonx.Object {
	if fate := ofRun["on_completion"]; fate != nil {
		ofRun["on_run_completed"] = fate
		delete(ofRun, "on_completion")
	}
	return ofRun
}

// raiseForCron returns edits to the body. A handler may make them in the value itself or in its payload.
func raiseForCron(r *http.Request, event auth.Event, body jsonx.Object) (verdict, error) {
	settings, err := settingsFor(r, event, settingsIn(body))
	if err != nil {
		return verdict{}, err
	}
	metadata := jsonx.AsObject(body["metadata"])
	payload := jsonx.Merge(body, settingsObject(settings.Mirrored()), jsonx.Object{"metadata": metadata.JSON()})
	value := jsonx.Merge(event.ValueIn(body), jsonx.Object{"metadata": metadata.JSON(), "payload": payload.JSON()})
	if event == auth.CronsCreate {
		value["user_id"], value["cron_id"], value["thread_id"] = jsonx.Encode(callerOf(r).Identity), nil, nil
	}
	got, err := raise(r, event, value)
	if err != nil {
		return got, err
	}
	for _, member := range []string{"cron_id", "thread_id"} {
		if _, changed := got.edits[member]; changed {
			return got, auth.RefusedEdit(event, member)
		}
	}
	left := jsonx.Merge(value, got.edits)
	inPayload := jsonx.Changes(payload, jsonx.AsObject(left["payload"]))
	settings.pin(inPayload)
	if edited, changed := inPayload["metadata"]; changed {
		got.edits["metadata"] = jsonx.Patched(jsonx.AsObject(left["metadata"]), jsonx.Changes(metadata, jsonx.AsObject(edited))).JSON()
	}
	delete(got.edits, "payload")
	got.edits = jsonx.Merge(inPayload, got.edits)
	return got, nil
}
