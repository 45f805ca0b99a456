package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// node is a value in langgraph.json that knows its key. Its readers record
// mistakes and carry on, so that one attempt to start reports them all. Null
// counts as absent.
type node struct {
	source   string // the file or the variable that holds the value
	key      string
	name     string // the last part of key
	value    gjson.Result
	mistakes *[]string
	// overrides are members that come from another source. Only the root has any.
	overrides map[string]node
}

func parseDocument(file, text string) (node, error) {
	if strings.TrimSpace(text) == "" {
		return node{}, errors.New("the file is empty")
	}
	value, err := parseJSON(text)
	if err != nil {
		return node{}, err
	}
	root := node{source: file, value: value, mistakes: new([]string)}
	if !root.value.IsObject() {
		return node{}, fmt.Errorf("the file must hold an object, not %s", root.kind())
	}
	root.refuseDuplicates()
	return root, nil
}

func parseJSON(text string) (gjson.Result, error) {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal([]byte(text), new(json.RawMessage))); ok {
		offset := max(int(syntax.Offset)-1, 0)
		return gjson.Result{}, fmt.Errorf("%s: %s", position(text, offset), explainSyntax(text, offset, syntax))
	}
	return gjson.Parse(text), nil
}

func explainSyntax(text string, offset int, syntax *json.SyntaxError) string {
	found, _ := utf8.DecodeRuneInString(text[offset:])
	switch {
	case !strings.HasPrefix(syntax.Error(), "invalid character"):
		return syntax.Error()
	case found == '/' || found == '#':
		return "JSON does not allow comments"
	case (found == '}' || found == ']') && strings.HasSuffix(strings.TrimSpace(text[:offset]), ","):
		return fmt.Sprintf("JSON does not allow a comma before %c", found)
	case found >= utf8.RuneSelf:
		return fmt.Sprintf("JSON does not allow %#U here; use plain quotes and spaces", found)
	default:
		return syntax.Error()
	}
}

func (n node) refuseDuplicates() {
	seen := map[string]bool{}
	for _, child := range n.children() {
		if seen[child.key] {
			child.fail("the key appears twice")
		}
		seen[child.key] = true
		child.refuseDuplicates()
	}
}

// describe puts the node's source and key before a message.
func (n node) describe(format string, args ...any) string {
	return strings.TrimSuffix(n.source+": "+n.key, ": ") + ": " + fmt.Sprintf(format, args...)
}

func (n node) fail(format string, args ...any) {
	mistake := n.describe(format, args...)
	if !slices.Contains(*n.mistakes, mistake) {
		*n.mistakes = append(*n.mistakes, mistake)
	}
}

func (n node) present() bool { return n.value.Type != gjson.Null }

func (n node) kind() string {
	switch {
	case n.value.IsObject():
		return "an object"
	case n.value.IsArray():
		return "a list"
	case n.value.Type == gjson.String:
		return "a string"
	default:
		return cmp.Or(n.value.Raw, "null")
	}
}

// is reports whether the node is present and fits. If it is present but does not fit,
// it records a mistake.
func (n node) is(fits bool, want string) bool {
	if n.present() && !fits {
		n.fail("must be %s, not %s", want, n.kind())
	}
	return n.present() && fits
}

func (n node) required() node {
	if !n.present() {
		n.fail("is required")
	}
	return n
}

func (n node) member(name string, value gjson.Result) node {
	if override, ok := n.overrides[name]; ok {
		return override
	}
	return node{source: n.source, key: strings.TrimPrefix(n.key+"."+name, "."), name: name, value: value, mistakes: n.mistakes}
}

func (n node) children() []node {
	var children []node
	switch {
	case n.value.IsObject():
		for name, value := range n.value.ForEach {
			children = append(children, n.member(name.Str, value))
		}
	case n.value.IsArray():
		for i, value := range n.value.Array() {
			children = append(children, node{source: n.source, key: fmt.Sprintf("%s[%d]", n.key, i), value: value, mistakes: n.mistakes})
		}
	}
	return children
}

// get follows a dotted path.
func (n node) get(path string) node {
	for name := range strings.SplitSeq(path, ".") {
		var value gjson.Result
		if n.is(n.value.IsObject(), "an object") {
			value = n.value.Get(name)
		}
		n = n.member(name, value)
	}
	return n
}

func (n node) members() []node {
	if !n.is(n.value.IsObject(), "an object") {
		return nil
	}
	return n.children()
}

func (n node) raw() json.RawMessage {
	if !n.value.Exists() {
		return nil
	}
	return json.RawMessage(n.value.Get("@ugly").Raw)
}

func (n node) text() string {
	n.is(n.value.Type == gjson.String, "a string")
	return n.value.Str
}

func (n node) texts() []string {
	if !n.is(n.value.IsArray(), "a list of strings") {
		return nil
	}
	texts := []string{}
	for _, item := range n.children() {
		texts = append(texts, item.required().text())
	}
	return texts
}

// choice returns one of the options, by default the first.
func (n node) choice(options ...string) string {
	if !n.is(n.value.Type == gjson.String, "a string") {
		return options[0]
	}
	if !slices.Contains(options, n.value.Str) {
		n.fail("must be one of %s, not %s", strings.Join(options, ", "), n.value.Raw)
	}
	return n.value.Str
}

func (n node) flag(fallback bool) bool {
	if !n.is(n.value.IsBool(), "true or false") {
		return fallback
	}
	return n.value.Bool()
}

func (n node) count(minimum, fallback int) int {
	number := n.value.Num
	fits := n.value.Type == gjson.Number && number == math.Trunc(number) && number >= float64(minimum) && number <= math.MaxInt32
	if !n.is(fits, fmt.Sprintf("a whole number from %d to %d", minimum, math.MaxInt32)) {
		return fallback
	}
	return int(number)
}

func (n node) minutes(fallback time.Duration) time.Duration {
	duration, ok := durationOf(n.value.Num, time.Minute)
	if !n.is(ok && duration > 0, "a number of minutes above 0 and below 290 years") {
		return fallback
	}
	return duration
}

// durationOf converts an amount of units. It fails for an amount that is negative,
// too large or not a number.
func durationOf(amount float64, unit time.Duration) (time.Duration, bool) {
	nanoseconds := math.Round(amount * float64(unit))
	return time.Duration(nanoseconds), nanoseconds >= 0 && nanoseconds < math.MaxInt64
}
