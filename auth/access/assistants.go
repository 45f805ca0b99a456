package access

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// assistantIDs takes an assistant's id or a graph's name, and returns the member that names the assistant to a handler.
func (a *Rules) assistantIDs(assistant string) (jsonx.Object, error) {
	id, err := a.Assistants.Resolve(assistant)
	return jsonx.Object{"assistant_id": jsonx.Encode(id)}, err
}

// ReadAssistant raises assistants.read. Here and below, assistant is an id or a graph's name.
func (a *Rules) ReadAssistant(ctx context.Context, caller auth.Caller, assistant string) (auth.Caller, error) {
	return a.requireForAssistant(ctx, caller, assistant, auth.AssistantsRead)
}

// DescribeAssistant fails unless the caller may be shown the schemas of an assistant that a search found.
// Anybody may run a default assistant, so only another must be readable.
func (a *Rules) DescribeAssistant(ctx context.Context, caller auth.Caller, id uuid.UUID) error {
	if !caller.Restricted() || a.Assistants.IsDefault(id.String()) {
		return nil
	}
	reader, err := a.ReadAssistant(ctx, caller, id.String())
	if err == nil {
		_, err = a.Assistants.Get(ctx, reader, id.String())
	}
	return err
}

// DeleteAssistant raises assistants.delete, and threads.delete if its threads are to go too.
func (a *Rules) DeleteAssistant(ctx context.Context, caller auth.Caller, assistant string, deleteThreads bool) (auth.Caller, error) {
	if deleteThreads {
		return a.requireForAssistant(ctx, caller, assistant, auth.AssistantsDelete, auth.ThreadsDelete)
	}
	return a.requireForAssistant(ctx, caller, assistant, auth.AssistantsDelete)
}

func (a *Rules) requireForAssistant(ctx context.Context, caller auth.Caller, assistant string, events ...auth.Event) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	ids, err := a.assistantIDs(assistant)
	if err != nil {
		return auth.Caller{}, err
	}
	return require(ctx, caller, ids, events...)
}

// ListAssistants raises assistants.search for a caller who is to get all pages of pageSize assistants.
// It returns the filter as the handler left it.
func ListAssistants(ctx context.Context, caller auth.Caller, pageSize int) (_ auth.Caller, filter resources.AssistantFilter, err error) {
	if !caller.Restricted() {
		return caller, filter, nil
	}
	got, err := raise(ctx, caller, auth.AssistantsSearch, nil, jsonx.Object{"limit": jsonx.Encode(pageSize), "offset": jsonx.Encode(0)})
	if err == nil {
		filter, err = withEdits(filter, got.edits)
	}
	if err != nil {
		return auth.Caller{}, filter, err
	}
	return caller.With(auth.AssistantsSearch, got.filter), filter, nil
}

// CreateAssistant raises assistants.create. It gives the assistant its id first, for the handler to see.
func CreateAssistant(ctx context.Context, caller auth.Caller, request *Body[resources.NewAssistant]) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	id := jsonx.Object{"assistant_id": jsonx.Encode(cmp.Or(request.Value.ID, new(uuid.New())))}
	got, err := raiseForAssistant(ctx, caller, auth.AssistantsCreate, nil, jsonx.Merge(request.members(), id))
	if err == nil {
		err = request.edit(jsonx.Merge(id, got.edits))
	}
	var readable auth.Filter
	if err == nil && request.Value.IfExists == "do_nothing" {
		// The answer may be an assistant that exists already, which a handler that only stamps metadata would hand out.
		readable, err = readFilter(ctx, caller, auth.AssistantsRead, request.members().Only([]string{"assistant_id"}))
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller.With(auth.AssistantsCreate, got.filter.And(readable)), nil
}

// PatchAssistant raises assistants.update.
func (a *Rules) PatchAssistant(ctx context.Context, caller auth.Caller, assistant string, patch *Body[resources.AssistantPatch]) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	ids, err := a.assistantIDs(assistant)
	if err != nil {
		return auth.Caller{}, err
	}
	sent := patch.members()
	got, err := raiseForAssistant(ctx, caller, auth.AssistantsUpdate, ids, sent)
	if err != nil {
		return auth.Caller{}, err
	}
	caller = caller.With(auth.AssistantsUpdate, got.filter)
	if got.edits["config"] != nil {
		current, err := a.Assistants.Get(ctx, caller, assistant)
		if err != nil {
			return auth.Caller{}, err
		}
		keepOtherSettings(resources.Settings{Config: current.Config, Context: current.Context}, sent, got.edits)
	}
	return caller, patch.edit(got.edits)
}

// raiseForAssistant raises an event about a body that may have settings.
func raiseForAssistant(ctx context.Context, caller auth.Caller, event auth.Event, ids, body jsonx.Object) (verdict, error) {
	sent, err := settingsFor(caller, event, settingsIn(body))
	if err == nil {
		err = caller.Actor.CheckUserID(sent.Config, sent.Context)
	}
	if err != nil {
		return verdict{}, err
	}
	value := event.ValueIn(body)
	if shown := sent.Mirrored(); len(shown.Context) > 0 {
		value = jsonx.Merge(value, settingsObject(shown))
	}
	got, err := raise(ctx, caller, event, ids, value)
	if err == nil {
		sent.pin(got.edits)
	}
	return got, err
}

// VersionChoice names a version of an assistant.
type VersionChoice struct {
	Version int `json:"version" validate:"required" minimum:"1" maximum:"2147483647"`
}

// SetLatestVersion raises assistants.update. A handler may choose another version.
func (a *Rules) SetLatestVersion(ctx context.Context, caller auth.Caller, assistant string, choice *VersionChoice) (auth.Caller, error) {
	if !caller.Restricted() {
		return caller, nil
	}
	ids, err := a.assistantIDs(assistant)
	if err != nil {
		return auth.Caller{}, err
	}
	got, err := raise(ctx, caller, auth.AssistantsUpdate, ids, jsonx.Object{"version": jsonx.Encode(choice.Version)})
	if err == nil && !jsonx.IsNull(got.edits["version"]) {
		err = editParameters(choice, got.edits)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	return caller.With(auth.AssistantsUpdate, got.filter), nil
}
