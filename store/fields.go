package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

const wholeValue = "$"

// textsToEmbed returns the distinct texts at paths. They are formatted as LangGraph's Python
// library formats them, so that a model gives them the same scores.
func textsToEmbed(raw json.RawMessage, paths []string) ([]string, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("read the value to embed: %w", err)
	}
	var texts []string
	for _, path := range paths {
		found := []any{value}
		if path != wholeValue {
			found = follow(value, splitPath(path))
		}
		for _, part := range found {
			if part != nil {
				texts = append(texts, pythonText(part))
			}
		}
	}
	return distinct(texts), nil
}

func distinct(texts []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(texts)))
}

// splitPath cuts "a.b[0].{c,d}" into a, b, [0] and {c,d}.
func splitPath(path string) (steps []string) {
	for path = strings.TrimLeft(path, "."); path != ""; path = strings.TrimLeft(path, ".") {
		end := strings.IndexAny(path, ".[{")
		if end < 0 {
			end = len(path)
		} else if end == 0 {
			end = endOfGroup(path)
		}
		steps = append(steps, path[:end])
		path = path[end:]
	}
	return steps
}

// endOfGroup returns the length of the bracket or brace group that path begins with.
func endOfGroup(path string) int {
	closer, open := byte(']'), 0
	if path[0] == '{' {
		closer = '}'
	}
	for i := range len(path) {
		switch path[i] {
		case path[0]:
			open++
		case closer:
			open--
			if open == 0 {
				return i + 1
			}
		}
	}
	return len(path)
}

func follow(value any, steps []string) (found []any) {
	if len(steps) == 0 || value == nil {
		return []any{value}
	}
	object, _ := value.(map[string]any)
	list, _ := value.([]any)
	var next []any
	switch step := steps[0]; {
	case step == "[*]":
		next = list
	case step == wildcard:
		next = slices.AppendSeq(slices.Clip(list), maps.Values(object))
	case step[0] == '[' && step[len(step)-1] == ']':
		if at, err := strconv.Atoi(strings.TrimSpace(step[1 : len(step)-1])); err == nil && -len(list) <= at && at < len(list) {
			next = []any{list[(at+len(list))%len(list)]}
		}
	case step[0] == '{' && step[len(step)-1] == '}':
		return selectMembers(object, step[1:len(step)-1])
	default:
		next = []any{object[step]}
	}
	for _, part := range next {
		found = append(found, follow(part, steps[1:])...)
	}
	return found
}

// selectMembers follows each path of a list such as "a, b.c". As in LangGraph, these paths take
// plain keys only, and nothing can follow them.
func selectMembers(object map[string]any, paths string) (found []any) {
	for path := range strings.SplitSeq(paths, ",") {
		var member any
		within := object
		for _, key := range splitPath(strings.TrimSpace(path)) {
			member = within[key]
			within, _ = member.(map[string]any)
		}
		found = append(found, member)
	}
	return found
}

// pythonText formats a scalar as Python's str() does, and anything else as json.dumps
// does with sorted keys.
func pythonText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case bool:
		if value {
			return "True"
		}
		return "False"
	default:
		return string(appendPythonJSON(nil, value))
	}
}

func appendPythonJSON(out []byte, value any) []byte {
	switch value := value.(type) {
	case map[string]any:
		out = append(out, '{')
		for i, key := range slices.Sorted(maps.Keys(value)) {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendPythonJSON(append(appendPythonString(out, key), ": "...), value[key])
		}
		return append(out, '}')
	case []any:
		out = append(out, '[')
		for i, element := range value {
			if i > 0 {
				out = append(out, ", "...)
			}
			out = appendPythonJSON(out, element)
		}
		return append(out, ']')
	case string:
		return appendPythonString(out, value)
	case json.Number:
		return append(out, pythonNumber(value)...)
	case bool:
		return strconv.AppendBool(out, value)
	default:
		return append(out, "null"...)
	}
}

func appendPythonString(out []byte, text string) []byte {
	out = append(out, '"')
	for _, c := range []byte(text) {
		if at := strings.IndexByte("\"\\\b\f\n\r\t", c); at >= 0 {
			out = append(out, '\\', `"\bfnrt`[at])
		} else if c < ' ' {
			out = fmt.Appendf(out, `\u%04x`, c)
		} else {
			out = append(out, c)
		}
	}
	return append(out, '"')
}

func pythonNumber(number json.Number) string {
	float, err := number.Float64()
	if err != nil || !strings.ContainsAny(string(number), ".eE") {
		return string(number)
	}
	if size := math.Abs(float); size != 0 && (size < 1e-4 || size >= 1e16) {
		return strconv.FormatFloat(float, 'e', -1, 64)
	}
	text := strconv.FormatFloat(float, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return text
}
