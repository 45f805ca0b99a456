package checkpoints

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func TestDictionaryNeverChanges(t *testing.T) {
	const want = "ab55c505cff4e4a3b8316091aae337dbf4f560a53b034b480dcce58ae55780d9"
	if got := fmt.Sprintf("%x", sha256.Sum256([]byte(dictionary))); got != want {
		t.Errorf("the dictionary's hash is %s: stored records need the one with %s", got, want)
	}
}

func TestEveryBitAndFieldIsSealed(t *testing.T) {
	s := newSealer()
	sealed := s.seal(Record{Seq: 7, Kind: KindWrites}, []byte(strings.Repeat("pay 100", 20)))
	changes := []func(*Record){
		func(r *Record) { r.Seq++ }, func(r *Record) { r.Kind++ }, func(r *Record) { r.Retired++ },
		func(r *Record) { r.Base++ }, func(r *Record) { r.Size++ }, func(r *Record) { r.Run[0]++ },
		func(r *Record) { r.Namespace[0]++ }, func(r *Record) { r.Checkpoint[0]++ },
	}
	for bit := range 8 * len(sealed.Data) {
		changes = append(changes, func(r *Record) { r.Data[bit/8] ^= 1 << (bit % 8) })
	}
	for i, change := range changes {
		record := sealed
		record.Data = append([]byte(nil), sealed.Data...)
		change(&record)
		if _, err := s.open(record); !errors.Is(err, ErrDamaged) {
			t.Errorf("change %d: error = %v, want ErrDamaged", i, err)
		}
	}
}

func TestNewerFormatIsNotCalledDamage(t *testing.T) {
	s := newSealer()
	record := Record{Kind: KindCheckpoint, Data: []byte{formatVersion + 1, 0}}
	sum := s.hash(fieldsOf(record), record.Data)
	record.Data = append(record.Data, sum[:]...)
	if _, err := s.open(record); err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "upgrade Cairn") {
		t.Errorf("error = %v, want advice to upgrade", err)
	}
}

func FuzzPayload(f *testing.F) {
	p := &payload{id: "1", channels: map[string]ref{"a": {seq: 5}}, writes: []storedWrite{{Write: Write{TaskID: "t", Index: -3}}}}
	f.Add((&entry{Record{Kind: KindCheckpoint}, p}).encode())
	f.Add((&entry{Record{Kind: KindWrites}, p}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, kind := range entryKinds {
			record := Record{Kind: kind}
			first, ok := parsePayload(record, data)
			if !ok {
				continue
			}
			if second, ok := parsePayload(record, (&entry{record, first}).encode()); !ok || !reflect.DeepEqual(first, second) {
				t.Errorf("%+v reads back as %+v", first, second)
			}
		}
	})
}
