package jsonx

import (
	"bytes"
	"encoding/json"
	"maps"
)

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

// Patched is like Merge, but removes members that are nil, so that it applies the
// result of Changes.
func Patched(layers ...Object) Object {
	object := Merge(layers...)
	maps.DeleteFunc(object, func(_ string, value json.RawMessage) bool { return value == nil })
	return object
}
