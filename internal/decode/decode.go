// Package decode fills request structs from JSON and says exactly what is wrong with bad input.
//
// Unknown members are ignored, unless a struct is Strict. Null means absent, except in a json.RawMessage.
// The tags are those that also describe a field to OpenAPI: validate:"required",
// default, enums, minimum, maximum, minItems and maxItems.
package decode

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/cairn-server/cairn/internal/fault"
	"github.com/cairn-server/cairn/internal/jsonx"
)

// defaultMaxItems bounds a list that has no maxItems tag.
const defaultMaxItems = 10_000

// Checker is a struct with rules that tags cannot express. The error begins with the field's name.
type Checker interface {
	Check() error
}

// Strict is a struct whose unknown members are refused.
type Strict interface {
	RefusesUnknown()
}

// Strings is a list that may also be given as its one item.
type Strings []string

// Objects is a list that may also be given as its one item.
type Objects []jsonx.Object

// JSON fills the value that into points to from valid JSON.
func JSON(raw json.RawMessage, into any) error {
	return fill("", raw, reflect.ValueOf(into).Elem(), "")
}

func invalid(path, format string, args ...any) error {
	if path == "" {
		path = "body"
	}
	return fault.New(fault.Invalid, "%s: %s", path, fmt.Sprintf(format, args...))
}

func mismatch(path, expected string, raw json.RawMessage) error {
	const maxQuoted = 60
	got := string(raw)
	if len(got) > maxQuoted {
		got = strings.ToValidUTF8(got[:maxQuoted], "") + "..."
	}
	return invalid(path, "expected %s, got %s", expected, got)
}

func fill(path string, raw json.RawMessage, target reflect.Value, tag reflect.StructTag) error {
	switch target.Interface().(type) {
	case json.RawMessage:
		target.SetBytes(raw)
		return nil
	case uuid.UUID:
		return fillLeaf(path, raw, target, "a UUID")
	case time.Time:
		return fillLeaf(path, raw, target, "a time such as 2030-01-31T09:00:00Z")
	case Strings:
		raw = asList(raw, '"')
	case Objects:
		raw = asList(raw, '{')
	}
	switch target.Kind() {
	case reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		return fill(path, raw, target.Elem(), tag)
	case reflect.Struct:
		members := jsonx.AsObject(raw)
		if members == nil {
			return mismatch(path, "an object", raw)
		}
		return fillStruct(path, members, target)
	case reflect.Slice:
		return fillList(path, raw, target, tag)
	case reflect.Map:
		if target.Type().Elem().Kind() == reflect.String {
			return fillLeaf(path, raw, target, "an object of strings")
		}
		return fillLeaf(path, raw, target, "an object")
	case reflect.Bool:
		return fillLeaf(path, raw, target, "true or false")
	case reflect.String:
		return fillString(path, raw, target, tag)
	default:
		return fillNumber(path, raw, target, tag)
	}
}

// asList puts a value that begins as an item does in a list.
func asList(raw json.RawMessage, itemStart byte) json.RawMessage {
	if raw[0] == itemStart {
		return jsonx.Array([]json.RawMessage{raw})
	}
	return raw
}

func fillLeaf(path string, raw json.RawMessage, target reflect.Value, expected string) error {
	if jsonx.IsNull(raw) || json.Unmarshal(raw, target.Addr().Interface()) != nil {
		return mismatch(path, expected, raw)
	}
	return nil
}

func fillString(path string, raw json.RawMessage, target reflect.Value, tag reflect.StructTag) error {
	if err := fillLeaf(path, raw, target, "a string"); err != nil {
		return err
	}
	if enums := tag.Get("enums"); enums != "" && !slices.Contains(strings.Split(enums, ","), target.String()) {
		return mismatch(path, "one of "+strings.ReplaceAll(enums, ",", ", "), raw)
	}
	return nil
}

