// Package jsonx handles users' JSON without decoding it, so that numbers, key
// order and odd characters stay as they were sent.
package jsonx

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"
	"unsafe"

	"github.com/tidwall/gjson"
)

// Object is a JSON object whose members stay encoded.
type Object map[string]json.RawMessage

// Encode marshals a value that is known to be encodable, without HTML escaping.
func Encode(v any) json.RawMessage {
	if text, ok := v.(string); ok && isPlain(text) {
		return appendString(make([]byte, 0, len(text)+2), text)
	}
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		panic("jsonx: " + err.Error())
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// isPlain reports whether text is ASCII that stands in a JSON string as it is.
func isPlain[T string | json.RawMessage](text T) bool {
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

func appendString(out []byte, text string) []byte {
	if !isPlain(text) {
		return append(out, Encode(text)...)
	}
	return append(append(append(out, '"'), text...), '"')
}

// Time encodes a moment as the Agent Server does.
func Time(t time.Time) json.RawMessage {
	return json.RawMessage(t.UTC().Format(`"2006-01-02T15:04:05.000000+00:00"`))
}

// IsNull reports whether raw is absent or null.
func IsNull(raw json.RawMessage) bool {
	return len(raw) == 0 || string(raw) == "null"
}

// AsObject returns raw's members, or nil if it is not an object.
func AsObject(raw json.RawMessage) Object {
	if len(raw) == 0 {
		return nil
	}
	var object Object
	if json.Unmarshal(raw, &object) != nil {
		return nil
	}
	return object
}

// Merge combines objects by top-level key. Later ones win.
func Merge(layers ...Object) Object {
	merged := Object{}
	for _, layer := range layers {
		maps.Copy(merged, layer)
	}
	return merged
}

// Text returns a member that is a string, or "".
func (o Object) Text(key string) string {
	raw := o[key]
	if last := len(raw) - 1; last > 0 && raw[0] == '"' && raw[last] == '"' && isPlain(raw[1:last]) {
		return string(raw[1:last])
	}
	var text string
	_ = json.Unmarshal(raw, &text)
	return text
}

// Only returns the members that keys name, or all if keys is empty.
func (o Object) Only(keys []string) Object {
	if len(keys) == 0 {
		return o
	}
	chosen := Object{}
	for _, key := range keys {
		if value, ok := o[key]; ok {
			chosen[key] = value
		}
	}
	return chosen
}

// JSON encodes the object with sorted keys, copying members as they are. Nil gives {}.
func (o Object) JSON() json.RawMessage {
	size := 2
	for key, value := range o {
		size += len(key) + len(value) + 8
	}
	out := append(make([]byte, 0, size), '{')
	for i, key := range slices.Sorted(maps.Keys(o)) {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(appendString(out, key), ':')
		if len(o[key]) == 0 {
			out = append(out, "null"...)
		}
		out = append(out, o[key]...)
	}
	return append(out, '}')
}

// MarshalJSON makes a nil object {} instead of null.
func (o Object) MarshalJSON() ([]byte, error) { return o.JSON(), nil }

// Array joins encoded items.
func Array(items []json.RawMessage) json.RawMessage {
	size := 2
	for _, item := range items {
		size += len(item) + 1
	}
	out := append(make([]byte, 0, size), '[')
	for i, item := range items {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, item...)
	}
	return append(out, ']')
}

// Members splits valid JSON that is an object without checking it.
// It is for large documents that Cairn's workers encoded.
func Members(raw json.RawMessage) Object {
	// Parse without copying. The keys are cloned below, so no string refers to raw afterwards.
	document := gjson.Parse(unsafe.String(unsafe.SliceData(raw), len(raw)))
	if !document.IsObject() {
		return nil
	}
	members := Object{}
	document.ForEach(func(key, value gjson.Result) bool {
		members[strings.Clone(key.Str)] = raw[value.Index : value.Index+len(value.Raw) : value.Index+len(value.Raw)]
		return true
	})
	return members
}

// Changes returns the members of after whose bytes differ from those in before. A member that was
// removed is nil.
func Changes(before, after Object) Object {
	changes := Object{}
	for key, value := range after {
		if !bytes.Equal(before[key], value) {
			changes[key] = value
		}
	}
	for key, value := range before {
		if _, kept := after[key]; !kept && !IsNull(value) {
			changes[key] = nil
		}
	}
	return changes
}

// ApplyChanges is like Merge, but removes members that are nil, so that it applies the
// result of Changes.
func ApplyChanges(layers ...Object) Object {
	object := Merge(layers...)
	maps.DeleteFunc(object, func(_ string, value json.RawMessage) bool { return value == nil })
	return object
}
