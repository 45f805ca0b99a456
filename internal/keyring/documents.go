package keyring

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// A document is JSON that searches look into: a resource's metadata, or a Store item's
// value. Only some of its members are encrypted, and the rest make up its index.

// Model says whose data a handler is given.
type Model string

// The models.
const (
	Thread     Model = "thread"
	Run        Model = "run"
	Assistant  Model = "assistant"
	Cron       Model = "cron"
	StoreItem  Model = "store"
	Checkpoint Model = "checkpoint"
)

func (m Model) documentField() string {
	if m == StoreItem {
		return "value"
	}
	return "metadata"
}

var systemKeys = []string{
	"thread_id", "run_id", "assistant_id", "graph_id", "checkpoint_id", "task_id", "source", "step", "parents", "run_attempt",
	"__after_seconds__", "__request_start_time_ms__",
}

func isSystemKey(key string) bool {
	return slices.Contains(systemKeys, key) || strings.HasPrefix(key, "__pregel") || strings.HasPrefix(key, "langgraph_") && key != "langgraph_auth_user"
}

// WithJSONKeys returns a keyring that encrypts the members of documents with these names, at any depth.
// ownerKey, unless it is "", is the key of metadata on which the built-in auth depends, and is never encrypted.
func (r *Keyring) WithJSONKeys(names []string, ownerKey string) (*Keyring, error) {
	for _, name := range names {
		if isSystemKey(name) || name == ownerKey {
			return nil, fmt.Errorf("%q is a key that the server itself searches by, and cannot be encrypted", name)
		}
	}
	ring := r.clone()
	ring.jsonKeys, ring.ownerKey = names, ownerKey
	return ring, nil
}

// EncryptsDocuments reports whether any metadata or Store value may be encrypted from now on.
func (r *Keyring) EncryptsDocuments() bool {
	return r.Has(EncryptJSON) || r.Encrypts() && len(r.jsonKeys) > 0
}

// Sealed is a document that is ready to be stored.
type Sealed struct {
	JSON []byte
	// Handled says that JSON went through the handler.
	Handled bool
	// NeedsKey says that JSON is still plain, and must be encrypted whole with the current key.
	NeedsKey bool
	// Index has what is not encrypted.
	Index []byte
}

// handledStart begins a document that went through the JSON handler.
const handledStart = `["cairn:json",`

// handled follows handledStart.
type handled struct {
	Model   Model           `json:"model"`
	Context json.RawMessage `json:"context"`
	Value   json.RawMessage `json:"value"`
	// Boxed says that the document is no object, which a handler needs, and is Value's member boxKey.
	Boxed bool `json:"boxed,omitempty"`
}

const boxKey = "value"

func (h handled) encode() []byte {
	return slices.Concat([]byte(handledStart), jsonx.Encode(h), []byte("]"))
}

// call asks a JSON handler about an object. The server's own keys are kept from it, but not the objects
// inside them, since a user's data may well have a member such as "source".
func (h handled) call(handler Handler, object []byte) Call {
	call := Call{Handler: handler, Model: h.Model, Field: h.Model.documentField(), Context: h.Context}
	call.Data = mapMembers(object, func(key string, value []byte) []byte {
		if isSystemKey(key) && (value[0] == '{' || value[0] == '[') {
			call.OnlyInside = append(call.OnlyInside, key)
			return value
		}
		return unless(isSystemKey(key), value)
	})
	return call
}

// IsHandled reports whether a stored document needs Open.
func IsHandled(stored []byte) bool { return bytes.HasPrefix(stored, []byte(handledStart)) }

// Seal encrypts a document with the JSON handler, or marks it if it has any of the listed keys.
func (r *Keyring) Seal(ctx context.Context, model Model, document []byte) (Sealed, error) {
	sealed := Sealed{JSON: document, Index: document}
	switch {
	case !r.EncryptsDocuments():
		return sealed, nil
	case r.Has(EncryptJSON):
		var err error
		if sealed, err = r.sealWithHandler(ctx, model, document); err != nil {
			return Sealed{}, err
		}
	default:
		sealed.Index, sealed.NeedsKey = without(document, r.jsonKeys)
	}
	indexed := jsonx.Members(sealed.Index)
	for key, value := range jsonx.Members(document) {
		if isFiltered(ctx, model, key) && !same(value, indexed[key]) {
			return Sealed{}, fault.New(fault.Invalid, "%s.%s: an auth filter uses this key, so it cannot be encrypted: leave it out of %s",
				model.documentField(), key, r.documentSetting())
		}
	}
	return sealed, nil
}

