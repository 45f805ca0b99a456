package access

import (
	"context"
	"encoding/json"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/crons"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// CreateCron raises crons.create. It also raises the events of the cron's runs, since nobody is there
// to ask when they fire. thread is uuid.Nil for a stateless cron.
func (a *Rules) CreateCron(ctx context.Context, caller auth.Caller, thread uuid.UUID, request *Body[crons.Request]) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	got, err := raiseForCron(ctx, caller, auth.CronsCreate, Target{Thread: thread}, request.members())
	if err == nil {
		err = request.edit(got.edits)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	run := resources.NewRun{RunRequest: request.Value.RunRequest, ThreadID: thread}
	admitted, err := a.CreateRun(ctx, caller, &run, WithOutput)
	if err != nil {
		return auth.Caller{}, err
	}
	if user := got.edits.Text("user_id"); user != "" {
		admitted.Caller.Identity = user
	}
	return admitted.Caller, request.edit(cronEdits(admitted.edits))
}

// CronPatch is an authorized change to a cron.
type CronPatch struct {
	Caller auth.Caller
	// Cron is as it was before the change.
	Cron  crons.Cron
	Patch crons.Request
}

// PatchCron raises crons.update, and the events of the cron's runs again if the patch changes what they do.
// It takes the patch as JSON, because a patch can be decoded only against its cron, which the caller does not see yet.
func (a *Rules) PatchCron(ctx context.Context, caller auth.Caller, id uuid.UUID, patch json.RawMessage) (result CronPatch, err error) {
	if caller.Restricted() {
		result, patch, err = a.authorizeCronPatch(ctx, caller, id, patch)
	} else {
		result.Caller = caller
		result.Cron, err = a.Crons.Get(ctx, caller, id)
	}
	if err != nil {
		return CronPatch{}, err
	}
	result.Patch, err = result.Cron.ParsePatch(patch)
	return result, err
}

// authorizeCronPatch returns the patch as the handlers left it.
func (a *Rules) authorizeCronPatch(ctx context.Context, caller auth.Caller, id uuid.UUID, sent json.RawMessage) (CronPatch, json.RawMessage, error) {
	// The patch is checked first, so that handlers get only what their types promise.
	if _, err := (crons.Cron{}).ParsePatch(sent); err != nil {
		return CronPatch{}, nil, err
	}
	patch := jsonx.AsObject(sent)
	got, err := raiseForCron(ctx, caller, auth.CronsUpdate, Target{Cron: id}, patch)
	if err != nil {
		return CronPatch{}, nil, err
	}
	editor := caller.With(auth.CronsUpdate, got.filter)
	cron, err := a.Crons.Get(ctx, editor, id)
	if err != nil {
		return CronPatch{}, nil, err
	}
	stored := settingsIn(cron.Payload)
	keepOtherSettings(stored, patch, got.edits)
	patch = jsonx.Merge(patch, got.edits)
	// A handler's edit leaves the stored settings in both config and context. A patch of one would then disagree with the other.
	if named := settingsIn(patch).Mirrored(); stored.IsDoubled() && len(named.Context) > 0 && caller.HasHandler(auth.ThreadsCreateRun) {
		if jsonx.IsNull(patch["config"]) {
			named.Config = jsonx.Merge(stored.Mirrored().Config, named.Config)
		}
		patch = jsonx.Merge(patch, settingsObject(named))
	}
	next, changed, err := cron.RunAfter(patch.JSON())
	if err != nil || !changed {
		return CronPatch{Caller: editor, Cron: cron}, edited(patch, nil), err
	}
	admitted, err := a.authorizeCronRuns(ctx, caller, cron, next)
	return CronPatch{Caller: admitted.Caller.With(auth.CronsUpdate, got.filter), Cron: cron}, edited(patch, cronEdits(admitted.edits)), err
}

// authorizeCronRuns requires that the caller could start the runs which a changed cron will start.
func (a *Rules) authorizeCronRuns(ctx context.Context, caller auth.Caller, cron crons.Cron, next resources.RunRequest) (Run, error) {
	run := resources.NewRun{RunRequest: next, ThreadID: cron.Thread()}
	admitted, err := a.CreateRun(ctx, caller, &run, WithOutput)
	if err == nil {
		_, err = a.Assistants.Get(ctx, admitted.Caller, run.AssistantID)
	}
	if err == nil && cron.ThreadID != nil {
		_, err = a.Threads.Get(ctx, admitted.Caller, cron.Thread())
	}
	if caller.Actor.Admin {
		delete(admitted.edits, "metadata") // The cron keeps its owner when an admin edits it.
	}
	return admitted, err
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
func raiseForCron(ctx context.Context, caller auth.Caller, event auth.Event, target Target, body jsonx.Object) (verdict, error) {
	settings, err := settingsFor(caller, event, settingsIn(body))
	if err != nil {
		return verdict{}, err
	}
	metadata := jsonx.AsObject(body["metadata"])
	payload := jsonx.Merge(body, settingsObject(settings.Mirrored()), jsonx.Object{"metadata": metadata.JSON()})
	value := jsonx.Merge(event.ValueIn(body), jsonx.Object{"metadata": metadata.JSON(), "payload": payload.JSON()})
	if event == auth.CronsCreate {
		value["user_id"], value["cron_id"], value["thread_id"] = jsonx.Encode(caller.Identity), nil, nil
	}
	got, err := raise(ctx, caller, event, target.ids(), value)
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
		got.edits["metadata"] = jsonx.ApplyChanges(jsonx.AsObject(left["metadata"]), jsonx.Changes(metadata, jsonx.AsObject(edited))).JSON()
	}
	delete(got.edits, "payload")
	got.edits = jsonx.Merge(inPayload, got.edits)
	return got, nil
}
