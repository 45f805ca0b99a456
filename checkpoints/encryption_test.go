package checkpoints

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cairn-server/cairn/internal/keyring"
)

func keysOf(texts ...string) *keyring.Keyring {
	keys := make([]*keyring.Key, len(texts))
	for i, text := range texts {
		keys[i] = must(keyring.ParseKey(text))
	}
	return keyring.New(keys[0], keys[1:]...)
}

const sampleKey, otherKey = "sixteen test key", "another test key"

func TestAMissingKeyAndDamageNeverPassForEachOther(t *testing.T) {
	right := newSealer(WithKeys(keysOf(sampleKey)))
	content := &content{seq: 7, data: []byte("pay 100"), hash: sha256.Sum256([]byte("pay 100"))}
	sealed := right.sealValue(content, nil, nil)
	if bytes.Contains(sealed.Data, content.data) || bytes.Contains(sealed.Data, content.hash[:]) {
		t.Error("the record shows its content, or a hash that would confirm a guess")
	}
	wrong := []*sealer{newSealer(), newSealer(WithKeys(keysOf(otherKey)))}
	for _, s := range wrong {
		if _, err := s.open(sealed); !errors.Is(err, keyring.ErrMissingKey) || errors.Is(err, ErrDamaged) {
			t.Errorf("error = %v, want only ErrMissingKey", err)
		}
	}
	for bit := range 8 * len(sealed.Data) {
		altered := sealed
		altered.Data = bytes.Clone(sealed.Data)
		altered.Data[bit/8] ^= 1 << (bit % 8)
		for _, s := range append(wrong, right) {
			if _, err := s.open(altered); !errors.Is(err, ErrDamaged) || errors.Is(err, keyring.ErrMissingKey) {
				t.Fatalf("bit %d: error = %v, want only ErrDamaged", bit, err)
			}
		}
	}
}

func TestMendingTheSealDoesNotHideAChange(t *testing.T) {
	s := newSealer(WithKeys(keysOf(sampleKey)))
	for name, change := range map[string]func(*Record){
		"content": func(r *Record) { r.Data[len(r.Data)-20] ^= 1 },
		"place":   func(r *Record) { r.Seq++ },
	} {
		record := s.seal(Record{Kind: KindWrites, Seq: 7}, []byte("pay 100"))
		record.Data = record.Data[:len(record.Data)-sha256.Size]
		change(&record)
		if _, err := s.open(wrap(nil, record, record.Data)); !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: error = %v, want ErrDamaged", name, err)
		}
	}
}

// The sample is as format 1 encrypted it. Never make it anew: add another for each new format.
func TestEncryptedSampleStillOpens(t *testing.T) {
	var sample []struct {
		Record  Record
		Payload string
	}
	if err := json.Unmarshal(must(os.ReadFile("testdata/encrypted1.json")), &sample); err != nil || len(sample) == 0 {
		t.Fatalf("%d records; error = %v", len(sample), err)
	}
	rotating, rotated := newSealer(WithKeys(keysOf(otherKey, sampleKey))), newSealer(WithKeys(keysOf(otherKey)))
	for _, want := range sample {
		before, errBefore := rotating.open(want.Record)
		after, errAfter := rotated.open(rotating.rewrap([]Record{want.Record}, &Resealing{})[0])
		if string(before) != want.Payload || string(after) != want.Payload {
			t.Errorf("%s reads as %.40q and, rotated, as %.40q: %v, %v", want.Record.label(), before, after, errBefore, errAfter)
		}
	}
}

func FuzzUntrustedRecord(f *testing.F) {
	p := &payload{id: "1", channels: map[string]ref{"a": {seq: 5}, "b": {Value: Value{"json", []byte("1")}}}}
	f.Add(int16(KindCheckpoint), byte(0), int64(0), 0, (&entry{Record{Kind: KindCheckpoint}, p}).encode())
	f.Add(int16(KindValue), byte(0), int64(5), 1, slices.Concat(make([]byte, sha256.Size), []byte{1, 1, 3, 0}))
	compressed := newSealer().seal(Record{}, make([]byte, 500)).Data
	f.Add(int16(KindValue), byte(flagCompressed), int64(0), 500-sha256.Size, compressed[headerSize:len(compressed)-sha256.Size])
	saver := New(nil).(*storage)
	f.Fuzz(func(t *testing.T, kind int16, flags byte, base int64, size int, data []byte) {
		const limit = 1 << 16
		record := Record{Kind: Kind(kind), Seq: 7, Base: base, Size: size}
		if slices.Contains(entryKinds, record.Kind) {
			record.Namespace, record.Checkpoint = keyOf(""), keyOf("1")
		}
		record = wrap(nil, record, append([]byte{formatVersion, flags}, data...))
		rules := &Untrusted{Limit: limit, CheckValue: func(Value) error { return nil }, CheckJSON: func([]byte) error { return nil }}
		if err := saver.Import(1, rules).Add(t.Context(), record); err != nil {
			if errors.Is(err, ErrDamaged) || !strings.HasPrefix(err.Error(), "archive: ") {
				t.Errorf("error = %v, want one that blames the archive", err)
			}
		} else if payload, err := saver.sealer.open(record); err != nil || len(payload) > limit || size > limit {
			t.Errorf("a record passed that opens as %d bytes; error = %v", len(payload), err)
		}
	})
}
