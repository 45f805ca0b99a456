package vet

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
)

func pack(value any) string {
	data, _ := msgpack.Marshal(value)
	return string(data)
}

func extension(kind byte, parts ...any) msgpack.RawMessage {
	content := pack(parts)
	return append([]byte{0xc8, byte(len(content) >> 8), byte(len(content)), kind}, content...)
}

var cases = []struct{ serializedAs, data, refusal string }{
	{"bytes", "\xc1", ""},
	{"pickle", "\x80\x04N.", "pickle"},
	{"msgpack", pack(map[string]any{"a": []any{1.5, -7, nil, true, []byte("b"), strings.Repeat("c", 70_000)}}), ""},
	{"msgpack", pack([]string{"math", "sqrt"}), ""},
	{"msgpack", pack(extension(5, "langchain_core.messages.ai", "AIMessage", map[string]string{}, "model_validate_json")), ""},
	{"msgpack", pack(extension(2, "shop.graph", "Item", map[string]string{})), ""},
	{"msgpack", pack(extension(2, "shop.graph", "Other", map[string]string{})), "shop.graph.Other"},
	{"msgpack", pack(extension(3, "datetime", "datetime", "2030-01-01", "fromisoformat")), ""},
	{"msgpack", pack(extension(3, "pathlib", "Path", "a", "exists")), "a method"},
	{"msgpack", pack(extension(7, extension(0, "math", "sqrt", 4))), "math.sqrt"},
	{"msgpack", "\x81" + pack(extension(0, "math", "sqrt", 4)) + "\x01", "math.sqrt"},
	{"msgpack", pack(extension(0, extension(0, "builtins", "set", 1), "sqrt", 4)), "is not"},
	{"msgpack", pack(extension(9, 1)), "extension 9"},
	{"msgpack", "\xdd\xff\xff\xff\xff", "is not"},
	{"msgpack", "\x01\x02", "is not"},
	{"json", `[{"lc":1,"type":"constructor","id":["langchain_core","messages","AIMessage"],"kwargs":{"id":"a","type":"ai"}}]`, ""},
	{"json", `{"a":{"lc":2,"type":"constructor","id":["Set"],"args":[[1e999]]},"b":{"lc":2,"type":"undefined"},"type":"secret"}`, ""},
	{"json", `{"lc":1,"type":"constructor","id":["langchain_core","prompts","PromptTemplate"]}`, "prompts.PromptTemplate"},
	{"json", `{"\u006cc":2,"id":["Set"],"type":"constructor","id":["math","sqrt"]}`, "math.sqrt"},
	{"json", `{"lc":2,"type":"constructor","id":["Set",1]}`, "allowed_json_modules"},
	{"json", `[[{"lc":1,"type":"secret","id":["NAME"]}]]`, "secret"},
	{"json", strings.Repeat("[", 2000) + strings.Repeat("]", 2000), "is not"},
}

func TestValue(t *testing.T) {
	rules := New(json.RawMessage(`[["shop","graph","Item"],[]]`), json.RawMessage(`true`))
	for _, c := range cases {
		err := rules.Value(c.serializedAs, []byte(c.data))
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s %.80q: error = %v, want %q", c.serializedAs, c.data, err, c.refusal)
		}
	}
}

func FuzzValue(f *testing.F) {
	for _, c := range cases {
		f.Add([]byte(c.data[:min(len(c.data), 200)]))
	}
	rules, unlisted := New(), pack(extension(0, "math", "sqrt", 4))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = rules.Value("json", data)
		// Whatever passes is one whole value, and so hides nothing that follows it.
		if rules.Value("msgpack", data) == nil && rules.Value("msgpack", []byte("\x92"+string(data)+unlisted)) == nil {
			t.Errorf("%q hides a call", data)
		}
	})
}