func (r *Keyring) sealWithHandler(ctx context.Context, model Model, document []byte) (Sealed, error) {
	h, object := handled{Model: model, Context: ContextOf(ctx).JSON(), Boxed: !gjson.ParseBytes(document).IsObject()}, document
	if h.Boxed {
		object = jsonx.Object{boxKey: document}.JSON()
	}
	call := h.call(EncryptJSON, mapMembers(object, func(key string, value []byte) []byte {
		return unless(key != "" && key == r.ownerKey && model != StoreItem, value)
	}))
	plain := Sealed{JSON: document, Index: document}
	if string(call.Data) == "{}" {
		return plain, nil
	}
	result, err := r.custom.call(ctx, call)
	if err != nil || len(jsonx.Members(result.Data)) == 0 {
		return plain, err
	}
	h.Value = overlay(object, result.Data)
	if h.Boxed {
		return Sealed{JSON: h.encode(), Handled: true, Index: []byte("{}")}, nil
	}
	return Sealed{JSON: h.encode(), Handled: true, Index: unchanged(object, h.Value)}, nil
}

func (r *Keyring) documentSetting() string {
	if r.Has(EncryptJSON) {
		return "what the encrypt.json handler changes"
	}
	return "LANGGRAPH_AES_JSON_KEYS"
}

// Opened is a document that the JSON handler has decrypted.
type Opened struct {
	Model Model
	JSON  []byte
	// Replacement, if not nil, is to be stored in place of what was read.
	Replacement []byte
}

// Open undoes Seal for a document that IsHandled.
func (r *Keyring) Open(ctx context.Context, stored []byte) (Opened, error) {
	var h handled
	if json.Unmarshal(bytes.TrimSuffix(stored[len(handledStart):], []byte("]")), &h) != nil {
		return Opened{}, ErrAltered
	}
	if !r.HasHandlers() {
		return Opened{}, r.Missing(HandlersID)
	}
	// The owner's key is shown whatever the auth is now, since it may have been encrypted under another.
	result, err := r.custom.call(ctx, h.call(DecryptJSON, h.Value))
	if err != nil {
		return Opened{}, err
	}
	opened := Opened{Model: h.Model, JSON: overlay(h.Value, result.Data)}
	if h.Boxed {
		opened.JSON = jsonx.Members(opened.JSON)[boxKey]
	}
	if result.Replacement != nil && !r.readOnly {
		h.Value = overlay(h.Value, result.Replacement)
		opened.Replacement = h.encode()
	}
	return opened, nil
}

func unless(dropped bool, value []byte) []byte {
	if dropped {
		return nil
	}
	return value
}

// mapMembers rewrites an object's members in their order, and drops those for which change returns nil.
func mapMembers(object []byte, change func(key string, value []byte) []byte) []byte {
	var members [][]byte
	for key, value := range gjson.ParseBytes(object).ForEach {
		if changed := change(key.Str, []byte(value.Raw)); changed != nil {
			members = append(members, slices.Concat([]byte(key.Raw), []byte(":"), changed))
		}
	}
	return slices.Concat([]byte("{"), bytes.Join(members, []byte(",")), []byte("}"))
}

// overlay gives an object's members the values that they have in changes.
func overlay(object, changes []byte) []byte {
	changed := jsonx.Members(changes)
	return mapMembers(object, func(key string, value []byte) []byte {
		if changed[key] != nil {
			return changed[key]
		}
		return value
	})
}

// unchanged returns what is the same in an object before and after it was encrypted.
func unchanged(plain, encrypted []byte) []byte {
	after := jsonx.Members(encrypted)
	return mapMembers(plain, func(key string, value []byte) []byte {
		if other := after[key]; other != nil && value[0] == '{' && other[0] == '{' {
			return unchanged(value, other)
		}
		return unless(!same(value, after[key]), value)
	})
}

func same(a, b []byte) bool {
	return b != nil && (bytes.Equal(a, b) || jsonx.Contains(a, b) && jsonx.Contains(b, a))
}

// without returns a value without the members that have one of the names, at any depth, and whether it had any.
func without(value []byte, names []string) (rest []byte, found bool) {
	inside := func(value []byte) []byte {
		rest, had := without(value, names)
		found = found || had
		return rest
	}
	switch parsed := gjson.ParseBytes(value); {
	case parsed.IsObject():
		rest = mapMembers(value, func(key string, value []byte) []byte {
			if slices.Contains(names, key) {
				found = true
				return nil
			}
			return inside(value)
		})
	case parsed.IsArray():
		var items []json.RawMessage
		for _, item := range parsed.ForEach {
			items = append(items, inside([]byte(item.Raw)))
		}
		rest = jsonx.Array(items)
	}
	if !found {
		return value, false
	}
	return rest, true
}
