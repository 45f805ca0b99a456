package jsonx_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/cairn-server/cairn/internal/jsonx"
	"github.com/cairn-server/cairn/internal/testdb"
)

// documents draws from few keys and scalars, so that one often contains another.
func documents(scalars *rapid.Generator[string], depth int) *rapid.Generator[string] {
	return rapid.Custom(func(t *rapid.T) string {
		shape := rapid.IntRange(0, min(depth, 1)*2).Draw(t, "shape")
		if shape == 0 {
			return scalars.Draw(t, "scalar")
		}
		items := rapid.SliceOfN(documents(scalars, depth-1), 0, 3).Draw(t, "items")
		if shape == 1 {
			return "[" + strings.Join(items, ",") + "]"
		}
		for i := range items {
			items[i] = rapid.SampledFrom([]string{`"a":`, `"\u0061":`, `"b":`}).Draw(t, "key") + items[i]
		}
		return "{" + strings.Join(items, ",") + "}"
	})
}

func TestContainsAgreesWithJSONB(t *testing.T) {
	t.Parallel()
	database, ctx := testdb.Empty(t), t.Context()
	scalars := rapid.SampledFrom([]string{"1", "1.0", "10e-1", `"1"`, `"\u0031"`, "null", "true", "false", "9007199254740992", "9007199254740993"})
	rapid.Check(t, func(t *rapid.T) {
		for range 5 {
			have, want := `{"k":`+documents(scalars, 2).Draw(t, "have")+`}`, `{"k":`+documents(scalars, 2).Draw(t, "want")+`}`
			var expected bool
			if err := database.QueryRow(ctx, `SELECT $1::text::jsonb @> $2::text::jsonb`, have, want).Scan(&expected); err != nil {
				t.Fatal(err)
			}
			if got := jsonx.Contains([]byte(have), []byte(want)); got != expected {
				t.Fatalf("%s contains %s: got %v, jsonb says %v", have, want, got, expected)
			}
		}
	})
}

func TestJSONBAcceptsWhatForIndexReturns(t *testing.T) {
	t.Parallel()
	database, ctx := testdb.Empty(t), t.Context()
	scalars := rapid.OneOf(
		rapid.StringMatching(`"(\\u0000|\\ud83d|\\uDE00|\\\\|\\"|u0000|1e99999){0,6}"`),
		rapid.StringMatching(`-?(0|1|0\.01)[eE][+-]?[0-9]{1,22}`),
		rapid.SampledFrom([]string{strings.Repeat("9", 140000), "0." + strings.Repeat("1", 17000), "0." + strings.Repeat("1", 3990) + "e-4000"}),
	)
	rapid.Check(t, func(t *rapid.T) {
		cleaned := jsonx.ForIndex([]byte(documents(scalars, 2).Draw(t, "document")))
		if _, err := database.Exec(ctx, `SELECT $1::text::jsonb IS NULL`, string(cleaned)); err != nil {
			t.Fatalf("%.200s: %v", cleaned, err)
		}
	})
}

func TestCleaningChangesOnlyWhatItMust(t *testing.T) {
	t.Parallel()
	const fine = `{"\\u0000\"1e999999":["\ud83d\ude00\\",18446744073709551617,1e308]}`
	for _, tc := range []struct{ raw, index, clients string }{
		{fine, fine, fine},
		{`["\\\u0000","\ude00\ud83d"]`, `["\\\ufffd","\ufffd\ufffd"]`, `["\\\u0000","\ude00\ud83d"]`},
		{`["\\",-1e309,1e999999,1e-999999]`, `["\\",-1e309,"1e999999","1e-999999"]`, `["\\","-1e309","1e999999",1e-999999]`},
	} {
		if got := string(jsonx.ForIndex([]byte(tc.raw))); got != tc.index {
			t.Errorf("ForIndex(%s) = %s, want %s", tc.raw, got, tc.index)
		}
		if got := string(jsonx.ForClients([]byte(tc.raw))); got != tc.clients {
			t.Errorf("ForClients(%s) = %s, want %s", tc.raw, got, tc.clients)
		}
	}
}

func TestDepthSkipsStrings(t *testing.T) {
	t.Parallel()
	for raw, want := range map[string]int{`1`: 0, `[{"[\"[":[]},[]]`: 3, `["\\",[]]`: 2, `["`: 1} {
		if got := jsonx.Depth([]byte(raw)); got != want {
			t.Errorf("Depth(%s) = %d, want %d", raw, got, want)
		}
	}
}

func TestPathFind(t *testing.T) {
	t.Parallel()
	document := json.RawMessage(` {"a": [1, {"b*": 2}], "c": "text"}`)
	for text, want := range map[string]string{"a[0]": "1", "a[-1].b*": "2", "a[2]": "", "a[-3]": "", "c[0]": "", "c.d": "", "e.f": ""} {
		path, err := jsonx.ParsePath(text)
		if got := string(path.Find(document)); err != nil || got != want {
			t.Errorf("%s = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestValues(t *testing.T) {
	for raw, want := range map[string]int{`1`: 1, `[]`: 1, `[1,2]`: 3, `{"a":[{},null],"b,[":"\",{"}`: 5} {
		if got := jsonx.Values([]byte(raw)); got != want {
			t.Errorf("%s: got %d, want %d", raw, got, want)
		}
	}
}

// Encode, Text and Members each have a shortcut that avoids encoding/json.
func TestShortcutsAgreeWithEncodingJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[ -~]*`)).Draw(t, "text")
		encoded := jsonx.Encode(text)
		// A pointer takes the general path.
		if want := jsonx.Encode(&text); string(encoded) != string(want) {
			t.Errorf("Encode = %s, want %s", encoded, want)
		}
		if got := (jsonx.Object{"k": encoded}).Text("k"); got != text {
			t.Errorf("Text = %q, want %q", got, text)
		}
		document := []byte(documents(rapid.SampledFrom([]string{string(encoded), "1.0", "null"}), 3).Draw(t, "document"))
		if got, want := jsonx.Members(document), jsonx.AsObject(document); !reflect.DeepEqual(got, want) {
			t.Errorf("Members = %s, want %s", got, want)
		}
	})
}

func BenchmarkShortcuts(b *testing.B) {
	measure := func(name string, call func()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				call()
			}
		})
	}
	text := "fe096781-5601-53d2-b2f6-0d3403f7e9ca"
	object := jsonx.Object{"k": jsonx.Encode(text)}
	state := []byte(`{"next":[],"values":[` + strings.Repeat(`{"type":"ai","content":"`+strings.Repeat("word ", 100)+`"},`, 800) + `null]}`)
	measure("Encode/shortcut", func() { jsonx.Encode(text) })
	measure("Encode/general", func() { jsonx.Encode(&text) })
	measure("Text/shortcut", func() { object.Text("k") })
	measure("Text/general", func() { _ = json.Unmarshal(object["k"], new(string)) })
	measure("Members", func() { jsonx.Members(state) })
	measure("AsObject", func() { jsonx.AsObject(state) })
}
