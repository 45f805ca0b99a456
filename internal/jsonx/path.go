package jsonx

import (
	"encoding/json"
	"errors"
	"regexp"
	"strconv"

	"github.com/tidwall/gjson"
)

var pathStep = regexp.MustCompile(`^(?:\.([^.\[\]]+)|\[(-?\d{1,9})\])`)

// Path leads into a document, as in values.messages[-1].content. A step is a key or an index.
type Path []any

// ParsePath reads keys joined by dots, and indexes in brackets.
func ParsePath(text string) (Path, error) {
	var path Path
	for rest := "." + text; rest != ""; {
		match := pathStep.FindStringSubmatch(rest)
		switch {
		case match == nil:
			return nil, errors.New("expected keys joined by dots and indexes in brackets, such as values.messages[-1]")
		case match[1] != "":
			path = append(path, match[1])
		default:
			index, _ := strconv.Atoi(match[2])
			path = append(path, index)
		}
		rest = rest[len(match[0]):]
	}
	return path, nil
}

// Find returns what the path leads to, or nil. A negative index counts from the end.
func (p Path) Find(raw json.RawMessage) json.RawMessage {
	for _, step := range p {
		index, isIndex := step.(int)
		if !isIndex {
			raw = Members(raw)[step.(string)]
			continue
		}
		list := gjson.ParseBytes(raw)
		items := list.Array()
		if index < 0 {
			index += len(items)
		}
		if !list.IsArray() || index < 0 || index >= len(items) {
			return nil
		}
		raw = json.RawMessage(items[index].Raw)
	}
	return raw
}
