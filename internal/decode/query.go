package decode

import (
	"encoding/json"
	"net/url"
	"reflect"
	"strings"

	"github.com/cairn-server/cairn/internal/jsonx"
)

// Query fills a struct from a URL's parameters, using the same tags as JSON. A list may be given as
// repeated keys, joined by commas or as a JSON array, because the SDKs differ. The tag
// query:"whole" keeps each value of a list as it is, even an empty one.
func Query(values url.Values, into any) error {
	target := reflect.ValueOf(into).Elem()
	members := jsonx.Object{}
	for _, field := range fieldsOf(target.Type()) {
		name, given := field.name, values[field.name]
		switch {
		case len(given) == 0:
		case field.Tag.Get("query") == "whole":
			members[name] = jsonx.Encode(given)
		case field.Type.Kind() == reflect.Slice:
			members[name] = jsonx.Encode(splitList(given))
		case given[len(given)-1] != "":
			members[name] = scalar(field.Type, given[len(given)-1])
		}
	}
	return fillStruct("", members, target)
}

func splitList(given []string) (items []string) {
	for _, text := range given {
		var listed []string
		if json.Unmarshal([]byte(text), &listed) != nil {
			listed = strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
		}
		items = append(items, listed...)
	}
	return items
}

func scalar(kind reflect.Type, text string) json.RawMessage {
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	switch lower := strings.ToLower(text); {
	case kind.Kind() == reflect.Bool && (lower == "true" || lower == "1"):
		return json.RawMessage("true")
	case kind.Kind() == reflect.Bool && (lower == "false" || lower == "0"):
		return json.RawMessage("false")
	case (kind.Kind() == reflect.Int || kind.Kind() == reflect.Float64) && json.Valid([]byte(text)):
		return json.RawMessage(strings.TrimSpace(text))
	default:
		return jsonx.Encode(text)
	}
}
