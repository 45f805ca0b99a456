package jsonx_test

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/cairn-server/cairn/internal/jsonx"
)

type base struct {
	ID    uuid.UUID `json:"id"`
	Error string    `json:"error"`
}

type sample struct {
	base
	Error    json.RawMessage              `json:"error,omitempty"`
	Text     *string                      `json:"text"`
	Count    int                          `json:"count,omitempty"`
	At       jsonx.Timestamp              `json:"at"`
	Until    *jsonx.Timestamp             `json:"until"`
	Raw      jsonx.Encoded[base]          `json:"raw"`
	Object   jsonx.Object                 `json:"object"`
	Optional jsonx.Object                 `json:"optional,omitempty"`
	Lists    map[string][]json.RawMessage `json:"lists"`
	Bytes    []byte                       `json:"bytes"`
	Any      any                          `json:"any"`
	Children []*sample                    `json:"children"`
	Skipped  string                       `json:"-"`
	private  string
}

func TestMarshalAgreesWithEncode(t *testing.T) {
	t.Parallel()
	at := jsonx.Timestamp(time.Date(2030, 1, 31, 9, 0, 0, 0, time.FixedZone("", 3600)))
	for name, value := range map[string]any{
		"nil":   nil,
		"zero":  sample{},
		"empty": sample{Optional: jsonx.Object{}, Lists: map[string][]json.RawMessage{}, Children: []*sample{}},
		"full": &sample{
			base: base{uuid.New(), "shadowed"}, Error: json.RawMessage("null"), Text: new("<\x00\"é>"), Count: 3, At: at, Until: &at,
			Raw: json.RawMessage(`[1]`), Object: jsonx.Object{"a": nil}, Optional: jsonx.Object{"b": json.RawMessage("2")},
			Lists: map[string][]json.RawMessage{"<": {json.RawMessage("{}")}, "nil": nil}, Bytes: []byte("bytes"),
			Any: map[int]bool{1: true}, Children: []*sample{nil, {Count: 1}}, Skipped: "s", private: "p",
		},
	} {
		var got, want any
		if err := json.Unmarshal(jsonx.Marshal(value), &got); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if err := json.Unmarshal(jsonx.Encode(value), &want); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: Marshal = %s, want %s", name, jsonx.Marshal(value), jsonx.Encode(value))
		}
	}
}

func TestMarshalKeepsBytes(t *testing.T) {
	t.Parallel()
	raw := json.RawMessage(`{"z": 12345678901234567890123, "a": "<\u0000\ud800>"}`)
	value := sample{Raw: raw, Text: new("<&>"), Children: []*sample{{Object: jsonx.Object{"k": raw}}}}
	encoded := jsonx.Marshal(value)
	if bytes.Count(encoded, raw) != 2 || !bytes.Contains(encoded, []byte(`"<&>"`)) || !bytes.Contains(encoded, []byte(`"0001-01-01T00:00:00.000000+00:00"`)) {
		t.Errorf("Marshal = %s", encoded)
	}
	if member := jsonx.ObjectOf(value)["raw"]; &member[0] != &raw[0] {
		t.Error("ObjectOf copied an encoded field")
	}
}

func TestMarshalRefusesUnknownOptions(t *testing.T) {
	t.Parallel()
	defer func() {
		if recover() == nil {
			t.Error("the option string was ignored")
		}
	}()
	jsonx.Marshal(struct {
		N int `json:"n,string"`
	}{})
}
