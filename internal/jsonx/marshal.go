package jsonx

import (
	"encoding"
	"encoding/json"
	"reflect"
	"strings"
	"sync"
	"time"
)

// Encoded is JSON that is passed on without being decoded. T describes it, for readers and for the OpenAPI document.
type Encoded[T any] = json.RawMessage

// Timestamp is a moment that is encoded as Time does it.
type Timestamp time.Time

// MarshalJSON implements json.Marshaler.
func (t Timestamp) MarshalJSON() ([]byte, error) { return Time(time.Time(t)), nil }

// NilIfEmpty makes an empty string null.
func NilIfEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// Marshal gives the same JSON as Encode, but copies each json.RawMessage and Object as it is. encoding/json
// would parse them again, which takes most of the time of a response with a large state. So they must be valid.
// Members are sorted by name.
func Marshal(v any) json.RawMessage { return marshal(reflect.ValueOf(v)) }

// ObjectOf returns the members that Marshal gives a struct, so that some can be selected before they are joined.
// Fields that are encoded already are not copied.
func ObjectOf(structure any) Object { return objectOf(reflect.ValueOf(structure)) }

func marshal(v reflect.Value) json.RawMessage {
	if !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return json.RawMessage("null")
	}
	value := v.Interface()
	switch value := value.(type) {
	case json.RawMessage:
		return OrNull(value)
	case Object:
		return value.JSON()
	case Timestamp:
		return Time(time.Time(value))
	case json.Marshaler, encoding.TextMarshaler, []byte:
		return Encode(value)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Pointer, kind == reflect.Interface:
		return marshal(v.Elem())
	case kind == reflect.Struct:
		return objectOf(v).JSON()
	case kind == reflect.Slice && !v.IsNil():
		items := make([]json.RawMessage, v.Len())
		for i := range items {
			items[i] = marshal(v.Index(i))
		}
		return Array(items)
	case kind == reflect.Map && !v.IsNil() && v.Type().Key().Kind() == reflect.String:
		object := make(Object, v.Len())
		for key, member := range v.Seq2() {
			object[key.String()] = marshal(member)
		}
		return object.JSON()
	default:
		return Encode(value)
	}
}

// OrNull turns absent JSON into null, which omitempty does not leave out.
func OrNull(raw json.RawMessage) json.RawMessage {
	if len(raw) == 0 {
		return json.RawMessage("null")
	}
	return raw
}

func objectOf(structure reflect.Value) Object {
	fields := fieldsOf(structure.Type())
	object := make(Object, len(fields))
	for _, field := range fields {
		if v := structure.FieldByIndex(field.index); !field.omitEmpty || !isEmpty(v) {
			object[field.name] = marshal(v)
		}
	}
	return object
}

func isEmpty(v reflect.Value) bool {
	if kind := v.Kind(); kind == reflect.Slice || kind == reflect.Map {
		return v.Len() == 0
	}
	return v.Kind() != reflect.Struct && v.IsZero()
}

type structField struct {
	name      string
	index     []int
	omitEmpty bool
}

// knownFields has the []structField of each type, since reading tags costs more than encoding.
var knownFields sync.Map

// fieldsOf panics on a tag that it would not treat as encoding/json does, so that the first test of a new type shows it.
func fieldsOf(structure reflect.Type) (fields []structField) {
	if known, ok := knownFields.Load(structure); ok {
		return known.([]structField)
	}
	for _, field := range reflect.VisibleFields(structure) {
		name, option, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && field.Tag == "", !field.IsExported(), name == "-":
		case name == "", field.Anonymous, option != "" && option != "omitempty":
			panic("jsonx: " + structure.String() + "." + field.Name + " needs a json tag with a name, and no option but omitempty")
		default:
			fields = append(fields, structField{name, field.Index, option == "omitempty"})
		}
	}
	knownFields.Store(structure, fields)
	return fields
}
