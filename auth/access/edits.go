package access

import (
	"encoding/json"
	"maps"
	"net/url"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/auth"
	"github.com/cairn-server/cairn/internal/decode"
	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/resources"
)

// Body is a decoded request that remembers how it was sent. Handlers are shown its members as the
// client wrote them, which Value cannot tell: decoding fills in defaults and loses the order of keys.
type Body[T any] struct {
	// Value has the handlers' edits once the body has been authorized.
	Value T

	sent  json.RawMessage
	parse func(json.RawMessage) (T, error)
}

// Decode reads valid JSON by the tags of T.
func Decode[T any](sent json.RawMessage) (*Body[T], error) {
	return Parse(sent, func(raw json.RawMessage) (value T, err error) {
		err = decode.JSON(raw, &value)
		return value, err
	})
}

// Parse reads valid JSON with parse, which also checks the body after each edit.
func Parse[T any](sent json.RawMessage, parse func(json.RawMessage) (T, error)) (*Body[T], error) {
	value, err := parse(sent)
	return &Body[T]{Value: value, sent: sent, parse: parse}, err
}

func (b *Body[T]) members() jsonx.Object { return jsonx.AsObject(b.sent) }

// edit replaces some members. The result must pass the checks that the client's request passed.
func (b *Body[T]) edit(edits jsonx.Object) (err error) {
	if len(edits) == 0 {
		return nil
	}
	b.sent = edited(b.members(), edits)
	b.Value, err = b.parse(b.sent)
	return err
}

// edited encodes members with edits in the form that a client's JSON is given: compact, and without lone surrogates.
func edited(members, edits jsonx.Object) json.RawMessage {
	return jsonx.ReplaceLoneSurrogates(jsonx.Encode(jsonx.Merge(members, edits).JSON()))
}

// withEdits returns a request that has no Body with some members replaced, and checks it again.
func withEdits[T any](request T, edits jsonx.Object) (result T, err error) {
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
	err = decode.JSON(jsonx.Merge(members, edits).JSON(), &result)
	return result, err
}

// editParameters applies edits to a struct of scalars that came from a URL's query, and checks it again.
// As in a query, a number may be given as text.
func editParameters[T any](parameters *T, edits jsonx.Object) error {
	if len(edits) == 0 {
		return nil
	}
	values := url.Values{}
	for name, value := range jsonx.Merge(jsonx.Members(jsonx.Encode(parameters)), edits) {
		if !jsonx.IsNull(value) {
			values.Set(name, gjson.ParseBytes(value).String())
		}
	}
	*parameters = *new(T)
	return decode.Query(values, parameters)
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

// handledSettings are a request's config and context on their way through a handler.
// The handler sees each setting in both places, so that it cannot overlook one.
type handledSettings struct {
	resources.Settings
	// unite says that the request goes on with what the handler saw, even if the handler changes nothing.
	unite bool
}

func settingsFor(caller auth.Caller, event auth.Event, sent resources.Settings) (handledSettings, error) {
	if !caller.HasHandler(event) {
		return handledSettings{Settings: sent}, nil
	}
	return handledSettings{sent, sent.HasBoth()}, sent.CheckAgreement(caller.Actor.Headers)
}

// pin turns a handler's edits to the mirrored settings into edits to those that were sent.
// It returns the keys of the settings that changed.
func (s handledSettings) pin(edits jsonx.Object) (keys []string) {
	if !s.unite && len(edits.Only([]string{"config", "context"})) == 0 {
		return nil
	}
	pinned, keys := s.Edited(settingsIn(jsonx.Merge(settingsObject(s.Mirrored()), edits)))
	maps.Copy(edits, settingsObject(pinned))
	return keys
}

// keepOtherSettings adds the stored settings to those that a handler set in a patch which names none.
// Otherwise the handler's few settings would replace all that are stored.
func keepOtherSettings(stored resources.Settings, patch, edits jsonx.Object) {
	if edits["config"] != nil && len(settingsIn(patch).Mirrored().Context) == 0 {
		maps.Copy(edits, settingsObject(stored.With(settingsIn(edits))))
	}
}
