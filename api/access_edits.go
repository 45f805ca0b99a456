package api

import (
	"maps"
	"net/http"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// verdict is what the caller's policy made of an event.
type verdict struct {
	filter auth.Filter
	// edits has the members of the event's value that the policy changed.
	edits jsonx.Object
}

// authorize raises an event. A handler that changes one of the fixed members fails the request.
func authorize(r *http.Request, event auth.Event, value jsonx.Object, fixed ...string) (verdict, error) {
	edited := maps.Clone(value)
	filter, err := callerOf(r).Authorize(r.Context(), event, edited)
	if err != nil {
		return verdict{}, err
	}
	edits := jsonx.Changes(value, edited)
	for _, member := range fixed {
		if _, changed := edits[member]; changed {
			return verdict{}, auth.RefusedEdit(event, member)
		}
	}
	return verdict{filter, edits}, nil
}

// withEdits returns a decoded request with some members replaced, and checks it again.
func withEdits[T any](request T, edits jsonx.Object) (edited T, err error) {
	if len(edits) == 0 {
		return request, nil
	}
	members := jsonx.Members(jsonx.Encode(request))
	// An option that was left out is encoded as "", which is none of its choices.
	for _, name := range []string{"durability", "if_exists"} {
		if string(members[name]) == `""` {
			delete(members, name)
		}
	}
	return edited, decode.JSON(jsonx.Merge(members, edits).JSON(), &edited)
}

// editQuery puts the named edits into the request's query.
func editQuery(r *http.Request, edits jsonx.Object, names ...string) {
	query := r.URL.Query()
	for name, value := range edits.Only(names) {
		if query.Del(name); !jsonx.IsNull(value) {
			query.Set(name, gjson.ParseBytes(value).String())
		}
		r.URL.RawQuery = query.Encode()
	}
}

func settingsIn(body jsonx.Object) resources.Settings {
	return resources.Settings{Config: jsonx.AsObject(body["config"]), Context: jsonx.AsObject(body["context"])}
}

func settingsObject(settings resources.Settings) jsonx.Object {
	object := jsonx.Object{"config": settings.Config.JSON(), "context": nil}
	if settings.Context != nil {
		object["context"] = settings.Context.JSON()
	}
	return object
}

// judgedSettings are a request's settings on their way through an event's handler.
type judgedSettings struct {
	resources.Settings
	// unite says that the request is to go on with what the handler saw, even if that changes nothing.
	unite bool
}

func settingsFor(r *http.Request, event auth.Event, sent resources.Settings) (judgedSettings, error) {
	if !callerOf(r).HasHandler(event) {
		return judgedSettings{Settings: sent}, nil
	}
	return judgedSettings{sent, sent.HasBoth()}, sent.CheckAgreement(callerOf(r).Actor.Headers)
}

// pin takes a handler's edits to the mirrored settings, and makes them edits to those that were sent.
// It returns the keys of the settings that changed.
func (s judgedSettings) pin(edits jsonx.Object) (keys []string) {
	if !s.unite && len(edits.Only([]string{"config", "context"})) == 0 {
		return nil
	}
	pinned, keys := s.Edited(settingsIn(jsonx.Merge(settingsObject(s.Mirrored()), edits)))
	maps.Copy(edits, settingsObject(pinned))
	return keys
}

// keepOtherSettings is for a patch that names no settings. What a handler pinned there must not replace all that are stored.
func keepOtherSettings(stored resources.Settings, patch, edits jsonx.Object) {
	if edits["config"] != nil && len(settingsIn(patch).Mirrored().Context) == 0 {
		maps.Copy(edits, settingsObject(stored.With(settingsIn(edits))))
	}
}
