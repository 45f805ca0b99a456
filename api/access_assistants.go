package api

import (
	"cmp"
	"net/http"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// raiseForAssistant raises an event about a body that may have settings.
func raiseForAssistant(r *http.Request, event auth.Event, body jsonx.Object) (auth.Caller, jsonx.Object, error) {
	sent, err := settingsFor(r, event, settingsIn(body))
	if err == nil {
		err = callerOf(r).Actor.CheckUserID(sent.Config, sent.Context)
	}
	if err != nil {
		return auth.Caller{}, nil, err
	}
	value := event.ValueIn(body)
	if shown := sent.Mirrored(); len(shown.Context) > 0 {
		value = jsonx.Merge(value, settingsObject(shown))
	}
	caller, edits, err := callerForValue(r, event, value)
	if err == nil {
		sent.pin(edits)
	}
	return caller, edits, err
}

// admitNewAssistant gives it its id first, for the handlers to see.
func admitNewAssistant(_ *Server, r *http.Request) (auth.Caller, error) {
	var request resources.NewAssistant
	raw, err := peekBody(r, &request)
	if err != nil {
		return auth.Caller{}, err
	}
	body := jsonx.Merge(jsonx.AsObject(raw), jsonx.Object{"assistant_id": jsonx.Encode(cmp.Or(request.ID, new(uuid.New())))})
	caller, edits, err := raiseForAssistant(r, auth.AssistantsCreate, body)
	if err != nil {
		return auth.Caller{}, err
	}
	body = jsonx.Merge(body, edits)
	setBody(r, body.JSON())
	if body.Text("if_exists") != "do_nothing" {
		return caller, nil
	}
	// The answer may be an assistant that exists already, which a handler that only stamps metadata would hand out.
	readable, err := readFilter(r, auth.AssistantsRead, body.Only([]string{"assistant_id"}))
	return caller.With(auth.AssistantsRead, caller.Assistants().And(readable)), err
}

func admitAssistantPatch(s *Server, r *http.Request) (auth.Caller, error) {
	raw, err := peekBody(r, new(resources.AssistantPatch))
	if err != nil {
		return auth.Caller{}, err
	}
	body := jsonx.AsObject(raw)
	caller, edits, err := raiseForAssistant(r, auth.AssistantsUpdate, body)
	if err != nil {
		return auth.Caller{}, err
	}
	if edits["config"] != nil {
		current, err := s.options.Assistants.Get(r.Context(), caller, pathText(r, "assistant_id"))
		if err != nil {
			return auth.Caller{}, err
		}
		keepOtherSettings(resources.Settings{Config: current.Config, Context: current.Context}, body, edits)
	}
	setBody(r, jsonx.Merge(body, edits).JSON())
	return caller, nil
}

func admitAssistantDeletion(_ *Server, r *http.Request) (auth.Caller, error) {
	query, err := queryOf[struct {
		DeleteThreads bool `json:"delete_threads"`
	}](r)
	if err != nil {
		return auth.Caller{}, err
	}
	if query.DeleteThreads {
		return callerFor(r, auth.AssistantsDelete, auth.ThreadsDelete)
	}
	return callerFor(r, auth.AssistantsDelete)
}

func admitLatestVersion(_ *Server, r *http.Request) (auth.Caller, error) {
	choice, err := queryOf[versionChoice](r)
	if !r.URL.Query().Has("version") {
		_, err = peekBody(r, &choice)
	}
	if err != nil {
		return auth.Caller{}, err
	}
	caller, edits, err := callerForValue(r, auth.AssistantsUpdate, jsonx.Object{"version": jsonx.Encode(choice.Version)})
	editQuery(r, edits, "version")
	return caller, err
}
