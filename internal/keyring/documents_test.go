package keyring

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/cairn-server/cairn/internal/fault"
)

func listing(t *testing.T, names ...string) *Keyring {
	t.Helper()
	ring, err := New(newKey([]byte("sixteen test key"))).WithJSONKeys(names, "")
	if err != nil {
		t.Fatal(err)
	}
	return ring
}

func TestListedKeysAreLeftOutOfTheIndex(t *testing.T) {
	ring := listing(t, "ssn")
	for document, want := range map[string]string{
		`{"a": 1.10, "b": "ssn"}`:                   `{"a": 1.10, "b": "ssn"}`,
		`{"ssn": 1, "a": 2, "ssn": 3}`:              `{"a":2}`,
		`{"\u0073sn": null}`:                        `{}`,
		`{"a": [1, {"b": {"ssn": []}, "c": true}]}`: `{"a":[1,{"b":{},"c":true}]}`,
		`[{"ssn": 1}]`:                              `[{}]`,
		`"ssn"`:                                     `"ssn"`,
	} {
		sealed, err := ring.Seal(t.Context(), StoreItem, []byte(document))
		if err != nil || string(sealed.Index) != want || sealed.NeedsKey != (want != document) {
			t.Errorf("%s: index %s, needs the key: %v, error %v; want %s", document, sealed.Index, sealed.NeedsKey, err, want)
		}
	}
}

func TestAKeyOfAnAuthFilterIsNotEncrypted(t *testing.T) {
	ctx := WatchFilters(t.Context())
	NoteFilter(ctx, Thread, []string{"org"})
	ring, document := listing(t, "id"), []byte(`{"org": {"id": 7}}`)
	if _, err := ring.Seal(ctx, Thread, document); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), "metadata.org") {
		t.Errorf("a thread's metadata: %v", err)
	}
	if _, err := ring.Seal(ctx, Run, document); err != nil {
		t.Errorf("a run's metadata, which no filter reads: %v", err)
	}
}

// redactor is a JSON handler that changes every member that it is given.
type redactor struct{}

func (redactor) Has(handler Handler) bool { return handler == EncryptJSON }

func (redactor) Call(_ context.Context, call Call) (Result, error) {
	return Result{Data: mapMembers(call.Data, func(string, []byte) []byte { return []byte(`"x"`) })}, nil
}

func TestAHandlerIsNotShownWhatTheServerSearchesBy(t *testing.T) {
	ring, _ := New(nil).WithHandlers(time.Minute).WithJSONKeys(nil, "owner")
	ring.UseHandlers(redactor{})
	const kept = `"graph_id":"g","owner":"ada","langgraph_plan":"p"`
	sealed, err := ring.Seal(WithContext(t.Context(), `{"t":1}`), Thread, []byte(`{`+kept+`,"langgraph_auth_user":{},"a":1}`))
	want := `["cairn:json",{"model":"thread","context":{"t":1},"value":{` + kept + `,"langgraph_auth_user":"x","a":"x"}}]`
	if err != nil || string(sealed.JSON) != want || string(sealed.Index) != `{`+kept+`}` {
		t.Fatalf("stored %s, index %s, error %v", sealed.JSON, sealed.Index, err)
	}
	// Neither a project without that handler nor one without any serves the ciphertext.
	for _, reader := range []*Keyring{ring, nil} {
		if _, err := reader.Open(t.Context(), sealed.JSON); !errors.Is(err, ErrMissingKey) || !strings.Contains(err.Error(), "encryption.path") {
			t.Errorf("opening it without a decrypt.json handler: %v", err)
		}
	}
}