func fillNumber(path string, raw json.RawMessage, target reflect.Value, tag reflect.StructTag) error {
	expected := "a number"
	if target.CanInt() {
		expected = "an integer"
	}
	minimum, hasMinimum := bound(tag, "minimum")
	maximum, hasMaximum := bound(tag, "maximum")
	switch {
	case hasMinimum && hasMaximum:
		expected += " from " + tag.Get("minimum") + " to " + tag.Get("maximum")
	case hasMinimum:
		expected += " of at least " + tag.Get("minimum")
	}
	if err := fillLeaf(path, raw, target, expected); err != nil {
		return err
	}
	if number, _ := strconv.ParseFloat(string(raw), 64); hasMinimum && number < minimum || hasMaximum && number > maximum {
		return mismatch(path, expected, raw)
	}
	return nil
}

func bound(tag reflect.StructTag, name string) (float64, bool) {
	text, ok := tag.Lookup(name)
	if !ok {
		return 0, false
	}
	limit, err := strconv.ParseFloat(text, 64)
	return limit, err == nil
}

var withoutListBounds = strings.NewReplacer("minItems:", "_:", "maxItems:", "_:")

func fillList(path string, raw json.RawMessage, target reflect.Value, tag reflect.StructTag) error {
	maximum, ok := bound(tag, "maxItems")
	if !ok {
		maximum = defaultMaxItems
	}
	// Count the items first, so that a list that is too long is never built.
	if count := gjson.GetBytes(raw, "#").Int(); raw[0] == '[' && count > int64(maximum) {
		return invalid(path, "expected at most %.0f, got %d", maximum, count)
	}
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil || items == nil {
		return mismatch(path, "a list", raw)
	}
	if minimum, ok := bound(tag, "minItems"); ok && len(items) < int(minimum) {
		return invalid(path, "expected at least %.0f, got %d", minimum, len(items))
	}
	target.Set(reflect.MakeSlice(target.Type(), len(items), len(items)))
	itemTag := reflect.StructTag(withoutListBounds.Replace(string(tag)))
	for i, item := range items {
		if err := fill(fmt.Sprintf("%s[%d]", path, i), item, target.Index(i), itemTag); err != nil {
			return err
		}
	}
	return nil
}

func fillStruct(path string, members jsonx.Object, target reflect.Value) error {
	prefix := path
	if prefix != "" {
		prefix += "."
	}
	fields := fieldsOf(target.Type())
	if _, strict := reflect.TypeAssert[Strict](target.Addr()); strict {
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if !slices.ContainsFunc(fields, func(field member) bool { return field.name == name }) {
				return invalid(path, "there is no field %.60q", name)
			}
		}
	}
	for _, field := range fields {
		raw, value := members[field.name], target.FieldByIndex(field.Index)
		if _, keepsNull := reflect.TypeAssert[json.RawMessage](value); jsonx.IsNull(raw) && !keepsNull {
			raw = slices.Clone(field.fallback)
		}
		if raw == nil {
			if field.required {
				return invalid(prefix+field.name, "is required")
			}
			continue
		}
		if err := fill(prefix+field.name, raw, value, field.Tag); err != nil {
			return err
		}
	}
	if checker, ok := reflect.TypeAssert[Checker](target.Addr()); ok {
		if err := checker.Check(); err != nil {
			return fault.New(fault.Invalid, "%s%w", prefix, err)
		}
	}
	return nil
}

// member is a struct's field that JSON fills.
type member struct {
	reflect.StructField
	name     string
	fallback json.RawMessage
	required bool
}

// knownFields has the []member of each type, since reading tags costs more than decoding most requests.
var knownFields sync.Map

func fieldsOf(structure reflect.Type) (fields []member) {
	if known, ok := knownFields.Load(structure); ok {
		return known.([]member)
	}
	for _, field := range reflect.VisibleFields(structure) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			fields = append(fields, member{field, name, defaultOf(field), field.Tag.Get("validate") == "required"})
		}
	}
	knownFields.Store(structure, fields)
	return fields
}

func defaultOf(field reflect.StructField) json.RawMessage {
	text, ok := field.Tag.Lookup("default")
	switch {
	case !ok:
		return nil
	case json.Valid([]byte(text)):
		return json.RawMessage(text)
	default:
		return jsonx.Encode(text)
	}
}
