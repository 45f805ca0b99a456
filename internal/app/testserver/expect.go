package testserver

import (
	"encoding/json"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// Has is HasJSON for the body of a response whose status must be 200.
func (r Response) Has(want string) Response {
	r.t.Helper()
	HasJSON(r.t, r.OK().Body, want)
	return r
}

// Is fails the test unless the status is 200 and the body is the same JSON as want.
func (r Response) Is(want string) {
	r.t.Helper()
	r.Has(`{"@this":` + want + `}`)
}

// Refused fails the test unless the response has the status, and a detail that matches the regular expression.
func (r Response) Refused(status int, pattern string) {
	r.t.Helper()
	if r.Status != status || !regexp.MustCompile(pattern).MatchString(r.Get("detail").Str) {
		r.t.Errorf("%s: got %d %.300s, want %d with a detail like %q", r.request, r.Status, r.Body, status, pattern)
	}
}

// HasJSON checks parts of a document. want is a JSON object, whose keys are gjson paths and whose values must be at those paths.
func HasJSON(t testing.TB, document, want string) {
	t.Helper()
	var parts map[string]json.RawMessage
	must(t, json.Unmarshal([]byte(want), &parts))
	for path, part := range parts {
		got := gjson.Get(document, path)
		if !got.Exists() {
			t.Errorf("%s is missing from %.1000s", path, document)
		} else if !reflect.DeepEqual(decodeExactly(t, got.Raw), decodeExactly(t, string(part))) {
			t.Errorf("%s = %.1000s, want %.1000s", path, got.Raw, part)
		}
	}
}

// decodeExactly keeps numbers as they are written, so that large ones are not rounded to the same value.
func decodeExactly(t testing.TB, text string) (value any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	must(t, decoder.Decode(&value))
	return value
}
